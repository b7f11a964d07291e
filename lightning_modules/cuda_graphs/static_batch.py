"""A batch packed into rows of one width, so that a whole epoch has only a few tensor shapes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from maltu.batch import Batch
from maltu.networks.packed_attention import pack_into_blocks, to_additive_mask
from maltu.tokenization.ids import expand_spans

MIN_ROW_WIDTH = 128


class StaticBatch(NamedTuple):
    """Texts packed into a `[row_count, row_width]` grid, whose slots are indexed row by row.

    The network also runs on the padding slots, but they contribute no loss.

    Attributes:
        ids: The token id in each slot.
        positions: The position of each slot's token within its text.
        token_types: The type of each slot's token.
        text_indices: `[row_count, row_width]`: the text that each slot belongs to, or -1.
        output_indices: The slots that the head reads, padded to one of a few counts.
        targets: The target of each output.
        loss_scales: The weight of each output in the loss, which is zero for padding.
    """

    ids: Tensor
    positions: Tensor
    token_types: Tensor
    text_indices: Tensor
    output_indices: Tensor
    targets: Tensor
    loss_scales: Tensor

    @classmethod
    def from_batch(cls, batch: Batch, token_indices: Tensor, targets: Tensor) -> "StaticBatch":
        """Pack `batch`, whose tokens at `token_indices` are to predict `targets`.

        The shapes depend on `batch` alone, so that a resumed run draws the same dropout masks.
        """
        row_width = max(MIN_ROW_WIDTH, 1 << int(batch.lengths.max() - 1).bit_length())
        [(row_count, _)], first_slots = pack_into_blocks(batch.lengths, row_width)
        # At most 16 row counts between one power of two and the next.
        row_count = _round_up(row_count, max(2, 2 ** (row_count.bit_length() - 5)))
        slot_count = row_count * row_width
        target_count = len(token_indices)
        output_count = _round_up(max(1, target_count), slot_count // 4)

        # Five index vectors in one array, so that they take one transfer to the device.
        token_slots = expand_spans(first_slots, batch.lengths)
        indices = np.zeros((5, slot_count), np.int64)
        indices[0, token_slots] = np.arange(len(token_slots))
        indices[1, token_slots] = batch.positions
        indices[2] = -1
        indices[2, token_slots] = np.repeat(np.arange(len(batch.lengths)), batch.lengths)
        indices[3, : len(token_slots)] = token_slots
        token_types = batch.token_types
        if token_types is not None:
            indices[4, token_slots] = token_types
        slot_to_token, positions, text_indices, token_to_slot, types = batch.copy_to_device(indices)

        # Padding outputs read distinct slots, since atomic additions to one slot run serially.
        output_indices = torch.arange(output_count, device=batch.ids.device)
        output_indices[:target_count] = token_to_slot[token_indices]
        padded_targets = targets.new_zeros(output_count, *targets.shape[1:])
        padded_targets[:target_count] = targets
        loss_scales = torch.zeros(output_count, device=batch.ids.device)
        loss_scales[:target_count].fill_(batch.loss_scale)
        return cls(
            batch.ids[slot_to_token],
            positions,
            types,
            text_indices.view(row_count, row_width),
            output_indices,
            padded_targets,
            loss_scales,
        )


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


@dataclass
class StaticLayout:
    """Attention within each text of a `StaticBatch`, whose rows need no gathering.

    Attributes:
        head_count: The number of attention heads.
        masks: An additive `[row_count, 1, row_width, row_width]` mask for each sliding window,
            with None for global attention.
    """

    head_count: int
    masks: dict[int | None, Tensor]

    @classmethod
    def from_text_indices(
        cls,
        text_indices: Tensor,
        head_count: int,
        dtype: torch.dtype,
        sliding_windows: Iterable[int | None],
    ) -> "StaticLayout":
        """Build a mask of `dtype` for each of `sliding_windows` from a batch's `text_indices`."""
        is_same_text = text_indices[:, None, :, None] == text_indices[:, None, None, :]
        masks = {size: to_additive_mask(is_same_text, size, dtype) for size in sliding_windows}
        return cls(head_count, masks)

    def apply_attention(
        self, query_key_value: Tensor, dropout: float, sliding_window: int | None = None
    ) -> Tensor:
        """Map `query_key_value`, `[slots, 3 * hidden_size]`, to `[slots, hidden_size]`.

        `dropout` is the rate on the attention weights, and `sliding_window` selects the mask.
        """
        mask = self.masks[sliding_window]
        grid = query_key_value.view(mask.shape[0], mask.shape[2], 3, self.head_count, -1)
        query, key, value = (projection.transpose(1, 2) for projection in grid.unbind(2))
        context = nn.functional.scaled_dot_product_attention(query, key, value, mask, dropout)
        return context.transpose(1, 2).reshape(query_key_value.shape[0], -1)

    def pool_mean(self, states: Tensor) -> Tensor:
        """Replace each slot of `states` by the mean over the slots of its text."""
        weights = self.masks[None][:, 0].softmax(-1).to(states.dtype)
        return (weights @ states.view(*weights.shape[:2], -1)).flatten(0, 1)
