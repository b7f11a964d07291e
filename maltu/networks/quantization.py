"""Runs an encoder's linear layers in bf16, fp16 or int8 for inference. All else stays in fp32."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from maltu.networks.layers import FusedEncoderLayer
from maltu.quantization import ActivationStatistics, Int8Weights

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def supports_int8(device: torch.device) -> bool:
    """Return whether torch has fast int8 matrix products on `device`, as x86 CPUs do."""
    has_kernels = torch.backends.mkldnn.is_available()
    return device.type == "cpu" and has_kernels and bool(torch.cpu.get_capabilities().get("avx2"))


class HalfPrecisionLinear:
    """The concatenated `modules`, stored and computed in the 16-bit `dtype`."""

    def __init__(self, modules: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        self.weight = torch.cat([module.weight.detach().to(dtype) for module in modules])
        self.bias = torch.cat([module.bias.detach().to(dtype) for module in modules])

    def __call__(self, states: Tensor) -> Tensor:
        """Apply the layer to `states`, and return fp32."""
        return nn.functional.linear(states.to(self.weight.dtype), self.weight, self.bias).float()


class Int8Linear:
    """The concatenated `parts`, which read the same input. That input is quantized dynamically.

    Each token has its own scale, so that a text's result does not depend on the rest of its batch.
    """

    def __init__(self, parts: Sequence[Int8Weights]) -> None:
        def concatenate_arrays(arrays: list[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays))

        values = concatenate_arrays([part.values.T for part in parts])
        self.weight = torch.ops.onednn.qlinear_prepack(values.contiguous(), None)
        self.output_scales = concatenate_arrays([part.output_scales for part in parts])
        self.bias = concatenate_arrays([part.bias for part in parts])
        self.zero_points = torch.zeros(len(self.bias), dtype=torch.int64)
        self.channel_factors = torch.from_numpy(1 / parts[0].channel_scales)

    def __call__(self, states: Tensor) -> Tensor:
        """Apply the layer to `states`, of shape `[tokens, features]`, and return fp32."""
        states = states * self.channel_factors
        max_magnitudes = torch.maximum(states.amax(1, True), -states.amin(1, True))
        token_scales = max_magnitudes.clamp_(min=1e-20) / 127
        # The zero point is 128. Adding 0.5 makes the truncating cast round to nearest.
        torch.addcmul(torch.tensor(128.5), states, 1 / token_scales, out=states)
        # Each group is a tensor or dtype with its scale and zero point.
        input_arguments = (states.to(torch.uint8), 1.0, 128)
        weight_arguments = (self.weight, self.output_scales, self.zero_points)
        output_arguments = (1.0, 0, torch.float32)
        output = torch.ops.onednn.qlinear_pointwise(
            *input_arguments, *weight_arguments, None, *output_arguments, "none", [], ""
        )
        return torch.addcmul(self.bias, output, token_scales, out=output)


def replace_products(
    layers: list[FusedEncoderLayer],
    create_linear: Callable[[Sequence[nn.Linear]], Callable[[Tensor], Tensor]],
) -> None:
    """Replace each matrix product of `layers` with `create_linear(modules)`, in place.

    The product's first module gets a `quantized_linear` attribute, which `apply_linear` calls
    instead. The fp32 weights are deleted.
    """
    for layer in layers:
        for modules in layer.products:
            vars(modules[0])["quantized_linear"] = create_linear(modules)
            for module in modules:
                del module.weight


def convert_to_half_precision(layers: list[FusedEncoderLayer], precision: str) -> None:
    """Make the linear modules of `layers` compute in `precision`, which is bf16 or fp16."""
    replace_products(layers, partial(HalfPrecisionLinear, dtype=HALF_DTYPES[precision]))


def convert_to_int8(layers: list[FusedEncoderLayer], weights: dict[nn.Linear, Int8Weights]) -> None:
    """Make the linear modules of `layers` compute with their int8 `weights`."""
    replace_products(layers, lambda modules: Int8Linear([weights[module] for module in modules]))


@torch.inference_mode()
def calibrate_int8_weights(
    layers: list[FusedEncoderLayer], run_calibration: Callable[[], object]
) -> dict[nn.Linear, Int8Weights]:
    """Return int8 weights for each linear module of `layers`, which are on the CPU.

    Args:
        layers: The layers, in fp32. They are left unchanged.
        run_calibration: Runs them on the texts whose activations are measured.
    """
    products = [modules for layer in layers for modules in layer.products]
    statistics: dict[nn.Linear, ActivationStatistics] = {}

    def record_and_apply(modules: Sequence[nn.Linear], states: Tensor) -> Tensor:
        current, previous = (
            ActivationStatistics.from_values(states.numpy()),
            statistics.get(modules[0]),
        )
        statistics[modules[0]] = previous.merge(current) if previous else current
        return torch.cat([module(states) for module in modules], dim=1)

    for modules in products:
        vars(modules[0])["quantized_linear"] = partial(record_and_apply, modules)
    run_calibration()
    weights = {}
    for modules in products:
        del vars(modules[0])["quantized_linear"]
        for module in modules:
            weights[module] = Int8Weights.from_fp32(
                module.weight.numpy(force=True).T,
                module.bias.numpy(force=True),
                statistics[modules[0]],
            )
    return weights
