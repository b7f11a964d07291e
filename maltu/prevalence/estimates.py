"""Prevalence estimates, intervals and two-sample z-scores for any sets of a file's rows."""

from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from maltu.labels import LabelSet
from maltu.metrics.confusions import SoftConfusion
from maltu.metrics.intervals import CONFIDENCE_LEVEL
from maltu.prevalence.prediction_powered import (
    estimate_from_labels,
    find_anchored_sets,
    replace_anchored_z_scores,
)
from maltu.prevalence.statistics import SetStatistics

CRITICAL_Z = float(ndtri((1 + CONFIDENCE_LEVEL) / 2))
# Beyond this z-score, a label's shrinkage falls with its fourth power, as in the adaptive lasso.
OUTLIER_Z = 1.6
# The leverage of a difference in length distributions, if no record says how length affects the
# model. It is so large that sets of very different lengths never differ significantly.
UNKNOWN_LENGTH_LEVERAGE = 0.25


class Method(StrEnum):
    """How the shares of sets without labelled rows are estimated. The last two have intervals."""

    COUNTS = "counts"
    ADJUSTED_WITHOUT_LENGTHS = "adjusted without lengths"
    ADJUSTED = "adjusted"
    MEAN_PROBABILITIES = "mean probabilities"


class Estimates(NamedTuple):
    """Each `share` `[sets, labels]` and its 95% interval, whose bounds are NaN if there is none."""

    share: np.ndarray
    low: np.ndarray
    high: np.ndarray


class _Level(NamedTuple):
    """Point estimates in the hierarchy of the file, its groups and their subsets.

    Attributes:
        sets: The statistics of the sets.
        shares: Their estimates, `[sets, labels]`.
        corrections: What labelled rows add to the mean score of a set or, if it has too few, to
            that of its parent.
    """

    sets: SetStatistics
    shares: np.ndarray
    corrections: np.ndarray


