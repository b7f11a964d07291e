"""A model's most frequent errors, with misclassified example texts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.pairs import split_pair

MAX_PAIR_COUNT = 6
MAX_LABEL_ERROR_COUNT = 3
MAX_EXAMPLES_PER_PAIR = 5
MAX_EXAMPLE_LENGTH = 400


@dataclass
class ConfusedPair:
    """`count` rows that have the label `true_label` were classified as `predicted_label`.

    `examples` holds the context (or ''), the text and the model's probability of `predicted_label`
    for some of them.
    """

    true_label: str
    predicted_label: str
    count: int
    examples: list[tuple[str, str, float]]


@dataclass
class LabelErrors:
    """The `count` false positives, or the `count` false negatives, of one label.

    The label is on `true_count` rows and predicted for `predicted_count`. `examples` is as in
    `ConfusedPair`.
    """

    label: str
    count: int
    true_count: int
    predicted_count: int
    examples: list[tuple[str, str, float]]


@dataclass
class MultiLabelErrors:
    """The worst labels of a multi-label model, and the mean number of labels that a text has."""

    over_predicted: list[LabelErrors]
    missed: list[LabelErrors]
    predicted_labels_per_text: float
    true_labels_per_text: float


type Confusions = list[ConfusedPair] | MultiLabelErrors


def find_confusions(
    texts: pl.Series, targets: np.ndarray, probabilities: np.ndarray, labels: LabelSet
) -> Confusions:
    """Return the errors that a report shows. The arguments are those of `find_confused_pairs`.

    The pairs of a multi-label model would only reflect the labels that it gives most often.
    """
    if not labels.multi_label:
        return find_confused_pairs(texts, targets, probabilities, labels)
    actual, predicted = targets > 0, labels.apply_decision_rule(probabilities) > 0
    true_counts, predicted_counts = actual.sum(0), predicted.sum(0)

    def list_errors(is_error: np.ndarray, severities: np.ndarray) -> list[LabelErrors]:
        """Return the errors of the labels with the highest positive `severities`."""
        errors = []
        for index in np.argsort(-severities, kind="stable")[:MAX_LABEL_ERROR_COUNT]:
            if severities[index] <= 0:
                break
            rows = np.flatnonzero(is_error[:, index])
            by_error = np.argsort(-np.abs(probabilities[rows, index] - actual[rows, index]))
            examples = _list_examples(texts, rows[by_error], probabilities[:, index])
            counts = len(rows), int(true_counts[index]), int(predicted_counts[index])
            errors.append(LabelErrors(labels.names[index], *counts, examples))
        return errors

    false_negatives = actual & ~predicted
    return MultiLabelErrors(
        list_errors(predicted & ~actual, predicted_counts - true_counts),
        list_errors(false_negatives, false_negatives.sum(0)),
        float(predicted_counts.sum() / len(targets)),
        float(true_counts.sum() / len(targets)),
    )


def find_confused_pairs(
    texts: pl.Series, targets: np.ndarray, probabilities: np.ndarray, labels: LabelSet
) -> list[ConfusedPair]:
    """Return the most frequent confusions, each with its most confidently misclassified texts.

    For a multi-label model, a pair is a false negative and a false positive in the same row.

    Args:
        texts: The text of each row.
        targets: Class indices `[rows]`, or a multi-hot matrix `[rows, labels]`.
        probabilities: Predicted probabilities `[rows, labels]`.
        labels: The model's label set.
    """
    actual, predicted = targets, labels.apply_decision_rule(probabilities)
    if not labels.multi_label:
        label_indices = np.arange(len(labels.names))
        actual, predicted = actual[:, None] == label_indices, predicted[:, None] == label_indices
    false_negatives, false_positives = actual > predicted, predicted > actual
    counts = false_negatives.T.astype(np.float32) @ false_positives.astype(np.float32)
    pair_count = min(MAX_PAIR_COUNT, np.count_nonzero(counts))
    flat_indices = np.argsort(-counts, axis=None, kind="stable")[:pair_count]

    pairs = []
    true_indices, predicted_indices = np.unravel_index(flat_indices, counts.shape)
    for true_index, predicted_index in zip(true_indices, predicted_indices, strict=True):
        rows = np.flatnonzero(false_negatives[:, true_index] & false_positives[:, predicted_index])
        by_confidence = np.argsort(-probabilities[rows, predicted_index], kind="stable")
        examples = _list_examples(texts, rows[by_confidence], probabilities[:, predicted_index])
        true_label, predicted_label = labels.names[true_index], labels.names[predicted_index]
        pairs.append(ConfusedPair(true_label, predicted_label, len(rows), examples))
    return pairs


def _list_examples(
    texts: pl.Series, rows: np.ndarray, probabilities: np.ndarray
) -> list[tuple[str, str, float]]:
    """Return the context, the text and the probability of the first few of `rows`."""
    examples = []
    for row in rows[:MAX_EXAMPLES_PER_PAIR]:
        context, text = map(truncate_text, split_pair(texts[int(row)]))
        examples.append((context, text, float(probabilities[row])))
    return examples


def truncate_text(text: str, max_length: int = MAX_EXAMPLE_LENGTH) -> str:
    """Return `text`, or its first `max_length` characters and an ellipsis if it is longer."""
    return text if len(text) <= max_length else f"{text[:max_length]}…"
