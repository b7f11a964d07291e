"""The texts behind a summary: typical examples, and random samples for the findings' keywords."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.pairs import get_contexts, get_texts
from maltu.privacy import mask_pii
from maltu.tables.chunks import ChunkStore

EXAMPLES_PER_LABEL = 3
MAX_EXAMPLE_LENGTH = 200
MAX_STORED_TEXT_LENGTH = 1000
# The limit on the distinct texts in each part of a `TextSample`.
MAX_SAMPLE_SIZE = 1000
# Probabilities are spooled as bytes, so this value stands for 1.
PROBABILITY_SCALE = 255


@dataclass
class TextSample:
    """Random distinct rows, split by whether they are in some strata and likely to have a label.

    Each frame has the columns `date`, `context`, `text`, and the label's `probability`.
    """

    inside_with_label: pl.DataFrame
    inside_without_label: pl.DataFrame
    outside_with_label: pl.DataFrame
    outside_without_label: pl.DataFrame


class TextStore:
    """Keeps the most confident texts of each group and label, and spools every classified row.

    The findings are known only after the last row, so their texts are sampled from the spool.
    Memory does not grow with the number of rows.

    Args:
        labels: The classifier's label set.
        strata: The `group` of each stratum, sorted.
        spool_file: A temporary file for the rows.
    """

    def __init__(self, labels: LabelSet, strata: pl.DataFrame, spool_file: IO[bytes]) -> None:
        self._labels = labels
        self._spool_file = spool_file
        self._chunks: list[ChunkStore] = []
        self._probability_sums = np.zeros(len(labels.names))
        self._group_names = strata["group"].unique(maintain_order=True)
        self._group_index_by_stratum = strata["group"].rle_id().to_numpy()
        # Per group and label, the probability that a text needs to be among the top examples.
        self._example_thresholds = np.zeros((len(self._group_names), len(labels.names)), np.float32)
        # The first frame holds the current top examples, and the others unmerged candidates.
        self._example_frames: list[pl.DataFrame] = []

    def add_chunk(self, rows: pl.DataFrame, probabilities: np.ndarray) -> None:
        """Record `rows` (`text`, `stratum` and `day`) and their predicted `probabilities`."""
        records = rows.select(
            "stratum",
            date="day",
            context=get_contexts(rows["text"]).str.tail(MAX_STORED_TEXT_LENGTH),
            text=get_texts(rows["text"]).str.head(MAX_STORED_TEXT_LENGTH),
        )
        self._add_example_candidates(records, probabilities)
        self._probability_sums += probabilities.sum(axis=0)
        quantized = (probabilities * PROBABILITY_SCALE + 0.5).astype(np.uint8)
        records = records.with_columns(
            hash=pl.col("text").hash(), probabilities=pl.Series(quantized)
        )
        self._chunks.append(ChunkStore([records], self._spool_file))

    def collect_examples(self) -> pl.DataFrame:
        """Return the most confident texts of each `group` and `label`, with their PII masked."""
        self._merge_examples()
        examples = self._example_frames[0].sort("group", "label", maintain_order=True)
        examples = examples.with_columns(
            group=self._group_names.gather(examples["group"]),
            label=pl.Series(self._labels.names).gather(examples["label"]),
            probability=pl.col("probability").cast(pl.Float64).round(4),
        )
        examples = shorten_examples(examples)
        return examples if examples["context"].ne("").any() else examples.drop("context")

    def sample_texts(self, scopes: list[tuple[np.ndarray, int]]) -> list[TextSample]:
        """Return a sample for each of `scopes`: a boolean mask of the strata, and a label index.

        Each part holds the texts with the lowest hashes (a bottom-k sample), so it does not depend
        on the order of the rows or on repeats.
        """
        if not scopes:
            return []
        row_count = sum(store.height for store in self._chunks)
        # A rare label seldom wins, so its threshold is lower.
        thresholds = PROBABILITY_SCALE * np.sqrt(self._probability_sums / row_count).clip(0.01, 0.5)
        empty_part = np.empty((2, 0), np.uint64)
        # For each scope and part, the sorted hashes and the corresponding row numbers.
        samples = [[empty_part] * 4 for _ in scopes]
        for chunk in self._iterate_numbered_chunks():
            entries = chunk.select("hash", "row").to_numpy().T
            strata, probabilities = chunk["stratum"].to_numpy(), chunk["probabilities"].to_numpy()
            for (is_inside, label_index), parts in zip(scopes, samples, strict=True):
                lacks_label = probabilities[:, label_index] < thresholds[label_index]
                part_indices = 2 * ~is_inside[strata] + lacks_label
                for index, part in enumerate(parts):
                    is_candidate = part_indices == index
                    if part.shape[1] == MAX_SAMPLE_SIZE:
                        is_candidate &= entries[0] < part[0, -1]
                    merged = np.hstack([part, entries[:, is_candidate]])
                    _, lowest_indices = np.unique(merged[0], return_index=True)
                    parts[index] = merged[:, lowest_indices[:MAX_SAMPLE_SIZE]]

        row_numbers = np.unique(np.hstack([part[1] for parts in samples for part in parts]))
        rows = pl.concat(
            _copy_strings(chunk.filter(np.isin(chunk["row"], row_numbers)))
            for chunk in self._iterate_numbered_chunks()
        )
        text_samples = []
        for (_, label_index), parts in zip(scopes, samples, strict=True):
            probability = pl.col("probabilities").arr.get(label_index) / PROBABILITY_SCALE
            scored = rows.select("date", "context", "text", probability=probability)
            frames = (scored[np.searchsorted(row_numbers, part[1])] for part in parts)
            text_samples.append(TextSample(*frames))
        return text_samples

    def _iterate_numbered_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the spooled chunks, with each row's position in the file as `row`."""
        offset = 0
        for [chunk] in self._chunks:
            yield chunk.with_columns(row=pl.int_range(offset, offset + len(chunk), dtype=pl.UInt64))
            offset += len(chunk)

    def _add_example_candidates(self, records: pl.DataFrame, probabilities: np.ndarray) -> None:
        is_predicted = self._labels.apply_decision_rule(probabilities)
        if not self._labels.multi_label:
            is_predicted = is_predicted[:, None] == np.arange(len(self._labels.names))
        group_indices = self._group_index_by_stratum[records["stratum"].to_numpy()]
        is_confident = probabilities >= self._example_thresholds[group_indices]
        row_indices, label_indices = np.nonzero(is_predicted * is_confident)
        keys = pl.DataFrame(
            {
                "group": group_indices[row_indices],
                "label": label_indices,
                "probability": probabilities[row_indices, label_indices],
            }
        )
        texts = _copy_strings(records.drop("stratum")[row_indices])
        self._example_frames.append(keys.hstack(texts))
        # Merging only once the candidates outnumber the top examples amortises the sort.
        if sum(map(len, self._example_frames[1:])) >= len(self._example_frames[0]):
            self._merge_examples()

    def _merge_examples(self) -> None:
        """Reduce the candidates to the top distinct texts per group and label."""
        examples = (
            pl.concat(self._example_frames)
            .sort("probability", "text", "date", descending=True, nulls_last=True)
            .unique(["group", "label", "text"], keep="first", maintain_order=True)
            .with_columns(rank=pl.int_range(pl.len()).over("group", "label"))
        )
        cutoffs = examples.filter(rank=EXAMPLES_PER_LABEL - 1)
        self._example_thresholds[cutoffs["group"], cutoffs["label"]] = cutoffs["probability"]
        self._example_frames = [examples.filter(pl.col("rank") < EXAMPLES_PER_LABEL).drop("rank")]


