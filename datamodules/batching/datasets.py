"""Datasets that collate rows of a tokenised split into packed batches."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from maltu.batch import Batch, pack_batch
from maltu.models.long_texts import SegmentedTexts
from maltu.tokenization.ids import (
    TokenIds,
    Tokenizer,
    compute_positions,
    expand_spans,
    get_max_content_length,
)


@dataclass
class BatchPlan:
    """The sampler's specification of one batch.

    Attributes:
        rows: The indices of the batch's rows. There may be none in an epoch's last step.
        step_rows: The indices of all rows in the same optimiser step.
        shard_count: The number of batches in that step: ranks times accumulation steps.
        seed: The sampler's seed; None for a split that is not shuffled.
        epoch: The index of the epoch.
    """

    rows: np.ndarray
    step_rows: np.ndarray
    shard_count: int
    seed: int | None
    epoch: int


class TokenDataset:
    """One example per text. A long text is cropped, at a different offset in each epoch.

    A context is truncated before its text is cropped, and is the same in every epoch.

    Args:
        tokens: The token ids of the split's texts.
        tokenizer: Supplies the special tokens that surround each example.
        max_length: The maximum sequence length, special tokens included.
        targets: The target of each text, if there are any.
    """

    def __init__(
        self,
        tokens: TokenIds,
        tokenizer: Tokenizer,
        max_length: int,
        targets: np.ndarray | None = None,
    ) -> None:
        self.prefix = tokenizer.prefix
        self.suffix = tokenizer.suffix
        self.has_token_types = tokenizer.has_token_types
        self.max_content_length = get_max_content_length(tokenizer, max_length)
        self.tokens = tokens.truncate_contexts(self.max_content_length)
        # Each example is a span of `self.tokens.ids`.
        self.starts = np.array(self.tokens.offsets[:-1])
        self.lengths = np.minimum(self.tokens.lengths, self.max_content_length)
        self.context_lengths = self.tokens.context_lengths
        self.targets = targets

    def build_batch(self, plan: BatchPlan) -> Batch:
        """Return the batch that `plan` specifies, with its `loss_scale`."""
        if not len(plan.rows):
            # `loss_scale=0` marks a dummy batch that keeps DDP ranks synchronized.
            dummy_batch = self.collate_rows(plan.step_rows[:1], plan)
            dummy_batch.loss_scale = 0.0
            return dummy_batch
        batch = self.collate_rows(plan.rows, plan)
        batch.loss_scale = plan.shard_count / max(1, self.count_loss_terms(plan))
        return batch

    def collate_rows(self, rows: np.ndarray, plan: BatchPlan) -> Batch:
        """Return a batch of `rows` with their targets. `plan.epoch` selects each text's crop."""
        batch, _ = self.pack_rows(rows, self._compute_crop_offsets(rows, plan.epoch))
        if self.targets is not None:
            batch.targets = torch.from_numpy(self.targets[rows])
        return batch

    def _compute_crop_offsets(self, rows: np.ndarray, epoch: int) -> np.ndarray | None:
        """Return where each text of `rows` starts in `epoch`, or None if all of them fit."""
        max_offsets = self.tokens.offsets[rows + 1] - self.starts[rows] - self.lengths[rows]
        if not max_offsets.any():
            return None
        crop_lengths = self.max_content_length - self.context_lengths[rows]
        last_crop_indices = -(-max_offsets // crop_lengths.clip(min=1))
        crop_indices = (rows + epoch) % (last_crop_indices + 1)
        return max_offsets * crop_indices // last_crop_indices.clip(min=1)

    def count_loss_terms(self, plan: BatchPlan) -> int:
        """Return the denominator of the mean loss of `plan`'s optimiser step, over all ranks."""
        return len(plan.step_rows)

    def pack_rows(
        self, rows: np.ndarray, crop_offsets: np.ndarray | None = None
    ) -> tuple[Batch, np.ndarray]:
        """Pack the spans of `rows` with special tokens, each text shifted by its `crop_offsets`.

        Returns:
            The batch, and the indices in `Batch.ids` of the tokens that are not special.
        """
        lengths = self.lengths[rows]
        token_indices = expand_spans(self.starts[rows], lengths)
        if crop_offsets is not None:
            is_text = compute_positions(lengths) >= self.context_lengths[rows].repeat(lengths)
            token_indices += is_text * crop_offsets.repeat(lengths)
        batch, content_indices = pack_batch(
            self.tokens.ids[token_indices], lengths, self.prefix, self.suffix, self.has_token_types
        )
        batch.rows = rows
        return batch, content_indices


class EvaluationDataset(TokenDataset):
    """A dataset whose long texts are scored in segments, as a saved model scores them.

    `texts` are the texts of `tokens`. The other arguments are those of `TokenDataset`.
    """

    def __init__(
        self,
        texts: pl.Series,
        tokens: TokenIds,
        tokenizer: Tokenizer,
        max_length: int,
        targets: np.ndarray | None = None,
    ) -> None:
        super().__init__(tokens, tokenizer, max_length, targets)
        self.long_rows = np.flatnonzero(self.tokens.lengths > self.max_content_length)
        if len(self.long_rows):
            self.segmented_texts = SegmentedTexts(
                texts[self.long_rows], tokenizer.encode, self.max_content_length
            )

    def collate_rows(self, rows: np.ndarray, plan: BatchPlan) -> Batch:
        """Return a batch of `rows` for `plan`, with a function that scores its long texts."""
        batch = super().collate_rows(rows, plan)
        batch.long_text_indices = np.flatnonzero(np.isin(rows, self.long_rows))
        if len(batch.long_text_indices):
            text_indices = self.long_rows.searchsorted(rows[batch.long_text_indices])
            batch.predict_long_texts = lambda run_batches: self.segmented_texts.compute_logits(
                run_batches, text_indices
            )
        return batch
