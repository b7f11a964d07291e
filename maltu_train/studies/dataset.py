"""A study's labelled data: the splits that `fit` would make, and nested training subsets."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import polars as pl

from datamodules.emotion import EmotionDataModule
from datamodules.splits.provenance import load_model_text_filter
from datamodules.splits.saved_splits import have_contexts, to_saved_table
from maltu.errors import MaltuError, Translatable, require
from maltu_train import migrations
from maltu_train.studies.config import LabelledDataConfig
from maltu_train.studies.directory import StudyDirectory


class StudyDataset:
    """Reads and splits the labelled data of `config`, and saves the splits in `directory`.

    All runs are scored on the same rows. So the held-out splits lose, once and for every run, the
    rows that a Bloom filter of any of `parent_models` matches.

    Attributes:
        labels: The label names.
        splits: Each split's rows, with their deduplication keys.
        splitter: The splitter that made the splits.
        split_files: Each split's saved file, relative to `directory`.
        test_groups_file: The saved groups of the test rows, if they have any.
        has_contexts: Whether the saved splits have a context column.
        row_counts: The number of rows in each split.
        verbatim_label_settings: The flags with which `fit` reads the saved labels unchanged.
        notes: Remarks on the data, for the report.
    """

    def __init__(
        self, config: LabelledDataConfig, directory: StudyDirectory, parent_models: list[str]
    ) -> None:
        self._config = config
        self._directory = directory
        data = migrations.load_legacy_study_data(directory.path, self._load_data, self._save_splits)
        if data is None:
            data = self._load_data()
            _drop_bloom_filter_matches(data, parent_models)
        require("test" in data.splits, "a study compares test scores, so test_size cannot be 0")
        self.labels = data.labels
        self.multi_label = data.multi_label
        self.splits = data.keyed_splits
        self.has_contexts = have_contexts(data.splits)
        self.splitter = data.splitter
        self.split_files = self._save_splits(data)
        # In a file of their own, since the content of a split's file identifies its runs.
        groups = data.get_groups("test")
        self.test_groups_file = None if groups is None else directory.save_table(groups.to_frame())
        self.row_counts = {name: len(split) for name, split in data.splits.items()}
        self.verbatim_label_settings = data.verbatim_label_settings
        self.notes: list[str] = [
            Translatable("Skipped {count:,}: {reason}.", count=count, reason=reason)
            for reason, count in data.skipped.items()
        ]
        self.notes += data.notes

    def save_subset(self, row_count: int, seed: int) -> dict[str, str]:
        """Save a stratified subset of `row_count` training rows; return a run's files by flag.

        Each `seed` draws a different subset, so that the sampling variance counts as noise. One
        seed's smaller subsets are contained in its larger ones.
        """
        train = self.splits["train"]
        indices = compute_stratified_order(train["labels"], seed)[:row_count]
        subset = train[np.sort(indices)]
        require(
            subset["labels"].explode().drop_nulls().n_unique() == len(self.labels),
            f"a budget of {row_count} rows is too few to hold all {len(self.labels)} labels",
        )
        train_file = self._directory.save_table(
            to_saved_table(subset, self.multi_label, self.has_contexts)
        )
        files = self.split_files | {"train": train_file}
        return {f"data.{split}": file for split, file in files.items()}

    def _load_data(
        self, configure: Callable[[EmotionDataModule], None] | None = None
    ) -> EmotionDataModule:
        """Return the set-up DataModule. `configure` may modify it before it reads the data."""
        data = EmotionDataModule(**dict(self._config))
        if configure:
            configure(data)
        data.setup("fit")
        data.inherit_from_parents([])
        return data

    def _save_splits(self, data: EmotionDataModule) -> dict[str, str]:
        """Save the splits of `data`, and return their files by split name."""
        with_contexts = have_contexts(data.splits)
        return {
            name: self._directory.save_table(to_saved_table(split, data.multi_label, with_contexts))
            for name, split in data.splits.items()
        }


def _drop_bloom_filter_matches(data: EmotionDataModule, parent_models: list[str]) -> None:
    """Drop the held-out rows of `data` that match one of `parent_models` with a Bloom filter."""
    text_filters = {}
    for parent in parent_models:
        # A parent that cannot be loaded fails only its own runs.
        with suppress(MaltuError):
            text_filters[parent] = load_model_text_filter(parent)
    for parent, text_filter in text_filters.items():
        if text_filter.bloom_filters:
            data.drop_leaked_rows(text_filter, parent)


def compute_stratified_order(labels: pl.Series, seed: int) -> np.ndarray:
    """Return a permutation of the row indices whose every prefix is a stratified sample.

    It starts with one row of each label. A multi-label row is stratified by its rarest label.

    Args:
        labels: A list of label names for each row.
        seed: Seeds the order of the rows within each label.
    """
    permutation = np.random.default_rng(seed).permutation(len(labels))
    rows = pl.DataFrame({"row": permutation, "label": labels[permutation]})
    label = pl.col("label")
    quantile_within_label = ((pl.int_range(pl.len()) + 0.5) / pl.len()).over(label)
    ordered_rows = (
        rows.with_row_index("position")
        .explode("label", empty_as_null=True)
        .with_columns(
            frequency=pl.len().over(label),
            is_first_of_label=label.is_first_distinct() & label.is_not_null(),
        )
        .sort("position", "frequency", "label")
        .group_by("row", maintain_order=True)
        .agg(label.first(), pl.col("is_first_of_label").any())
        .with_columns(quantile=quantile_within_label)
        .sort(~pl.col("is_first_of_label"), "quantile", maintain_order=True)
    )
    return ordered_rows["row"].to_numpy()
