"""The base class of scorers whose network has a maximum sequence length."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np
import polars as pl
from tqdm import tqdm

from maltu.models.long_texts import (
    LogitBatches,
    SegmentedTexts,
    compute_truncation_mask,
    truncate_texts,
)
from maltu.progress import create_progress_bar
from maltu.tokenization.ids import TokenIds

# A tokenizer needs hundreds of bytes per character, so its input is chunked to about this size.
CHARACTERS_PER_CHUNK = 2**19


class NetworkScorer(ABC):
    """A `Scorer` for texts of any length. Those over `max_body_length` are segmented and pooled.

    Attributes:
        output_size: The number of logits per text. A subclass must set it.
    """

    output_size: int

    @property
    @abstractmethod
    def max_body_length(self) -> int:
        """The maximum token count of a text, without special tokens."""

    @abstractmethod
    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenise `texts`, without special tokens."""

    @abstractmethod
    def run_batches(self, tokens: TokenIds) -> LogitBatches:
        """Run the network on `tokens`, whose sequences are at most `max_body_length` long."""

    def compute_logits(
        self, texts: pl.Series, show_progress: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 logits `[texts, output_size]`, and a mask of the truncated texts.

        Args:
            texts: Normalised texts.
            show_progress: Whether to show a progress bar.
        """
        logits = np.empty((len(texts), self.output_size), np.float32)
        chunk_indices = texts.str.len_chars().cast(pl.Int64).cum_sum() // CHARACTERS_PER_CHUNK
        chunk_sizes = np.unique_counts(chunk_indices.to_numpy()).counts.tolist()
        with create_progress_bar("Classifying", len(texts), "texts", show=show_progress) as bar:
            offset = 0
            for size in chunk_sizes:
                self._fill_logits(logits[offset : offset + size], texts.slice(offset, size), bar)
                offset += size
        return logits, compute_truncation_mask(texts)

    def _fill_logits(self, logits: np.ndarray, texts: pl.Series, bar: tqdm) -> None:
        """Write the logits of one chunk of `texts` into `logits`, and advance `bar`."""
        tokens = self.encode(truncate_texts(texts))
        tokens = tokens.truncate_contexts(self.max_body_length)
        is_short = tokens.lengths <= self.max_body_length
        short_indices, long_indices = np.flatnonzero(is_short), np.flatnonzero(~is_short)
        if len(short_indices):
            batches = self._run_with_progress(bar, len(short_indices), tokens.select(short_indices))
            for batch_indices, batch_logits in batches:
                logits[short_indices[batch_indices]] = batch_logits
        if len(long_indices):
            run_batches = partial(self._run_with_progress, bar, len(long_indices))
            segmented = SegmentedTexts(texts[long_indices], self.encode, self.max_body_length)
            logits[long_indices] = segmented.compute_logits(run_batches, range(len(long_indices)))

    def _run_with_progress(self, bar: tqdm, text_count: int, tokens: TokenIds) -> LogitBatches:
        """Wrap `run_batches(tokens)`, advancing `bar` by `text_count` over all of its batches."""
        sequence_count = 0
        reported_count = 0
        for batch_indices, batch_logits in self.run_batches(tokens):
            sequence_count += len(batch_indices)
            completed_count = text_count * sequence_count // len(tokens)
            bar.update(completed_count - reported_count)
            reported_count = completed_count
            yield batch_indices, batch_logits
