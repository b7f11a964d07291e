"""A linear probe: a logistic regression on the features of a frozen encoder."""

import math
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import save_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from maltu.labels import LabelSet, count_labels
from maltu.metrics.calibration import Calibration
from maltu.models.directory import HEAD_FILE, POOLED_CLASSIFIER, Manifest
from maltu.networks.linear_probe import POOLING_QUERY
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.features import MAX_LENGTH, ExtractorScorer, FeatureExtractor
from maltu_train.estimators.logistic_regression import fit_binary_regressions
from maltu_train.estimators.priors import compute_std

# On half the squared weights, against the summed loss. The biases' penalty is 1.
L2_PENALTY = 1000.0
MAX_ITERATIONS = 40
# The fit treats labels as equally frequent. Macro-F1 is best with this fraction of the logarithm of
# their frequencies added back to the biases.
LOGIT_ADJUSTMENT = 0.25
# About the mean of p * (1 - p) over labels. It affects only the speed of a multi-label fit.
PRECONDITIONER_STRENGTH = 0.1


class StandardizedFeatures:
    """The vectors of a fixed set of texts, scaled to zero mean and unit variance, in memory.

    Args:
        extractor: The frozen encoder.
        texts: Every text that a probe will be fitted to, and any others that should contribute to
            the mean and the variance.
    """

    def __init__(self, extractor: FeatureExtractor, texts: pl.Series) -> None:
        self.extractor = extractor
        raw_vectors = extractor.extract(texts)
        self.mean = raw_vectors.mean(axis=0)
        self.std = compute_std(raw_vectors)
        self.vectors = (raw_vectors - self.mean) / self.std
        self._row_indices = {text: index for index, text in enumerate(texts.to_list())}

    def lookup(self, texts: pl.Series) -> np.ndarray:
        """Return the vectors of `texts`, all of which must have been given to the constructor."""
        return self.vectors[[self._row_indices[text] for text in texts.to_list()]]


@dataclass
class LinearProbeEstimator:
    """A `CalibratableEstimator` whose logits are a regression's plus those of a fixed prior.

    Attributes:
        features: The vectors of the training texts.
        auxiliary_projection: `[hidden_size, outputs]` weights whose outputs are extra features.
        prior_weights: `[hidden_size, labels]` weights that are added to the regression's.
        regression_scale: The factor on the regression's logits.
        in_memory: Predict from `features`, as cross-validation does. Otherwise any text can be
            predicted, and a long one is split into segments as the saved model splits it.
    """

    features: StandardizedFeatures
    auxiliary_projection: np.ndarray | None = None
    prior_weights: np.ndarray | None = None
    regression_scale: float = 1.0
    in_memory: bool = False

    def fit(self, train: LabelledTexts, validation: LabelledTexts | None = None) -> None:
        """Fit the regression to `train`, which may be empty. `validation` is not used."""
        vectors = self.features.lookup(train.texts)
        hidden_size = vectors.shape[1]
        projection = self.auxiliary_projection
        if projection is not None:
            vectors = np.hstack([vectors, vectors @ projection])
        weights, bias = fit_probe_weights(vectors, train.targets, len(train.label_names))
        if projection is not None:
            weights = weights[:hidden_size] + projection @ weights[hidden_size:]
        # These apply to standardized vectors.
        self.weights = self.regression_scale * weights
        self.bias = self.regression_scale * bias
        if self.prior_weights is not None:
            self.weights += self.prior_weights
        self.labels = train.build_label_set()

    def predict_logits(self, texts: pl.Series, exact: bool = False) -> np.ndarray:
        """Return the logits of `texts`. With `exact`, the encoder runs as the saved one does."""
        if self.in_memory:
            return self.features.lookup(texts) @ self.weights + self.bias
        weights, bias = self._compute_output_layer()
        scorer = ExtractorScorer(self.features.extractor, weights, bias, exact)
        return scorer.compute_logits(texts)[0]

    def calibrate(self, calibration: Calibration, labels: LabelSet) -> None:
        """Fold `calibration` into the weights, and adopt the decision rule of `labels`."""
        self.weights = self.weights / np.float32(calibration.temperature)
        self.bias = calibration.apply(self.bias)
        self.labels = labels

    def save(self, model_directory: Path) -> None:
        """Write the quantized encoder, its tokenizer and the output layer to `model_directory`."""
        shutil.copytree(self.features.extractor.quantized_directory, model_directory)
        self.features.extractor.tokenizer.save(model_directory, MAX_LENGTH)
        self.save_head(model_directory)
        Manifest(POOLED_CLASSIFIER, MAX_LENGTH, self.labels, precision="int8").save(model_directory)

    def save_head(self, model_directory: Path) -> None:
        """Write the output layer and any pooling query to the existing `model_directory`."""
        weights, bias = self._compute_output_layer()
        tensors = {"weight": weights, "bias": bias}
        if self.features.extractor.pooling_query is not None:
            tensors[POOLING_QUERY] = self.features.extractor.pooling_query
        save_file(tensors, model_directory / HEAD_FILE)

    def _compute_output_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `[labels, hidden_size]` weights and biases for unstandardized vectors."""
        weights = self.weights.T / self.features.std
        bias = self.bias - weights @ self.features.mean
        return np.ascontiguousarray(weights, np.float32), bias.astype(np.float32)


def fit_probe_weights(
    vectors: np.ndarray, targets: np.ndarray, label_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit an L2-regularised logistic regression.

    Args:
        vectors: Standardized float32 features of shape `[rows, features]`.
        targets: A label index per row, or a `[rows, label_count]` 0/1 matrix.
        label_count: The number of labels, including any that no row has.

    Returns:
        Float32 weights of shape `[features, label_count]`, and biases.
    """
    fit_parameters = _fit_softmax if targets.ndim == 1 else _fit_multi_label
    weights, bias = fit_parameters(vectors, targets, count_labels(targets, label_count))
    return weights.astype(np.float32), bias.astype(np.float32)


