"""A BERT encoder layer with fused operations, which runs on the weights of a transformers model."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from maltu.networks.dropout import apply_dropout
from maltu.networks.lora import add_lora_updates, get_base_layer
from maltu.networks.packed_attention import AttentionLayout

# torch's fp32 matrix library leaves AVX-512 unused on AMD CPUs; its convolutions use it on all.
LINEAR_AS_CONVOLUTION = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


@dataclass
class FusedEncoderLayer:
    """The submodules and current dropout rates of a post-norm layer, under neutral names."""

    query_key_value: tuple[nn.Linear, nn.Linear, nn.Linear]
    attention_dropout: float
    attention_output: nn.Linear
    attention_output_dropout: float
    attention_norm: nn.LayerNorm
    feed_forward_input: nn.Linear
    activation: Callable[[Tensor], Tensor]
    feed_forward_output: nn.Linear
    feed_forward_dropout: float
    output_norm: nn.LayerNorm

    @property
    def products(self) -> list[tuple[nn.Linear, ...]]:
        """The linear modules of each of the layer's four matrix products."""
        single_modules = self.attention_output, self.feed_forward_input, self.feed_forward_output
        return [self.query_key_value, *((module,) for module in single_modules)]

    def __call__(
        self, states: Tensor, layout: AttentionLayout, output_indices: Tensor | None = None
    ) -> Tensor:
        """Apply self-attention and the feed-forward block.

        Args:
            states: The hidden states of packed texts, as `[tokens, hidden size]`.
            layout: Restricts attention to the tokens of the same text.
            output_indices: The tokens to compute and return after attention. By default, all.
        """
        context = layout.apply_attention(
            apply_linear(states, *self.query_key_value), self.attention_dropout
        )
        if output_indices is not None:
            context = context.index_select(0, output_indices)
            states = states.index_select(0, output_indices)
        update = apply_linear(context, self.attention_output)
        update = apply_dropout(update, self.attention_output_dropout, residual=states)
        states = self.attention_norm(update)

        update = self.activation(apply_linear(states, self.feed_forward_input))
        update = apply_linear(update, self.feed_forward_output)
        return self.output_norm(apply_dropout(update, self.feed_forward_dropout, residual=states))


def get_compute_dtype(states: Tensor) -> torch.dtype:
    """Return the autocast dtype for the device of `states` if enabled, otherwise their dtype."""
    device_type = states.device.type
    if not states.is_meta and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return states.dtype


def apply_linear(states: Tensor, *layers: nn.Linear) -> Tensor:
    """Apply `layers` to `states` in one matrix product, and return their concatenated outputs."""
    base_layers = [get_base_layer(layer) for layer in layers]
    output = _apply_base_layers(states, base_layers)
    if all(base_layer is layer for base_layer, layer in zip(base_layers, layers, strict=True)):
        return output
    return add_lora_updates(output, states, layers)


def _apply_base_layers(states: Tensor, layers: list[nn.Linear]) -> Tensor:
    # Set by `replace_products`, for inference at a lower precision.
    quantized_linear = getattr(layers[0], "quantized_linear", None)
    if quantized_linear:
        return quantized_linear(states)
    dtype = get_compute_dtype(states)
    weight = _concatenate_tensors([layer.weight.to(dtype) for layer in layers])
    biases: list[Tensor] = [
        weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
        for layer in layers
    ]
    bias = _concatenate_tensors(biases).to(dtype)
    is_eager_cpu = states.is_cpu and not torch.compiler.is_compiling()
    if LINEAR_AS_CONVOLUTION and is_eager_cpu and dtype == torch.float32 and len(states):
        # A 1x1 convolution over a channels-last image with one pixel for each token.
        image = states.view(1, len(states), 1, -1).permute(0, 3, 1, 2)
        kernel = weight.view(len(weight), 1, 1, -1).permute(0, 3, 1, 2)
        output = torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
        return output.permute(0, 2, 3, 1).reshape(len(states), -1)
    return nn.functional.linear(states, weight, bias)


def _concatenate_tensors(tensors: list[Tensor]) -> Tensor:
    """Like `torch.cat`, but without copying a single tensor."""
    return torch.cat(tensors) if len(tensors) > 1 else tensors[0]
