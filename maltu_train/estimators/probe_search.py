"""Model selection for a linear probe: which priors it uses, and how much they count."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy.optimize import minimize

from datamodules.corpora.sources import read_source
from maltu.metrics.calibration import LOG_SCALE_PRIOR_STD
from maltu.models.ensemble_selection import (
    compute_label_rarity,
    compute_log_losses,
    compute_sample_weights,
)
from maltu.tables import ReadOptions
from maltu_train.estimators import priors
from maltu_train.estimators.cross_validation import FoldedDataset, predict_out_of_fold
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.linear_probe import (
    LOGIT_ADJUSTMENT,
    LinearProbeEstimator,
    StandardizedFeatures,
)
from maltu_train.estimators.priors import AuxiliaryClassifier

# How many texts, labelled or not, the features' mean and variance are estimated from.
MIN_REFERENCE_TEXT_COUNT = 50
TARGET_REFERENCE_TEXT_COUNT = 2000
# The norm of an auxiliary classifier's outputs as features. The encoder's own is about 30.
AUXILIARY_FEATURE_NORM = 28.0
# The prior's scale with no labelled rows. It decays with a few, and folds choose it with more.
ZERO_SHOT_PRIOR_SCALE = 1.2
# In summed log loss. The folds of a few dozen rows can reject a good auxiliary classifier by this
# much through noise alone.
LOSS_TOLERANCE = 2.0


def sample_reference_texts(unlabelled_texts: pl.Series, labelled_count: int) -> pl.Series:
    """Sample the `unlabelled_texts` that, with `labelled_count` more, give the feature statistics.

    If there are fewer than `MIN_REFERENCE_TEXT_COUNT` in all, the bundled sample supplies the rest.
    """
    sample = unlabelled_texts.shuffle(0).head(max(0, TARGET_REFERENCE_TEXT_COUNT - labelled_count))
    missing_count = MIN_REFERENCE_TEXT_COUNT - labelled_count - len(sample)
    if missing_count <= 0:
        return sample
    bundled_texts = read_source("sample-colloquial", ReadOptions(), labelled=False).frame["text"]
    return pl.concat([sample, bundled_texts.shuffle(0).head(missing_count)])


def scale_projection(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Scale auxiliary `weights`, whose outputs on the standardized `vectors` become features."""
    return AUXILIARY_FEATURE_NORM * weights / np.linalg.norm(priors.compute_std(vectors @ weights))


@dataclass(frozen=True)
class ProbeTrial:
    """One choice of a probe's priors, and its cross-validation result if any rows are scored.

    Attributes:
        auxiliary_classifiers: The auxiliary classifiers that it uses.
        auxiliary_projection: Their weights, side by side.
        prior_weights: `[hidden_size, labels]` weights that need no labelled row.
        prior_scale: The factor on the prior's logits.
        regression_scale: The factor on the regression's logits.
        loss: The summed log loss of `out_of_fold_logits`.
        out_of_fold_logits: The scaled sum of both, for the scored rows.
    """

    auxiliary_classifiers: list[AuxiliaryClassifier]
    auxiliary_projection: np.ndarray | None
    prior_weights: np.ndarray
    prior_scale: float
    regression_scale: float = 1.0
    loss: float = 0.0
    out_of_fold_logits: np.ndarray | None = None


