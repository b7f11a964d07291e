"""The interface that every estimator implements, and the labelled texts that it is fitted to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from datamodules.splits.groups import get_row_groups
from maltu.labels import LabelSet, encode_labels
from maltu.metrics.calibration import Calibration


@dataclass(frozen=True)
class LabelledTexts:
    """Normalised texts with their labels.

    Attributes:
        texts: One text per row.
        targets: A label index per row or, for multi-label data, a `[rows, labels]` 0/1 matrix.
        label_names: The name of each label index.
        label_lists: Each row's label names as its source listed them, if it came from a table.
        groups: Each row's group, if its source has a group column.
    """

    texts: pl.Series
    targets: np.ndarray
    label_names: list[str]
    label_lists: pl.Series | None = None
    groups: pl.Series | None = None

    @classmethod
    def from_frame(
        cls, frame: pl.DataFrame, label_names: list[str], multi_label: bool, source: str
    ) -> "LabelledTexts":
        """Encode the `text` and `labels` columns of `frame`. Errors name it as `source`."""
        targets = encode_labels(frame["labels"], label_names, multi_label, source)
        return cls(frame["text"], targets, label_names, frame["labels"], get_row_groups(frame))

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def multi_label(self) -> bool:
        return self.targets.ndim > 1

    def filter(self, mask: np.ndarray) -> "LabelledTexts":
        """Return the rows where the boolean `mask` is true."""
        label_lists = None if self.label_lists is None else self.label_lists.filter(mask)
        groups = None if self.groups is None else self.groups.filter(mask)
        return LabelledTexts(
            self.texts.filter(mask), self.targets[mask], self.label_names, label_lists, groups
        )

    def to_frame(self) -> pl.DataFrame:
        """Return a frame with the columns `text` and `labels`, a list of names per row."""
        label_lists = self.label_lists
        if label_lists is None:
            names = np.array(self.label_names)
            indices = self.targets > 0 if self.multi_label else self.targets[:, None]
            label_lists = pl.Series([names[row].tolist() for row in indices], dtype=pl.List(str))
        return pl.DataFrame({"text": self.texts, "labels": label_lists})

    def build_label_set(self) -> LabelSet:
        """Return the labels with the default decision rule: argmax, or thresholds of 0.5."""
        thresholds = [0.5] * len(self.label_names) if self.multi_label else None
        return LabelSet(self.label_names, thresholds)


class Estimator(Protocol):
    """A text classifier that can be fitted, queried and saved."""

    @property
    def labels(self) -> LabelSet:
        """The label names and the decision rule. Available after `fit`."""

    def fit(self, train: LabelledTexts, validation: LabelledTexts | None = None) -> None:
        """Fit to `train`, discarding any earlier fit. Some estimators require `validation`."""

    def predict_logits(self, texts: pl.Series, exact: bool = False) -> np.ndarray:
        """Return float32 logits of shape `[texts, labels]`.

        Args:
            texts: Normalised texts.
            exact: Compute as the saved model does, even if a faster dtype is available.
        """

    def save(self, model_directory: Path) -> None:
        """Write a model that `maltu.Classifier.load` can open to the new `model_directory`."""


class CalibratableEstimator(Estimator, Protocol):
    """An estimator that `auto` can cross-validate, calibrate and add to its ensemble."""

    def calibrate(self, calibration: Calibration, labels: LabelSet) -> None:
        """Fold `calibration` into the output layer, and adopt the decision rule of `labels`."""
