"""Pooling of consecutive periods that have too few rows to show on their own."""

import numpy as np
import polars as pl

from maltu.prevalence.estimates import PrevalenceEstimator
from maltu.prevalence.findings import Finding

MIN_POOLED_ROW_COUNT = 50


def build_pooled_table(estimator: PrevalenceEstimator, findings: list[Finding]) -> pl.DataFrame:
    """Estimate the shares of runs of periods that have `MIN_POOLED_ROW_COUNT` effective rows.

    No run spans two groups, or the step of one of `findings`. The columns are those of
    `PrevalenceEstimator.build_table`, plus `last_period`.
    """
    dated_indices = np.flatnonzero(estimator.keys["period"].is_not_null())
    keys, strata = estimator.keys[dated_indices], estimator.strata[dated_indices]
    starts_segment = pl.any_horizontal(
        pl.col("group").is_first_distinct(),
        *(
            pl.col("group").eq_missing(finding.group) & (pl.col("period") == finding.period)
            for finding in findings
            if finding.period
        ),
    )
    segment_starts = np.flatnonzero(keys.select(starts_segment).to_series())
    is_first = np.concatenate(
        [_mark_run_starts(sizes) for sizes in np.split(strata.effective_sizes, segment_starts[1:])]
    )
    first_indices = np.flatnonzero(is_first)
    parents = estimator.group_indices[dated_indices[first_indices]]
    runs = strata.pool_by_index(is_first.cumsum() - 1)
    last_indices = np.flatnonzero(np.roll(is_first, -1)).repeat(len(estimator.label_names))
    table = estimator.build_table(keys[first_indices], runs, parents)
    return table.with_columns(last_period=keys["period"].gather(last_indices))


def _mark_run_starts(sizes: np.ndarray) -> np.ndarray:
    """Mark each of the period `sizes` that starts a run. A short last run is merged."""
    is_first = np.zeros(len(sizes), bool)
    remaining_size, run_size = sizes.sum(), 0
    for index, size in enumerate(sizes.tolist()):
        if index == 0 or min(run_size, remaining_size) >= MIN_POOLED_ROW_COUNT:
            is_first[index], run_size = True, 0
        run_size += size
        remaining_size -= size
    return is_first
