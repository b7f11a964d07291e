"""Label error detection: rows whose label disagrees with a model's out-of-sample prediction."""

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.tables.contexts import split_pair_column

MAX_REPORTED_SUSPECTS = 10


def find_suspect_labels(
    rows: pl.DataFrame, targets: np.ndarray, probabilities: np.ndarray, labels: LabelSet
) -> pl.DataFrame:
    """Return the misclassified rows, sorted by the model's margin against their label.

    Args:
        rows: Any columns that describe the rows, such as their number and text.
        targets: Class indices `[rows]`, or a multi-hot matrix `[rows, labels]`.
        probabilities: Predictions `[rows, labels]` of a model that was not trained on these rows.
        labels: The model's label set.

    Returns:
        The misclassified `rows`, with the added columns `given`, `given_probability`, `predicted`
        and `predicted_probability`, and `context` if a text has one. For a multi-label model,
        these describe only the label with the largest error, as `X` against `not X`.
    """
    row_indices = np.arange(len(targets))
    names = pl.Series(labels.names)
    decisions = labels.apply_decision_rule(probabilities)
    if labels.multi_label:
        errors = np.abs(probabilities - targets) * (decisions != targets)
        worst_labels = errors.argmax(axis=1)
        is_positive = targets[row_indices, worst_labels] > 0
        # Index k now names the absence of label k, and index k + len(labels.names) its presence.
        names = pl.concat(["not " + names, names])
        target_indices = worst_labels + len(labels.names) * is_positive
        predicted_indices = worst_labels + len(labels.names) * ~is_positive
        predicted_probabilities = errors[row_indices, worst_labels]
        target_probabilities = 1 - predicted_probabilities
    else:
        target_indices, predicted_indices = targets, decisions
        target_probabilities = probabilities[row_indices, target_indices]
        predicted_probabilities = probabilities[row_indices, predicted_indices]
    if "text" in rows.columns:
        rows = split_pair_column(rows)
    table = rows.with_columns(
        given=names.gather(target_indices),
        given_probability=target_probabilities.astype(np.float64).round(6),
        predicted=names.gather(predicted_indices),
        predicted_probability=predicted_probabilities.astype(np.float64).round(6),
    )
    order = np.argsort(target_probabilities - predicted_probabilities, kind="stable")
    is_misclassified = (decisions != targets).reshape(len(targets), -1).any(axis=1)
    return table[order[is_misclassified[order]]]