def shorten_examples(examples: pl.DataFrame, keyword: str = "") -> pl.DataFrame:
    """Mask the PII in `context` and `text`, and cut them to excerpts that include `keyword`."""
    masked = examples.with_columns(mask_pii(examples["context"]), mask_pii(examples["text"]))
    text, max_offset = pl.col("text"), MAX_EXAMPLE_LENGTH // 2
    prefix_length = text.str.to_lowercase().str.split(keyword).list.first().str.len_chars()
    keyword_offset = pl.when(prefix_length < text.str.len_chars()).then(prefix_length).otherwise(0)
    start = (keyword_offset.cast(pl.Int64) - max_offset).clip(0) if keyword else pl.lit(0)
    is_cut = start + MAX_EXAMPLE_LENGTH < text.str.len_chars()
    excerpt = pl.concat_str(
        pl.when(start > 0).then(pl.lit("…")),
        text.str.slice(start, MAX_EXAMPLE_LENGTH),
        pl.when(is_cut).then(pl.lit("…")),
        ignore_nulls=True,
    )
    return masked.with_columns(pl.col("context").str.tail(max_offset), text=excerpt)


def _copy_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the strings of `rows`, since views would keep their whole chunk's buffer in memory."""
    return rows.with_columns(pl.col("context", "text") + "")
