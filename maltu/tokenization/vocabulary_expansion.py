"""Adds to an encoder's vocabulary the characters and subwords that are frequent in a corpus."""

import json
import math
import unicodedata
from collections import Counter
from itertools import pairwise
from typing import Any

import polars as pl
from tokenizers import Tokenizer

from maltu.errors import require
from maltu.pairs import flatten_pairs
from maltu.privacy import DEFAULT_VOCABULARY_FILTER, VocabularyFilter

# The embedding of a token that occurs less often than this cannot be learned.
MIN_TOKEN_COUNT = 5
MAX_TEXT_COUNT = 100_000
# Each round merges pairs of tokens, so a new token spans at most eight original ones.
MERGE_ROUND_COUNT = 3
# The layout of Unicode's Hangul Syllables block.
FIRST_SYLLABLE_CODE_POINT = 0xAC00
SYLLABLE_COUNT = 11_172
FINAL_CONSONANT_COUNT = 28


def expand_vocabulary(
    tokenizer: Tokenizer,
    texts: pl.Series,
    max_new_tokens: int,
    unknown_id: int | None,
    vocabulary_filter: VocabularyFilter = DEFAULT_VOCABULARY_FILTER,
) -> tuple[Tokenizer, dict[int, list[int]]]:
    """Add frequent unknown characters, then merges of frequent token pairs, to a tokenizer.

    Args:
        tokenizer: A WordPiece, Unigram or BPE tokenizer. It is not modified, and its ids are kept.
        texts: The corpus, which is subsampled to `MAX_TEXT_COUNT` texts.
        max_new_tokens: The maximum number of tokens to add.
        unknown_id: The id of the unknown token, if the tokenizer has one.
        vocabulary_filter: Keeps PII out of the new tokens.

    Returns:
        The expanded tokenizer, and for each new id the original ids to initialize its embedding.
    """
    texts = flatten_pairs(texts)
    texts = texts.gather_every(math.ceil(len(texts) / MAX_TEXT_COUNT))
    vocabulary = _ExpandableVocabulary(tokenizer)
    word_counts, pretokenized_texts = _pretokenize_texts(
        tokenizer, vocabulary_filter.filter_texts(texts)
    )

    character_counts = _count_characters_of_unknown_words(tokenizer, word_counts, unknown_id)
    for character in vocabulary_filter.rank_tokens(character_counts, character_counts):
        if character_counts[character] < MIN_TOKEN_COUNT:
            continue
        for token in vocabulary.list_character_tokens(character):
            if token not in vocabulary.token_to_id and vocabulary.new_token_count < max_new_tokens:
                vocabulary.add_character(token, _find_related_ids(character, tokenizer, unknown_id))

    for remaining_rounds in range(MERGE_ROUND_COUNT, 0, -1):
        pair_counts = _count_token_pairs(vocabulary.build_tokenizer(), word_counts, unknown_id)
        pairs = [pair for pair, count in pair_counts.most_common() if count >= MIN_TOKEN_COUNT]
        merged_texts = map(vocabulary.join_pair, pairs)
        allowed_texts = set(vocabulary_filter.filter_tokens(merged_texts, pretokenized_texts))
        pairs = [pair for pair in pairs if vocabulary.join_pair(pair) in allowed_texts]
        merge_count = (max_new_tokens - vocabulary.new_token_count) // remaining_rounds
        for left, right in pairs[:merge_count]:
            vocabulary.add_merge(left, right)
    return vocabulary.build_tokenizer(), vocabulary.related_ids


def _pretokenize_texts(tokenizer: Tokenizer, texts: pl.Series) -> tuple[Counter[str], pl.Series]:
    """Return the count of each pre-tokenized word, and each text as its space-separated words."""
    require(
        tokenizer.pre_tokenizer,
        "cannot add tokens to this encoder's vocabulary: its tokenizer has no pre-tokenizer",
    )
    word_counts: Counter[str] = Counter()
    pretokenized_texts = []
    for text in texts:
        normalised = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        words = [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(normalised)]
        word_counts.update(words)
        pretokenized_texts.append(" ".join(words))
    return word_counts, pl.Series(pretokenized_texts)


def _count_characters_of_unknown_words(
    tokenizer: Tokenizer, word_counts: Counter[str], unknown_id: int | None
) -> Counter[str]:
    """For each character, count the word occurrences that contain it and an unknown token."""
    character_counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        if any(token.id == unknown_id for token in tokenizer.model.tokenize(word)):
            character_counts.update(dict.fromkeys(word, count))
    return character_counts


