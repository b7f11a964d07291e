"""Feature extraction with a frozen encoder. Each text's vector is computed once and cached."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors.numpy import load_file

from lightning_modules.hardware.precision import select_dtype
from maltu.cache import get_or_build_cached, has_cache_entry
from maltu.files import hash_files, read_json
from maltu.hub import CONFIG_FILE, resolve_encoder_directory
from maltu.models import pretrained
from maltu.models.feature_cache import FEATURE_KEY, FeatureCache, hash_sequences
from maltu.models.long_texts import LogitBatches
from maltu.models.network_scorer import CHARACTERS_PER_CHUNK, NetworkScorer
from maltu.models.torch_scorer import calibrate_network, run_network
from maltu.networks import compact
from maltu.networks.allocator import configure_allocator_for_training
from maltu.networks.linear_probe import POOLING_QUERY, LinearProbe
from maltu.networks.probe_encoder import ProbeEncoder
from maltu.networks.quantization import HALF_DTYPES, supports_int8
from maltu.pairs import truncate_pairs
from maltu.progress import create_progress_bar
from maltu.tokenization.encoders import EncoderTokenizer, load_tokenizer
from maltu.tokenization.ids import TokenIds, compute_offsets, get_max_content_length
from maltu_train.estimators.throughput import (
    estimate_token_seconds,
    get_default_device,
    load_encoder_config,
)

# Part of the cache key: increment it when the method changes.
CACHE_VERSION = 2
PRECISION_NAMES = {
    torch.float32: "fp32",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.int8: "int8",
}
# The shipped pooling queries, which `scripts/build_pooling_query.py` writes.
POOLING_DIRECTORY = Path(__file__).parent / "pooling"
MAX_LENGTH = 128
SPECIAL_TOKEN_COUNT = 2
# An interrupted run loses the vectors of at most this many texts.
TEXTS_PER_CACHE_FILE = 512
# A sample of about this many texts gives the mean token count of any number.
TIMING_SAMPLE_SIZE = 5000
# No token is nearly this long, so the rest of a text cannot be in its first `MAX_LENGTH` tokens.
MAX_CHARACTERS_PER_TOKEN = 32


class FeatureExtractor:
    """Maps texts to the mean of a frozen encoder's hidden states over tokens and layers.

    Args:
        encoder: A hub name or a directory.
        layers: The first and last layer to average, counted from 1. By default, the top third.
        attention_pooling: Weight the tokens with the pooling query that ships for the encoder's
            commit and these layers, if there is one.
    """

    def __init__(
        self, encoder: str, layers: Sequence[int] | None = None, attention_pooling: bool = True
    ) -> None:
        self.encoder = encoder
        # For messages. The model card and the run's config have the commit.
        self.display_name = re.sub("@[0-9a-f]{40}$", "", encoder)
        self.config = load_encoder_config(encoder)
        self.hidden_size: int = self.config.hidden_size
        layer_count = self.config.num_hidden_layers
        first_layer, last_layer = layers or (layer_count - (layer_count - 1) // 3, layer_count)
        self.layers = first_layer, last_layer
        # A local encoder is identified by its files, and one from the hub by its name and commit.
        encoder_identity = (
            pretrained.compute_encoder_fingerprints(encoder)
            or resolve_encoder_directory(encoder, weights=False).parts[-3:]
        )
        self.pooling_query_path = (
            POOLING_DIRECTORY / f"{_hash_json([encoder_identity, self.layers])}.safetensors"
        )
        self.pooling_query: np.ndarray | None = None
        if attention_pooling and self.pooling_query_path.is_file():
            self.pooling_query = load_file(self.pooling_query_path)[POOLING_QUERY]
        query_values = None if self.pooling_query is None else self.pooling_query.tolist()
        self.cache_key = _hash_json([CACHE_VERSION, encoder_identity, self.layers, query_values])

    @cached_property
    def tokenizer(self) -> EncoderTokenizer:
        return load_tokenizer(self.encoder)

    @property
    def max_content_length(self) -> int:
        """The maximum number of tokens in a sequence, excluding special tokens."""
        return get_max_content_length(self.tokenizer, MAX_LENGTH)

    @property
    def quantized_directory(self) -> Path:
        """The encoder as a saved model holds it, so that a probe is fitted to the int8 weights.

        The cache entry is verified on each access, because a run may copy it hours after its start.
        """
        return get_or_build_cached("encoders", self.cache_key, self._write_quantized_encoder)

    @cached_property
    def feature_key(self) -> str:
        """A hash of the quantized encoder, whose rounding can differ between processors."""
        return read_json(self.quantized_directory / CONFIG_FILE)[FEATURE_KEY]

    def extract(self, texts: pl.Series) -> np.ndarray:
        """Return `[texts, hidden_size]` vectors of `texts`, truncated as for training."""
        return self.extract_from_tokens(self._tokenize_truncated(texts), exact=False)

    def extract_from_tokens(self, tokens: TokenIds, exact: bool) -> np.ndarray:
        """Return one vector per sequence, running the encoder only on those that are not cached.

        Args:
            tokens: Sequences of at most `max_content_length` tokens.
            exact: Compute as a saved model does, instead of in a GPU's fastest dtype.
        """
        keys, first_rows, key_indices = np.unique(
            hash_sequences(tokens), return_index=True, return_inverse=True
        )
        vectors = np.empty((len(keys), self.hidden_size), np.float32)
        lengths = tokens.lengths[first_rows] + SPECIAL_TOKEN_COUNT
        dtype = _select_compute_dtype(exact)
        cache = self._open_cache(dtype)
        missing = cache.read(keys, vectors)
        missing = missing[np.argsort(-lengths[missing], kind="stable")]
        title = f"Extracting features with {self.display_name}"
        with create_progress_bar(title, lengths[missing].sum(), "tokens") as progress_bar:
            for start in range(0, len(missing), TEXTS_PER_CACHE_FILE):
                chunk = missing[start : start + TEXTS_PER_CACHE_FILE]
                chunk_tokens = tokens.select(first_rows[chunk])
                network = _load_network(self, dtype)
                autocast: AbstractContextManager[object] = nullcontext()
                if dtype in HALF_DTYPES.values():
                    autocast = torch.autocast(network.word_table.device.type, dtype)
                with torch.inference_mode(), autocast:
                    for rows, batch_vectors in run_network(network, self.tokenizer, chunk_tokens):
                        vectors[chunk[rows]] = batch_vectors
                        progress_bar.update(lengths[chunk[rows]].sum())
                cache.store(keys[chunk], vectors[chunk])
        return vectors[key_indices]

    def estimate_seconds(self, texts: pl.Series, exact: bool = False) -> float:
        """Estimate the time to extract the uncached vectors of `texts`, with this `exact`."""
        sample = texts.gather_every(len(texts) // TIMING_SAMPLE_SIZE + 1)
        tokens = self._tokenize_truncated(sample)
        keys, first_rows = np.unique(hash_sequences(tokens), return_index=True)
        dtype = _select_compute_dtype(exact)
        if has_cache_entry("encoders", self.cache_key):
            first_rows = first_rows[~self._open_cache(dtype).contains(keys)]
        token_count = (tokens.lengths[first_rows] + SPECIAL_TOKEN_COUNT).sum()
        token_seconds = estimate_token_seconds(self.config, self.layers[1], dtype)
        return float(token_count * len(texts) / max(len(sample), 1) * token_seconds)

    def _tokenize_truncated(self, texts: pl.Series) -> TokenIds:
        """Return the tokens of each of `texts`, truncated to `max_content_length`."""
        ids = [np.empty(0, np.int32)]
        lengths = [np.empty(0, np.int64)]
        # The tokenizer's memory use is proportional to the number of characters.
        prefixes = truncate_pairs(texts, MAX_CHARACTERS_PER_TOKEN * MAX_LENGTH)
        for chunk in prefixes.to_frame().iter_slices(CHARACTERS_PER_CHUNK // 256):
            tokens = self.tokenizer.encode(chunk.to_series().to_list())
            truncated = tokens.truncate(self.max_content_length)
            ids.append(truncated.ids)
            lengths.append(truncated.lengths)
        return TokenIds(np.concatenate(ids), compute_offsets(np.concatenate(lengths)))

    def _open_cache(self, dtype: torch.dtype) -> FeatureCache:
        """Return the cache of `dtype`. The saved model's vectors also serve a faster dtype."""
        dtypes = dtype, _select_compute_dtype(exact=True)
        return FeatureCache(self.feature_key, *map(PRECISION_NAMES.__getitem__, dtypes))

    def _write_quantized_encoder(self, directory: Path) -> None:
        encoder = ProbeEncoder(self.encoder, self.tokenizer.pad_id, self.layers)
        pretrained.check_encoder_compatibility(encoder, self.tokenizer, MAX_LENGTH)
        state_dict = encoder.transformer.state_dict()
        network = LinearProbe(encoder.config.to_dict(), state_dict, int8=False)
        weights = calibrate_network(network, self.tokenizer)
        linear_weights = {path: weights[module] for path, module in network.linear_modules.items()}
        directory.mkdir()
        compact.save_int8_weights(state_dict, linear_weights, directory)
        feature_key = _hash_json([self.cache_key, hash_files([directory / compact.FILE_NAME])])
        setattr(encoder.config, FEATURE_KEY, feature_key)
        encoder.config.save_pretrained(directory)


