"""The part of a DataModule that holds its splits and drops the rows that would leak."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from datamodules.batching.module import BatchingDataModule
from datamodules.batching.token_cache import hash_texts
from datamodules.drop_reasons import DropCause, DropReason, serialize_drop_counts
from datamodules.splits.groups import get_row_groups
from datamodules.splits.provenance import format_unknown_leakage_note, load_model_text_filter
from datamodules.splits.saved_splits import SPLIT_NAMES
from datamodules.splits.splitting import (
    HELD_OUT_SPLITS,
    HashSplitter,
    Splitter,
)
from maltu.errors import Advice, Flag, MaltuError, Message, Translatable, require
from maltu.training_text_filter import TrainingTextFilter

# With fewer validation rows, the best epoch and the calibration temperature are mostly noise.
MIN_VALIDATION_ROWS = 100


class SplitDataModule(BatchingDataModule):
    """Holds the splits that a subclass creates, and counts the rows that are dropped from them."""

    # Whether `inherit_from_parents` merges the parents' labels and drops leaked held-out rows.
    check_parent_models = True
    # Whether held-out rows that match a Bloom filter are dropped even if chance explains them.
    drop_all_bloom_matches = True

    def __init__(self, split_seed: int) -> None:
        super().__init__()
        self.splitter: Splitter = HashSplitter(split_seed, self.add_note)
        # The training texts of the models that this data is used with.
        self.inherited_text_filter = TrainingTextFilter()
        self.splits: dict[str, pl.DataFrame] = {}
        self.drop_counts: Counter[DropReason] = Counter()
        self.notes: list[str] = []

    @property
    def skipped(self) -> Counter[str]:
        """`drop_counts` by stored key, as in `metrics.json`."""
        return serialize_drop_counts(self.drop_counts)

    def describe_source(self, split: str) -> str:
        """Return the names of the sources that `split` was read from, for messages."""
        raise NotImplementedError

    def set_splits(self, splits: dict[str, pl.DataFrame]) -> None:
        """Use `splits`, which must have keys. Raises `MaltuError` if one is empty."""
        for split, rows in splits.items():
            if rows.is_empty():
                drop_summary = "".join(
                    f"; {row_count:,} dropped: {reason}"
                    for reason, row_count in self.skipped.items()
                )
                raise MaltuError(
                    f"{self.describe_source(split)} has too few distinct texts to leave any for "
                    f"the {split} split{drop_summary}"
                )
        self.keyed_splits: dict[str, pl.DataFrame] = {
            split: splits[split] for split in SPLIT_NAMES if split in splits
        }
        self.splits = {
            split: rows.drop("key", "group", strict=False)
            for split, rows in self.keyed_splits.items()
        }
        self._text_hashes = {
            f"data.{split}": hash_texts(self.get_texts(split)) for split in self.splits
        }

    def get_groups(self, split: str) -> pl.Series | None:
        """Return the group of each row of `split`, or None if it has no group column."""
        return get_row_groups(self.keyed_splits[split])

    def inherit_from_parents(self, parents: list[str]) -> None:
        """Record the training texts of `parents`, and drop them from the held-out splits.

        Args:
            parents: The hub names, directories and files that the network is initialised from.
        """
        checked_splits = HELD_OUT_SPLITS if self.check_parent_models else ()
        for parent in parents:
            text_filter = load_model_text_filter(parent)
            if not text_filter.complete:
                self.add_note(format_unknown_leakage_note(parent))
            self.drop_leaked_rows(text_filter, parent, checked_splits)

    def drop_leaked_rows(
        self,
        text_filter: TrainingTextFilter,
        model_name: str,
        split_names: Sequence[str] = HELD_OUT_SPLITS,
    ) -> None:
        """Drop the held-out rows that a model was trained on.

        Args:
            text_filter: The model's training texts. They are added to `inherited_text_filter`.
            model_name: How messages refer to the model.
            split_names: The splits to check, if they exist.
        """
        self.inherited_text_filter |= text_filter
        splits = dict(self.keyed_splits)
        checked_splits = [split for split in split_names if split in splits]
        previous_drop_count = self.drop_counts.total()
        for split in checked_splits:
            keys = splits[split]["key"].to_numpy()
            is_significant = pl.Series(text_filter.match_significant_keys(keys))
            is_leaked = is_significant
            if self.drop_all_bloom_matches:
                is_leaked = pl.Series(text_filter.match_keys(keys))
            too_few_remain = (~is_leaked).sum() < min(MIN_VALIDATION_ROWS, len(is_leaked) / 2)
            if too_few_remain and split == "validation" and "test" in checked_splits:
                # This happens after `auto`, or after adapting on a training file. The rows are
                # kept, because they are only used for model selection.
                self.add_note(
                    Translatable(
                        "{model} was trained on most validation rows, so trust only the test "
                        "score.",
                        model=model_name,
                    )
                )
                continue
            verb = "was" if is_significant.all() else "may have been"
            require(
                not is_leaked.all(),
                Message(
                    f"{model_name} {verb} trained on all of the {split} rows, so no score could "
                    "be trusted",
                    Advice(
                        "; give other rows, or train it again with these in ",
                        Flag("data.exclude"),
                        " (--exclude for vectors)",
                    ),
                ),
            )
            reason = DropReason(DropCause.TRAINED_ON_BY_MODEL, split, detail=model_name)
            rows = self.drop_rows(splits[split], is_significant, reason)
            reason = replace(reason, cause=DropCause.POSSIBLY_TRAINED_ON_BY_MODEL)
            splits[split] = self.drop_rows(rows, is_leaked.filter(~is_significant), reason)
        if self.drop_counts.total() > previous_drop_count:
            if text_filter.bloom_filters:
                self.add_note(text_filter.format_false_positive_note(model_name))
            self.set_splits(splits)

    def build_training_text_filter(self, with_unlabelled: bool = False) -> TrainingTextFilter:
        """Return a filter of the training split and of the parents' training texts.

        `with_unlabelled` is for subclasses that have unlabelled texts besides their splits.
        """
        training_keys = np.unique(self.keyed_splits["train"]["key"].to_numpy())
        return self.inherited_text_filter | TrainingTextFilter(training_keys)

    def drop_near_duplicates(
        self, frame: pl.DataFrame, reference: pl.DataFrame, reason: DropReason
    ) -> pl.DataFrame:
        """Return `frame` without near-duplicates of `reference`, counting them under `reason`."""
        return self.drop_rows(frame, self.splitter.find_near_duplicates(frame, reference), reason)

    def drop_rows(
        self, frame: pl.DataFrame, mask: pl.Expr | pl.Series, reason: DropReason
    ) -> pl.DataFrame:
        """Return `frame` without the rows where `mask` is true, counting them under `reason`."""
        remaining_rows = frame.filter(~mask)
        if len(remaining_rows) < len(frame):
            self.drop_counts[reason] += len(frame) - len(remaining_rows)
        return remaining_rows

    def add_note(self, note: str) -> None:
        """Add `note` to the notes that the run's report shows, unless it is a duplicate."""
        if note not in self.notes:
            self.notes.append(note)

    def get_fingerprints(self) -> dict[str, str]:
        """Return a content hash of each split's texts, by the name of its flag."""
        return dict(self._text_hashes)
