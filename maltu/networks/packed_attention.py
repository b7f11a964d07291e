"""Self-attention within each text of a packed batch, for any encoder architecture.

Linear layers run on the packed tokens. Only attention needs rectangular tensors, so it gathers the
tokens into a few blocks of shape `[rows, width]`. A row holds one or more whole texts, which a mask
separates. A slot is one position in a block; slots are numbered row by row, block after block.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from maltu.batch import Batch
from maltu.networks.dropout import apply_dropout
from maltu.tokenization.ids import expand_spans

# Few distinct widths let the matrix library reuse its kernels, and a bf16 softmax is several times
# faster on whole SIMD vectors.
WIDTH_MULTIPLE = 32
# Attention costs a row's width for every token in it, and each block costs a few kernel launches.
# So a row starts a new block only if the current one is more than this many times as wide.
MAX_WIDTH_RATIO = 1.5
# Up to this width, CPU inference is faster without torch's fused attention kernel.
MAX_UNFUSED_WIDTH = 128


class AttentionLayout(Protocol):
    """An arrangement of packed tokens in which each token attends only to its own text."""

    def apply_attention(
        self, states: Tensor, dropout_rate: float, sliding_window: int | None = None, /
    ) -> Tensor:
        """Return the attention output, as `[tokens, heads * head size]`.

        Args:
            states: Each token's concatenated query, key and value.
            dropout_rate: The dropout rate of the attention weights.
            sliding_window: If not None, a token attends only to tokens closer than this.
        """


@dataclass
class GatherIndices:
    """Indices that reorder per-head vectors from token order to block order, and back."""

    to_blocks: Tensor
    to_tokens: Tensor


@dataclass
class BlockLayout:
    """The assignment of a batch's tokens to blocks, which all layers share.

    Attributes:
        head_count: The number of attention heads.
        block_shapes: The row count and width of each block.
        input_indices: Reorders the queries, keys and values.
        output_indices: Reorders the attention output.
        same_text_masks: For each block, which slots attend to which: `[rows, 1, width, width]`.
    """

    head_count: int
    block_shapes: list[tuple[int, int]]
    input_indices: GatherIndices
    output_indices: GatherIndices
    same_text_masks: list[Tensor]
    _bias_cache: dict[tuple[int | None, bool], list[Tensor]] = field(default_factory=dict)

    @classmethod
    def from_batch(cls, batch: Batch, head_count: int) -> "BlockLayout":
        """Pack the texts of `batch` into blocks, for attention with `head_count` heads."""
        block_shapes, start_slots = pack_into_blocks(batch.lengths, WIDTH_MULTIPLE)
        block_sizes = [row_count * width for row_count, width in block_shapes]
        token_slots = expand_spans(start_slots, batch.lengths)
        # Empty slots attend to each other, which keeps their softmax finite; nothing reads them.
        text_indices = np.full(sum(block_sizes), -1, np.int32)
        text_indices[token_slots] = np.repeat(np.arange(len(batch.lengths)), batch.lengths)
        text_indices_by_block = batch.copy_to_device(text_indices).split(block_sizes)
        same_text_masks = [
            indices.view(row_count, 1, width, 1) == indices.view(row_count, 1, 1, width)
            for indices, (row_count, width) in zip(text_indices_by_block, block_shapes, strict=True)
        ]
        device_slots = batch.copy_to_device(token_slots)
        return cls(
            head_count=head_count,
            block_shapes=block_shapes,
            input_indices=_build_gather_indices(block_shapes, device_slots, 3, head_count),
            output_indices=_build_gather_indices(block_shapes, device_slots, 1, head_count),
            same_text_masks=same_text_masks,
        )

    def apply_attention(
        self, states: Tensor, dropout_rate: float, sliding_window: int | None = None
    ) -> Tensor:
        """Return the attention output, as `[tokens, heads * head size]`.

        Args:
            states: Each token's concatenated query, key and value.
            dropout_rate: The dropout rate of the attention weights.
            sliding_window: If not None, a token attends only to tokens closer than this.
        """
        head_size = states.shape[1] // (3 * self.head_count)
        blocked_states = _InvertibleGather.apply(
            states.reshape(-1, head_size),
            self.input_indices.to_blocks,
            self.input_indices.to_tokens,
        )
        # The query, key and value of the first block, then those of the second, and so on.
        projections = blocked_states.split(
            [
                row_count * self.head_count * width
                for row_count, width in self.block_shapes
                for _ in range(3)
            ]
        )
        block_outputs = []
        for index, bias in enumerate(self._get_attention_biases(sliding_window, blocked_states)):
            output = _attend_in_block(projections[3 * index : 3 * index + 3], bias, dropout_rate)
            block_outputs.append(output.reshape(-1, head_size))
        token_outputs = _InvertibleGather.apply(
            torch.cat(block_outputs), self.output_indices.to_tokens, self.output_indices.to_blocks
        )
        return token_outputs.view(len(states), -1)

    def _get_attention_biases(self, sliding_window: int | None, states: Tensor) -> list[Tensor]:
        """Return each block's cached additive mask: 4-D for the fused kernel, otherwise 3-D."""
        key = (sliding_window, states.requires_grad)
        if key not in self._bias_cache:
            biases = []
            for mask in self.same_text_masks:
                bias = to_additive_mask(mask, sliding_window, states.dtype)
                # On a CPU, torch's fused kernel has no dropout and a slow backward pass, and is
                # faster only on long texts.
                if states.is_cpu and (states.requires_grad or bias.shape[-1] <= MAX_UNFUSED_WIDTH):
                    bias = bias.expand(-1, self.head_count, -1, -1).flatten(0, 1)
                biases.append(bias)
            self._bias_cache[key] = biases
        return self._bias_cache[key]


