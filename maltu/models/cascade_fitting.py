"""Fitting a cascade's early exits to the members' logits on held-out rows.

No true label is used. The whole ensemble's probabilities are the targets of each stage, and they
give the expected loss in macro-F1, which is far less noisy than a measured one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import logsumexp

from maltu.labels import LabelSet
from maltu.metrics.confusions import to_indicators
from maltu.models.cascade import OVERHEAD_CHARACTER_COUNT, Cascade, EarlyExit, compute_priorities
from maltu.models.ensemble import EnsembleWeights

# A cascade is the cheapest one with at most this expected loss in macro-F1.
MAX_LOSS = 0.005
# If that costs more than `TARGET_COST_FRACTION` of all members' arithmetic, the loss may rise to
# `MAX_EXTENDED_LOSS` to approach it.
TARGET_COST_FRACTION = 0.375
MAX_EXTENDED_LOSS = 0.01
# Fewer held-out rows cannot show so small a loss, and more add only time.
MIN_ROW_COUNT = 100
MAX_ROW_COUNT = 20_000
# Thresholds lose more on new texts than on the rows that chose them. In simulations, the excess is
# about this many rows' worth of macro-F1 at the target cost, and it falls as fewer rows exit.
OVERFITTING_ROW_COUNT = 1.0
# From this many rows, the simulated loss is within its limit without that allowance.
AMPLE_ROW_COUNT = 500
# `Cascade.max_characters` is twice this quantile of the held-out lengths.
LENGTH_QUANTILE = 0.99
# The search grid: the macro-F1 that all members' arithmetic is worth (a Lagrange multiplier), and
# factors on the thresholds that are optimal for each, which fill the gaps between those optima.
COST_MULTIPLIERS = np.geomspace(1e-4, 10, 41)
THRESHOLD_FACTORS = np.geomspace(2 / 3, 3 / 2, 13)


@dataclass
class _StageOutcomes:
    """For each held-out row: its priority at a stage, and its loss and cost if it exits there."""

    priorities: np.ndarray
    losses: np.ndarray
    costs: np.ndarray


def fit_cascade(
    weights: EnsembleWeights,
    labels: LabelSet,
    member_logits: dict[str, np.ndarray],
    member_costs: dict[str, float],
    texts: pl.Series,
    reference_decisions: np.ndarray | None = None,
) -> Cascade:
    """Return the ensemble with early exits, or with none if there are too few rows or no savings.

    Args:
        weights: The ensemble.
        labels: Its labels and decision thresholds.
        member_logits: Each member's logits for `texts`, from a fit that excluded them.
        member_costs: Each member's arithmetic per token, in any unit.
        texts: The held-out texts.
        reference_decisions: The decisions of a model that the cascade should still match. The
            loss is then extended by only half of the ensemble's expected gain over that model,
            since the ensemble's own probabilities overstate that gain.
    """
    names = sorted(weights.weights, key=lambda name: (member_costs[name], -weights.weights[name]))
    # A stage is a prefix of `names` that saves something.
    stage_sizes = [size for size in range(1, len(names)) if member_costs[names[size]]]
    if len(texts) < MIN_ROW_COUNT or not stage_sizes:
        return Cascade(weights, labels)
    sample = np.random.default_rng(0).permutation(len(texts))[:MAX_ROW_COUNT]
    member_logits = {name: member_logits[name][sample].astype(np.float64) for name in names}
    lengths = texts.str.len_chars().to_numpy()[sample]
    max_characters = int(2 * np.quantile(lengths, LENGTH_QUANTILE))
    probabilities = labels.to_probabilities(weights.apply(member_logits)).astype(np.float64)
    # An outlier reaches the last stage anyway, so it must not dominate the cost.
    row_costs = lengths.clip(max=max_characters) + float(OVERHEAD_CHARACTER_COUNT)
    row_costs /= row_costs.sum()
    cumulative_costs = np.cumsum([member_costs[name] for name in names])

    stage_weights, stages = [], []
    for size in stage_sizes:
        stage_logits = {name: member_logits[name] for name in names[:size]}
        stage_weights.append(_distill_weights(stage_logits, probabilities, labels))
        logits = stage_weights[-1].apply(stage_logits)
        priorities = compute_priorities(logits, lengths, labels)
        priorities[lengths > max_characters] = np.inf
        decisions = labels.apply_decision_rule(labels.to_probabilities(logits))
        losses = _compute_expected_losses(decisions, probabilities, labels)
        cost_fraction = cumulative_costs[size - 1] / cumulative_costs[-1]
        stages.append(_StageOutcomes(priorities, losses, cost_fraction * row_costs))

    max_extended_loss = MAX_EXTENDED_LOSS
    if reference_decisions is not None:
        losses = _compute_expected_losses(reference_decisions[sample], probabilities, labels)
        max_extended_loss = MAX_LOSS + losses.sum() / 2
    thresholds = _select_thresholds(stages, row_costs, max_extended_loss)
    exits = map(EarlyExit, stage_weights, thresholds.tolist())
    used_exits = [early_exit for early_exit in exits if early_exit.threshold >= 0]
    return Cascade(weights, labels, used_exits, max_characters)


def _distill_weights(
    member_logits: dict[str, np.ndarray], probabilities: np.ndarray, labels: LabelSet
) -> EnsembleWeights:
    """Fit an ensemble of `member_logits` to the soft targets `probabilities`, by cross-entropy.

    It is then calibrated as `probabilities` are, so the decision rule of `labels` applies to it.
    """
    stacked_logits = np.array(list(member_logits.values()))
    member_count = len(stacked_logits)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = np.split(parameters, [member_count])
        logits = np.tensordot(weights, stacked_logits, 1) + bias
        normalisers = np.logaddexp(0, logits) if labels.multi_label else logsumexp(logits, axis=1)
        errors = labels.to_probabilities(logits) - probabilities
        gradient = np.concatenate([np.tensordot(stacked_logits, errors, 2), errors.sum(axis=0)])
        return normalisers.sum() - np.sum(probabilities * logits), gradient

    initial_parameters = np.zeros(member_count + len(labels.names))
    solution = minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B")
    weights, bias = np.split(solution.x, [member_count])
    return EnsembleWeights(dict(zip(member_logits, weights.tolist(), strict=True)), bias.tolist())


def _compute_expected_losses(
    decisions: np.ndarray, probabilities: np.ndarray, labels: LabelSet
) -> np.ndarray:
    """Return the macro-F1 that each row loses with `decisions` instead of those of `probabilities`.

    It is a first-order expectation over true labels that are drawn from `probabilities`.
    """
    label_count = len(labels.names)
    full_decisions = to_indicators(labels.apply_decision_rule(probabilities), label_count)
    # The pseudo-count bounds the effect of a label that hardly occurs.
    denominators = probabilities.sum(axis=0) + full_decisions.sum(axis=0) + 1
    f1_scores = 2 * (probabilities * full_decisions).sum(axis=0) / denominators
    gradients = (2 * probabilities - f1_scores) / denominators
    changes = full_decisions - to_indicators(decisions, label_count)
    return (gradients * changes).mean(axis=1)


def _select_thresholds(
    stages: list[_StageOutcomes], row_costs: np.ndarray, max_extended_loss: float
) -> np.ndarray:
    """Return each stage's threshold, which is negative if no row should exit there.

    `row_costs` are the rows' costs with all members, and sum to 1. `max_extended_loss` is used as
    `MAX_EXTENDED_LOSS` describes.
    """
    row_count = len(row_costs)
    allowance = OVERFITTING_ROW_COUNT / row_count if row_count < AMPLE_ROW_COUNT else 0.0
    # Each is a sort key, and its thresholds. The first has no exits.
    candidates = [((1.0, 0.0), -np.ones(len(stages)))]
    for thresholds in _iter_candidate_thresholds(stages, row_costs):
        losses, costs = np.zeros(len(row_costs)), row_costs
        for stage, threshold in zip(stages[::-1], thresholds[::-1], strict=True):
            exits = stage.priorities <= threshold
            losses = np.where(exits, stage.losses, losses)
            costs = np.where(exits, stage.costs, costs)
        cost = costs.sum()
        saving = (1 - cost) / (1 - TARGET_COST_FRACTION)
        loss = losses.sum() + saving * allowance
        if loss <= MAX_LOSS:
            candidates.append(((cost, loss), thresholds))
        elif loss <= max_extended_loss:
            # A larger loss earns nothing below the target cost.
            candidates.append(((max(cost, TARGET_COST_FRACTION), loss), thresholds))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _iter_candidate_thresholds(
    stages: list[_StageOutcomes], row_costs: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield thresholds near those that minimise loss + multiplier * cost, by backward induction."""
    orders = [
        np.argsort(stage.priorities)[: np.isfinite(stage.priorities).sum()] for stage in stages
    ]
    for multiplier in COST_MULTIPLIERS:
        objectives = multiplier * row_costs
        thresholds = -np.ones(len(stages))
        for index in reversed(range(len(stages))):
            stage, order = stages[index], orders[index]
            changes = (stage.losses + multiplier * stage.costs - objectives)[order]
            exit_count = np.append(0, changes.cumsum()).argmin()
            if exit_count:
                thresholds[index] = stage.priorities[order[exit_count - 1]]
                objectives[order[:exit_count]] += changes[:exit_count]
        yield from np.outer(THRESHOLD_FACTORS, thresholds)
