"""The record of a model's errors on held-out rows, with which `summarise` adjusts prevalence.

The method is probabilistic adjusted classify and count, also known as soft black box shift
estimation: regress the model's probabilities on the true labels, and invert the regression. Here
the text length is a covariate, and the inverse is Tikhonov-regularised. The record holds no
per-row values, which would reveal that a text was among the rows.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import numpy as safetensors_numpy

from maltu.files import write_atomically
from maltu.labels import count_labels
from maltu.scripts import find_readable_scripts

CONFUSION_FILE_NAME = "confusion.safetensors"
# The effect of the log length is piecewise linear between these quantiles of the held-out rows.
KNOT_QUANTILES = (0.02, 0.34, 0.66, 0.98)
# Ridge penalty of the regression, in pseudo-rows in which a label affects only its own probability.
RIDGE_PSEUDO_COUNT = 3
# The coefficients of a label with fewer positive or negative rows would disclose those rows.
MIN_CLASS_ROW_COUNT = 3
# The weight of the residual covariance against the prior covariance of a shift, in the inverse.
TIKHONOV_WEIGHT = 0.02
# The fraction of a multi-label shift's variance that is not correlated as the labels are.
INDEPENDENT_SHIFT_FRACTION = 0.1
# Keeps a small difference between two highly correlated outputs from dominating the inverse.
NOISE_VARIANCE_INFLATION = 0.1
# Pseudo-rows in which the model separates the labels equally well at every length.
GAIN_PSEUDO_COUNT = 30
FOLD_COUNT = 4
# The `domain_variance` of an uncorrected model. `benchmarks/builtin_shares.py` gives its coverage.
UNKNOWN_DOMAIN_VARIANCE = 0.08


@dataclass
class SoftConfusion:
    """A linear map from probabilities to *scores*, whose mean over rows estimates their prevalence.

    That holds for any mix of labels and lengths, if the texts of each label and length resemble the
    held-out ones. Each field is a tensor of `confusion.safetensors`.

    Attributes:
        held_out_rows: The number of rows that it was fitted to, as a scalar.
        prevalence: The prevalence of each label in all labelled rows.
        exponent: The power to which `compute_evidence` raises probabilities, as a scalar.
        label_weights: The factor by which `compute_evidence` then multiplies each label's odds.
        inverse: The regularised inverse of the soft confusion matrix, `[labels, labels]`.
        length_knots: Log lengths `[knots]`. A record of an earlier release has none.
        gains: The factor on a score at each knot, `[knots]`.
        offsets: The addend to a score at each knot, `[knots, labels]`.
        resolutions: The fraction of a shift in each label that shows in its mean score.
        design_means: The held-out mean of the regressors: the labels, then the knot weights.
        inverse_gram: The inverse Gram matrix of the centred regressors, which gives leverages.
        readable_scripts: A mask of the `SCRIPT_PATTERNS` that the model reads.
        domain_variance: The variance between domains of the error in a share p, relative to
            p(1 - p). It is 0 for a model that is used in its own domain.
    """

    held_out_rows: np.ndarray
    prevalence: np.ndarray
    exponent: np.ndarray
    label_weights: np.ndarray
    inverse: np.ndarray
    length_knots: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray
    resolutions: np.ndarray
    design_means: np.ndarray
    inverse_gram: np.ndarray
    readable_scripts: np.ndarray
    domain_variance: np.ndarray = field(default_factory=lambda: np.array(0.0))

    @property
    def has_lengths(self) -> bool:
        """Whether it accounts for text length, without which it cannot bound the model's error."""
        return len(self.length_knots) > 0

    def compute_scores(
        self, probabilities: np.ndarray, knot_weights: np.ndarray, multi_label: bool
    ) -> np.ndarray:
        """Return the scores `[rows, labels]` of rows with `probabilities` and `knot_weights`."""
        evidence = compute_evidence(probabilities, self.label_weights, multi_label, self.exponent)
        scores = evidence @ self.inverse
        if not self.has_lengths:
            return scores + self.offsets
        return scores * (knot_weights @ self.gains)[:, None] + knot_weights @ self.offsets

    def to_unknown_domain(self) -> "SoftConfusion":
        """Return a record for texts of other domains, whose scores are the probabilities.

        There the correction would amplify the domain's bias, which the intervals allow for instead.
        """
        label_count = len(self.prevalence)
        return replace(
            self,
            label_weights=np.ones(label_count),
            inverse=np.eye(label_count),
            gains=np.ones_like(self.gains),
            offsets=np.zeros_like(self.offsets),
            resolutions=np.ones(label_count),
            domain_variance=np.array(UNKNOWN_DOMAIN_VARIANCE),
        )

    def save(self, model_directory: Path) -> None:
        """Write `confusion.safetensors` atomically into `model_directory`."""
        tensors = {name: np.array(array, order="C") for name, array in vars(self).items()}
        with write_atomically(model_directory / CONFUSION_FILE_NAME) as temporary_path:
            temporary_path.write_bytes(safetensors_numpy.save(tensors))