class PrevalenceEstimator:
    """Estimates and compares the prevalence of sets of rows, which are unions of strata.

    A set with enough labelled rows gets a prediction-powered estimate. Any other gets its mean
    score (see `SoftConfusion`), shrunk towards the estimate of a parent set.

    Args:
        confusion: The record of the model's errors, if there is one.
        keys: The `group` and `period` of each stratum, sorted by both.
        strata: The statistics of each stratum.
        labels: The model's label set.

    Attributes:
        overall: The statistics of all rows, as one set.
        groups: The statistics of each group.
        group_keys: The `group` of each of `groups`, with a null `period`.
        group_indices: The index in `groups` of each stratum.
    """

    def __init__(
        self,
        confusion: SoftConfusion | None,
        keys: pl.DataFrame,
        strata: SetStatistics,
        labels: LabelSet,
    ) -> None:
        self.confusion = confusion
        self.keys = keys
        self.strata = strata
        self.label_names = labels.names
        self._multi_label = labels.multi_label
        self.group_indices = get_group_indices(keys)
        self.group_keys = keys.with_columns(period=None).cast(keys.schema)
        self.group_keys = self.group_keys.unique(maintain_order=True)
        self.groups = strata.pool_by_index(self.group_indices)
        self.overall = strata.pool_by_index(np.zeros(len(strata), int))

    @property
    def method(self) -> Method:
        """How sets without enough labelled rows are estimated."""
        if self.confusion is None:
            return Method.COUNTS
        if self.confusion.domain_variance:
            return Method.MEAN_PROBABILITIES
        return Method.ADJUSTED if self.confusion.has_lengths else Method.ADJUSTED_WITHOUT_LENGTHS

    def estimate(self, sets: SetStatistics, group_indices: np.ndarray | None = None) -> Estimates:
        """Estimate the prevalence of each of `sets`, none of which may be empty.

        Args:
            sets: The statistics of the sets.
            group_indices: The group that contains each set, towards which its estimate is shrunk.
                By default, it is shrunk towards the whole file's.
        """
        if group_indices is None:
            level = self._estimate_level(sets, self._overall_level, np.zeros(len(sets), int))
        else:
            level = self._estimate_level(sets, self._group_level, group_indices)
        low, high = self._compute_model_intervals(sets)
        low, high = low + level.corrections.clip(max=0), high + level.corrections.clip(min=0)
        if self.confusion and self.confusion.domain_variance:
            domain_low, domain_high = _bound_bias(level.shares, self.confusion.domain_variance)
            low, high = np.minimum(low, domain_low), np.maximum(high, domain_high)
        is_anchored = find_anchored_sets(sets)
        centres, variances = estimate_from_labels(sets[is_anchored])
        half_widths = CRITICAL_Z * np.sqrt(variances)
        low[is_anchored], high[is_anchored] = centres - half_widths, centres + half_widths
        shares = level.shares
        return Estimates(shares, low.clip(0, shares), high.clip(shares, 1))

    def compare(self, before: SetStatistics, after: SetStatistics) -> np.ndarray:
        """Return z-scores `[sets, labels]` of the change from each of `before` to its `after`.

        The sets of a pair are disjoint. The model errs alike on texts of like lengths, so a change
        can be significant although the two intervals overlap.
        """
        before_factors, after_factors = (
            1 / before.row_counts[:, None],
            1 / after.row_counts[:, None],
        )
        size_factors = before_factors + after_factors
        pooled_variances = (before + after).score_variances
        # The scores of a rare label are skewed. In a small set, the pooled variance is too low if
        # it has an outlier, and its own variance is too low if it has none.
        sampling_variances = np.maximum(
            pooled_variances * size_factors,
            before.score_variances * before_factors + after.score_variances * after_factors,
        )
        design_effects = before.compute_design_effects(after)[:, None]
        variances = (
            sampling_variances * design_effects
            + (size_factors * design_effects) ** 2
            + pooled_variances * self._compute_length_leverages(before, after)
        )
        z_scores = (after.score_means - before.score_means) / np.sqrt(variances)
        return replace_anchored_z_scores(z_scores, before, after)

    def build_table(
        self, keys: pl.DataFrame, sets: SetStatistics, group_indices: np.ndarray | None = None
    ) -> pl.DataFrame:
        """Tabulate `estimate(sets, group_indices)`, with a row for each of `keys` and each label.

        The columns are those of `keys`, and `rows`, `label`, `share`, `low` and `high`.
        """
        names = self.label_names
        columns = [
            pl.Series(name, values.ravel().round(4), nan_to_null=True)
            for name, values in self.estimate(sets, group_indices)._asdict().items()
        ]
        keys = keys.with_columns(rows=sets.row_counts.round().astype(int))
        return keys[np.arange(len(keys)).repeat(len(names))].with_columns(
            pl.Series("label", names * len(keys), pl.String), *columns
        )

    @cached_property
    def _overall_level(self) -> _Level:
        """The file's mean score, shrunk towards the prevalence of the training data."""
        overall, confusion = self.overall, self.confusion
        shares = overall.score_means
        if confusion:
            size_factors = 1 / overall.effective_sizes[:, None]
            shifts = shares - confusion.prevalence
            shifts = _shrink(shifts, overall, size_factors, 1 / confusion.held_out_rows)
            shares = confusion.prevalence + shifts
        return self._anchor_level(overall, shares, np.zeros(shares.shape))

    @cached_property
    def _group_level(self) -> _Level:
        parent_indices = np.zeros(len(self.groups), int)
        return self._estimate_level(self.groups, self._overall_level, parent_indices)

    def _estimate_level(self, sets: SetStatistics, parents: _Level, indices: np.ndarray) -> _Level:
        """Estimate each of `sets` from its superset, whose index in `parents` is in `indices`."""
        shares = parents.shares[indices] + self._estimate_shifts(sets, parents.sets[indices])
        return self._anchor_level(sets, shares, parents.corrections[indices])

    def _anchor_level(
        self, sets: SetStatistics, shares: np.ndarray, corrections: np.ndarray
    ) -> _Level:
        """Replace `shares` and `corrections` in place, where `sets` have enough labelled rows."""
        is_anchored = find_anchored_sets(sets)
        shares[is_anchored], _ = estimate_from_labels(sets[is_anchored])
        corrections[is_anchored] = (shares - sets.score_means)[is_anchored]
        # A parent's sketch is unused, and would be copied for each of its subsets.
        sets = replace(sets, repeat_sketches=sets.repeat_sketches[:, :1])
        # Labelled rows that have none of the model's labels reduce the total.
        totals = 1 + corrections.sum(axis=1, keepdims=True)
        return _Level(sets, self._project(shares, totals), corrections)

    def _estimate_shifts(self, sets: SetStatistics, parents: SetStatistics) -> np.ndarray:
        """Return the prevalence of each of `sets` minus that of its entry in `parents`."""
        shifts = sets.score_means - parents.score_means
        if self.confusion is None:
            return shifts
        size_factors = (1 - sets.row_counts / parents.row_counts) / sets.effective_sizes
        leverages = self._compute_length_leverages(sets, parents)
        return _shrink(shifts, parents, size_factors[:, None], leverages)

    def _compute_model_intervals(self, sets: SetStatistics) -> tuple[np.ndarray, np.ndarray]:
        """Return bounds that cover the sampling of both `sets` and the held-out rows, or NaNs."""
        means, confusion = sets.score_means, self.confusion
        if confusion is None or not confusion.has_lengths:
            return np.full(means.shape, np.nan), np.full(means.shape, np.nan)
        # The held-out rows add the variance of a regression's prediction at the set's regressors.
        regressors = np.hstack([self._project(means), sets.length_distributions])
        leverages = _compute_leverages(regressors - confusion.design_means, confusion.inverse_gram)
        size_factors = 1 / sets.effective_sizes[:, None] + 1 / confusion.held_out_rows + leverages
        # Two pseudo-rows keep the variance positive where all rows have the same score.
        half_widths = CRITICAL_Z * np.sqrt((sets.score_variances + 2 * size_factors) * size_factors)
        # Regularisation understates a shift, so each bound also allows for the whole of it.
        centre = confusion.design_means[: means.shape[1]]
        low, high = means - half_widths - centre, means + half_widths - centre
        return (
            centre + np.minimum(low, low / confusion.resolutions),
            centre + np.maximum(high, high / confusion.resolutions),
        )

    def _compute_length_leverages(self, sets: SetStatistics, others: SetStatistics) -> np.ndarray:
        """Return the variance `[sets, 1]` of the length effect's error, relative to one row's."""
        differences = sets.length_distributions - others.length_distributions
        knot_count = differences.shape[1]
        confusion = self.confusion
        if confusion is None or self.method is not Method.ADJUSTED:
            return _compute_leverages(differences, UNKNOWN_LENGTH_LEVERAGE * np.eye(knot_count))
        lengths, labels = slice(-knot_count, None), slice(-knot_count)
        # The interaction of length and label matters as far as the labels have shifted.
        row_counts = (sets.row_counts + others.row_counts)[:, None]
        shares = ((sets.score_sums + others.score_sums) / row_counts).clip(0, 1)
        shift_leverages = _compute_leverages(
            shares - confusion.design_means[labels], confusion.inverse_gram[labels, labels]
        )
        length_leverages = _compute_leverages(differences, confusion.inverse_gram[lengths, lengths])
        return length_leverages * (1 + confusion.held_out_rows * shift_leverages)

    def _project(self, shares: np.ndarray, totals: np.ndarray | float = 1) -> np.ndarray:
        """Return the nearest `shares` from 0 to 1 that, for single labels, sum to `totals`."""
        if self._multi_label:
            return shares.clip(0, 1)
        partial_sums = -np.sort(-shares, axis=1).cumsum(axis=1)
        thresholds = (partial_sums - totals) / np.arange(1, shares.shape[1] + 1)
        return (shares - thresholds.max(axis=1, keepdims=True)).clip(0, 1)


