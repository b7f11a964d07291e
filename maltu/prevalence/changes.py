"""Tests for differences between groups and for steps over time, with a controlled FDR.

Each group, label and direction has two one-sided tests: the group against all other rows, and a
maximally selected two-sample statistic over its possible step dates (Lausen and Schumacher 1992).
The two contrasts are orthogonal, so Fisher's method combines them. Testing is hierarchical
(Yekutieli 2008): Benjamini-Hochberg selects among the combined p-values, and then among the
selected tests of each kind and direction.

Significance comes from the estimator's corrected scores. The correction adds variance, so the
order comes from the same tests on the mean probabilities, which detect a real change more often.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import polars as pl
from scipy.special import chdtrc, ndtr, ndtri, owens_t, stdtr
from scipy.stats import false_discovery_control

from maltu.prevalence.estimates import PrevalenceEstimator
from maltu.prevalence.prediction_powered import replace_anchored_z_scores
from maltu.prevalence.statistics import SetStatistics

FALSE_DISCOVERY_RATE = 0.05
# A comparison is tested only if both sides have this effective number of rows.
MIN_TESTED_ROW_COUNT = 10
# The number of non-significant increases of each baseline that `find_changes` also returns.
CANDIDATE_COUNT = 20
MIN_P_VALUE = 1e-150
# A step also raises its group above the others. Of the two tests, the step leads if its log p-value
# is at least this fraction of the other's. The leader is ranked by their combined p-value.
MIN_LEADING_STEP_LOG_RATIO = 0.1
# A group with more periods is tested for a step at evenly spaced ones.
MAX_STEP_DATES = 128
# Bounds the memory of the comparisons' statistics.
COMPARISONS_PER_CHUNK = 512
# The first axis of the arrays in `_Tests`.
DIRECTIONS = (1, -1)


class ChangeBaseline(StrEnum):
    """What a change is measured from. The values appear in the `against` column of the output."""

    OTHER_GROUPS = "other groups"
    EARLIER_PERIODS = "earlier periods"


@dataclass
class _Comparisons:
    """Pairs of disjoint sets of rows, whose statistics are computed on demand.

    Attributes:
        keys: The `group`, `period` and `group_index` of each comparison, sorted.
        compute_sets: Returns the baseline rows and the compared rows of some rows of `keys`.
    """

    keys: pl.DataFrame
    compute_sets: Callable[[pl.DataFrame], tuple[SetStatistics, SetStatistics]]


@dataclass
class _Tests:
    """The tests of every direction, group and label against one baseline.

    Attributes:
        comparisons: The comparisons that the tests select from.
        comparison_indices: The comparison of each test, `[directions, groups, labels]`.
        p_values: One-sided p-values of the same shape; NaN for a group without a comparison.
        ranking_p_values: The same for the mean probabilities.
        is_testable: Whether the group has enough rows on both sides, `[groups]`.
    """

    comparisons: _Comparisons
    comparison_indices: np.ndarray
    p_values: np.ndarray
    ranking_p_values: np.ndarray
    is_testable: np.ndarray


def find_changes(estimator: PrevalenceEstimator) -> pl.DataFrame:
    """Return the significant changes and the strongest other increases, strongest first.

    The columns are `group`, `period` (the first after a step), `against`, `label`, the shares
    `before` and `after`, `adjusted_p` (null if a side has too few rows) and `significant`.
    """
    tests_by_baseline = {
        ChangeBaseline.OTHER_GROUPS: _run_tests(estimator, _list_group_comparisons(estimator)),
        ChangeBaseline.EARLIER_PERIODS: _run_tests(estimator, _list_step_comparisons(estimator)),
    }
    all_tests = tests_by_baseline.values()
    adjusted_combined = _adjust_p_values(
        _combine_p_values([_mask_untestable(tests, tests.p_values) for tests in all_tests])
    )
    is_selected = adjusted_combined <= FALSE_DISCOVERY_RATE
    group_ranks, step_ranks = (_mask_untestable(t, t.ranking_p_values) for t in all_tests)
    combined_ranks = _combine_p_values([group_ranks, step_ranks])
    step_leads = step_ranks <= group_ranks**MIN_LEADING_STEP_LOG_RATIO

    frames = []
    for baseline, tests in tests_by_baseline.items():
        p_values = _mask_untestable(tests, tests.p_values)
        selected = np.stack(list(map(_adjust_p_values, np.where(is_selected, p_values, np.nan))))
        adjusted = np.maximum(adjusted_combined, np.where(is_selected, selected, p_values))
        # Adding 1 ranks a test with too few rows last.
        ranks = tests.ranking_p_values + np.isnan(p_values)
        is_leader = step_leads if baseline is ChangeBaseline.EARLIER_PERIODS else ~step_leads
        is_leader = is_leader & np.isfinite(p_values)
        ranks = np.where(is_leader | (ranks < combined_ranks), combined_ranks, ranks)
        frames.append(_tabulate_tests(estimator, baseline, tests, adjusted, ranks, is_leader))
    significant, leader = pl.col("significant"), pl.col("is_leader")
    is_strong = significant | (leader & significant.any().over("group", "label", "direction"))
    changes = pl.concat(frames).sort(~is_strong, "rank", ~leader, maintain_order=True)
    return changes.drop("rank", "is_leader", "direction")


def _list_group_comparisons(estimator: PrevalenceEstimator) -> _Comparisons:
    """Compare each group with all the other rows."""

    def compute_sets(keys: pl.DataFrame) -> tuple[SetStatistics, SetStatistics]:
        groups = estimator.groups[keys["group_index"].to_numpy()]
        return estimator.overall[np.zeros(len(keys), int)] - groups, groups

    keys = estimator.group_keys.with_row_index("group_index")
    return _Comparisons(keys.filter(pl.len() > 1), compute_sets)


def _list_step_comparisons(estimator: PrevalenceEstimator) -> _Comparisons:
    """Compare, for each period of each group, the rows since then with the earlier rows."""

    def compute_sets(keys: pl.DataFrame) -> tuple[SetStatistics, SetStatistics]:
        starts, splits, ends = keys.select("start", "split", "end").to_numpy().T
        strata = estimator.strata
        return strata.pool_ranges(starts, splits), strata.pool_ranges(splits, ends)

    start, split, end = pl.col("start"), pl.col("split"), pl.col("end")
    stride = (end - start) // MAX_STEP_DATES + 1
    keys = (
        estimator.keys.with_columns(
            group_index=estimator.group_indices, split=pl.int_range(pl.len())
        )
        .drop_nulls("period")
        .with_columns(start=split.min().over("group"), end=split.max().over("group") + 1)
        .filter(split > start, (end - 1 - split) % stride == 0)
    )
    return _Comparisons(keys, compute_sets)


def _run_tests(estimator: PrevalenceEstimator, comparisons: _Comparisons) -> _Tests:
    """Select each group's most extreme comparison, and bound the p-value of that maximum.

    The bound is the improved Bonferroni inequality of Hunter (1976) and Worsley (1982), which uses
    the correlation of consecutive comparisons. For a single comparison it is the plain p-value.
    """
    group_count = len(estimator.groups)
    # The corrected scores and the probabilities are tested side by side, along the label axis.
    label_count = len(estimator.label_names)
    shape = (len(DIRECTIONS), group_count, 2 * label_count)
    p_values = np.full(shape, np.nan)
    tests = _Tests(
        comparisons,
        comparison_indices=np.zeros((*shape[:2], label_count), int),
        p_values=p_values[..., :label_count],
        ranking_p_values=p_values[..., label_count:],
        is_testable=np.zeros(group_count, bool),
    )
    group_indices = comparisons.keys["group_index"].to_numpy()
    if not len(group_indices):
        return tests
    key_chunks = comparisons.keys.iter_slices(COMPARISONS_PER_CHUNK)
    chunks = [
        (
            np.hstack([estimator.compare(before, after), _compare_probabilities(before, after)]),
            np.minimum(before.row_counts, after.row_counts) / before.compute_design_effects(after),
            before.row_counts / after.row_counts,
        )
        for before, after in map(comparisons.compute_sets, key_chunks)
    ]
    t_scores, smaller_sizes, odds = map(np.concatenate, zip(*chunks, strict=True))
    smaller_sizes = smaller_sizes.round(6)
    best_sizes = np.zeros(group_count)
    np.maximum.at(best_sizes, group_indices, smaller_sizes)
    tests.is_testable = best_sizes >= MIN_TESTED_ROW_COUNT
    # A group with too few rows keeps its most balanced comparison, so that it can still be named.
    kept = np.flatnonzero(smaller_sizes >= best_sizes.clip(max=MIN_TESTED_ROW_COUNT)[group_indices])
    t_scores, odds = t_scores[kept], odds[kept]

    # Student's t with the smaller side's degrees of freedom keeps small samples conservative.
    tails = stdtr((smaller_sizes[kept, None] - 1).clip(1), -abs(t_scores))
    z_scores = -np.sign(t_scores) * ndtri(tails.clip(MIN_P_VALUE))
    groups, starts, ranks = np.unique(group_indices[kept], return_index=True, return_inverse=True)
    correlations = np.sqrt(np.roll(odds, 1) / odds)
    correlations[starts] = 1
    slopes = np.sqrt((1 - correlations) / (1 + correlations))[:, None]
    for index, direction in enumerate(DIRECTIONS):
        maxima = np.maximum.reduceat(direction * z_scores, starts)
        crossings = 2 * np.add.reduceat(owens_t(maxima[ranks], slopes), starts)
        p_values[index, groups] = (ndtr(-maxima) + crossings).clip(MIN_P_VALUE, 1)
        # Both statistics locate a step. Unlike z-scores, t-scores are not clipped.
        scores = direction * (t_scores[:, :label_count] + t_scores[:, label_count:])
        is_maximum = scores == np.maximum.reduceat(scores, starts)[ranks]
        positions = is_maximum * kept[:, None]
        tests.comparison_indices[index, groups] = np.maximum.reduceat(positions, starts)
    return tests


def _compare_probabilities(before: SetStatistics, after: SetStatistics) -> np.ndarray:
    """Return the two-proportion z-scores of the change in mean probability, `[sets, labels]`.

    Sets with enough labelled rows are compared by those instead.
    """
    before_means, after_means, pooled_means = (
        sets.probability_sums / sets.row_counts[:, None] for sets in (before, after, before + after)
    )
    design_effects = before.compute_design_effects(after)
    size_factors = ((1 / before.row_counts + 1 / after.row_counts) * design_effects)[:, None]
    variances = (pooled_means * (1 - pooled_means) + size_factors) * size_factors
    return replace_anchored_z_scores(
        (after_means - before_means) / np.sqrt(variances), before, after
    )


def _mask_untestable(tests: _Tests, p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` with NaN for the groups of `tests` that have too few rows."""
    return np.where(tests.is_testable[:, None], p_values, np.nan)


