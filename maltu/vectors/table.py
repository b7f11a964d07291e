"""Word vectors in Maltu's storage format, which loads without gensim."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from maltu.errors import MaltuError, require
from maltu.files import read_json, write_json
from maltu.tokenization.ids import TokenIds
from maltu.tokenization.words import WordTokenizer

TABLE_FILE = "vectors.safetensors"
WORDS_FILE = "words.json"


def get_context_offset(size: int) -> np.ndarray:
    """Return the vector of `size` that a classifier adds to the embedding of a context's tokens.

    It is as large as a whitened embedding, so one linear filter can select or ignore the context.
    """
    return np.resize(np.array([0.5, -0.5], np.float32), size)


@dataclass
class WordVectors:
    """A FastText embedding table and its tokenizer.

    Attributes:
        tokenizer: Maps text to tokens, and tokens to rows of `table`.
        table: A row for each vocabulary token, followed by a row for each n-gram bucket.
        words: The frequent whole words of the training corpus. None for a pretrained file, whose
            tokens are whole words.
    """

    tokenizer: WordTokenizer
    table: np.ndarray
    words: list[str] | None = None

    def embed_tokens(self, tokens: list[str]) -> np.ndarray:
        """Return, for each of `tokens`, the mean of its token row and its n-gram rows."""
        return compute_group_means(self.table, self.tokenizer.get_embedding_rows(tokens))

    def embed_words(self, words: list[str]) -> np.ndarray:
        """Return, for each of `words`, the mean of its tokens' vectors."""
        if self.words is None:
            return self.embed_tokens(words)
        token_ids = self.tokenizer.encode(words)
        unique_tokens, token_indices, token_starts = self.tokenizer.decode(token_ids)
        tokens_by_word = TokenIds(token_indices, np.searchsorted(token_starts, token_ids.offsets))
        return compute_group_means(self.embed_tokens(unique_tokens), tokens_by_word)

    def save(self, directory: Path) -> None:
        """Write the tokenizer, the word list and the table to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        self.tokenizer.save(directory)
        write_json(directory / WORDS_FILE, self.words)
        save_file({"table": self.table}, directory / TABLE_FILE)

    @classmethod
    def load(cls, directory: Path) -> "WordVectors":
        """Read the vectors that `save` wrote to `directory`."""
        table_path = directory / TABLE_FILE
        require(table_path.is_file(), f"{directory} holds no word vectors ({TABLE_FILE})")
        with translate_load_errors(directory):
            tokenizer = WordTokenizer.load(directory)
            table = load_file(table_path)["table"]
            expected_row_count = len(tokenizer.tokens) + tokenizer.ngrams.buckets
            if len(table) != expected_row_count:
                raise ValueError(
                    f"its table has {len(table)} rows, but its tokenizer needs {expected_row_count}"
                )
            return cls(tokenizer, table, read_json(directory / WORDS_FILE))


@contextmanager
def translate_load_errors(directory: Path) -> Iterator[None]:
    """Convert an error from reading a damaged file in `directory` to a one-line `MaltuError`."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise MaltuError(f"{directory} is damaged: {cause}") from error


def compute_group_means(table: np.ndarray, groups: TokenIds) -> np.ndarray:
    """Average the rows of `table` that each of `groups` indexes. An empty group gives zeros."""
    from scipy.sparse import csr_array

    weights = np.repeat(1 / np.maximum(groups.lengths, 1), groups.lengths).astype(table.dtype)
    return csr_array((weights, groups.ids, groups.offsets), (len(groups), len(table))) @ table
