"""Maltu's int8 weights, which torch and ONNX Runtime both run.

A few channels of a transformer's activations are tens of times larger than the rest, and a shared
scale would round the others to zero. As in SmoothQuant, each channel is therefore divided by a
scale from calibration texts, and the weights that read it are multiplied by that scale.
"""

from dataclasses import dataclass

import numpy as np

# How much of the imbalance between channel ranges moves from the activations to the weights.
SMOOTHING_EXPONENT = 0.75


@dataclass
class ActivationStatistics:
    """Per-channel statistics of one activation tensor, over `row_count` calibration rows."""

    minimum: np.ndarray
    maximum: np.ndarray
    total: np.ndarray
    row_count: int

    @classmethod
    def from_values(cls, values: np.ndarray) -> "ActivationStatistics":
        """Compute the statistics of `values`, whose last axis is the channel."""
        rows = values.reshape(-1, values.shape[-1])
        return cls(rows.min(0), rows.max(0), rows.sum(0), len(rows))

    def merge(self, other: "ActivationStatistics") -> "ActivationStatistics":
        """Return the statistics of these rows and those of `other` together."""
        return ActivationStatistics(
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.total + other.total,
            self.row_count + other.row_count,
        )

    def compute_channel_scales(self) -> np.ndarray:
        """Return what each channel is divided by before it is quantized."""
        magnitudes = np.maximum(self.maximum, -self.minimum)
        return np.maximum(magnitudes, np.median(magnitudes) + 1e-6) ** SMOOTHING_EXPONENT


@dataclass
class Int8Weights:
    """A linear layer that computes `inputs / channel_scales @ values * output_scales + bias`.

    Attributes:
        values: The int8 matrix, as `[inputs, outputs]`.
        output_scales: One scale for each output.
        channel_scales: One scale for each input.
        bias: One bias for each output.
    """

    values: np.ndarray
    output_scales: np.ndarray
    channel_scales: np.ndarray
    bias: np.ndarray

    @classmethod
    def from_fp32(
        cls, weights: np.ndarray, bias: np.ndarray, statistics: ActivationStatistics
    ) -> "Int8Weights":
        """Quantize `weights`, as `[inputs, outputs]`, for inputs that have `statistics`."""
        channel_scales = statistics.compute_channel_scales()
        smoothed_weights = weights * channel_scales[:, None]
        values, output_scales = quantize_weights(smoothed_weights)
        # Bias correction: cancel the mean output error that rounding the weights introduces.
        mean_input = statistics.total / statistics.row_count / channel_scales
        correction = mean_input @ (smoothed_weights - values * output_scales)
        return cls(values, output_scales, channel_scales, (bias + correction).astype(np.float32))


def quantize_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix `weights` in int8, and the scale of each column.

    Processors without VNNI add the products of two adjacent rows in 16 bits. No such pair of int8
    weights sums to more than 128 here, so 255 times the sum cannot overflow.
    """
    pair_sums = weights[:-1:2] + weights[1::2]
    max_magnitudes = np.maximum(np.abs(weights).max(0), np.abs(pair_sums).max(0, initial=0))
    scales = max_magnitudes / 127 + np.float32(1e-30)
    return np.rint(weights / scales).astype(np.int8), scales


def quantize_table(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the embedding `table` in int8, and its scales, as `[rows, 1]`."""
    scales = np.abs(table).max(1, keepdims=True) / 127 + np.float32(1e-30)
    return np.rint(table / scales).astype(np.int8), scales