def _combine_p_values(p_values: list[np.ndarray]) -> np.ndarray:
    """Combine the arrays in `p_values` elementwise by Fisher's method, skipping NaNs."""
    test_counts = np.isfinite(np.stack(p_values)).sum(axis=0)
    statistics = -2 * np.nansum(np.log(p_values), axis=0)
    return np.where(test_counts, chdtrc(2 * test_counts.clip(1), statistics), np.nan)


def _adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply the Benjamini-Hochberg adjustment to the elements of `p_values` that are not NaN."""
    adjusted = p_values.copy()
    is_tested = np.isfinite(p_values)
    if is_tested.any():
        adjusted[is_tested] = false_discovery_control(p_values[is_tested])
    return adjusted


def _tabulate_tests(
    estimator: PrevalenceEstimator,
    baseline: ChangeBaseline,
    tests: _Tests,
    adjusted_p_values: np.ndarray,
    ranks: np.ndarray,
    is_leader: np.ndarray,
) -> pl.DataFrame:
    """Return the rows of `find_changes` for `baseline`, with `rank`, `is_leader`, `direction`."""
    is_significant = adjusted_p_values <= FALSE_DISCOVERY_RATE
    if baseline is ChangeBaseline.OTHER_GROUPS and len(estimator.groups) == 2:
        # One group's decrease is the other's increase, so only the increase is reported.
        is_significant[DIRECTIONS.index(-1)] = False
    is_listed = is_significant.copy()
    increase_ranks = ranks[DIRECTIONS.index(1)]
    is_listed[DIRECTIONS.index(1)].flat[np.argsort(increase_ranks, None)[:CANDIDATE_COUNT]] = True
    is_listed &= np.isfinite(ranks)

    direction_indices, _, label_indices = np.nonzero(is_listed)
    row_indices = tests.comparison_indices[is_listed]
    distinct_indices, positions = np.unique(row_indices, return_inverse=True)
    shares = [np.empty((2, 0, len(estimator.label_names)))]
    for keys in tests.comparisons.keys[distinct_indices].iter_slices(COMPARISONS_PER_CHUNK):
        # As in the tables, periods are shrunk towards their group, and groups towards the file.
        is_step = baseline is ChangeBaseline.EARLIER_PERIODS
        parents = keys["group_index"].to_numpy() if is_step else None
        sides = tests.comparisons.compute_sets(keys)
        shares.append(np.stack([estimator.estimate(side, parents).share for side in sides]))
    before, after = np.hstack(shares)[:, positions, label_indices].round(4)
    # A correlated label can move a test without moving the corrected share.
    has_direction = np.sign(after - before) == np.take(DIRECTIONS, direction_indices)
    changes = tests.comparisons.keys[row_indices].select(
        "group",
        "period",
        against=pl.lit(baseline.value),
        label=pl.Series(estimator.label_names).gather(label_indices),
        before=before,
        after=after,
        adjusted_p=pl.Series(adjusted_p_values[is_listed]).fill_nan(None).round_sig_figs(3),
        significant=is_significant[is_listed] & has_direction,
        rank=ranks[is_listed],
        is_leader=is_leader[is_listed],
        direction=direction_indices,
    )
    return changes.filter(has_direction | (direction_indices == DIRECTIONS.index(1)))
