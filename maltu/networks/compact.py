"""Compact storage of an encoder's weights: int8 matrices with their scales, or fp16.

An int8 tensor `NAME` has `NAME.scale`, with one scale for each row. A linear layer that was
calibrated also has `NAME.channel_scale`, with one for each column, and can run as it is stored.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from maltu.files import write_atomically
from maltu.quantization import Int8Weights, quantize_table

FILE_NAME = "compact.safetensors"
SCALE_SUFFIX = ".scale"
CHANNEL_SCALE_SUFFIX = ".channel_scale"
WORD_TABLE = "embeddings.word_embeddings.weight"


def save_int8_weights(
    state_dict: dict[str, Tensor], linear_weights: dict[str, Int8Weights], directory: Path
) -> None:
    """Write a base model's `state_dict` to `directory`, at a quarter of its fp32 size.

    `linear_weights` replaces the linear modules that it has, which are keyed by their paths.
    """
    table, table_scales = quantize_table(state_dict[WORD_TABLE].numpy())
    arrays = {WORD_TABLE: table, WORD_TABLE + SCALE_SUFFIX: table_scales}
    for path, weights in linear_weights.items():
        arrays[f"{path}.weight"] = weights.values.T
        arrays[f"{path}.weight{SCALE_SUFFIX}"] = weights.output_scales[:, None]
        arrays[f"{path}.weight{CHANNEL_SCALE_SUFFIX}"] = weights.channel_scales
        arrays[f"{path}.bias"] = weights.bias
    tensors = {name: torch.from_numpy(array).contiguous() for name, array in arrays.items()}
    save_file(state_dict | tensors, directory / FILE_NAME)


def get_int8_weights(tensors: dict[str, Tensor], path: str) -> Int8Weights:
    """Return the calibrated linear module at `path` in the stored `tensors`, without a copy."""
    return Int8Weights(
        values=tensors[f"{path}.weight"].numpy().T,
        output_scales=tensors[f"{path}.weight{SCALE_SUFFIX}"].numpy()[:, 0],
        channel_scales=tensors[f"{path}.weight{CHANNEL_SCALE_SUFFIX}"].numpy(),
        bias=tensors[f"{path}.bias"].numpy(),
    )


def dequantize_tensor(tensors: dict[str, Tensor], name: str) -> Tensor:
    """Return the tensor `name` of the stored `tensors` in fp32."""
    tensor = tensors[name].float()
    if name + SCALE_SUFFIX in tensors:
        tensor *= tensors[name + SCALE_SUFFIX]
    if name + CHANNEL_SCALE_SUFFIX in tensors:
        tensor /= tensors[name + CHANNEL_SCALE_SUFFIX]
    return tensor


def from_pretrained(auto_class: Any, directory: Path, **options: Any) -> Any:
    """Call transformers' `from_pretrained`, dequantizing the weights if they are stored as int8.

    Args:
        auto_class: A transformers auto class, such as `AutoModel`.
        directory: A transformers model directory, or one that `save_int8_weights` wrote.
        options: Keyword arguments of `from_pretrained`.
    """
    if not (directory / FILE_NAME).is_file():
        return auto_class.from_pretrained(directory, **options)
    # A linear probe reads this module's files without importing transformers.
    from transformers import AutoConfig

    tensors = load_file(directory / FILE_NAME)
    names = [name for name in tensors if not name.endswith((SCALE_SUFFIX, CHANNEL_SCALE_SUFFIX))]
    state_dict = {name: dequantize_tensor(tensors, name) for name in names}
    config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    # An auto class loads only from a path, so it is resolved to the concrete model class.
    with torch.device("meta"):
        model_class = type(auto_class.from_config(config))
    return model_class.from_pretrained(None, config=config, state_dict=state_dict, **options)


def convert_weights_to_fp16(directory: Path) -> None:
    """Rewrite the transformers weights in `directory` as fp16.

    Unlike int8, fp16 preserves the small updates that fine-tuning makes.
    """
    for path in directory.glob("model*.safetensors"):
        weights = {name: weight.half() for name, weight in load_file(path).items()}
        with write_atomically(path) as temporary_path:
            save_file(weights, temporary_path, {"format": "pt"})