def fit_soft_confusion(
    targets: np.ndarray,
    probabilities: np.ndarray,
    texts: pl.Series,
    other_targets: np.ndarray | None = None,
) -> SoftConfusion:
    """Estimate a model's soft confusion matrix from held-out rows, and invert it.

    Args:
        targets: Class indices `[rows]`, or a multi-hot matrix `[rows, labels]`.
        probabilities: The model's probabilities for those rows, `[rows, labels]`.
        texts: The normalised texts of those rows.
        other_targets: The targets of the remaining labelled rows, such as the training split.
            They contribute only to `prevalence`.
    """
    row_count, label_count = probabilities.shape
    multi_label = targets.ndim > 1
    all_targets = targets if other_targets is None else np.concatenate([targets, other_targets])
    label_counts = count_labels(all_targets, label_count) + 0.5
    prevalence = label_counts / (len(all_targets) + 1 if multi_label else label_counts.sum())
    # A uniform prior lets a rare label move its probability as far as a common one.
    label_weights = np.ones(label_count) if multi_label else 1 / prevalence
    evidence = compute_evidence(probabilities, label_weights, multi_label)

    length_knots = np.unique(np.quantile(compute_log_lengths(texts), KNOT_QUANTILES))
    knot_weights = compute_knot_weights(texts, length_knots)
    indicators = to_indicators(targets, label_count)
    regressors = np.hstack([indicators, knot_weights])
    design_means = regressors.mean(axis=0)
    inverse, slopes, gram = _fit_inverse(regressors, evidence, prevalence, multi_label)
    label_means = design_means[:label_count]
    expected_scores = label_means + (indicators - label_means) @ slopes @ inverse
    gains, offsets = _fit_length_effects(evidence @ inverse, expected_scores, knot_weights)
    return SoftConfusion(
        held_out_rows=np.array(row_count),
        prevalence=prevalence,
        exponent=np.array(1.0),
        label_weights=label_weights,
        inverse=inverse,
        length_knots=length_knots,
        gains=gains,
        offsets=offsets,
        resolutions=_cross_validate_resolutions(regressors, evidence, prevalence, multi_label),
        design_means=design_means,
        inverse_gram=np.linalg.inv(gram),
        readable_scripts=find_readable_scripts(texts),
    )


def invert_confusion(
    slopes: np.ndarray,
    noise_covariance: np.ndarray,
    prevalence: np.ndarray,
    label_correlation: np.ndarray | None,
) -> np.ndarray:
    """Return the `inverse` of `SoftConfusion`.

    Args:
        slopes: `[labels, labels]`; row k is the change in mean evidence per unit of label k.
        noise_covariance: The covariance of one row's evidence, given its labels.
        prevalence: The prevalence of each label in the labelled rows.
        label_correlation: The correlation of multi-label targets, or None for single labels.
    """
    # Both priors allow a rare label to become common.
    if label_correlation is None:
        smoothed = (prevalence + 1 / len(prevalence)) / 2
        shift_covariance = np.diag(smoothed) - np.outer(smoothed, smoothed)
    else:
        stds = np.sqrt(prevalence * (1 - prevalence) + 0.02)
        shift_covariance = (
            (1 - INDEPENDENT_SHIFT_FRACTION) * label_correlation * np.outer(stds, stds)
        )
        np.fill_diagonal(shift_covariance, stds**2)
    cross_covariance = slopes.T @ shift_covariance
    evidence_covariance = cross_covariance @ slopes + TIKHONOV_WEIGHT * noise_covariance
    return np.linalg.solve(evidence_covariance, cross_covariance)


def compute_evidence(
    probabilities: np.ndarray,
    label_weights: np.ndarray,
    multi_label: bool,
    exponent: np.ndarray | float = 1,
) -> np.ndarray:
    """Return `probabilities` to the power of `exponent`, reweighted by `label_weights`."""
    if multi_label:
        return probabilities.astype(float)
    weighted = probabilities.clip(1e-6) ** float(exponent) * label_weights
    return weighted / weighted.sum(axis=1, keepdims=True)


def compute_log_lengths(texts: pl.Series) -> np.ndarray:
    """Return the logarithm of the character count of each of `texts`."""
    return np.log(texts.str.len_chars().to_numpy().clip(1))


