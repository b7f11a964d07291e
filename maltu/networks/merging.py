"""Turns a model with adapters, wrappers or parametrizations back into a plain transformers one."""

import copy
import logging
from typing import Any

import torch
from torch import nn

from maltu.errors import require
from maltu.networks.modifications import Modification, ModificationKind

logger = logging.getLogger("maltu")

# The largest difference between logits that counts as rounding error in merged weights.
LOGIT_TOLERANCE = 1e-2


@torch.no_grad()
def build_plain_model(model: Any) -> Any:
    """Return a model of the same class with the effective weights of `model`, which is unchanged.

    peft's adapters are merged, and all other weights are shared with `model`. Whatever else a
    custom module or a hook computes is left out.
    """
    config = copy.deepcopy(model.config)
    config._attn_implementation = "eager"
    with torch.device("meta"):
        plain_model = type(model)(config)
    _assign_weights(plain_model, model, "model")
    return plain_model.eval()


@torch.no_grad()
def check_plain_model(plain_model: Any, model: Any, modification: Modification) -> None:
    """Compare the logits of `plain_model` with those of `model`, which has this `modification`.

    Raises:
        MaltuError: They differ, and a module was replaced. A hook or a patch only gets a warning,
            since it holds no weights and can be applied to the saved model again.
    """
    ids = torch.arange(5, 21, device=plain_model.device).view(2, -1)
    training_modes = {module: module.training for module in model.modules()}
    try:
        expected = model.eval()(input_ids=ids).logits
    finally:
        for module, is_training in training_modes.items():
            module.training = is_training
    if (plain_model(input_ids=ids).logits - expected).abs().max() <= LOGIT_TOLERANCE:
        return
    require(
        modification.kind is not ModificationKind.REPLACED,
        f"cannot save a plain transformers model with the same logits, because {modification}; "
        "open a checkpoint with your module's load_from_checkpoint instead",
    )
    logger.warning(
        "The saved model's logits differ from the trained one's: %s, which is not saved.",
        modification,
    )


def merge_adapter(module: Any) -> Any:
    """Return a merged copy of the module inside the peft wrapper `module`, or else `module`."""
    if hasattr(type(module), "unload_and_optionally_merge_module"):
        return copy.deepcopy(module).unload_and_optionally_merge_module(True, False, None)
    if not hasattr(type(module), "get_base_layer"):
        return module
    merged = copy.deepcopy(module)
    if not (merged.merged or merged.disable_adapters):
        merged.merge()
    return merged.get_base_layer()


def _assign_weights(target: nn.Module, source: Any, path: str) -> None:
    """Give `target` and its submodules the tensors of `source`, which is at `path` in its model."""
    if not (target.state_dict() or list(target.buffers())):
        return
    problem = f"cannot save a plain transformers model: {path} is no {type(target).__name__}"
    require(isinstance(source, nn.Module), problem)
    source = merge_adapter(source)
    # Any other wrapper holds the original module.
    source = next((inner for inner in source.modules() if isinstance(inner, type(target))), source)
    for name, placeholder in (*target._parameters.items(), *target._buffers.items()):
        if placeholder is not None:
            # A parametrized or pruned weight is computed, and so is no parameter.
            tensor: Any = getattr(source, name, None)
            require(getattr(tensor, "shape", None) == placeholder.shape, f"{problem} of its size")
            if isinstance(placeholder, nn.Parameter) and not isinstance(tensor, nn.Parameter):
                tensor = nn.Parameter(tensor)
            setattr(target, name, tensor)
    for name, child in target.named_children():
        _assign_weights(child, getattr(source, name, None), f"{path}.{name}")
