"""BERT's masking, as a function of the seed, the epoch and the token's index in the corpus.

A text's mask is therefore independent of batching and sharding, and is the same after a resume.
"""

import numpy as np
import torch

from datamodules.batching.datasets import BatchPlan, TokenDataset
from maltu.batch import Batch
from maltu.hashing import hash_to_uniform
from maltu.tokenization.encoders import EncoderTokenizer
from maltu.tokenization.ids import TokenIds, compute_positions, expand_spans, restore_infix_ids

# Fractions of the selected tokens, as in BERT. The rest are left unchanged.
MASK_TOKEN_FRACTION = 0.8
RANDOM_TOKEN_FRACTION = 0.1


class MaskedLMDataset(TokenDataset):
    """Examples for masked language modelling. A long text becomes segments of similar length.

    Args:
        tokens: The token ids of the split's texts.
        tokenizer: Supplies the mask token and the special tokens.
        max_length: The maximum sequence length, special tokens included.
        is_predictable: By token id, whether it can be a target or a random replacement.
        mask_rate: The probability that a token is selected as a target.
        is_word_start: By token id, whether it starts a word. None disables whole-word masking.
    """

    def __init__(
        self,
        tokens: TokenIds,
        tokenizer: EncoderTokenizer,
        max_length: int,
        is_predictable: np.ndarray,
        mask_rate: float,
        is_word_start: np.ndarray | None,
    ) -> None:
        super().__init__(tokens, tokenizer, max_length)
        segments, _ = self.tokens.split_into_segments(self.max_content_length)
        self.starts = segments.offsets[:-1]
        self.lengths = segments.lengths
        self.mask_id = tokenizer.mask_id
        self.is_predictable = is_predictable
        self.replacement_ids = np.flatnonzero(is_predictable)
        self.mask_rate = mask_rate
        self.is_word_start = is_word_start

    def collate_rows(self, rows: np.ndarray, plan: BatchPlan) -> Batch:
        """Return a batch of `rows`, masked for the seed and epoch of `plan`."""
        batch, content_indices = self.pack_rows(rows)
        corpus_indices, is_selected = self._select_targets(rows, plan)
        corpus_indices = corpus_indices[is_selected]
        masked_indices = content_indices[is_selected]
        ids = batch.ids.numpy()
        batch.targets = torch.from_numpy(ids[masked_indices])
        batch.masked = torch.from_numpy(masked_indices)
        action_draws = _draw_uniform(corpus_indices, plan, stream=1)
        replacement_draws = _draw_uniform(corpus_indices, plan, stream=2)
        replacement_indices = (replacement_draws * len(self.replacement_ids)).astype(np.int64)
        ids[masked_indices] = np.select(
            [
                action_draws < MASK_TOKEN_FRACTION,
                action_draws < MASK_TOKEN_FRACTION + RANDOM_TOKEN_FRACTION,
            ],
            [np.full(len(masked_indices), self.mask_id), self.replacement_ids[replacement_indices]],
            default=ids[masked_indices],
        )
        return batch

    def count_loss_terms(self, plan: BatchPlan) -> int:
        """Return the number of target tokens in `plan`'s optimiser step, over all ranks."""
        _, is_selected = self._select_targets(plan.step_rows, plan)
        return int(is_selected.sum())

    def _select_targets(self, rows: np.ndarray, plan: BatchPlan) -> tuple[np.ndarray, np.ndarray]:
        """Return the corpus index of each token of `rows`, and whether it is a target."""
        corpus_indices = expand_spans(self.starts[rows], self.lengths[rows])
        ids = restore_infix_ids(self.tokens.ids[corpus_indices])
        draws = _draw_uniform(corpus_indices, plan, stream=0)
        if self.is_word_start is not None:
            # Every token of a word uses the draw of the word's first token.
            starts_word = self.is_word_start[ids] | (compute_positions(self.lengths[rows]) == 0)
            draws = draws[starts_word][np.cumsum(starts_word) - 1]
        return corpus_indices, (draws < self.mask_rate) & self.is_predictable[ids]


def _draw_uniform(corpus_indices: np.ndarray, plan: BatchPlan, stream: int) -> np.ndarray:
    """Return a number in [0, 1) per token. Held-out splits have no seed, so their mask is fixed."""
    seeds = [stream] if plan.seed is None else [stream, plan.seed, plan.epoch + 1]
    return hash_to_uniform(corpus_indices, seeds)