def _fit_softmax(
    vectors: np.ndarray, targets: np.ndarray, label_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a class-balanced softmax regression. A label that no row has keeps zero weights."""
    parameters = np.zeros((vectors.shape[1] + 1, len(label_counts)), np.float32)
    # scikit-learn does not penalise its intercept, so the bias is the weight of a constant feature.
    bias_feature = math.sqrt(L2_PENALTY)
    present_labels = np.flatnonzero(label_counts)
    if len(present_labels) > 1:
        # For two labels scikit-learn fits one vector, the difference of the two softmax vectors.
        is_binary = len(present_labels) == 2
        regression = LogisticRegression(
            alpha=L2_PENALTY / 2 if is_binary else L2_PENALTY,
            class_weight="balanced",
            fit_intercept=False,
            solver="lbfgs",
            max_iter=MAX_ITERATIONS,
        )
        inputs = np.hstack([vectors, np.full((len(vectors), 1), bias_feature, np.float32)])
        with warnings.catch_warnings():
            # The iteration limit is deliberate: it bounds the time that the plan has allowed.
            warnings.simplefilter("ignore", ConvergenceWarning)
            # With few rows, most labels may have only one.
            warnings.filterwarnings("ignore", "The number of unique classes is greater than")
            coefficients = regression.fit(inputs, targets).coef_.T
        parameters[:, present_labels] = coefficients * [-0.5, 0.5] if is_binary else coefficients
    adjustment = LOGIT_ADJUSTMENT * np.log(label_counts.clip(min=1))
    return parameters[:-1], bias_feature * parameters[-1] + adjustment


def _fit_multi_label(
    vectors: np.ndarray, targets: np.ndarray, label_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit one binary regression per label, with its bias shrunk towards the label's log odds."""
    odds = (label_counts + 0.5) / (len(targets) - label_counts + 0.5)
    log_odds = np.log(odds).astype(np.float32)
    # The solver's penalty is 1, so scaling the features down gives the weights `L2_PENALTY`.
    feature_scale = np.float32(1 / math.sqrt(L2_PENALTY))
    parameters = fit_binary_regressions(
        vectors * feature_scale,
        targets > 0,
        np.ones(targets.shape, np.float32),
        PRECONDITIONER_STRENGTH,
        log_odds,
    )
    return parameters[:-1] * feature_scale, parameters[-1] + log_odds
