"""Loads and validates the tokenizer of a pretrained encoder.

A `tokenizer.json` is read with `tokenizers` alone: `AutoTokenizer` imports torch and may parse a
250,000-token vocabulary three times, which costs seconds at every start.
"""

import hashlib
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, models, normalizers

from maltu.errors import MaltuError, require
from maltu.files import read_json, write_json, write_text
from maltu.hub import CONFIG_FILE, TOKENIZER_CONFIG_FILES, has_vocabulary, resolve_encoder_directory
from maltu.tokenization import kobert
from maltu.tokenization.ids import TokenIds, encode_pairs

# The candidates for each special token that the tokenizer's config does not name.
DEFAULT_SPECIAL_TOKENS = {
    "unk_token": ("[UNK]", "<unk>"),
    "pad_token": ("[PAD]", "<pad>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
    "bos_token": ("<s>",),
    "eos_token": ("</s>",),
}
# Common syllables only: any tokenizer that supports Korean covers them, even if it lacks slang.
KOREAN_PROBE_TEXT = (
    "나는 오늘 정말 기분이 좋다 그 사람은 우리 집에 가고 있다 이 영화는 너무 재미가 없어요 "
    "내일 아침에 다시 만나서 이야기를 하자 지금은 시간이 많이 지나서 마음이 아프다"
)
# Any tokenizer gives this at least one token, even one without Hangul and an unknown token.
TEMPLATE_PROBE_TEXT = "가 a"
MAX_UNKNOWN_SYLLABLE_FRACTION = 0.25
# Multilingual vocabularies need up to 1.1; English ones that decompose Hangul need 1.9 or more.
MAX_TOKENS_PER_SYLLABLE = 1.75
# The tokenizer classes of transformers that return `token_type_ids` by default.
TOKEN_TYPE_CLASSES = re.compile("Bert|Electra|Deberta")


class EncoderTokenizer:
    """The tokenizer of a transformer encoder.

    Args:
        backend: The underlying `tokenizers.Tokenizer`, which is modified in place.
        config: The content of `tokenizer_config.json`.
    """

    def __init__(self, backend: Tokenizer, config: dict[str, Any]) -> None:
        # A tokenizer.json may enable these, but batching handles both.
        backend.no_truncation()
        backend.no_padding()
        self.backend = backend
        self._max_length = config.get("model_max_length")
        self._special_tokens_map = _resolve_special_tokens(backend, config)
        registered_tokens = set(_get_registered_special_tokens(backend).values())
        unregistered_tokens = set(self._special_tokens_map.values()) - registered_tokens
        backend.add_special_tokens(sorted(unregistered_tokens))
        self.special_ids = sorted(_get_registered_special_tokens(backend))

        ids = {role: backend.token_to_id(token) for role, token in self._special_tokens_map.items()}
        pad_id = ids.get("pad_token")
        if pad_id is None:
            raise MaltuError("it has no padding token, so it is not a BERT-style tokenizer")
        self.pad_id: int = pad_id
        self.mask_id: int | None = ids.get("mask_token")
        self.unknown_id: int | None = ids.get("unk_token")

        # The special tokens that the post-processor adds around a text.
        example = backend.encode(TEMPLATE_PROBE_TEXT)
        content_start = example.sequence_ids.index(0)
        content_end = content_start + example.sequence_ids.count(0)
        self.prefix: tuple[int, ...] = tuple(example.ids[:content_start])
        self.suffix: tuple[int, ...] = tuple(example.ids[content_end:])
        self.infix, self.has_token_types = self._read_pair_template(config)

    def _read_pair_template(self, config: dict[str, Any]) -> tuple[tuple[int, ...] | None, bool]:
        """Return `infix` and `has_token_types`. The infix is None for an unsupported template."""
        content_ids = self.backend.encode(TEMPLATE_PROBE_TEXT, add_special_tokens=False).ids
        head, tail = [*self.prefix, *content_ids], [*content_ids, *self.suffix]
        example = self.backend.encode(TEMPLATE_PROBE_TEXT, TEMPLATE_PROBE_TEXT)
        infix = example.ids[len(head) : -len(tail)]
        has_token_types = _returns_token_types(config) and any(example.type_ids)
        expected_types = [0] * len(head + infix) + [1] * len(tail)
        if example.ids != head + infix + tail or (
            has_token_types and example.type_ids != expected_types
        ):
            return None, False
        return tuple(infix), has_token_types

    @property
    def input_names(self) -> list[str]:
        """The encoder's inputs, which transformers calls `model_input_names`."""
        return ["input_ids", *["token_type_ids"] * self.has_token_types, "attention_mask"]

    @cached_property
    def backend(self) -> Tokenizer:
        """The underlying tokenizer, which is deserialized on first use after `release`."""
        return Tokenizer.from_str(self._backend_json)

    def release(self) -> None:
        """Free the backend until it is next used: a multilingual one takes 300 MB."""
        self._backend_json = self.backend.to_str()
        del self.backend

    @cached_property
    def size(self) -> int:
        """One more than the highest token id. The encoder's embedding table may be larger."""
        if isinstance(self.backend.model, models.Unigram):
            return self.backend.get_vocab_size()
        # A duplicate line in a vocab.txt leaves an id unused, so the token count can be too low.
        return max(self.backend.get_vocab().values()) + 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the serialized backend."""
        return hashlib.sha256(self.backend.to_str().encode()).hexdigest()

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenize `texts`, which may be pairs, without prefix, suffix, padding or truncation."""
        return encode_pairs(texts, self._encode_plain, self.infix)

    def _encode_plain(self, texts: list[str]) -> TokenIds:
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        return TokenIds.from_lists([encoding.ids for encoding in encodings])

    def with_backend(self, backend: Tokenizer) -> "EncoderTokenizer":
        """Return a tokenizer for `backend` with this one's special tokens and maximum length."""
        config = {**self._special_tokens_map, "model_max_length": self._max_length}
        return EncoderTokenizer(backend, config | {"model_input_names": self.input_names})

    def compute_word_start_mask(self) -> np.ndarray:
        """Return a mask over token ids that is false for subwords which continue a word.

        Byte-level BPE marks the space before a word, so there a text's first token may be false.
        """
        tokens = [self.backend.id_to_token(token_id) or "" for token_id in range(self.size)]
        subword_prefix = getattr(self.backend.model, "continuing_subword_prefix", None)
        if subword_prefix:
            is_word_start = np.array([not token.startswith(subword_prefix) for token in tokens])
        else:
            # SentencePiece writes a space as ▁, and byte-level BPE as Ġ.
            masks = [np.array([token.startswith(marker) for token in tokens]) for marker in "▁Ġ"]
            is_word_start = max(masks, key=np.count_nonzero)
        is_word_start[self.special_ids] = True
        return is_word_start

    def save(self, directory: Path, max_length: int | None = None) -> None:
        """Write files to `directory` from which `AutoTokenizer` produces the same ids.

        `max_length` overrides the tokenizer's `model_max_length`.
        """
        config: dict[str, Any] = {
            # The only class that loads tokenizer.json unmodified, whatever the model type.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": self.input_names,
            **self._special_tokens_map,
        }
        max_length = max_length or self._max_length
        if max_length:
            config["model_max_length"] = max_length
        is_released = "backend" not in vars(self)
        backend_json = self._backend_json if is_released else self.backend.to_str()
        write_text(directory / "tokenizer.json", backend_json)
        write_json(directory / "tokenizer_config.json", config)


def load_tokenizer(
    encoder: str, *, require_korean: bool = True, use_auto_tokenizer: bool = False
) -> EncoderTokenizer:
    """Load the tokenizer of `encoder`.

    Args:
        encoder: A hub name or a directory.
        require_korean: Whether to refuse a vocabulary that covers Korean poorly.
        use_auto_tokenizer: Whether to tokenize exactly as `AutoTokenizer` does, whose classes may
            override `tokenizer.json`, and to accept a tokenizer without a padding token.
    """
    directory = resolve_encoder_directory(encoder, weights=False)
    if not has_vocabulary(directory):
        raise MaltuError(
            f"{encoder} holds no tokenizer (no tokenizer.json, vocab.txt or SentencePiece model);"
            " name the directory that the encoder and its tokenizer were saved to"
        )
    try:
        tokenizer = _read_tokenizer(directory, use_auto_tokenizer)
    except Exception as error:  # `tokenizers` raises a plain Exception for a damaged file.
        cause = str(error).partition("\n")[0]
        raise MaltuError(f"cannot read the tokenizer of {encoder}: {cause}") from error
    kobert.check_published_ids(tokenizer.backend, encoder)
    if require_korean:
        _check_korean_coverage(tokenizer, encoder)
    return tokenizer


def _read_tokenizer(directory: Path, use_auto_tokenizer: bool) -> EncoderTokenizer:
    """Read a KoBERT layout, a `tokenizer.json`, or any layout that transformers converts."""
    config: dict[str, Any] = {}
    for name in TOKENIZER_CONFIG_FILES:
        if (directory / name).is_file():
            config |= read_json(directory / name)
    # The tokenizer of klue/roberta returns token types that its encoder cannot embed.
    overrides = {} if _embeds_token_types(directory) else {"model_input_names": ["input_ids"]}
    kobert_model = kobert.find_sentencepiece_model(directory, config.get("tokenizer_class") or "")
    if kobert_model:
        backend = kobert.build_tokenizer(kobert_model)
        return EncoderTokenizer(backend, {"model_max_length": 512} | overrides)
    if (directory / "tokenizer.json").is_file() and not use_auto_tokenizer:
        backend = Tokenizer.from_file(str(directory / "tokenizer.json"))
        normalizer = backend.normalizer
        if isinstance(normalizer, normalizers.BertNormalizer):
            # Where the two files disagree, transformers follows tokenizer_config.json.
            normalizer.lowercase = config.get("do_lower_case", normalizer.lowercase)
            normalizer.strip_accents = config.get("strip_accents", normalizer.strip_accents)
        if backend.post_processor is not None:
            return EncoderTokenizer(backend, config | overrides)

    # Only transformers can convert the layouts that predate tokenizer.json.
    from transformers import AutoTokenizer

    converted = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    require(converted.is_fast, f"{type(converted).__name__} is not built on the tokenizers library")
    if use_auto_tokenizer and converted.pad_token is None:
        # Texts are not padded for such a model, so any special token will do.
        converted.pad_token = next(iter(converted.all_special_tokens), None)
    config |= converted.special_tokens_map | {"model_input_names": converted.model_input_names}
    return EncoderTokenizer(converted.backend_tokenizer, config | overrides)


def _embeds_token_types(directory: Path) -> bool:
    """Return False if the encoder in `directory` has no embedding for token type 1."""
    path = directory / CONFIG_FILE
    return not path.is_file() or read_json(path).get("type_vocab_size", 0) > 1


def _returns_token_types(config: dict[str, Any]) -> bool:
    """Return whether transformers' tokenizer for `config` returns `token_type_ids`."""
    if "model_input_names" in config:
        return "token_type_ids" in config["model_input_names"]
    return bool(TOKEN_TYPE_CLASSES.search(config.get("tokenizer_class") or "BertTokenizer"))


def _get_registered_special_tokens(backend: Tokenizer) -> dict[int, str]:
    """Return the tokens that `backend` treats as special, by id."""
    added_tokens = backend.get_added_tokens_decoder()
    return {token_id: token.content for token_id, token in added_tokens.items() if token.special}


def _resolve_special_tokens(backend: Tokenizer, config: dict[str, Any]) -> dict[str, str]:
    """Map each role, such as `pad_token`, to its token in the vocabulary, if it has one."""
    special_tokens = {}
    for role, default_tokens in DEFAULT_SPECIAL_TOKENS.items():
        entry = config.get(role)
        if entry:
            candidates = [entry["content"] if isinstance(entry, dict) else entry]
        else:
            candidates = list(default_tokens)
        for token in candidates:
            if backend.token_to_id(token) is not None:
                special_tokens[role] = token
                break
    return special_tokens


def _check_korean_coverage(tokenizer: EncoderTokenizer, encoder: str) -> None:
    """Raise `MaltuError` if common Korean becomes too many unknown tokens, or too many tokens."""
    encoding = tokenizer.backend.encode(KOREAN_PROBE_TEXT, add_special_tokens=False)
    syllable_count = len(KOREAN_PROBE_TEXT.replace(" ", ""))
    unknown_indices = {
        index
        for token_id, span in zip(encoding.ids, encoding.offsets, strict=True)
        if token_id == tokenizer.unknown_id
        for index in range(*span)
        if KOREAN_PROBE_TEXT[index] != " "
    }
    unknown_count = len(unknown_indices)
    if unknown_count > MAX_UNKNOWN_SYLLABLE_FRACTION * syllable_count:
        symptom = f"turns {unknown_count / syllable_count:.0%} of ordinary Korean into [UNK]"
    else:
        tokens_per_syllable = len(encoding) / (syllable_count - unknown_count)
        if tokens_per_syllable <= MAX_TOKENS_PER_SYLLABLE:
            return
        symptom = f"breaks ordinary Korean into {tokens_per_syllable:.1f} tokens a syllable"
    normalizer = tokenizer.backend.normalizer
    if normalizer is not None and len(normalizer.normalize_str("한")) > 1:
        cause = (
            "it strips accents, which splits Hangul; choose a Korean or multilingual encoder, or if"
            " this is one, set do_lower_case and strip_accents to false in tokenizer_config.json"
        )
    else:
        cause = "its vocabulary lacks Hangul; choose a Korean or multilingual encoder"
    raise MaltuError(f"the tokenizer of {encoder} {symptom}: {cause}")
