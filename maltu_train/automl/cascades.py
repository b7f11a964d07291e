"""Turns a fitted ensemble into a cascade, and describes that cascade on held-out rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from maltu.metrics.confusions import SoftConfusion, fit_soft_confusion
from maltu.models.cascade import Cascade
from maltu.models.cascade_fitting import fit_cascade
from maltu.models.directory import BERT_CLASSIFIER, Manifest
from maltu_train.estimators.base import Estimator
from maltu_train.estimators.ensemble import EnsembleEstimator
from maltu_train.estimators.linear_probe import LinearProbeEstimator
from maltu_train.estimators.throughput import load_encoder_config
from maltu_train.runs.estimator import LightningRunEstimator

# The cost of a word-vector network, which is roughly a tenth of MiniLM's.
WORD_VECTOR_COST = 2e5


@dataclass
class HeldOutRows:
    """Rows that every member of an ensemble has predicted without training on them.

    Attributes:
        texts: Their texts.
        member_logits: Each member's logits for them, by name.
        targets: Their true labels.
        other_targets: The true labels of the remaining labelled rows.
    """

    texts: pl.Series
    member_logits: dict[str, np.ndarray]
    targets: np.ndarray
    other_targets: np.ndarray

    def fit_confusions(self, cascade: Cascade) -> tuple[SoftConfusion, SoftConfusion | None]:
        """Return the soft confusion of `cascade` and, if it has exits, that of its last stage."""

        def fit_confusion(logits: np.ndarray) -> SoftConfusion:
            probabilities = cascade.labels.to_probabilities(logits)
            return fit_soft_confusion(self.targets, probabilities, self.texts, self.other_targets)

        confusion = fit_confusion(cascade.apply(self.texts, self.member_logits)[0])
        if not cascade.exits:
            return confusion, None
        return confusion, fit_confusion(cascade.weights.apply(self.member_logits))


def add_early_exits(
    ensemble: EnsembleEstimator,
    texts: pl.Series,
    member_logits: dict[str, np.ndarray],
    reference_decisions: np.ndarray | None = None,
) -> None:
    """Set the cascade of `ensemble`. The other arguments are those of `fit_cascade`."""
    costs = {name: _estimate_cost(member) for name, member in ensemble.members.items()}
    ensemble.cascade = fit_cascade(
        ensemble.weights, ensemble.labels, member_logits, costs, texts, reference_decisions
    )


def describe_stages(
    cascade: Cascade, texts: pl.Series, member_logits: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    """Return the `members` of each stage of `cascade`, and the `share` of `texts` it answers."""
    _, stage_indices = cascade.apply(texts, member_logits)
    return [
        {"members": list(weights.weights), "share": float(np.mean(stage_indices == index))}
        for index, weights in enumerate(cascade.stage_weights)
    ]


def _estimate_cost(member: Estimator) -> float:
    """Return the arithmetic per token of `member`, as layers times the squared hidden size.

    TF-IDF's is negligible, and that of a user's own estimator is taken to be.
    """
    if isinstance(member, LinearProbeEstimator):
        extractor = member.features.extractor
        return extractor.layers[1] * extractor.hidden_size**2
    if not isinstance(member, LightningRunEstimator):
        return 0.0
    if Manifest.load(member.model_directory).kind != BERT_CLASSIFIER:
        return WORD_VECTOR_COST
    config = load_encoder_config(str(member.model_directory))
    return config.num_hidden_layers * config.hidden_size**2
