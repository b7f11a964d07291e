"""Conversions between label names, targets, probabilities and predictions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
import polars as pl

from maltu.errors import MaltuError

# Joins the labels of one text in a table cell. Label names may themselves contain `/` and `,`.
SEPARATOR = "|"
# The label of a text that has none of the others. A person may use it without its being declared.
OTHER_LABEL = "기타"
MAX_LABELS_IN_MESSAGE = 10
# A sign counts only at the start of a name: `class-2` has the number 2.
_NUMBER_PATTERN = re.compile(r"((?:^[-+])?[0-9]+(?:\.[0-9]+)?)")


def sort_labels(names: Iterable[str]) -> list[str]:
    """Sort label `names` by code point, but the numbers in them by value: 2, 10, E2, E10."""

    def get_sort_key(name: str) -> list[str | float]:
        parts = _NUMBER_PATTERN.split(name)
        return [float(part) if index % 2 else part for index, part in enumerate(parts)]

    # The first sort breaks the ties between names such as `01` and `1`.
    return sorted(sorted(names), key=get_sort_key)


def encode_labels(
    label_lists: pl.Series, labels: list[str], multi_label: bool, source: str
) -> np.ndarray:
    """Convert label names to targets: a label index or, if `multi_label`, a multi-hot row.

    Args:
        label_lists: For each row, the list of its label names.
        labels: All label names, in index order.
        multi_label: Whether a row may have several labels.
        source: The name of the data, for error messages.
    """
    # A held-out file may spell a label in another letter case than the training file does.
    label_to_index = {name.lower(): index for index, name in enumerate(labels)}
    pairs = label_lists.alias("name").to_frame().with_row_index().explode("name").drop_nulls()
    lowercase_names = pairs["name"].str.to_lowercase()
    label_indices = lowercase_names.replace_strict(label_to_index, default=-1).to_numpy()
    unknown_labels = sorted(pairs["name"].filter(label_indices < 0).unique())
    if unknown_labels:
        hint = "; for lists of labels give label_separator or label_names" if multi_label else ""
        raise MaltuError(
            f"{source} has labels never seen in training: {_format_labels(unknown_labels)} "
            f"(the training labels are {_format_labels(labels)}){hint}"
        )
    if not multi_label:
        if (label_lists.list.len() != 1).any():
            raise MaltuError(f"{source} has several labels a text, but the model predicts one")
        return label_indices.astype(np.int64)
    targets = np.zeros((len(label_lists), len(labels)), np.uint8)
    targets[pairs["index"].to_numpy(), label_indices] = 1
    return targets


def count_labels(targets: np.ndarray, label_count: int) -> np.ndarray:
    """Count the rows of each of `label_count` labels in `targets` (indices or multi-hot rows)."""
    if targets.ndim == 1:
        return np.bincount(targets, minlength=label_count)
    return targets.sum(0, np.int64)


def _format_labels(names: list[str]) -> str:
    listing = ", ".join(map(repr, names[:MAX_LABELS_IN_MESSAGE]))
    omitted_count = len(names) - MAX_LABELS_IN_MESSAGE
    return f"{listing} and {omitted_count} more" if omitted_count > 0 else listing


@dataclass
class LabelSet:
    """A model's labels and decision rule. Its methods take arrays of shape `[texts, labels]`.

    Attributes:
        names: The label names, in index order.
        thresholds: The decision threshold of each label of a multi-label model, otherwise None.
    """

    names: list[str]
    thresholds: list[float] | None = None

    @property
    def multi_label(self) -> bool:
        """Whether a text can have any number of labels."""
        return self.thresholds is not None

    def to_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Apply a softmax to `logits`, or a sigmoid for a multi-label model."""
        if self.multi_label:
            return np.exp(-np.logaddexp(0, -logits))
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def select_top_label(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the index of the most probable predicted label in each row of `probabilities`.

        For a row in which no label reaches its threshold, this is the most probable of all labels.
        """
        decisions = self.apply_decision_rule(probabilities) if self.multi_label else 0
        return (probabilities.astype(np.float64) + decisions).argmax(axis=1)

    def apply_decision_rule(self, probabilities: np.ndarray) -> np.ndarray:
        """Convert `probabilities` to label indices by argmax, or to multi-hot rows by threshold."""
        if self.thresholds is None:
            return probabilities.argmax(axis=1)
        return (probabilities >= np.array(self.thresholds)).astype(np.uint8)

    def rank_labels(
        self, probabilities: np.ndarray, min_confidence: float = 0.0
    ) -> list[list[str]]:
        """Return the predicted label names of each row of `probabilities`, most probable first.

        A label whose probability is below `min_confidence` is omitted.
        """
        decisions = self.apply_decision_rule(probabilities)
        if self.multi_label:
            decisions &= probabilities >= np.float64(min_confidence)
            orders = np.argsort(-probabilities, axis=1)
            predictions = [
                [self.names[index] for index in order[decision[order] > 0]]
                for order, decision in zip(orders, decisions, strict=True)
            ]
        else:
            predictions = [[self.names[index]] for index in decisions.tolist()]
        is_uncertain = self.compute_confidence(probabilities) < np.float64(min_confidence)
        for row in np.flatnonzero(is_uncertain):
            predictions[row] = []
        return predictions

    def compute_confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's highest of `probabilities` among predicted labels; NaN if none."""
        if not self.multi_label:
            return probabilities.max(axis=1)
        confidence = (probabilities * self.apply_decision_rule(probabilities)).max(axis=1)
        return np.where(confidence > 0, confidence, np.nan)

    def append_predictions(
        self,
        table: pl.DataFrame,
        texts: pl.Series,
        probabilities: np.ndarray,
        min_confidence: float = 0.0,
        **extra_columns: pl.Series,
    ) -> pl.DataFrame:
        """Return `table` with the columns `predicted` and `confidence` appended.

        Args:
            table: The rows that were classified.
            texts: The normalised text of each row. New columns are null where it is empty.
            probabilities: The model's output for `texts`.
            min_confidence: A label whose probability is below this is not predicted.
            extra_columns: More columns to append, by name.
        """
        predictions = self.rank_labels(probabilities, min_confidence)
        new_columns = pl.DataFrame(
            {
                "predicted": [SEPARATOR.join(names) for names in predictions],
                "confidence": self.compute_confidence(probabilities).astype(np.float64).round(6),
            },
            schema={"predicted": pl.String, "confidence": pl.Float64},
            nan_to_null=True,
        )
        if not self.multi_label:
            new_columns = new_columns.with_columns(pl.col("predicted").replace("", None))
        # A table that was classified before keeps its old prediction columns.
        suffix = find_unused_suffix(new_columns.columns, table)
        renamed_extra_columns = [
            column.alias(name + suffix + find_unused_suffix([name + suffix], table))
            for name, column in extra_columns.items()
        ]
        new_columns = new_columns.select(pl.all().name.suffix(suffix), *renamed_extra_columns)
        return table.hstack(new_columns.select(pl.when(texts != "").then(pl.all())))


def find_unused_suffix(names: list[str], table: pl.DataFrame) -> str:
    """Return the first of "", "_2", "_3", ... with which none of `names` is a column of `table`.

    Names are compared case-insensitively.
    """
    existing_names = {column.lower() for column in table.columns}
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    return next(
        suffix
        for suffix in suffixes
        if existing_names.isdisjoint(name.lower() + suffix for name in names)
    )
