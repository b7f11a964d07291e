"""Why a row was dropped from a dataset, and the key under which its count is stored."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from maltu.errors import Translatable


class DropCause(Enum):
    """The rule that dropped a row.

    Each value is a template over the fields of `DropReason`. It gives a key of `skipped` in
    `metrics.json` and `study.json`, so changing one changes a stored format.
    """

    # Rows dropped from a held-out split, to prevent leakage.
    TRAINED_ON_BY_MODEL = "{split} row that {detail} was trained on"
    # A Bloom filter matched the row, but no more rows of its split than chance explains.
    POSSIBLY_TRAINED_ON_BY_MODEL = "{split} row that {detail} may have been trained on"
    TRAINED_ON_BY_PREVIOUS_RUN = "{split} row that an earlier run trained on"
    NEAR_DUPLICATE_OF_TRAINING_ROW = "{split} row that is nearly a training row"
    GROUP_IN_TRAINING_SPLIT = "{split} row of a training group"

    # Rows dropped from the training text, to prevent leakage.
    TRAINING_ROW_IN_HELD_OUT_SPLIT = "training row also in the {overlapping_split} split"
    GROUP_IN_HELD_OUT_SPLIT = "training row of a group in the {overlapping_split} split"
    NEAR_DUPLICATE_OF_FOLD_ROW = "training row that is nearly a row of the fold"
    UNLABELLED_TEXT_IN_SPLIT = "unlabelled text also in the {overlapping_split} split"
    CORPUS_TEXT_IN_TASK_SPLIT = "{overlapping_split} text"
    EXCLUDED = "text in an excluded file"

    # Rows dropped by cleaning.
    EXACT_DUPLICATE = "repeated text"
    HEADING = "heading"
    DROPPED_LABEL = "row of a dropped label"
    SKIPPED_BY_READER = "{detail}"


@dataclass(frozen=True)
class DropReason:
    """Why rows were dropped. `str()` gives the stored key, which is also shown to users.

    Attributes:
        cause: The rule that dropped the rows.
        split: The held-out split that lost the rows; None for training or unsplit text.
        overlapping_split: The split that the rows overlap, if `cause` names one.
        detail: The model that was trained on the rows, or the table reader's reason.
    """

    cause: DropCause
    split: str | None = None
    overlapping_split: str | None = None
    detail: str | None = None

    def __str__(self) -> str:
        return Translatable(
            self.cause.value,
            split=Translatable(self.split or ""),
            overlapping_split=Translatable(self.overlapping_split or ""),
            detail=self.detail,
        )


def serialize_drop_counts(drop_counts: Mapping[DropReason, int]) -> Counter[str]:
    """Return `drop_counts` by stored key, adding up reasons that have the same key."""
    counts_by_key: Counter[str] = Counter()
    for reason, row_count in drop_counts.items():
        counts_by_key[str(reason)] += row_count
    return counts_by_key


def serialize_test_drop_counts(drop_counts: Mapping[DropReason, int]) -> Counter[str]:
    """Return the `drop_counts` of the rows that the test split lost, by stored key."""
    return serialize_drop_counts(
        {reason: row_count for reason, row_count in drop_counts.items() if reason.split == "test"}
    )
