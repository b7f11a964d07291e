"""peft's LoRA adapters: injecting them, and applying them on the fast path."""

import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from maltu.errors import Flag, Message, require

# The update is scaled by `LORA_ALPHA / rank`, so one learning rate suits every rank.
LORA_ALPHA = 32


def inject_lora(transformer: nn.Module, layers: Iterable[nn.Module], rank: int) -> None:
    """Add adapters of `rank` to each linear module in `layers`, and freeze all other weights."""
    # Imported here, because it takes seconds and inference does not need it.
    import peft

    targets = {module for layer in layers for module in layer.modules()}
    names = [
        name
        for name, module in transformer.named_modules()
        if module in targets and isinstance(module, nn.Linear)
    ]
    require(names, Message(Flag("model.lora_rank"), " needs an encoder with linear modules"))
    config = peft.LoraConfig(r=rank, lora_alpha=LORA_ALPHA, target_modules=names)
    peft.inject_adapter_in_model(config, transformer)


def list_lora_parameters(model: nn.Module, prefix: str = "lora_") -> list[nn.Parameter]:
    """Return the parameters of `model` within peft's attributes that start with `prefix`."""
    return [parameter for name, parameter in model.named_parameters() if f".{prefix}" in name]


def is_lora_linear(module: nn.Module) -> bool:
    """Return whether `module` is peft's wrapper of a linear module, without importing peft."""
    return type(module) is getattr(sys.modules.get("peft.tuners.lora.layer"), "Linear", None)


def is_fusable(layer: Any) -> bool:
    """Return whether `add_lora_updates` computes what the LoRA wrapper `layer` does.

    That holds for one active adapter without a bias that is no variant, such as DoRA.
    """
    names = list(layer.lora_A)
    return (
        len(names) == 1
        and names == layer.active_adapters
        and not (layer.lora_variant or layer.merged or layer.disable_adapters)
        and not layer.lora_bias[names[0]]
    )


def get_base_layer(module: Any) -> Any:
    """Return the module that a peft adapter wraps, or else `module` itself."""
    return module._modules.get("base_layer", module)


def add_lora_updates(output: Tensor, states: Tensor, layers: Iterable[Any]) -> Tensor:
    """Add the low-rank updates of `layers` to their concatenated `output` for the input `states`.

    Each of `layers` is a linear module or a fusable LoRA wrapper. One matrix product applies all
    the up-projections.
    """
    low_rank_states, up_weights = [], []
    for layer in layers:
        if get_base_layer(layer) is layer:
            up_weights.append(output.new_empty(layer.out_features, 0))
            continue
        [name] = layer.lora_A
        low_rank_states.append(layer.lora_A[name](layer.lora_dropout[name](states)))
        up_weights.append((layer.lora_B[name].weight * layer.scaling[name]).to(output.dtype))
    return output.addmm(torch.cat(low_rank_states, dim=1), torch.block_diag(*up_weights).T)