def to_additive_mask(mask: Tensor, sliding_window: int | None, dtype: torch.dtype) -> Tensor:
    """Return a `dtype` tensor: 0 where `mask` is true within `sliding_window`, elsewhere -inf."""
    if sliding_window is not None:
        mask = mask.triu(1 - sliding_window).tril(sliding_window - 1)
    return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(~mask, -torch.inf)


def _build_gather_indices(
    block_shapes: list[tuple[int, int]], token_slots: Tensor, projection_count: int, head_count: int
) -> GatherIndices:
    """Map between `[tokens, projections, heads]` and blocks `[projections, rows, heads, width]`."""
    block_sizes = [
        projection_count * row_count * head_count * width for row_count, width in block_shapes
    ]
    indices = torch.arange(sum(block_sizes), device=token_slots.device)
    indices_by_slot = []
    for block, (row_count, width) in zip(indices.split(block_sizes), block_shapes, strict=True):
        block_indices = block.view(projection_count, row_count, head_count, width)
        indices_by_slot.append(block_indices.permute(1, 3, 0, 2).reshape(row_count * width, -1))
    to_tokens = torch.cat(indices_by_slot)[token_slots].flatten()
    to_blocks = torch.zeros_like(indices).scatter_(0, to_tokens, indices[: len(to_tokens)])
    return GatherIndices(to_blocks, to_tokens)


class _InvertibleGather(torch.autograd.Function):
    """`index_select` whose backward pass is a gather too, since each token has exactly one slot.

    That is far faster than autograd's scatter-add.
    """

    @staticmethod
    def forward(context: Any, values: Tensor, indices: Tensor, inverse_indices: Tensor) -> Tensor:
        """Return the rows `indices` of `values`, and save `inverse_indices`."""
        context.inverse_indices = inverse_indices
        return values.index_select(0, indices)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """Return `gradient` in the row order of the input."""
        return gradient.index_select(0, context.inverse_indices), None, None


def pack_into_blocks(
    lengths: np.ndarray, width_multiple: int
) -> tuple[list[tuple[int, int]], np.ndarray]:
    """Bin-pack texts into rows, longest first, and group rows of similar width into blocks.

    Args:
        lengths: The token count of each text.
        width_multiple: Every block's width is a multiple of this.

    Returns:
        The row count and width of each block, and the slot of each text's first token.
    """
    text_lengths = lengths.tolist()
    # Text indices in ascending order of length.
    remaining_texts = np.argsort(lengths, kind="stable").tolist()
    start_slots = np.empty(len(text_lengths), np.int64)
    block_shapes: list[tuple[int, int]] = []
    row_offset = 0
    while remaining_texts:
        width = -(-text_lengths[remaining_texts[-1]] // width_multiple) * width_multiple
        if block_shapes and block_shapes[-1][1] <= width * MAX_WIDTH_RATIO:
            row_count, width = block_shapes.pop()
        else:
            row_count = 0
        # Fill one row: add the longest text that still fits, until none does.
        column = 0
        while count := bisect_right(remaining_texts, width - column, key=text_lengths.__getitem__):
            text_index = remaining_texts.pop(count - 1)
            start_slots[text_index] = row_offset + column
            column += text_lengths[text_index]
        block_shapes.append((row_count + 1, width))
        row_offset += width
    return block_shapes, start_slots


def _attend_in_block(projections: Sequence[Tensor], bias: Tensor, dropout_rate: float) -> Tensor:
    """Apply attention to one block's query, key and value; a 4-D `bias` uses the fused kernel."""
    head_size = projections[0].shape[1]
    if bias.ndim == 3:
        query, key, value = (tensor.view(len(bias), -1, head_size) for tensor in projections)
        scores = torch.baddbmm(bias, query, key.mT, alpha=head_size**-0.5)
        return torch.bmm(apply_dropout(scores.softmax(-1), dropout_rate), value)
    width = bias.shape[-1]
    query, key, value = (tensor.view(len(bias), -1, width, head_size) for tensor in projections)
    return nn.functional.scaled_dot_product_attention(query, key, value, bias, dropout_rate)


def compute_packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: AttentionLayout,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """Implement transformers' `AttentionInterface` for packed tokens.

    `query`, `key` and `value` are `[1, heads, tokens, head size]`, and the output is
    `[1, tokens, heads, head size]`. `layout` replaces `attention_mask`, and is passed the `dropout`
    rate and `sliding_window`. `module` is unused.
    """
    projections = [tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value)]
    states = torch.stack(projections, dim=1).flatten(1)
    output = layout.apply_attention(states, dropout, sliding_window)
    return output.view(1, *projections[0].shape), None