def _count_token_pairs(
    tokenizer: Tokenizer, word_counts: Counter[str], unknown_id: int | None
) -> Counter[tuple[str, str]]:
    """Count the pairs of adjacent known tokens within words."""
    model = tokenizer.model
    pair_counts: Counter[tuple[str, str]] = Counter()
    for word, count in word_counts.items():
        tokens = [token.value if token.id != unknown_id else "" for token in model.tokenize(word)]
        for left, right in pairwise(tokens):
            if left and right:
                pair_counts[left, right] += count
    return pair_counts


def _find_related_ids(character: str, tokenizer: Tokenizer, unknown_id: int | None) -> list[int]:
    """Return the ids of a syllable without its final consonant, or of an emoji's Unicode name."""
    syllable_index = ord(character) - FIRST_SYLLABLE_CODE_POINT
    if 0 <= syllable_index < SYLLABLE_COUNT:
        related_text = chr(ord(character) - syllable_index % FINAL_CONSONANT_COUNT)
    elif unicodedata.category(character) == "So":
        related_text = unicodedata.name(character, "").lower()
    else:
        related_text = ""
    return tokenizer.encode(related_text, add_special_tokens=False).ids or [unknown_id or 0]


class _ExpandableVocabulary:
    """The parsed JSON of a WordPiece, Unigram or BPE tokenizer, to which tokens can be appended."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer_json = json.loads(tokenizer.to_str())
        self.model: dict[str, Any] = self.tokenizer_json["model"]
        self.subword_prefix = self.model.get("continuing_subword_prefix") or ""
        self.token_to_id = tokenizer.get_vocab()
        self.first_new_id = max(self.token_to_id.values()) + 1
        self.related_ids: dict[int, list[int]] = {}
        # Added tokens whose ids follow the model's vocabulary would be renumbered as it grows.
        for token in sorted(self.tokenizer_json["added_tokens"], key=lambda token: token["id"]):
            if tokenizer.model.id_to_token(token["id"]) is None:
                self._append_to_model(token["content"], token["id"], 0.0)
        is_unigram = self.model["type"] == "Unigram"
        self.scores: dict[str, float] = dict(self.model["vocab"]) if is_unigram else {}
        self.min_score = min(self.scores.values(), default=0.0)

    @property
    def new_token_count(self) -> int:
        """The number of tokens added so far."""
        return len(self.related_ids)

    def list_character_tokens(self, character: str) -> list[str]:
        """Return `character` as a word-initial token and, for WordPiece, as a continuation."""
        if self.subword_prefix:
            return [character, self.subword_prefix + character]
        return [character]

    def join_pair(self, pair: tuple[str, str]) -> str:
        """Return the text that the two tokens of `pair` cover, without subword prefixes."""
        return "".join(token.removeprefix(self.subword_prefix) for token in pair)

    def add_character(self, token: str, related_ids: list[int]) -> None:
        """Add a one-character `token`, whose embedding will be initialized from `related_ids`."""
        self._add_token(token, related_ids, self.min_score)

    def add_merge(self, left: str, right: str) -> None:
        """Add the concatenation of the tokens `left` and `right`, unless it exists."""
        token = left + right.removeprefix(self.subword_prefix)
        if token in self.token_to_id:
            return
        related_ids = []
        for part_id in (self.token_to_id[left], self.token_to_id[right]):
            related_ids += self.related_ids.get(part_id, [part_id])
        # Slightly above the score of its parts, so that it replaces them but no better split.
        score = self.scores.get(left, 0.0) + self.scores.get(right, 0.0) + 0.01
        self._add_token(token, related_ids, score)
        if self.model["type"] == "BPE":
            self.model["merges"].append([left, right])

    def build_tokenizer(self) -> Tokenizer:
        """Return a tokenizer with the tokens added so far."""
        return Tokenizer.from_str(json.dumps(self.tokenizer_json))

    def _add_token(self, token: str, related_ids: list[int], score: float) -> None:
        token_id = self.first_new_id + self.new_token_count
        self.token_to_id[token] = token_id
        self.scores[token] = score
        self.related_ids[token_id] = related_ids
        self._append_to_model(token, token_id, score)

    def _append_to_model(self, token: str, token_id: int, score: float) -> None:
        if self.model["type"] == "Unigram":
            self.model["vocab"].append([token, score])
        else:
            self.model["vocab"][token] = token_id
