"""Dynamic batching: queued requests run through the model as one batch."""

import asyncio
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from maltu.models.classifier import Classifier

logger = logging.getLogger("maltu")

MAX_BATCH_SIZE = 256
# Towards the batch size, a text counts once, and once more for every this many characters.
CHARACTERS_PER_BATCH_SLOT = 256

# One JSON-ready prediction for each text, with the fields of `schema.TextPrediction`.
PredictionRecords = list[dict[str, Any]]


@dataclass(eq=False)
class PredictionJob:
    """One queued request.

    Attributes:
        texts: The texts to label.
        explain: Whether to compute word attributions too.
        min_confidence: A label whose probability is below this is not given.
        contexts: The context of each text, if the request has any.
        future: Resolves to the predictions, or to None if the model failed.
    """

    texts: list[str]
    explain: bool
    min_confidence: float
    contexts: list[str | None] | None = None
    future: asyncio.Future[PredictionRecords | None] = field(default_factory=asyncio.Future)


class RequestBatcher:
    """Queues up to `max_queue` requests, and runs them through `classifier` in batches.

    There is no batching delay: a batch is the requests that arrived while the previous one ran.
    """

    def __init__(self, classifier: Classifier, max_queue: int) -> None:
        self.classifier = classifier
        self.max_queue = max_queue
        self.queue: list[PredictionJob] = []
        self._job_submitted = asyncio.Event()

    def submit(
        self,
        texts: list[str],
        explain: bool,
        min_confidence: float = 0.0,
        contexts: list[str | None] | None = None,
    ) -> PredictionJob:
        """Queue and return a `PredictionJob` of `texts`, `explain`, `min_confidence`, `contexts`.

        Raises:
            asyncio.QueueFull: `max_queue` jobs are queued already.
        """
        if len(self.queue) >= self.max_queue:
            raise asyncio.QueueFull
        job = PredictionJob(texts, explain, min_confidence, contexts)
        self.queue.append(job)
        self._job_submitted.set()
        return job

    def cancel(self, job: PredictionJob) -> None:
        """Remove `job` from the queue, unless it has already started."""
        if job in self.queue:
            self.queue.remove(job)

    async def process_queue(self) -> None:
        """Run batches of queued jobs and resolve their futures, until the task is cancelled."""
        # One worker thread, since the model uses all cores itself. The event loop stays responsive.
        with ThreadPoolExecutor(1) as executor:
            while await self._job_submitted.wait():
                self._job_submitted.clear()
                while jobs := self._pop_batch():
                    results = await asyncio.wrap_future(executor.submit(self._run_batch, jobs))
                    for job, result in zip(jobs, results, strict=True):
                        job.future.set_result(result)

    def _pop_batch(self) -> list[PredictionJob]:
        """Dequeue the oldest jobs that fit a batch. One with `explain` is slow, and fills it."""
        job_count = 0
        batch_size = 0
        for job in self.queue:
            if job.explain:
                batch_size += MAX_BATCH_SIZE
            else:
                batch_size += sum(1 + len(text) // CHARACTERS_PER_BATCH_SLOT for text in job.texts)
                batch_size += (
                    sum(map(len, filter(None, job.contexts or []))) // CHARACTERS_PER_BATCH_SLOT
                )
            if job_count and batch_size > MAX_BATCH_SIZE:
                break
            job_count += 1
        jobs, self.queue = self.queue[:job_count], self.queue[job_count:]
        return jobs

    def _run_batch(self, jobs: list[PredictionJob]) -> list[PredictionRecords | None]:
        """Return the predictions of each of `jobs`, or None for one on which the model fails."""
        try:
            records = iter(self._predict_records(jobs))
        except BaseException as error:  # A Rust panic in a tokenizer is not an Exception.
            if len(jobs) > 1:
                # Retry the jobs one by one, so that only the faulty request fails.
                return [self._run_batch([job])[0] for job in jobs]
            # The error's message is not logged, because it might quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            logger.error(
                "The model failed on a request, with %s:\n%s", type(error).__name__, frames
            )
            return [None]
        return [list(islice(records, len(job.texts))) for job in jobs]

    def _predict_records(self, jobs: list[PredictionJob]) -> PredictionRecords:
        """Return one record for each text of all `jobs`, in order."""
        texts = [text for job in jobs for text in job.texts]
        min_confidences = [job.min_confidence for job in jobs for _ in job.texts]
        contexts = None
        if any(job.contexts for job in jobs):
            contexts = [
                context for job in jobs for context in job.contexts or [None] * len(job.texts)
            ]
        predictions = self.classifier.predict(texts, contexts=contexts)
        records = []
        for prediction, min_confidence in zip(predictions, min_confidences, strict=True):
            thresholded = prediction.apply_min_confidence(min_confidence)
            record = {"label": thresholded.label, **vars(thresholded)}
            if self.classifier.label_set.multi_label:
                record["confidences"] = thresholded.confidences
            records.append(record)
        if any(job.explain for job in jobs):
            explanations = self.classifier.explain(texts, contexts=contexts)
            for record, explanation in zip(records, explanations, strict=True):
                occluded_indices = explanation.occluded_indices
                record["words"] = [
                    {"word": word, "weight": weight, "weighed": index in occluded_indices}
                    for index, (word, weight) in enumerate(explanation)
                ]
        return records
