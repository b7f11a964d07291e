"""Hash-based splitting: duplicates share a split, and a row's split is independent of other rows.

Each row has a split hash in [0, 1). The test split takes the lowest hashes, and the validation
split the highest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from datamodules.splits import deduplication
from maltu.errors import Advice, Flag, Message, Translatable, require
from maltu.hashing import hash_to_uniform
from maltu.text import compute_stable_hashes

# All rows of a label with fewer distinct texts than this stay in the training split.
MIN_TEXTS_TO_SPLIT_LABEL = 5
HELD_OUT_SPLITS = ("test", "validation")
# Split hashes that pin a row to its previous split, whatever the split sizes. They are applied in
# this order, so a text that was in two splits counts as a training text.
PINNED_SPLIT_HASHES = {"test": -1.0, "validation": 2.0, "train": 0.5}


@dataclass(frozen=True)
class SplitSize:
    """A `fraction` of the rows, capped at `max_rows`. A fixed row count has `fraction=1`."""

    fraction: float
    max_rows: float = float("inf")

    def compute_fraction(self, row_count: int) -> float:
        """Return the fraction of `row_count` rows that the split takes after the cap."""
        return min(self.fraction, self.max_rows / max(row_count, 1))


class Splitter(Protocol):
    """A DataModule's strategy for splitting rows and for matching duplicate texts."""

    seed: int

    def find_near_duplicates(self, frame: pl.DataFrame, reference: pl.DataFrame) -> pl.Series:
        """Return whether each row of `frame` duplicates a text of `reference`."""

    def split_dataset(
        self,
        frame: pl.DataFrame,
        sizes: dict[str, SplitSize],
        previous_assignments: pl.DataFrame | None = None,
        fold: tuple[int, int] | None = None,
    ) -> dict[str, pl.DataFrame]:
        """Split rows into `train` and held-out splits.

        Args:
            frame: The rows, with a `key` column and optionally `labels` and `group`.
            sizes: The size of each held-out split to create, by name.
            previous_assignments: The `split` that each `key` had in an earlier run, and keeps.
            fold: The index of the fold that becomes the test split, and the number of folds.
        """


