"""Estimates of an encoder's speed, from its FLOP count and one benchmark of the device."""

import time
from functools import cache
from statistics import median
from typing import Any

import torch
from transformers import AutoConfig

from maltu.errors import MaltuError
from maltu.hub import resolve_encoder_directory
from maltu.networks.gpus import require_kernels
from maltu.networks.layers import apply_linear
from maltu.networks.quantization import Int8Linear
from maltu.quantization import ActivationStatistics, Int8Weights

# The fraction of an encoder's time that its linear layers take.
LINEAR_LAYER_TIME_FRACTION = 0.85
BENCHMARK_REPEAT_COUNT = 7


def estimate_token_seconds(encoder_config: Any, layer_count: float, dtype: torch.dtype) -> float:
    """Return the time for one token's forward pass through `layer_count` layers in `dtype`.

    `encoder_config` is the encoder's transformers config.
    """
    flops_per_layer = 24 * encoder_config.hidden_size**2
    return layer_count * flops_per_layer / (LINEAR_LAYER_TIME_FRACTION * measure_flops(dtype))


def get_default_device() -> torch.device:
    """Return the accelerator, or else the CPU, after checking that torch has kernels for it."""
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    require_kernels(device)
    return device


@cache
@torch.inference_mode()
def measure_flops(dtype: torch.dtype) -> float:
    """Return the FLOP/s of a linear layer in `dtype` on the default device.

    It times `apply_linear`, which encoders use and which in fp32 can be twice as fast as `matmul`.
    """
    device = get_default_device()
    is_int8 = dtype == torch.int8
    options: dict[str, Any] = {"device": device, "dtype": torch.float32 if is_int8 else dtype}
    layer = torch.nn.utils.skip_init(torch.nn.Linear, 1024, 2048, **options)
    for parameter in layer.parameters():
        parameter.fill_(1)
    inputs = torch.ones(2048, 1024, **options)
    if is_int8:
        statistics = ActivationStatistics.from_values(inputs.numpy())
        weights = Int8Weights.from_fp32(layer.weight.numpy().T, layer.bias.numpy(), statistics)
        vars(layer)["quantized_linear"] = Int8Linear([weights])
    durations = []
    for _ in range(BENCHMARK_REPEAT_COUNT):
        start_time = time.perf_counter()
        # Reading one value synchronises with the device.
        apply_linear(inputs, layer)[0, 0].item()
        durations.append(time.perf_counter() - start_time)
    return 2 * len(inputs) * layer.weight.numel() / median(durations)


def load_encoder_config(encoder: str) -> Any:
    """Return the transformers config of `encoder` without downloading its weights."""
    directory = resolve_encoder_directory(encoder, weights=False)
    try:
        return AutoConfig.from_pretrained(directory, trust_remote_code=False)
    except Exception as error:  # The hub and transformers each raise their own exception types.
        cause = str(error).strip().partition("\n")[0]
        raise MaltuError(f"cannot load the encoder {encoder}: {cause}") from error
