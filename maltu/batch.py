"""The batch type of every network: packed token sequences, without padding."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maltu.tokenization.ids import (
    TokenIds,
    compute_offsets,
    compute_positions,
    expand_spans,
    restore_infix_ids,
)


@dataclass
class Batch:
    """The concatenated token ids of several texts, with their targets.

    Attributes:
        ids: The token ids of all texts, as `[tokens]`.
        lengths: The token count of each text. It stays on the host, so that a network can compute
            its indices without synchronizing with the device.
        rows: The row index of each text within its split.
        targets: Label indices or multi-hot rows for a classifier. For a masked language model,
            the original token ids at `masked`.
        masked: The indices in `ids` of the masked tokens.
        loss_scale: Converts this batch's summed loss into its contribution to the mean loss of an
            optimizer step. `loss_scale=0` marks a dummy batch that keeps DDP ranks synchronized.
        long_text_indices: In an evaluation batch, the texts that exceed the maximum length.
        predict_long_texts: Takes a function that runs the network, and returns the logits of
            those texts.
        context_lengths: The token count of each text's context, with the special tokens around it;
            0 for a plain text. None if no text has a context.
        has_token_types: Whether the tokens after a context have type 1.
    """

    ids: Tensor
    lengths: np.ndarray
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    targets: Tensor | None = None
    masked: Tensor | None = None
    loss_scale: float = 1.0
    long_text_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    predict_long_texts: Callable[..., np.ndarray] | None = None
    context_lengths: np.ndarray | None = None
    has_token_types: bool = False

    @property
    def starts(self) -> np.ndarray:
        """The index in `ids` of each text's first token."""
        return compute_offsets(self.lengths)[:-1]

    @property
    def positions(self) -> np.ndarray:
        """The position of each token within its text."""
        return compute_positions(self.lengths)

    @property
    def context_mask(self) -> np.ndarray | None:
        """Whether each token is within `context_lengths`. None if no text has a context."""
        if self.context_lengths is None:
            return None
        return self.positions < self.context_lengths.repeat(self.lengths)

    @property
    def token_types(self) -> np.ndarray | None:
        """The type of each token, which transformers calls `token_type_ids`. None if all are 0."""
        if self.context_lengths is None or not self.has_token_types:
            return None
        text_starts = self.context_lengths.repeat(self.lengths)
        return ((text_starts > 0) & (self.positions >= text_starts)).astype(np.int64)

    def select_texts(self, text_indices: np.ndarray) -> "Batch":
        """Return a batch of the texts at `text_indices`, without rows or targets."""
        lengths = self.lengths[text_indices]
        token_indices = self.copy_to_device(expand_spans(self.starts[text_indices], lengths))
        batch = Batch(self.ids[token_indices], lengths, has_token_types=self.has_token_types)
        if self.context_lengths is not None:
            batch.context_lengths = self.context_lengths[text_indices]
        return batch

    def copy_to_device(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on this batch's device."""
        return move_to_device(torch.from_numpy(array), self.ids.device)

    def to(self, device: torch.device) -> "Batch":
        """Return a copy whose tensors are on `device`. Lightning calls this to move a batch."""
        tensors: dict[str, Any] = {
            name: move_to_device(value, device)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, **tensors)

    def sort_by_row(self, values: Tensor) -> Tensor:
        """Sort per-text `values` by row index. A dummy batch returns an empty tensor."""
        row_count = len(self.rows) if self.loss_scale else 0
        order = np.argsort(self.rows)[:row_count]
        return values[self.copy_to_device(order)]

    def pool_mean(self, values: Tensor) -> Tensor:
        """Average `values` over each text's tokens: `[tokens, features]` to `[texts, features]`."""
        text_count = len(self.lengths)
        text_indices = self.copy_to_device(np.repeat(np.arange(text_count), self.lengths))
        sums = values.new_zeros(text_count, values.shape[1]).index_add(0, text_indices, values)
        return sums / self.copy_to_device(self.lengths[:, None])

    def to_padded(self, pad_id: int) -> tuple[Tensor, Tensor]:
        """Return the ids padded with `pad_id` to `[texts, max length]`, and the attention mask."""
        attention_mask = self.copy_to_device(np.arange(self.lengths.max()) < self.lengths[:, None])
        padding = self.ids.new_full(attention_mask.shape, pad_id)
        return padding.masked_scatter(attention_mask, self.ids), attention_mask

    def to_padded_inputs(self, pad_id: int) -> dict[str, Tensor]:
        """Return the keyword arguments of a transformers model, padded with `pad_id`."""
        ids, attention_mask = self.to_padded(pad_id)
        inputs = {"input_ids": ids, "attention_mask": attention_mask.long()}
        token_types = self.token_types
        if token_types is not None:
            inputs["token_type_ids"] = torch.zeros_like(ids).masked_scatter(
                attention_mask, self.copy_to_device(token_types)
            )
        return inputs


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move `tensor` to `device`. A copy to a GPU uses pinned memory, and does not block."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def pack_batch(
    content_ids: np.ndarray,
    lengths: np.ndarray,
    prefix: tuple[int, ...],
    suffix: tuple[int, ...],
    has_token_types: bool = False,
) -> tuple[Batch, np.ndarray]:
    """Build a batch by adding special tokens around each text.

    Args:
        content_ids: The concatenated token ids of the texts, as `TokenIds.ids` holds them.
        lengths: The token count of each text in `content_ids`.
        prefix: The ids to insert before each text, such as that of `[CLS]`.
        suffix: The ids to insert after each text, such as that of `[SEP]`.
        has_token_types: Whether the tokens after a context have type 1.

    Returns:
        The batch, and the index in `batch.ids` of each of `content_ids`.
    """
    total_lengths = lengths + len(prefix) + len(suffix)
    offsets = compute_offsets(total_lengths)
    ids = np.empty(offsets[-1], np.int64)
    content_indices = expand_spans(offsets[:-1] + len(prefix), lengths)
    ids[content_indices] = content_ids
    ids[offsets[:-1, None] + np.arange(len(prefix))] = prefix
    ids[offsets[1:, None] + np.arange(-len(suffix), 0)] = suffix
    context_lengths = None
    if ids.min(initial=0) < 0:
        context_lengths = TokenIds(ids, offsets).context_lengths
        ids = restore_infix_ids(ids)
    batch = Batch(
        torch.from_numpy(ids),
        total_lengths,
        context_lengths=context_lengths,
        has_token_types=has_token_types,
    )
    return batch, content_indices
