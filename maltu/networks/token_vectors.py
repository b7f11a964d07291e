"""The embedding layer of word-vector networks: FastText vectors with a trainable residual."""

import numpy as np
import torch
from torch import Tensor, nn

from maltu.batch import Batch
from maltu.tokenization.ids import TokenIds, compute_offsets
from maltu.vectors.table import WordVectors, get_context_offset

# Every optimizer step updates the whole trainable table, so its size is capped.
MAX_TRAINABLE_ELEMENTS = 6_400_000
# The standard deviation of the embeddings after `fit_whitening`.
EMBEDDING_STD = 0.5


class TokenVectors(nn.Module):
    """Embeds a token as the mean of its own row and its n-grams' rows, as FastText does.

    The pretrained table is frozen. Training updates a residual table, which is indexed
    in the same way. An update thus reaches every token with the same n-grams, and weight decay
    pulls the embeddings toward the pretrained ones. A constant offset marks a context's tokens.

    Args:
        vectors: The pretrained table and its tokenizer.
        trainable: Whether to create the residual table.
        piece_dropout: The probability of splitting a SentencePiece token in two during training.
    """

    def __init__(self, vectors: WordVectors, trainable: bool, piece_dropout: float = 0.0) -> None:
        super().__init__()
        self.tokenizer = vectors.tokenizer
        # Other kinds of token are not composed of smaller tokens.
        has_subwords = self.tokenizer.segmenter.kind == "sentencepiece"
        self.piece_dropout = piece_dropout if has_subwords else 0.0
        row_count, self.size = vectors.table.shape
        self.table: Tensor = nn.Buffer(torch.from_numpy(vectors.table), persistent=False)
        self.centre: Tensor = nn.Buffer(torch.zeros(self.size))
        self.whitening: Tensor = nn.Buffer(torch.eye(self.size))
        residual_shape = (min(row_count, MAX_TRAINABLE_ELEMENTS // self.size), self.size)
        # The residual table. Its attribute name is a stored key of weights and checkpoints.
        self.learnt = nn.Parameter(torch.zeros(residual_shape)) if trainable else None

    def fit_whitening(self, vectors: np.ndarray, counts: np.ndarray) -> None:
        """Fit the centring and partial ZCA whitening to token `vectors`, weighted by `counts`.

        FastText vectors, especially from a small corpus, vary mostly along a few directions.
        """
        mean = np.average(vectors, axis=0, weights=counts)
        deviations = (vectors - mean) * np.sqrt(counts / counts.sum())[:, None]
        variances, eigenvectors = np.linalg.eigh(deviations.T @ deviations)
        # An exponent of -0.5 would whiten completely.
        scales = (variances + 1e-4 * variances.mean() + 1e-12) ** -0.25
        scales *= EMBEDDING_STD / np.sqrt(np.mean(np.abs(variances) * scales**2) + 1e-12)
        self.centre.copy_(torch.from_numpy(mean))
        self.whitening.copy_(torch.from_numpy(eigenvectors * scales @ eigenvectors.T))

    def forward(self, batch: Batch) -> tuple[Tensor, np.ndarray]:
        """Return the packed embeddings of `batch`, as `[tokens, size]`, and each text's length."""
        token_ids = TokenIds(batch.ids.cpu().numpy(), compute_offsets(batch.lengths))
        tokens, token_indices, token_starts = self.tokenizer.decode(token_ids)
        text_offsets = np.searchsorted(token_starts, token_ids.offsets)
        context_mask = batch.context_mask
        is_context = None if context_mask is None else context_mask[token_starts]
        if self.training and self.piece_dropout:
            tokens, token_indices, part_counts = split_random_subwords(
                tokens, token_indices, self.piece_dropout
            )
            text_offsets = compute_offsets(part_counts)[text_offsets]
            is_context = None if is_context is None else is_context.repeat(part_counts)
        bags = self.tokenizer.get_embedding_rows(tokens)
        rows = batch.copy_to_device(bags.ids.astype(np.int64))
        bag_offsets = batch.copy_to_device(bags.offsets)

        def average_bags(rows: Tensor, table: Tensor) -> Tensor:
            return nn.functional.embedding_bag(rows, table, bag_offsets, include_last_offset=True)

        embeddings = (average_bags(rows, self.table) - self.centre) @ self.whitening
        residual = self.learnt
        if residual is not None:
            # Rows beyond the capped table wrap around, as n-grams share hash buckets.
            embeddings = embeddings + average_bags(rows % len(residual), residual)
        embeddings = embeddings.index_select(0, batch.copy_to_device(token_indices))
        if is_context is not None:
            offset = batch.copy_to_device(get_context_offset(self.size))
            embeddings = embeddings + batch.copy_to_device(is_context[:, None]) * offset
        return embeddings, np.diff(text_offsets)


def split_random_subwords(
    tokens: list[str], token_indices: np.ndarray, rate: float
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Apply subword regularization: split random token occurrences in two, at a random position.

    Args:
        tokens: The unique tokens.
        token_indices: The index in `tokens` of each occurrence.
        rate: The probability of splitting an occurrence of more than one character.

    Returns:
        `tokens` with the new parts appended, the new `token_indices`, and the number of parts
        (1 or 2) that each original occurrence became.
    """
    lengths = np.fromiter(map(len, tokens), int, len(tokens))[token_indices]
    selection_samples, position_samples = torch.rand(2, len(token_indices)).numpy()
    is_split = (selection_samples < rate) & (lengths > 1)
    positions = 1 + (position_samples * (lengths - 1)).astype(int)
    parts = []
    splits = zip(token_indices[is_split].tolist(), positions[is_split].tolist(), strict=True)
    for index, position in splits:
        parts += [tokens[index][:position], tokens[index][position:]]
    part_counts = 1 + is_split
    new_indices = np.repeat(token_indices, part_counts)
    new_indices[np.repeat(is_split, part_counts)] = len(tokens) + np.arange(len(parts))
    return tokens + parts, new_indices, part_counts