def get_group_indices(keys: pl.DataFrame) -> np.ndarray:
    """Return the index of the `group` of each of the sorted `keys`."""
    return keys["group"].rle_id().to_numpy().astype(int)


def _shrink(
    shifts: np.ndarray, parents: SetStatistics, size_factors: np.ndarray, leverages: np.ndarray
) -> np.ndarray:
    """Apply positive-part James-Stein shrinkage to each row of `shifts`, `[sets, labels]`.

    Only the model's noise is shrunk, and not the sampling variance of the true labels, so a model
    without errors gives the rows' actual shares.

    Args:
        shifts: The differences of mean scores.
        parents: The sets whose rows give the variance of a score.
        size_factors: The sampling variance of a shift relative to one row's, `[sets, 1]`.
        leverages: The variance that the held-out rows add, relative to one row's.
    """
    shares = parents.score_means.clip(0, 1)
    label_variances = shares * (1 - shares)
    row_noise_variances = (parents.score_variances - label_variances).clip(0)
    noise_variances = row_noise_variances * (size_factors + leverages)
    variances = noise_variances + label_variances * size_factors + 1e-12
    z_scores = shifts / np.sqrt(variances)
    # The mean over the labels alone would dilute a shift in one of them.
    signals = np.maximum((z_scores**2).mean(axis=1, keepdims=True), (z_scores / OUTLIER_Z) ** 4)
    return shifts * (1 - noise_variances / variances / signals.clip(1))


def _bound_bias(shares: np.ndarray, relative_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds around `shares` for an error of variance `relative_variance * p * (1 - p)`.

    That variance is constant on the arcsine scale, where a share of 0 gets an interval too.
    """
    angles, half_width = np.arcsin(np.sqrt(shares)), CRITICAL_Z * np.sqrt(relative_variance) / 2
    low, high = np.sin(np.clip([angles - half_width, angles + half_width], 0, np.pi / 2)) ** 2
    return low, high


def _compute_leverages(regressors: np.ndarray, inverse_gram: np.ndarray) -> np.ndarray:
    return (regressors @ inverse_gram * regressors).sum(axis=1, keepdims=True)
