"""The training loss of a `StaticBatch`, in functions that `torch.compile` traces whole."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.cuda_graphs.static_batch import StaticBatch, StaticLayout
from maltu.cache import get_cache_directory
from maltu.networks.bert_classifier import BertClassifier
from maltu.networks.layers import FusedEncoderLayer, get_compute_dtype
from maltu.networks.masked_lm import MaskedLM

# Calls its first argument on the others: `run_eagerly` or `run_compiled`.
Executor = Callable[..., Tensor]
# Each row width, precision and encoder of a process is compiled with and without dropout.
MAX_RECOMPILATIONS = 256
# Up to this many slots, a sum over them is not worth the second kernel of a split reduction.
MAX_UNSPLIT_SLOT_COUNT = 2048


def run_eagerly(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Return `function(*arguments)`."""
    return function(*arguments)


def run_compiled(
    function: Callable[..., Tensor], *arguments: Any, backend: Any = "inductor"
) -> Tensor:
    """Return `function(*arguments)`, compiled by `backend` once for all layers and row counts."""
    for argument in arguments:
        for value in argument.masks.values() if isinstance(argument, StaticLayout) else [argument]:
            if isinstance(value, Tensor):
                torch._dynamo.maybe_mark_dynamic(value, 0)
    # torch's default is a temporary directory, which a cluster empties after each job.
    cache_directory = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if not cache_directory or Path(cache_directory).name.startswith("torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(get_cache_directory("kernels"))
    states = next(argument for argument in arguments if isinstance(argument, Tensor))
    options: Any = {"split_reductions": len(states) > MAX_UNSPLIT_SLOT_COUNT}
    compiled = torch.compile(
        function,
        fullgraph=True,
        dynamic=False,
        backend=backend,
        options=options if backend == "inductor" else None,
    )
    with torch._dynamo.config.patch(recompile_limit=MAX_RECOMPILATIONS):
        return compiled(*arguments)


class StaticLoss(nn.Module):
    """An encoder's forward pass and loss, with no tensor shape that depends on a value.

    Args:
        network: An encoder whose family is on the fast path.
        loss_function: Maps fp32 logits and targets to one loss for each row.
        execute: Runs each layer, and the head with the loss.
    """

    def __init__(
        self,
        network: BertClassifier | MaskedLM,
        loss_function: Callable[[Tensor, Tensor], Tensor],
        execute: Executor = run_eagerly,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss_function = loss_function
        self.execute = execute
        window_sizes = {getattr(module, "sliding_window", None) for module in network.modules()}
        self.sliding_windows = [None, *filter(None, window_sizes)]

    def get_low_precision_parameters(self) -> set[nn.Parameter]:
        """Return the parameters that `forward` needs in the autocast type, trainable or not."""
        assert self.network.family
        types = (nn.Linear, nn.LayerNorm) if self.network.family.get_layers else (nn.Linear,)
        modules = [
            module for module in self.network.get_layers().modules() if type(module) in types
        ]
        return {parameter for module in modules for parameter in module.parameters()}

    def forward(self, batch: StaticBatch) -> Tensor:
        """Return the weighted sum of the losses of `batch`."""
        network, backbone = self.network, self.network.transformer.base_model
        assert network.family
        # Never compiled: its gradient would be summed in no fixed order, and resuming be inexact.
        states = network.embed(batch.ids, batch.positions, batch.token_types)
        dtype = get_compute_dtype(states)
        layout = StaticLayout.from_text_indices(
            batch.text_indices, network.config.num_attention_heads, dtype, self.sliding_windows
        )
        if network.family.get_layers:
            *layers, last_layer = network.family.get_layers(backbone)
            states = states.to(dtype)
            for layer in layers:
                states = self.execute(_apply_layer, layer, states, layout)
        else:
            last_layer, layer_types = None, network.config.layer_types
            rotations = {
                layer_type: backbone.rotary_emb(states, batch.positions[None], layer_type)
                for layer_type in dict.fromkeys(layer_types)
            }
            for rotary_layer, layer_type in zip(backbone.layers, layer_types, strict=True):
                cos, sin = rotations[layer_type]
                states = self.execute(
                    _apply_rotary_layer, rotary_layer, states, layout, cos[0], sin[0]
                )
        outputs = batch.output_indices, batch.targets, batch.loss_scales
        return self.execute(_compute_head_loss, self, last_layer, states, layout, *outputs)


def _apply_layer(
    layer: FusedEncoderLayer,
    states: Tensor,
    layout: StaticLayout,
    output_indices: Tensor | None = None,
) -> Tensor:
    """Run `layer` in the type of `states`, and return its output at `output_indices` or all."""
    # CUDA's autocast would cast to fp32 and back around each layer norm, in kernels of their own.
    # The layer norm's kernel accumulates in fp32 in any case.
    with torch.autocast("cuda" if states.is_cuda else "cpu", enabled=False):
        return layer(states, layout, output_indices)


def _apply_rotary_layer(
    layer: nn.Module, states: Tensor, layout: StaticLayout, cos: Tensor, sin: Tensor
) -> Tensor:
    """Run one of ModernBERT's own layers, with the rotary position embeddings `cos` and `sin`."""
    return layer.forward(states[None], position_embeddings=(cos[None], sin[None]), layout=layout)[0]


def _compute_head_loss(
    static_loss: StaticLoss,
    last_layer: FusedEncoderLayer | None,
    states: Tensor,
    layout: StaticLayout,
    output_indices: Tensor,
    targets: Tensor,
    loss_scales: Tensor,
) -> Tensor:
    """Run `last_layer` (for ModernBERT, the final norm), the head and the loss on `states`."""
    network = static_loss.network
    if last_layer is not None:
        states = _apply_layer(last_layer, states, layout, output_indices)
    else:
        states = network.transformer.base_model.final_norm(states)
        if network.uses_mean_pooling:
            states = layout.pool_mean(states)
        states = states.index_select(0, output_indices)
    losses = static_loss.loss_function(network.apply_head(states).float(), targets)
    return (losses * loss_scales).sum()
