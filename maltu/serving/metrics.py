"""The Prometheus metrics of `/metrics`. They contain no request text."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import prometheus_client as prometheus
from fastapi import HTTPException

from maltu.serving.batching import PredictionRecords

logger = logging.getLogger("maltu")


class ServerMetrics:
    """The metrics of one server.

    Args:
        model_name: The model's name, for the `maltu_model` info metric.
        model_hash: The model's hash, for the same metric.
        labels: All label names, so that each has a counter from the start.
        get_queue_length: Returns the current number of queued requests.
    """

    def __init__(
        self,
        model_name: str,
        model_hash: str,
        labels: list[str],
        get_queue_length: Callable[[], int],
    ) -> None:
        # Not the global registry, since a process may run several servers.
        self.registry = prometheus.CollectorRegistry()
        options: dict[str, Any] = {"namespace": "maltu", "registry": self.registry}
        prometheus.ProcessCollector(registry=self.registry)
        model_info = prometheus.Info("model", "The model", **options)
        model_info.info({"name": model_name, "hash": model_hash})
        queue_gauge = prometheus.Gauge("queued_requests", "Requests in the queue", **options)
        queue_gauge.set_function(get_queue_length)
        self.request_counter = prometheus.Counter(
            "requests", "Requests to /predict", ["status"], **options
        )
        self.latency_histogram = prometheus.Histogram(
            "request_seconds", "Latency of requests to /predict", **options
        )
        self.text_counter = prometheus.Counter("texts", "Texts that were classified", **options)
        self.label_counter = prometheus.Counter(
            "labels", "Predictions of each label", ["label"], **options
        )
        for label in labels:
            self.label_counter.labels(label)

    @contextmanager
    def track_request(self) -> Iterator[None]:
        """Record the latency and HTTP status of the block's request, and log an error status."""
        status = 500
        try:
            with self.latency_histogram.time():
                yield
            status = 200
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self.request_counter.labels(status).inc()
            if status != 200:
                # The error's detail is not logged, because it might quote the request.
                level = logging.ERROR if status >= 500 else logging.WARNING
                logger.log(level, "POST /predict failed with status %d.", status)

    def record_predictions(self, predictions: PredictionRecords) -> None:
        """Count the texts and the predicted labels in `predictions`."""
        self.text_counter.inc(len(predictions))
        for prediction in predictions:
            for label in prediction["labels"]:
                self.label_counter.labels(label).inc()

    def render(self) -> bytes:
        """Return all metrics in Prometheus' text format."""
        return prometheus.generate_latest(self.registry)
