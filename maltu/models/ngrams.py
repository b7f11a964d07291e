"""TF-IDF features of character n-grams, computed with numpy alone.

The values equal those of scikit-learn's `TfidfVectorizer` with `char_wb` and `sublinear_tf`. An
n-gram is identified by a 64-bit hash. That gives no privacy: so few characters can be enumerated.

A context has features of its own, which are normalised separately from those of its text.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from maltu.pairs import SEPARATOR, split_pair
from maltu.privacy import MIN_DOCUMENT_FREQUENCY

MAX_NGRAM_LENGTH = 4
# Peak memory is proportional to this.
CHARACTERS_PER_CHUNK = 2**19
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# XORed into the hash of a context's n-gram.
CONTEXT_SALT = np.uint64(0xC2B2AE3D27D4EB4F)


@dataclass
class NgramVocabulary:
    """A fitted TF-IDF vectorizer. The field names are keys in `tfidf.safetensors`.

    Attributes:
        hashes: The hash of each n-gram, in ascending order.
        idf: The inverse document frequency of each n-gram.
    """

    hashes: np.ndarray
    idf: np.ndarray

    @classmethod
    def from_texts(cls, texts: list[str]) -> "NgramVocabulary":
        """Fit the vocabulary to `texts`.

        It keeps the n-grams that occur in at least `MIN_DOCUMENT_FREQUENCY` texts. Those with a
        single character besides spaces need only two texts.
        """
        chunk_hashes, chunk_frequencies = [], []
        for chunk in _count_ngrams(texts):
            chunk_hashes.append(chunk.hashes)
            chunk_frequencies.append(np.bincount(chunk.columns))
        hashes, inverse_indices = np.unique(np.concatenate(chunk_hashes), return_inverse=True)
        document_frequency = np.bincount(inverse_indices, np.concatenate(chunk_frequencies))

        _, character_hashes = hash_ngrams(list(set().union(*texts)))
        min_frequency = np.where(
            np.isin(hashes, np.append(character_hashes, character_hashes ^ CONTEXT_SALT)),
            min(2, document_frequency.max()),
            MIN_DOCUMENT_FREQUENCY,
        )
        is_kept = document_frequency >= min_frequency
        idf = np.log((1 + len(texts)) / (1 + document_frequency[is_kept])) + 1
        return cls(hashes[is_kept], idf.astype(np.float32))

    def iter_sparse_features(
        self, texts: list[str]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the L2-normalised TF-IDF matrix of `texts` in chunks of whole rows.

        Each chunk is `(rows, columns, values)` in COO format, sorted by row.
        """
        for chunk in _count_ngrams(texts):
            indices = np.searchsorted(self.hashes, chunk.hashes).clip(max=len(self.hashes) - 1)
            in_vocabulary = (self.hashes[indices] == chunk.hashes)[chunk.columns]
            rows = chunk.rows[in_vocabulary]
            columns = indices[chunk.columns[in_vocabulary]].astype(np.int32)
            values = (1 + np.log(chunk.counts[in_vocabulary])) * self.idf[columns]
            values /= np.sqrt(np.bincount(rows, values**2))[rows]
            rows //= chunk.rows_per_text
            yield (chunk.row_offset + rows).astype(np.int32), columns, values.astype(np.float32)

    def transform(self, texts: list[str]) -> Any:
        """Return the TF-IDF features of `texts` as a scipy CSR matrix, `[texts, n-grams]`."""
        from scipy.sparse import csr_matrix

        chunks = self.iter_sparse_features(texts)
        rows, columns, values = map(np.concatenate, zip(*chunks, strict=True))
        row_starts = np.searchsorted(rows, np.arange(len(texts) + 1, dtype=np.int32))
        return csr_matrix((values, columns, row_starts), (len(texts), len(self.idf)))


class _NgramCounts(NamedTuple):
    """The n-gram counts of a chunk of texts, as a sparse matrix in COO format."""

    # The index of the chunk's first text, to which `rows` are relative.
    row_offset: int
    # 2 if the chunk has pairs: contexts are then the even rows, and texts the odd ones.
    rows_per_text: int
    # The chunk's distinct n-gram hashes, which `columns` index.
    hashes: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


def _count_ngrams(texts: list[str]) -> Iterator[_NgramCounts]:
    """Count the n-grams of `texts`, about `CHARACTERS_PER_CHUNK` characters at a time."""
    chunk_indices = np.cumsum([len(text) for text in texts]) // CHARACTERS_PER_CHUNK
    _, offsets, sizes = np.unique(chunk_indices, return_index=True, return_counts=True)
    for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
        parts = texts[offset : offset + size]
        has_pairs = any(SEPARATOR in text for text in parts)
        if has_pairs:
            parts = [part for pair in parts for part in split_pair(pair)]
        rows, ngram_hashes = hash_ngrams(parts)
        if has_pairs:
            ngram_hashes[rows % 2 == 0] ^= CONTEXT_SALT
        hashes, columns = np.unique(ngram_hashes, return_inverse=True)
        # Each (row, column) pair is packed into one integer, so that one sort counts them.
        packed, counts = np.unique(rows << 32 | columns, return_counts=True)
        yield _NgramCounts(offset, 1 + has_pairs, hashes, packed >> 32, packed & 0xFFFFFFFF, counts)


def hash_ngrams(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the text index and the hash of every n-gram occurrence in `texts`.

    Each word is lower-cased and padded with a space on both sides, and no n-gram spans two words.
    """
    padded_texts = [_pad_words(text) for text in texts]
    code_points = np.frombuffer(f"{''.join(padded_texts)} ".encode("utf-32-le"), np.uint32)
    text_indices = np.repeat(np.arange(len(texts)), [len(text) for text in padded_texts])
    is_space = code_points == ord(" ")
    # Two consecutive spaces are the boundary between padded words.
    can_extend = ~(is_space[:-1] & is_space[1:])

    starts = np.arange(len(text_indices))
    hashes = np.zeros(len(text_indices), np.uint64)
    rows_by_length, hashes_by_length = [], []
    for offset in range(MAX_NGRAM_LENGTH):
        hashes = ((hashes ^ hashes >> 32) + code_points[starts + offset] + 1) * HASH_MULTIPLIER
        rows_by_length.append(text_indices[starts])
        hashes_by_length.append(hashes)
        is_extended = can_extend[starts + offset]
        starts, hashes = starts[is_extended], hashes[is_extended]
    return np.concatenate(rows_by_length), np.concatenate(hashes_by_length)


def _pad_words(text: str) -> str:
    """Lower-case `text`, and give each word its own space on both sides."""
    words = text.lower().split()
    return f" {'  '.join(words)} " if words else ""
