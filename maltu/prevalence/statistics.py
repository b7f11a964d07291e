"""Additive sufficient statistics of sets of rows, such as strata, groups or pooled periods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from maltu.labels import LabelSet
from maltu.metrics.confusions import SoftConfusion, compute_knot_weights, to_indicators

# The number of buckets in a count sketch of the repeated texts. Up to this many texts the sketch is
# exact, and beyond it a sum of squared counts has a relative error of about 4%.
SKETCH_WIDTH = 1024
# The log lengths by which sets are compared, for a model whose record has no knots.
DEFAULT_LENGTH_KNOTS = np.log([10, 25, 60, 150])


@dataclass
class SetStatistics:
    """Sums over the rows of each of several sets. The first axis of every field is the set.

    Attributes:
        row_counts: The number of rows.
        score_sums: The sum of their scores (see `SoftConfusion`), `[sets, labels]`.
        squared_score_sums: The sum of their squared scores.
        knot_weight_sums: The sum of their length knots' weights, `[sets, knots]`.
        singleton_counts: The number of rows whose text occurs once in the file.
        repeat_sketches: A count sketch of the other rows' texts, `[sets, SKETCH_WIDTH]`.
        probability_sums: The sum of their probabilities, `[sets, labels]`.
        prediction_sums: The same, times the weight that the labelled rows give the model.
        sampled_row_counts: The number of rows from which labelled rows were sampled.
        labelled_counts: The number of labelled rows.
        weight_sums: The sums of w and w², `[sets, 2]`, where w is a labelled row's sampling weight.
        residual_sums: The sums of wr, w²r and w²r², `[sets, 3 * labels]`, where r is a labelled
            row's target minus its prediction.
    """

    row_counts: np.ndarray
    score_sums: np.ndarray
    squared_score_sums: np.ndarray
    knot_weight_sums: np.ndarray
    singleton_counts: np.ndarray
    repeat_sketches: sparse.csr_array
    probability_sums: np.ndarray
    prediction_sums: np.ndarray
    sampled_row_counts: np.ndarray
    labelled_counts: np.ndarray
    weight_sums: np.ndarray
    residual_sums: np.ndarray

    def __len__(self) -> int:
        return len(self.row_counts)

    def __getitem__(self, indices: np.ndarray | slice) -> "SetStatistics":
        return self._map_fields(lambda sums: sums[indices])

    def __add__(self, other: "SetStatistics") -> "SetStatistics":
        return self._map_fields(lambda sums, other_sums: sums + other_sums, other)

    def __sub__(self, subsets: "SetStatistics") -> "SetStatistics":
        return self._map_fields(lambda sums, subset_sums: sums - subset_sums, subsets)

    def pool(self, membership: Any) -> "SetStatistics":
        """Return unions of these sets, by a sparse or dense 0/1 `membership` `[unions, sets]`."""
        matrix = sparse.csr_array(membership, dtype=float)
        return self._map_fields(lambda sums: matrix @ sums)

    def pool_by_index(self, union_indices: np.ndarray) -> "SetStatistics":
        """Return the unions of the sets that have the same value in `union_indices`."""
        return self.pool(create_membership(union_indices, union_indices.max(initial=-1) + 1))

    def pool_ranges(self, starts: np.ndarray, stops: np.ndarray) -> "SetStatistics":
        """Return the union of the sets from each of `starts` to before its entry in `stops`."""
        offsets = np.append(0, np.cumsum(stops - starts))
        indices = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        entries = np.ones(len(indices)), indices, offsets
        return self.pool(sparse.csr_array(entries, (len(starts), len(self))))

    @property
    def effective_sizes(self) -> np.ndarray:
        """Kish's effective sample size of each set, if the rows of one text are one cluster."""
        squared_cluster_sizes = self.singleton_counts + self.repeat_sketches.power(2).sum(axis=1)
        return self.row_counts**2 / np.maximum(squared_cluster_sizes, self.row_counts)

    @property
    def score_means(self) -> np.ndarray:
        """The mean score of each set, `[sets, labels]`."""
        return self.score_sums / self.row_counts[:, None]

    @property
    def score_variances(self) -> np.ndarray:
        """The variance of one row's score within each set, `[sets, labels]`."""
        return (self.squared_score_sums / self.row_counts[:, None] - self.score_means**2).clip(0)

    @property
    def length_distributions(self) -> np.ndarray:
        """The mean weight of each length knot, `[sets, knots]`."""
        return self.knot_weight_sums / self.row_counts[:, None]

    def compute_design_effects(self, others: "SetStatistics") -> np.ndarray:
        """Return the factor by which repeats inflate the variance of a difference from `others`.

        A text that is equally frequent on both sides cancels, and so does not inflate it.
        """
        own_weights, other_weights = 1 / self.row_counts, 1 / others.row_counts
        frequency_differences = (
            sparse.diags_array(own_weights) @ self.repeat_sketches
            - sparse.diags_array(other_weights) @ others.repeat_sketches
        )
        variances = (
            frequency_differences.power(2).sum(axis=1)
            + self.singleton_counts * own_weights**2
            + others.singleton_counts * other_weights**2
        )
        return np.maximum(variances / (own_weights + other_weights), 1)

    def _map_fields(
        self, function: Callable[..., Any], *others: "SetStatistics"
    ) -> "SetStatistics":
        fields = zip(*(vars(statistics).values() for statistics in (self, *others)), strict=True)
        return SetStatistics(*(function(*values) for values in fields))


