"""Preprocessing for ONNX exports: from texts to batches of graph inputs.

All sequences in a batch have the same length. So a batch needs no padding, and each text gets the
same arithmetic as it would alone. That matters in int8, where the last bit of a sum can change a
quantized value.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maltu.files import read_json
from maltu.tokenization.encoders import EncoderTokenizer, load_tokenizer
from maltu.tokenization.ids import TokenIds, compute_positions, restore_infix_ids
from maltu.tokenization.pruned import PrunedTokenizer
from maltu.vectors.table import WordVectors, get_context_offset, translate_load_errors

# In a word-vector export: the mean vector that is subtracted from every token's vector.
CENTRE_FILE = "centre.json"
# Small enough that a layer's activations stay in one core's cache.
TOKENS_PER_BATCH = 384
# For more input than this, the full tokenizer is loaded instead of a pruned one.
MAX_PRUNED_TOKENIZER_CHARACTERS = 2000
# The inputs of every encoder export.
ENCODER_INPUT_NAMES = ("input_ids", "attention_mask")

# Arrays by the name of the graph's input.
GraphInputs = dict[str, np.ndarray]


@dataclass
class GraphInputBatches:
    """Tokenised texts, from which batches of graph inputs are built on demand.

    Attributes:
        lengths: The token count of each text.
        build_inputs: Builds one batch from its text indices and their common length.
        batch_keys: A value for each text that must also be equal within a batch, if there is one.
    """

    lengths: np.ndarray
    build_inputs: Callable[[np.ndarray, int], GraphInputs]
    batch_keys: np.ndarray | None = None

    def plan_batches(self) -> Iterator[tuple[np.ndarray, int]]:
        """Yield the arguments of `build_inputs` for each batch, longest texts first."""
        batch_keys = np.zeros_like(self.lengths) if self.batch_keys is None else self.batch_keys
        for length, key in np.unique([self.lengths, batch_keys], axis=1).T[::-1].tolist():
            text_indices = np.flatnonzero((self.lengths == length) & (batch_keys == key))
            token_count = len(text_indices) * (length + 2)  # With two special tokens per text.
            batch_count = min(math.ceil(token_count / TOKENS_PER_BATCH), len(text_indices))
            for batch_indices in np.array_split(text_indices, batch_count):
                yield batch_indices, length


class BertPreprocessor:
    """Builds the inputs `input_names` for the encoder export in `model_directory`.

    A large tokenizer is slow to load, so a pruned one is used while the input is a few sentences.
    `max_length` is the maximum sequence length, including special tokens.
    """

    def __init__(
        self,
        model_directory: Path,
        max_length: int,
        input_names: Sequence[str] = ENCODER_INPUT_NAMES,
    ) -> None:
        self.model_directory = model_directory.resolve()
        self.input_names = input_names
        self.max_length = max_length
        self._tokenizer: EncoderTokenizer | PrunedTokenizer | None = None
        # The special token ids before and after a text. `encode` sets them.
        self.prefix: tuple[int, ...]
        self.suffix: tuple[int, ...]

    @property
    def max_body_length(self) -> int:
        """The maximum token count of a text, without special tokens. Call `encode` first."""
        return self.max_length - len(self.prefix) - len(self.suffix)

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenise `texts`, without special tokens."""
        tokenizer = self._select_tokenizer(texts)
        self._tokenizer = tokenizer
        self.prefix, self.suffix = tokenizer.prefix, tokenizer.suffix
        return tokenizer.encode(texts)

    def prepare_batches(self, tokens: TokenIds) -> GraphInputBatches:
        """Return the batches of graph inputs for `tokens`, with special tokens added."""
        prefix, suffix = self.prefix, self.suffix
        ids, context_lengths = restore_infix_ids(tokens.ids), tokens.context_lengths

        def build_inputs(text_indices: np.ndarray, length: int) -> GraphInputs:
            template = np.array([*prefix, *[0] * length, *suffix], np.int64)
            input_ids = np.tile(template, (len(text_indices), 1))
            token_indices = tokens.offsets[text_indices, None] + np.arange(length)
            input_ids[:, len(prefix) : len(prefix) + length] = ids[token_indices]
            inputs = {"input_ids": input_ids, "attention_mask": np.ones_like(input_ids)}
            if len(self.input_names) > len(inputs):
                has_context = context_lengths[text_indices, None] > 0
                text_starts = has_context * len(prefix) + context_lengths[text_indices, None]
                is_text = (np.arange(len(template)) >= text_starts).astype(np.int64)
                inputs |= {"token_type_ids": is_text * has_context, "pooling_mask": is_text}
            return {name: inputs[name] for name in self.input_names}

        # BART and T5 require the same number of end-of-sequence tokens in each row of a batch.
        end_counts = np.diff(np.flatnonzero(np.isin(ids, suffix)).searchsorted(tokens.offsets))
        return GraphInputBatches(tokens.lengths, build_inputs, end_counts)

    def _select_tokenizer(self, texts: list[str]) -> EncoderTokenizer | PrunedTokenizer:
        """Return the current tokenizer if it can encode `texts`, and otherwise load one."""
        current = self._tokenizer
        if isinstance(current, EncoderTokenizer):
            return current
        if sum(map(len, texts)) <= MAX_PRUNED_TOKENIZER_CHARACTERS:
            if current is None:
                # If the files are damaged, `load_tokenizer` below reports the cause.
                with suppress(Exception):
                    pruned = PrunedTokenizer.load(self.model_directory, texts)
                    if pruned is not None:
                        return pruned
            elif current.can_encode(texts):
                return current
        return load_tokenizer(str(self.model_directory), require_korean=False)


class WordVectorPreprocessor:
    """Builds the `vectors` input for the word-vector export in `model_directory`.

    `max_length` is the maximum sequence length. These models have no special tokens.
    """

    def __init__(self, model_directory: Path, max_length: int) -> None:
        self.vectors = WordVectors.load(model_directory)
        self.max_body_length = max_length
        with translate_load_errors(model_directory):
            self.centre = np.array(read_json(model_directory / CENTRE_FILE), np.float32)

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenise `texts`."""
        return self.vectors.tokenizer.encode(texts)

    def prepare_batches(self, tokens: TokenIds) -> GraphInputBatches:
        """Return the batches of centred token vectors for `tokens`."""
        # An out-of-vocabulary token spans several ids, so token offsets differ from id offsets.
        unique_tokens, inverse_indices, token_starts = self.vectors.tokenizer.decode(tokens)
        vectors = self.vectors.embed_tokens(unique_tokens) - self.centre
        text_offsets = np.searchsorted(token_starts, tokens.offsets)
        context_lengths = tokens.context_lengths
        if context_lengths.any():
            is_context = compute_positions(tokens.lengths) < context_lengths.repeat(tokens.lengths)
            inverse_indices = inverse_indices + len(vectors) * is_context[token_starts]
            vectors = np.concatenate([vectors, vectors + get_context_offset(len(self.centre))])

        def build_inputs(text_indices: np.ndarray, length: int) -> GraphInputs:
            if not length:  # An empty text is one zero vector.
                return {"vectors": np.zeros((len(text_indices), 1, len(self.centre)), np.float32)}
            token_indices = text_offsets[text_indices, None] + np.arange(length)
            return {"vectors": vectors[inverse_indices[token_indices]]}

        return GraphInputBatches(np.diff(text_offsets), build_inputs)
