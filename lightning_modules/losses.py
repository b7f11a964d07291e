"""Class-weighted cross-entropy, with label smoothing and the focal factor."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from maltu.errors import Flag, Message, require

# Keeps the gradient of `(1 - p) ** focal_gamma` finite at p = 1 when `focal_gamma` is under 1.
MIN_FOCAL_BASE = 1e-12


@dataclass(frozen=True)
class CrossEntropy:
    """A loss with one value for each row.

    A class weight multiplies the whole loss of a target, including its smoothed part. torch's
    `cross_entropy` weights that part by each other class's weight instead, so that a very rare
    class can become the most probable one for every text.

    Attributes:
        label_smoothing: The fraction of each target that is spread evenly over all classes.
        focal_gamma: The exponent in the focal factor, `(1 - p) ** focal_gamma`.
    """

    label_smoothing: float = 0.0
    focal_gamma: float = 0.0

    def __post_init__(self) -> None:
        require(
            0 <= self.label_smoothing < 1,
            Message(Flag("model.label_smoothing"), " must be at least 0 and under 1"),
        )
        require(
            0 <= self.focal_gamma < math.inf,
            Message(Flag("model.focal_gamma"), " must be finite and not negative"),
        )

    def compute_softmax_losses(
        self, logits: Tensor, targets: Tensor, class_weights: Tensor | None = None
    ) -> Tensor:
        """Return the loss of each row of `logits`, whose classes exclude each other.

        Args:
            logits: `[rows, classes]`.
            targets: Class indices, or a row of probabilities times the row's weight.
            class_weights: The weight of each class, for `targets` that are indices.
        """
        if not (self.label_smoothing or self.focal_gamma):
            return nn.functional.cross_entropy(logits, targets, class_weights, reduction="none")
        class_losses = self._compute_focal_terms(logits.log_softmax(dim=1))
        smoothed_losses = class_losses.lerp(class_losses.mean(1, True), self.label_smoothing)
        if targets.ndim > 1:
            return (smoothed_losses * targets).sum(dim=1)
        losses = smoothed_losses.gather(1, targets[:, None])[:, 0]
        return losses if class_weights is None else losses * class_weights[targets]

    def compute_sigmoid_losses(
        self, logits: Tensor, targets: Tensor, positive_weights: Tensor
    ) -> Tensor:
        """Return the mean loss over the independent labels of each row of `logits`.

        Args:
            logits: `[rows, labels]`.
            targets: The probability of each label, in the same shape.
            positive_weights: Each label's weight where it is present; it is 1 where absent.
        """
        if not (self.label_smoothing or self.focal_gamma):
            return nn.functional.binary_cross_entropy_with_logits(
                logits, targets, reduction="none", pos_weight=positive_weights
            ).mean(dim=1)
        positive = self._compute_focal_terms(nn.functional.logsigmoid(logits))
        negative = self._compute_focal_terms(nn.functional.logsigmoid(-logits))
        flip_rate = self.label_smoothing / 2
        return (
            positive_weights * targets * positive.lerp(negative, flip_rate)
            + (1 - targets) * negative.lerp(positive, flip_rate)
        ).mean(dim=1)

    def _compute_focal_terms(self, log_probabilities: Tensor) -> Tensor:
        """Return `-(1 - p) ** focal_gamma * log(p)` for each of `log_probabilities`."""
        if not self.focal_gamma:
            return -log_probabilities
        complements = (-log_probabilities.expm1()).clamp(min=MIN_FOCAL_BASE)
        return -(complements**self.focal_gamma) * log_probabilities
