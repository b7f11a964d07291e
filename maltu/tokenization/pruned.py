"""A Unigram tokenizer whose vocabulary is pruned to the characters of a few texts.

Building and freeing a tokenizer of 250,000 tokens takes most of a second, which dominates the time
to classify one sentence. A token cannot match a text that lacks one of its characters, so removing
such tokens does not change the result.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from maltu.pairs import split_pair
from maltu.tokenization.encoders import EncoderTokenizer
from maltu.tokenization.ids import TokenIds, encode_pairs


class PrunedTokenizer:
    """Produces the ids of the full tokenizer, for texts within a restricted character set.

    Args:
        tokenizer_json: The parsed `tokenizer.json` of the full tokenizer.
        config: The parsed `tokenizer_config.json`.
        texts: The texts whose characters must be covered.
    """

    def __init__(
        self, tokenizer_json: dict[str, Any], config: dict[str, Any], texts: list[str]
    ) -> None:
        self._empty_tokenizer, _ = _prune_vocabulary(tokenizer_json, set())
        self._characters = self._collect_characters(texts)
        backend, self._original_ids = _prune_vocabulary(tokenizer_json, self._characters)
        self._tokenizer = EncoderTokenizer(backend, config)
        # These come from the post-processor, which already has the full vocabulary's ids.
        self.prefix = self._tokenizer.prefix
        self.suffix = self._tokenizer.suffix

    @classmethod
    def load(cls, directory: Path, texts: list[str]) -> "PrunedTokenizer | None":
        """Load the tokenizer in `directory`, pruned for `texts`.

        Returns None unless it is Unigram without byte fallback; other kinds are quick to build.
        """
        content = (directory / "tokenizer.json").read_bytes()
        if b'"type":"Unigram"' not in content or b'"byte_fallback":true' in content:
            return None
        config = json.loads((directory / "tokenizer_config.json").read_bytes())
        return cls(json.loads(content), config, texts)

    def can_encode(self, texts: list[str]) -> bool:
        """Return whether the pruned vocabulary covers all characters of `texts`."""
        return self._collect_characters(texts) <= self._characters

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenize `texts`, which must satisfy `can_encode`, to the full vocabulary's ids."""
        return encode_pairs(texts, self._encode_plain, self._tokenizer.infix)

    def _encode_plain(self, texts: list[str]) -> TokenIds:
        pruned_ids = self._tokenizer.encode(texts)
        return TokenIds(self._original_ids[pruned_ids.ids], pruned_ids.offsets)

    def _collect_characters(self, texts: list[str]) -> set[str]:
        """Return the characters of `texts` after normalisation and pre-tokenization."""
        # With an empty vocabulary every token is unknown, and an unknown token keeps its text.
        parts = [part for text in texts for part in split_pair(text) if part]
        encodings = self._empty_tokenizer.encode_batch(parts, add_special_tokens=False)
        return {character for encoding in encodings for character in "".join(encoding.tokens)}


def _prune_vocabulary(
    tokenizer_json: dict[str, Any], characters: set[str]
) -> tuple[Tokenizer, np.ndarray]:
    """Return a tokenizer of the tokens made of `characters`, and each token's original id."""
    model = tokenizer_json["model"]
    vocabulary = model["vocab"]
    added_token_ids = {token["content"]: token["id"] for token in tokenizer_json["added_tokens"]}
    # The score of an unknown character is derived from the lowest score, so that token is kept.
    lowest_score_id = min(range(len(vocabulary)), key=lambda token_id: vocabulary[token_id][1])
    required_ids = {model["unk_id"], lowest_score_id}
    required_ids.update(
        token_id for token_id in added_token_ids.values() if token_id < len(vocabulary)
    )
    required_ids.update(
        token_id for token_id, (token, _) in enumerate(vocabulary) if characters.issuperset(token)
    )
    original_ids = sorted(required_ids)
    pruned_model = model | {
        "vocab": [vocabulary[token_id] for token_id in original_ids],
        "unk_id": original_ids.index(model["unk_id"]),
    }
    pruned_json = tokenizer_json | {"model": pruned_model, "truncation": None, "padding": None}
    backend = Tokenizer.from_str(json.dumps(pruned_json))
    # Added tokens that are outside the model's vocabulary are numbered after it.
    for pruned_id in range(len(original_ids), backend.get_vocab_size()):
        original_ids.append(added_token_ids[backend.id_to_token(pruned_id)])
    return backend, np.array(original_ids, np.int32)