class StatisticsAccumulator:
    """Sums chunks of classified rows into the `statistics` of their strata.

    Args:
        confusion: Converts probabilities to scores. Without it, a score is the predicted label.
        labels: The model's label set.
        stratum_count: The number of strata.
        text_keys: The key of the text of every row that will be added, in any order.
    """

    def __init__(
        self,
        confusion: SoftConfusion | None,
        labels: LabelSet,
        stratum_count: int,
        text_keys: np.ndarray,
    ) -> None:
        self._confusion = confusion
        self._labels = labels
        self._length_knots = DEFAULT_LENGTH_KNOTS
        if confusion and confusion.has_lengths:
            self._length_knots = confusion.length_knots
        distinct_keys, key_counts = np.unique(text_keys, return_counts=True)
        self.distinct_text_count = len(distinct_keys)
        self._repeated_keys = distinct_keys[key_counts > 1]
        label_count = len(labels.names)
        self.statistics = SetStatistics(
            row_counts=np.zeros(stratum_count),
            score_sums=np.zeros((stratum_count, label_count)),
            squared_score_sums=np.zeros((stratum_count, label_count)),
            knot_weight_sums=np.zeros((stratum_count, len(self._length_knots))),
            singleton_counts=np.zeros(stratum_count),
            repeat_sketches=sparse.csr_array((stratum_count, SKETCH_WIDTH)),
            probability_sums=np.zeros((stratum_count, label_count)),
            prediction_sums=np.zeros((stratum_count, label_count)),
            sampled_row_counts=np.zeros(stratum_count),
            labelled_counts=np.zeros(stratum_count),
            weight_sums=np.zeros((stratum_count, 2)),
            residual_sums=np.zeros((stratum_count, 3 * label_count)),
        )

    def add_rows(self, rows: pl.DataFrame, probabilities: np.ndarray) -> None:
        """Add `rows`, which have a `text`, a `key` and a `stratum`, with their `probabilities`."""
        statistics, labels = self.statistics, self._labels
        knot_weights = compute_knot_weights(rows["text"], self._length_knots)
        if self._confusion:
            scores = self._confusion.compute_scores(probabilities, knot_weights, labels.multi_label)
        else:
            scores = to_indicators(labels.apply_decision_rule(probabilities), len(labels.names))
        keys, row_strata = rows["key"].to_numpy(), rows["stratum"].to_numpy()
        key_indices = self._repeated_keys.searchsorted(keys)
        is_repeated = self._repeated_keys.searchsorted(keys, "right") > key_indices

        strata, local_indices = np.unique(row_strata, return_inverse=True)
        membership = create_membership(local_indices, len(strata))
        statistics.row_counts[strata] += membership.sum(axis=1)
        statistics.score_sums[strata] += membership @ scores
        statistics.squared_score_sums[strata] += membership @ scores**2
        statistics.knot_weight_sums[strata] += membership @ knot_weights
        statistics.singleton_counts[strata] += membership @ ~is_repeated
        statistics.probability_sums[strata] += membership @ probabilities
        if is_repeated.any():
            signs = np.where(keys[is_repeated] % 2, 1.0, -1.0)
            coordinates = row_strata[is_repeated], key_indices[is_repeated] % SKETCH_WIDTH
            shape = statistics.repeat_sketches.shape
            statistics.repeat_sketches += sparse.csr_array((signs, coordinates), shape)


def create_membership(set_indices: np.ndarray, set_count: int) -> sparse.csr_array:
    """Return the 0/1 matrix `[set_count, items]` that puts item i in set `set_indices[i]`."""
    item_count = len(set_indices)
    coordinates = set_indices, np.arange(item_count)
    return sparse.csr_array((np.ones(item_count), coordinates), (set_count, item_count))
