"""The tokenizer of word-vector models, and FastText's character n-gram hashing."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from maltu.files import read_json, write_json
from maltu.pairs import SEPARATOR
from maltu.tokenization.ids import TokenIds, encode_pairs, restore_infix_ids
from maltu.tokenization.segmenters import Segmenter, to_jamo

FILE_NAME = "tokens.json"
SENTENCEPIECE_FILE = "sentencepiece.model"
TOKEN_CACHE_SIZE = 2**17
FNV_OFFSET_BASIS = 2166136261
FNV_PRIME = 16777619


@dataclass(frozen=True)
class NgramHasher:
    """Hashes a token's character n-grams into buckets. The field names are keys of `tokens.json`.

    Attributes:
        shortest: The minimum n-gram length.
        longest: The maximum n-gram length.
        buckets: The number of hash buckets.
        jamo: Whether n-grams are of jamo instead of syllables. 좋다 and 좋은 then share 좋, and
            재밌다 and 재미 share 재미.
        in_known_tokens: False if the vectors of vocabulary tokens are complete without n-grams,
            which then apply only to out-of-vocabulary tokens.
    """

    shortest: int
    longest: int
    buckets: int
    jamo: bool
    in_known_tokens: bool = True

    def compute_buckets(self, token: str) -> list[int]:
        """Return the bucket index of each n-gram of `token`, exactly as FastText and gensim do."""
        if not self.buckets:
            return []
        text = to_jamo(token) if self.jamo else token
        characters = [character.encode() for character in f"<{text}>"]
        bucket_indices = []
        for start in range(len(characters)):
            ngram_hash = FNV_OFFSET_BASIS
            for length, character in enumerate(characters[start : start + self.longest], 1):
                for byte in character:
                    # FNV-1a, but on signed bytes.
                    signed_byte = byte - 256 if byte > 127 else byte
                    ngram_hash = (ngram_hash ^ signed_byte) * FNV_PRIME & 0xFFFFFFFF
                # The boundary markers `<` and `>` are not n-grams by themselves.
                if length >= self.shortest and (length > 1 or 0 < start < len(characters) - 1):
                    bucket_indices.append(ngram_hash % self.buckets)
        return bucket_indices


class WordTokenizer:
    """Encodes a vocabulary token as one id, and an out-of-vocabulary token as one id a character.

    A character's id is `len(tokens) + 2 * code point`, plus 1 if it continues a token. Ids thus
    depend on the text alone, and a network can recover an unknown word to compute its n-grams.

    Args:
        segmenter: Splits text into tokens.
        tokens: The vocabulary, in id order.
        ngrams: Maps a token to its n-gram buckets.
    """

    prefix = suffix = ()
    has_token_types = False

    def __init__(self, segmenter: Segmenter, tokens: list[str], ngrams: NgramHasher) -> None:
        self.segmenter = segmenter
        self.tokens = tokens
        self.ngrams = ngrams
        self.token_to_id = {token: index for index, token in enumerate(tokens)}
        self.infix = tuple(self._encode_tokens([SEPARATOR]))
        self._get_token_rows = lru_cache(TOKEN_CACHE_SIZE)(self._compute_token_rows)

    def __reduce__(self) -> tuple[type, tuple]:
        # Omits the row cache and the segmenter's loaded model, which cannot be pickled.
        return WordTokenizer, (replace(self.segmenter), self.tokens, self.ngrams)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the segmenter and the vocabulary."""
        vocabulary_json = json.dumps([self.segmenter.kind, self.tokens]).encode()
        return hashlib.sha256(vocabulary_json + self.segmenter.sentencepiece_model).hexdigest()

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenize `texts`, which may be pairs, without truncation."""
        return encode_pairs(texts, self._encode_plain, self.infix)

    def _encode_plain(self, texts: list[str]) -> TokenIds:
        return TokenIds.from_lists(list(map(self._encode_tokens, self.segmenter.split(texts))))

    def _encode_tokens(self, tokens: list[str]) -> list[int]:
        vocabulary_size = len(self.tokens)
        ids = []
        for token in tokens:
            if token in self.token_to_id:
                ids.append(self.token_to_id[token])
            else:
                ids += [
                    vocabulary_size + 2 * ord(character) + (position > 0)
                    for position, character in enumerate(token)
                ]
        return ids

    def decode(self, token_ids: TokenIds) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Recover the tokens that `token_ids` encodes.

        Returns:
            The unique tokens; the index among them of each token occurrence; and the index in
            `token_ids.ids` at which each occurrence starts.
        """
        ids = restore_infix_ids(token_ids.ids)
        vocabulary_size = len(self.tokens)
        is_token_start = (ids < vocabulary_size) | ((ids - vocabulary_size) % 2 == 0)
        # A segment of a long text may start inside a token, which must not join the previous text.
        is_token_start[token_ids.offsets[token_ids.offsets < len(ids)]] = True
        starts = np.flatnonzero(is_token_start)
        ends = np.append(starts[1:], len(ids))

        # Each distinct out-of-vocabulary token gets a temporary id after the vocabulary.
        occurrence_ids = ids[starts].astype(np.int64)
        unknown_ids: dict[str, int] = {}
        for index in np.flatnonzero(occurrence_ids >= vocabulary_size).tolist():
            code_points = (ids[starts[index] : ends[index]] - vocabulary_size) // 2
            token = "".join(map(chr, code_points))
            occurrence_ids[index] = unknown_ids.setdefault(
                token, vocabulary_size + len(unknown_ids)
            )
        unique_ids, token_indices = np.unique(occurrence_ids, return_inverse=True)
        vocabulary_ids = unique_ids[unique_ids < vocabulary_size].tolist()
        vocabulary_tokens = [self.tokens[token_id] for token_id in vocabulary_ids]
        return [*vocabulary_tokens, *unknown_ids], token_indices, starts

    def get_embedding_rows(self, tokens: Iterable[str]) -> TokenIds:
        """Return the rows to average for each of `tokens`. Bucket rows follow token rows."""
        return TokenIds.from_lists([self._get_token_rows(token) for token in tokens])

    def _compute_token_rows(self, token: str) -> list[int]:
        token_rows = [self.token_to_id[token]] if token in self.token_to_id else []
        if token_rows and not self.ngrams.in_known_tokens:
            return token_rows
        bucket_rows = [len(self.tokens) + bucket for bucket in self.ngrams.compute_buckets(token)]
        return token_rows + bucket_rows

    def save(self, directory: Path) -> None:
        """Write `tokens.json`, and the SentencePiece model if there is one, to `directory`."""
        state = {"kind": self.segmenter.kind, "ngrams": asdict(self.ngrams), "tokens": self.tokens}
        write_json(directory / FILE_NAME, state)
        if self.segmenter.sentencepiece_model:
            (directory / SENTENCEPIECE_FILE).write_bytes(self.segmenter.sentencepiece_model)

    @classmethod
    def load(cls, directory: Path) -> "WordTokenizer":
        """Read the tokenizer that `save` wrote to `directory`."""
        state = read_json(directory / FILE_NAME)
        segmenter = Segmenter(state["kind"])
        if segmenter.kind == "sentencepiece":
            segmenter.sentencepiece_model = (directory / SENTENCEPIECE_FILE).read_bytes()
            # Parse the model now, so that a damaged file fails during loading and not later.
            list(segmenter.split([""]))
        return cls(segmenter, state["tokens"], NgramHasher(**state["ngrams"]))