class ExtractorScorer(NetworkScorer):
    """Computes the logits that a saved linear probe would give, using the feature cache.

    Args:
        extractor: The probe's encoder.
        weights: The output layer's weights, of shape `[labels, hidden_size]`.
        bias: The output layer's bias.
        exact: Compute the features as the saved probe does.
    """

    def __init__(
        self, extractor: FeatureExtractor, weights: np.ndarray, bias: np.ndarray, exact: bool
    ) -> None:
        self.extractor = extractor
        self.weights = weights
        self.bias = bias
        self.exact = exact
        self.output_size = len(bias)

    @property
    def max_body_length(self) -> int:
        return self.extractor.max_content_length

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenize `texts` without truncation."""
        return self.extractor.tokenizer.encode(texts)

    def run_batches(self, tokens: TokenIds) -> LogitBatches:
        """Yield the row indices and logits of all of `tokens` as one batch."""
        vectors = self.extractor.extract_from_tokens(tokens, self.exact)
        yield np.arange(len(tokens)), vectors @ self.weights.T + self.bias


def release_encoder() -> None:
    """Free the encoder that was last used for feature extraction."""
    _load_network.cache_clear()


@lru_cache(maxsize=1)
def _load_network(extractor: FeatureExtractor, dtype: torch.dtype) -> LinearProbe:
    """Load the quantized encoder onto the device. Only one encoder is in memory at a time."""
    release_encoder()
    network = LinearProbe.load(extractor.quantized_directory, int8=dtype == torch.int8)
    if extractor.pooling_query is not None:
        network.pooling_query = torch.nn.Parameter(torch.tensor(extractor.pooling_query), False)
    if dtype in HALF_DTYPES.values():
        for module in network.linear_modules.values():
            module.to(dtype)
    configure_allocator_for_training()
    return network.to(get_default_device())


def _select_compute_dtype(exact: bool) -> torch.dtype:
    if supports_int8(get_default_device()):
        return torch.int8
    return torch.float32 if exact else select_dtype()


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