def compute_knot_weights(texts: pl.Series, length_knots: np.ndarray) -> np.ndarray:
    """Return the weights `[texts, knots]` that interpolate `texts` between `length_knots`."""
    log_lengths = compute_log_lengths(texts)
    columns = [np.interp(log_lengths, length_knots, unit) for unit in np.eye(len(length_knots))]
    return np.stack(columns, axis=1)


def to_indicators(targets: np.ndarray, label_count: int) -> np.ndarray:
    """Convert `targets`, which are class indices or multi-hot rows, to floats `[rows, labels]`."""
    return (targets if targets.ndim > 1 else targets[:, None] == np.arange(label_count)) * 1.0


def _fit_inverse(
    regressors: np.ndarray, evidence: np.ndarray, prevalence: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress `evidence` on `regressors`. Return the inverse, the slopes and the Gram matrix.

    The ridge penalty shrinks towards each label's univariate slope on its own evidence.
    """
    row_count, label_count = evidence.shape
    design, evidence = regressors - regressors.mean(axis=0), evidence - evidence.mean(axis=0)
    positive_counts = regressors[:, :label_count].sum(axis=0)
    minority_counts = np.minimum(positive_counts, row_count - positive_counts)
    design[:, :label_count] *= minority_counts >= MIN_CLASS_ROW_COUNT
    gram = design.T @ design + RIDGE_PSEUDO_COUNT * np.eye(design.shape[1])

    labels = design[:, :label_count]
    own_slopes = ((labels * evidence).sum(axis=0) + 0.4) / ((labels**2).sum(axis=0) + 0.5)
    residuals = evidence - labels * own_slopes
    coefficients = np.linalg.solve(gram, design.T @ residuals)
    slopes = np.diag(own_slopes) + coefficients[:label_count]
    residuals -= design @ coefficients
    noise_covariance = residuals.T @ residuals / max(row_count - label_count, row_count / 4)
    # A small sample underestimates the noise in some directions.
    inflation = label_count / row_count + NOISE_VARIANCE_INFLATION
    noise_covariance += np.diag(noise_covariance.diagonal() * inflation + 1e-6)
    correlation = _to_correlation(gram[:label_count, :label_count]) if multi_label else None
    return invert_confusion(slopes, noise_covariance, prevalence, correlation), slopes, gram


def _cross_validate_resolutions(
    regressors: np.ndarray, evidence: np.ndarray, prevalence: np.ndarray, multi_label: bool
) -> np.ndarray:
    """Return the slope of each label's out-of-fold score on that label, at a fixed length.

    In sample it is too high, since the inverse also inverts the sampling noise of the slopes.
    """
    row_count, label_count = evidence.shape
    scores = np.zeros(evidence.shape)
    for fold_index in range(FOLD_COUNT if row_count > 1 else 0):
        in_fold = np.arange(row_count) % FOLD_COUNT == fold_index
        inverse, _, _ = _fit_inverse(
            regressors[~in_fold], evidence[~in_fold], prevalence, multi_label
        )
        scores[in_fold] = (evidence[in_fold] - evidence.mean(axis=0)) @ inverse
    labels, knot_weights = np.hsplit(regressors, [label_count])
    labels = labels - knot_weights @ np.linalg.lstsq(knot_weights, labels)[0]
    return (((labels * scores).sum(axis=0) + 0.5) / ((labels**2).sum(axis=0) + 1)).clip(0.05, 1)


def _fit_length_effects(
    scores: np.ndarray, expected_scores: np.ndarray, knot_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `gains` and `offsets` that fit `scores` to `expected_scores` at any length."""
    gram = knot_weights.T @ knot_weights + 1e-6 * np.eye(knot_weights.shape[1])
    projection = np.linalg.solve(gram, knot_weights.T)
    expected_deviations = expected_scores - knot_weights @ (projection @ expected_scores)
    deviations = scores - knot_weights @ (projection @ scores)
    squares = (expected_deviations**2).sum(axis=1)
    products = (expected_deviations * deviations).sum(axis=1)
    pseudo_sum = GAIN_PSEUDO_COUNT * squares.mean() + 1e-12
    gains = (squares @ knot_weights + pseudo_sum) / (products @ knot_weights + pseudo_sum)
    gains = gains.clip(0.5, 2)
    return gains, projection @ (expected_scores - scores * (knot_weights @ gains)[:, None])


def _to_correlation(covariance: np.ndarray) -> np.ndarray:
    stds = np.sqrt(covariance.diagonal())
    return covariance / np.outer(stds, stds)
