"""Packed token ids, index arithmetic on packed sequences, and the tokenizer protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np

from maltu.errors import MaltuError
from maltu.pairs import SEPARATOR, split_pair

# A text that exceeds the maximum length by itself leaves this fraction of it to its context.
LONG_TEXT_CONTEXT_FRACTION = 0.25


@dataclass(frozen=True)
class TokenIds:
    """A ragged array of token ids: text `n` is `ids[offsets[n]:offsets[n + 1]]`.

    A pair is its context's ids, the tokenizer's `infix`, and its text's ids. The infix is stored as
    the bitwise complement of its ids, so a negative value marks the end of a context. If the infix
    is empty, the context's last token is stored in that way instead.
    """

    ids: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> "TokenIds":
        """Concatenate `sequences`, which are the token ids of each text."""
        offsets = compute_offsets(np.fromiter(map(len, sequences), np.int64, len(sequences)))
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, offsets[-1]), offsets)

    @property
    def lengths(self) -> np.ndarray:
        """The token count of each text."""
        return np.diff(self.offsets)

    @property
    def context_lengths(self) -> np.ndarray:
        """The token count of each text's context, including the infix; 0 for a plain text."""
        context_lengths = np.zeros(len(self), np.int64)
        if self.ids.min(initial=0) < 0:
            infix_ends = np.flatnonzero(self.ids < 0) + 1
            rows = self.offsets.searchsorted(infix_ends) - 1
            np.maximum.at(context_lengths, rows, infix_ends - self.offsets[rows])
        return context_lengths

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def select(self, rows: np.ndarray, lengths: np.ndarray | None = None) -> "TokenIds":
        """Return the texts at the indices `rows`, truncated to `lengths` if that is not None."""
        starts = self.offsets[rows]
        if lengths is None:
            lengths = self.offsets[rows + 1] - starts
        return TokenIds(self.ids[expand_spans(starts, lengths)], compute_offsets(lengths))

    def truncate(self, max_length: int) -> "TokenIds":
        """Cut each text to `max_length` tokens: first its context's start, then its own end."""
        tokens = self.truncate_contexts(max_length)
        return tokens.select(np.arange(len(tokens)), tokens.lengths.clip(max=max_length))

    def truncate_contexts(self, max_length: int) -> "TokenIds":
        """Remove the start of each context, its oldest turns, until the pair fits `max_length`.

        A text that does not fit even alone keeps `get_long_text_context_length` tokens of context.
        """
        context_lengths = self.context_lengths
        if not context_lengths.any():
            return self
        spare_lengths = max_length - (self.lengths - context_lengths)
        spare_lengths[spare_lengths < 0] = get_long_text_context_length(max_length)
        removed_lengths = (context_lengths - spare_lengths).clip(min=0)
        # An infix is not kept without any of its context.
        rows = np.flatnonzero((removed_lengths > 0) & (removed_lengths < context_lengths))
        rows = rows[self.ids[self.offsets[rows] + removed_lengths[rows]] < 0]
        removed_lengths[rows] = context_lengths[rows]
        lengths = self.lengths - removed_lengths
        token_indices = expand_spans(self.offsets[:-1] + removed_lengths, lengths)
        return TokenIds(self.ids[token_indices], compute_offsets(lengths))

    def split_into_segments(self, max_length: int | np.ndarray) -> tuple["TokenIds", np.ndarray]:
        """Split each text into segments of nearly equal length, at most its `max_length`.

        Returns:
            The segments, and the segment count of each text, which is 0 for an empty text.
        """
        segment_counts = -(-self.lengths // max_length)
        starts_in_text = (
            np.repeat(self.lengths, segment_counts)
            * compute_positions(segment_counts)
            // np.repeat(segment_counts, segment_counts)
        )
        starts = np.repeat(self.offsets[:-1], segment_counts) + starts_in_text
        return TokenIds(self.ids, np.append(starts, self.offsets[-1])), segment_counts


def concatenate_sequences(*parts: TokenIds) -> TokenIds:
    """Return sequences of which number `n` joins sequence `n` of each of `parts`, in order."""
    lengths = np.stack([part.lengths for part in parts])
    starts = compute_offsets(lengths.ravel())[:-1].reshape(lengths.shape)
    ids = np.concatenate([part.ids for part in parts])
    token_indices = expand_spans(starts.T.ravel(), lengths.T.ravel())
    return TokenIds(ids[token_indices], compute_offsets(lengths.sum(axis=0)))


def encode_pairs(
    pairs: list[str], encode_plain: Callable[[list[str]], TokenIds], infix: tuple[int, ...] | None
) -> TokenIds:
    """Tokenize plain texts and `pairs` with `encode_plain`, and put `infix` after each context."""
    has_context = [SEPARATOR in pair for pair in pairs]
    if not any(has_context):
        return encode_plain(pairs)
    if infix is None:
        raise MaltuError("this tokenizer's pair template is not supported, so it takes no context")
    contexts, texts = zip(*map(split_pair, pairs), strict=True)
    # An aspect or a title recurs in many rows.
    unique_contexts = {context: index for index, context in enumerate(dict.fromkeys(contexts))}
    context_indices = np.array([unique_contexts[context] for context in contexts])
    context_tokens = encode_plain(list(unique_contexts))
    if not infix:
        context_tokens.ids[context_tokens.offsets[1:][context_tokens.lengths > 0] - 1] ^= -1
    infixes = TokenIds.from_lists([[], [~token_id for token_id in infix]])
    return concatenate_sequences(
        context_tokens.select(context_indices),
        infixes.select(np.array(has_context, np.int64)),
        encode_plain(list(texts)),
    )


def restore_infix_ids(ids: np.ndarray) -> np.ndarray:
    """Return `ids` with each negative value, a token of an infix, replaced by its token id."""
    return np.maximum(ids, ~ids)


def get_long_text_context_length(max_length: int) -> int:
    """Return the context's maximum token count beside a text of over `max_length` tokens."""
    return int(LONG_TEXT_CONTEXT_FRACTION * max_length)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the boundaries of packed sequences: `lengths` [2, 3] gives [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def compute_positions(lengths: np.ndarray) -> np.ndarray:
    """Return each element's position in its sequence: `lengths` [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def expand_spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the indices in each span: `starts` [4, 9] and `lengths` [2, 1] give [4, 5, 9]."""
    return np.repeat(starts, lengths) + compute_positions(lengths)


class Tokenizer(Protocol):
    """Converts normalised text to token ids."""

    @property
    def prefix(self) -> tuple[int, ...]:
        """The ids of the special tokens that a batch inserts before each text."""

    @property
    def suffix(self) -> tuple[int, ...]:
        """The ids of the special tokens that a batch inserts after each text."""

    @property
    def infix(self) -> tuple[int, ...] | None:
        """The ids of the special tokens between a context and its text; None if unsupported."""

    @property
    def has_token_types(self) -> bool:
        """Whether the tokens after the infix have type 1. All others have type 0."""

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two tokenizers only if they produce the same ids."""

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenize `texts`, which may be pairs, without prefix, suffix, padding or truncation."""

    def save(self, directory: Path, /) -> None:
        """Write the tokenizer's files to `directory`."""


def get_max_content_length(tokenizer: Tokenizer, max_length: int) -> int:
    """Return `max_length` minus the number of special tokens that `tokenizer` adds to a text."""
    return max_length - len(tokenizer.prefix) - len(tokenizer.suffix)
