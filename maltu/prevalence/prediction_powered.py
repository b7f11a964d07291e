"""Prediction-powered inference (PPI++): the mean prediction plus labelled rows' mean residual.

It is unbiased under any shift and for any model, if the labelled rows of each group are a random
sample of that group.
"""

from dataclasses import replace

import numpy as np

from maltu.prevalence.statistics import SetStatistics, create_membership

# The effective number of labelled rows from which a set is estimated by them.
MIN_LABELLED_ROW_COUNT = 20
# Groups with fewer labelled rows form one post-stratum, since their own weights would be noise.
MIN_POST_STRATUM_ROW_COUNT = 10
# Labelled rows say nothing of a group that has none, so such groups may be only a small part.
MIN_SAMPLED_FRACTION = 0.95


def add_labelled_rows(
    strata: SetStatistics,
    group_indices: np.ndarray,
    stratum_indices: np.ndarray,
    indicators: np.ndarray,
    probabilities: np.ndarray | None,
) -> SetStatistics:
    """Return the statistics of `strata` with their labelled rows, post-stratified by group.

    Args:
        strata: The statistics of all rows.
        group_indices: The group of each stratum.
        stratum_indices: The stratum of each labelled row.
        indicators: The 0/1 targets of the labelled rows, `[rows, labels]`.
        probabilities: The model's probabilities for them. If None, the labels alone are used.
    """
    model_weight, residuals = 0.0, indicators
    if probabilities is not None:
        # PPI++ weights the predictions by the slope that minimises the residuals' variance.
        deviations = probabilities - probabilities.mean(axis=0)
        slope = (deviations * indicators).sum() / ((deviations**2).sum() + 1e-9)
        model_weight = float(np.clip(slope, 0, 1))
        residuals = indicators - model_weight * probabilities

    membership = create_membership(stratum_indices, len(strata))
    labelled_counts = membership.sum(axis=1)
    is_large = np.bincount(group_indices, labelled_counts) >= MIN_POST_STRATUM_ROW_COUNT
    post_strata = np.where(is_large[group_indices], group_indices + 1, 0)
    sample_sizes = np.bincount(post_strata, labelled_counts)[post_strata]
    population_sizes = np.bincount(post_strata, strata.row_counts)[post_strata]
    weights = (population_sizes / sample_sizes.clip(1))[stratum_indices, None]
    weighted = weights * residuals
    return replace(
        strata,
        prediction_sums=model_weight * strata.probability_sums,
        sampled_row_counts=strata.row_counts * (sample_sizes > 0),
        labelled_counts=labelled_counts,
        weight_sums=membership @ np.hstack([weights, weights**2]),
        residual_sums=membership @ np.hstack([weighted, weights * weighted, weighted**2]),
    )


def find_anchored_sets(sets: SetStatistics) -> np.ndarray:
    """Return a mask of the `sets` that have enough labelled rows for `estimate_from_labels`."""
    weight_sums, squared_weight_sums = sets.weight_sums.T
    return (
        (sets.labelled_counts >= MIN_LABELLED_ROW_COUNT)
        & (weight_sums**2 >= (MIN_LABELLED_ROW_COUNT - 0.01) * squared_weight_sums)
        & (sets.sampled_row_counts >= MIN_SAMPLED_FRACTION * sets.row_counts)
    )


def replace_anchored_z_scores(
    z_scores: np.ndarray, before: SetStatistics, after: SetStatistics
) -> np.ndarray:
    """Return `z_scores`, overwritten where both `before` and `after` have enough labelled rows."""
    is_anchored = find_anchored_sets(before) & find_anchored_sets(after)
    before_shares, before_variances = estimate_from_labels(before[is_anchored])
    after_shares, after_variances = estimate_from_labels(after[is_anchored])
    changes = after_shares - before_shares
    z_scores[is_anchored] = changes / np.sqrt(before_variances + after_variances)
    return z_scores


def estimate_from_labels(sets: SetStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Return the prevalence `[sets, labels]` of anchored `sets`, and its variance."""
    weights, squared_weights = np.split(sets.weight_sums, 2, axis=1)
    residuals, reweighted_residuals, squared_residuals = np.split(sets.residual_sums, 3, axis=1)
    mean_residuals = residuals / weights
    prevalence = sets.prediction_sums / sets.row_counts[:, None] + mean_residuals
    scatter = squared_residuals - mean_residuals * (
        2 * reweighted_residuals - mean_residuals * squared_weights
    )
    # Bonett and Price's two pseudo-errors: a sample may have no error of a rare label by chance.
    residual_variances = (scatter + 2 * squared_weights**2 / weights**2) / weights**2
    unlabelled_fractions = (1 - sets.labelled_counts / sets.row_counts).clip(0)[:, None]
    sizes = sets.effective_sizes[:, None]
    label_variances = ((prevalence * (1 - prevalence)).clip(0) + 2 / sizes) / sizes
    return prevalence, label_variances + unlabelled_fractions * residual_variances