class LinearProbeSearch:
    """Selects a probe's auxiliary classifiers greedily, by cross-validation.

    Args:
        extractor: The frozen encoder.
        dataset: The labelled rows, of which there may be none.
        reference_texts: The result of `sample_reference_texts`.
        label_descriptions: Each label's description, which may be empty, in the labels' order.
        teacher_scores: The `zero_shot_scores` of an earlier search on the same texts. Zero-shot
            label embeddings require a sentence encoder, so later encoders imitate the first.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        dataset: FoldedDataset,
        reference_texts: pl.Series,
        label_descriptions: dict[str, str],
        teacher_scores: np.ndarray | None = None,
    ) -> None:
        self.extractor = extractor
        self.dataset = dataset
        texts = pl.concat([dataset.rows.texts, reference_texts])
        self.features = StandardizedFeatures(extractor, texts)
        self.zero_shot_weights: np.ndarray | None = None
        self.zero_shot_scores: np.ndarray | None = None
        vectors = self.features.vectors
        if teacher_scores is not None:
            self.zero_shot_weights = priors.fit_ridge_to_soft_labels(vectors, teacher_scores)
        elif priors.has_informative_names(label_descriptions):
            label_embeddings = priors.embed_label_names(extractor, label_descriptions)
            self.zero_shot_weights = label_embeddings * self.features.std[:, None]
        if self.zero_shot_weights is not None:
            self.zero_shot_scores = vectors @ self.zero_shot_weights
        self.best_trial = self._run_trial([])

    def try_auxiliary_classifier(self, classifier: AuxiliaryClassifier) -> None:
        """Add `classifier` to `best_trial` if that lowers the cross-validated loss.

        One that shares a label with the user's is added unless it clearly raises the loss.
        """
        trial = self._run_trial([*self.best_trial.auxiliary_classifiers, classifier])
        shares_label = classifier.match_labels(self.dataset.rows.label_names).any()
        tolerance = LOSS_TOLERANCE if shares_label else 0.0
        if trial.loss < self.best_trial.loss + tolerance:
            self.best_trial = trial

    def create_best_estimator(self) -> LinearProbeEstimator:
        """Return an unfitted probe with the settings of `best_trial`."""
        trial = self.best_trial
        return LinearProbeEstimator(
            self.features,
            trial.auxiliary_projection,
            trial.prior_scale * trial.prior_weights,
            trial.regression_scale,
        )

    def predict_out_of_fold(self, dataset: FoldedDataset) -> np.ndarray:
        """Cross-validate `best_trial` on `dataset`, which may train on fewer of the same rows."""
        return np.asarray(self._evaluate_trial(self.best_trial, dataset).out_of_fold_logits)

    def _run_trial(self, auxiliary_classifiers: list[AuxiliaryClassifier]) -> ProbeTrial:
        """Build the priors from `auxiliary_classifiers`; cross-validate if any rows are scored."""
        rows, vectors = self.dataset.rows, self.features.vectors
        projections, auxiliary_priors = [], []
        for classifier in auxiliary_classifiers:
            weights = classifier.weights * self.features.std[:, None]
            projections.append(scale_projection(weights, vectors))
            auxiliary_priors.append(weights @ classifier.match_labels(rows.label_names))
        prior_weights = priors.combine_priors(
            vectors, self.zero_shot_weights, auxiliary_priors, len(rows.label_names)
        )
        trial = ProbeTrial(
            auxiliary_classifiers,
            np.hstack(projections) if projections else None,
            prior_weights,
            prior_scale=ZERO_SHOT_PRIOR_SCALE / math.sqrt(1 + len(rows) / 3),
        )
        if not self.dataset.scored_mask.any():
            return trial
        return self._evaluate_trial(trial, self.dataset)

    def _evaluate_trial(self, trial: ProbeTrial, dataset: FoldedDataset) -> ProbeTrial:
        """Return `trial` with the scales, the loss and the logits that cross-validation gives."""
        create_regression = partial(
            LinearProbeEstimator, self.features, trial.auxiliary_projection, in_memory=True
        )
        regression_logits = predict_out_of_fold(create_regression, dataset)
        scored_vectors = self.features.lookup(dataset.rows.texts.filter(dataset.scored_mask))
        prior_logits = scored_vectors @ trial.prior_weights
        regression_scale, prior_scale, loss = _fit_logit_scales(
            regression_logits, prior_logits, dataset.scored_targets
        )
        return replace(
            trial,
            regression_scale=regression_scale,
            prior_scale=prior_scale,
            loss=loss,
            out_of_fold_logits=regression_scale * regression_logits + prior_scale * prior_logits,
        )


def _fit_logit_scales(
    regression_logits: np.ndarray, prior_logits: np.ndarray, targets: np.ndarray
) -> tuple[float, float, float]:
    """Return the regression's scale and the prior's that minimise the log loss, and that loss."""
    rarity = compute_label_rarity(targets, regression_logits.shape[1])
    sample_weights = compute_sample_weights(targets, rarity, 1 - LOGIT_ADJUSTMENT)
    regression_logits = regression_logits.astype(np.float64)
    prior_logits = prior_logits.astype(np.float64)

    def compute_loss(parameters: np.ndarray) -> float:
        log_regression_scale, prior_scale = parameters
        logits = np.exp(log_regression_scale) * regression_logits + prior_scale * prior_logits
        penalty = (log_regression_scale / LOG_SCALE_PRIOR_STD) ** 2 / 2
        return sample_weights @ compute_log_losses(logits, targets) + penalty

    solution = minimize(compute_loss, [0.0, 0.1], bounds=[(-3, 3), (0, 2 * ZERO_SHOT_PRIOR_SCALE)])
    return float(np.exp(solution.x[0])), float(solution.x[1]), solution.fun