@dataclass
class HashSplitter:
    """The default `Splitter`.

    Attributes:
        seed: Seeds the split hashes.
        add_note: Receives a message whenever a row's split does not follow from its hash alone.
    """

    seed: int
    add_note: Callable[[str], None]

    def find_near_duplicates(self, frame: pl.DataFrame, reference: pl.DataFrame) -> pl.Series:
        """Return whether each row of `frame` is a near-duplicate of a text of `reference`."""
        return deduplication.find_near_duplicates(frame, reference)

    def split_dataset(
        self,
        frame: pl.DataFrame,
        sizes: dict[str, SplitSize],
        previous_assignments: pl.DataFrame | None = None,
        fold: tuple[int, int] | None = None,
    ) -> dict[str, pl.DataFrame]:
        """Split `frame` by its split hashes. `Splitter.split_dataset` describes the arguments."""
        row_count = len(frame)
        held_out_count = sum(
            size.compute_fraction(row_count) * row_count for size in sizes.values()
        )
        require(
            held_out_count < row_count or frame.is_empty(),
            Message(
                f"{row_count:,} rows are too few to hold out {held_out_count:,.0f} for "
                f"{' and '.join(sizes)}",
                Advice("; lower ", Flag("data.validation_size"), " or ", Flag("data.test_size")),
            ),
        )
        splits = {}
        hashes = self.compute_split_hashes(frame)
        if fold:
            fold_index, fold_count = fold
            # Rotate the hashes so that this fold has the lowest.
            hashes = (hashes - fold_index / fold_count) % 1
            is_in_fold = hashes < 1 / fold_count
            splits["test"] = frame.filter(is_in_fold)
            frame, hashes = frame.filter(~is_in_fold), hashes[~is_in_fold]

        can_hold_out = np.ones(len(frame), bool)
        if previous_assignments is not None:
            for split, pinned_hash in PINNED_SPLIT_HASHES.items():
                was_in_split = deduplication.is_key_in(previous_assignments.filter(split=split))
                is_pinned = frame.select(was_in_split).to_series().to_numpy()
                hashes[is_pinned] = pinned_hash
                can_hold_out[is_pinned] = split != "train"
        is_labelled = "labels" in frame.columns
        if is_labelled and sizes:
            required_rows = self._find_required_training_rows(frame, hashes, sizes)
            # By hash, so that their duplicates and groups stay in training with them.
            can_hold_out &= ~np.isin(hashes, hashes[required_rows])

        is_training = np.ones(len(frame), bool)
        for split, size in sizes.items():
            priorities = hashes if split == "test" else 1 - hashes
            is_selected = self._select_held_out_rows(
                split, priorities, can_hold_out & is_training, size, report_cap=is_labelled
            )
            splits[split] = frame.filter(is_selected)
            is_training &= ~is_selected
        return {"train": frame.filter(is_training), **splits}

    def compute_split_hashes(self, frame: pl.DataFrame) -> np.ndarray:
        """Return a number in [0, 1) for each row of `frame`, from its `group` or else its `key`."""
        keys = frame["key"].to_numpy()
        if "group" in frame.columns:
            groups = frame["group"].fill_null("")
            has_group = (groups != "").to_numpy()
            keys = np.where(has_group, compute_stable_hashes(groups), keys)
        return hash_to_uniform(keys, [self.seed])

    def _select_held_out_rows(
        self,
        split: str,
        priorities: np.ndarray,
        is_candidate: np.ndarray,
        size: SplitSize,
        report_cap: bool,
    ) -> np.ndarray:
        """Return a mask of the candidates with the lowest `priorities`, up to `size`."""
        # Rows with a priority above 1 are pinned to the other held-out split.
        is_candidate = is_candidate & (priorities <= 1)
        candidate_priorities = priorities[is_candidate]
        threshold = size.fraction
        if size.max_rows < np.count_nonzero(candidate_priorities < threshold):
            max_rows = int(size.max_rows)
            # Not negative, so that all rows pinned to this split are selected.
            threshold = max(0, np.partition(candidate_priorities, max_rows)[max_rows])
            if report_cap:
                self.add_note(
                    Translatable(
                        "The {split} split is capped at {count:,} rows, so as the data grows some "
                        "of its texts will move to training.",
                        split=Translatable(split),
                        count=max_rows,
                    )
                )
        is_selected = is_candidate & (priorities < threshold)
        if len(candidate_priorities) and not is_selected.any():
            self.add_note(
                Translatable(
                    "No text fell in the {split} split, so the nearest one was put there.",
                    split=Translatable(split),
                )
            )
            return is_candidate & (priorities == candidate_priorities.min())
        return is_selected

    def _find_required_training_rows(
        self, frame: pl.DataFrame, hashes: np.ndarray, sizes: dict[str, SplitSize]
    ) -> np.ndarray:
        """Return the indices of the rows that keep every label in the training split.

        These are all rows of a rare label and, of each other label, the row with the largest
        margin: the distance from its hash to the nearest held-out range, negative inside one.
        """
        test_fraction, validation_fraction = (
            sizes.get(split, SplitSize(0)).compute_fraction(len(frame)) for split in HELD_OUT_SPLITS
        )
        margins = np.minimum(hashes - test_fraction, 1 - validation_fraction - hashes)
        row_labels = (
            frame.select("key", "labels", margin=margins)
            .with_row_index("row")
            .explode("labels")
            .drop_nulls()
        )
        label_statistics = row_labels.group_by("labels").agg(
            text_count=pl.col("key").n_unique(), max_margin=pl.max("margin")
        )
        is_rare = pl.col("text_count") < MIN_TEXTS_TO_SPLIT_LABEL
        rare_labels = ", ".join(sorted(label_statistics.filter(is_rare)["labels"]))
        if rare_labels:
            self.add_note(
                Translatable(
                    "Too rare to split, so kept in training: {labels}.", labels=rare_labels
                )
            )
        only_held_out = label_statistics.filter(~is_rare, pl.col("max_margin") < 0)
        moved_labels = ", ".join(sorted(only_held_out["labels"]))
        if moved_labels:
            self.add_note(
                Translatable(
                    "No text of {labels} fell in training, so one was moved there.",
                    labels=moved_labels,
                )
            )
        is_required = is_rare | (pl.col("margin") == pl.col("max_margin"))
        return row_labels.join(label_statistics, "labels").filter(is_required)["row"].to_numpy()


class PassthroughSplitter(HashSplitter):
    """A `Splitter` that matches no duplicates, for splits that another DataModule has cleaned."""

    def find_near_duplicates(self, frame: pl.DataFrame, reference: pl.DataFrame) -> pl.Series:
        """Return false for each row of `frame`, whatever `reference` contains."""
        return pl.repeat(False, len(frame), eager=True)
