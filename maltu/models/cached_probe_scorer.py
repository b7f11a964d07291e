"""Inference on a saved linear probe that reuses the vectors that `auto` or `review` has cached."""

from pathlib import Path

import numpy as np
import torch

from maltu.models.directory import Manifest
from maltu.models.feature_cache import FEATURE_KEY, FeatureCache, hash_sequences
from maltu.models.long_texts import LogitBatches
from maltu.models.torch_scorer import TorchScorer
from maltu.networks.linear_probe import LinearProbe
from maltu.tokenization.ids import TokenIds


class CachedProbeScorer(TorchScorer):
    """Runs a probe's encoder only on the texts that are not cached. It adds nothing to the cache.

    The arguments are those of `TorchScorer`.
    """

    network: LinearProbe

    def __init__(
        self, model_directory: Path, manifest: Manifest, device: str | None, precision: str | None
    ) -> None:
        super().__init__(model_directory, manifest, device, precision)
        self.cache = FeatureCache(self.network.config[FEATURE_KEY], self.precision)

    @torch.inference_mode()
    def run_batches(self, tokens: TokenIds) -> LogitBatches:
        """Yield the text indices and logits of the cached `tokens`, and then of each batch."""
        vectors = np.empty((len(tokens), self.network.hidden_size), np.float32)
        missing = self.cache.read(hash_sequences(tokens), vectors)
        cached = np.delete(np.arange(len(tokens)), missing)
        cached_vectors = torch.from_numpy(vectors[cached]).to(self.network.word_table.device)
        yield cached, self.network.head(cached_vectors).numpy(force=True)
        if len(missing):
            for indices, logits in super().run_batches(tokens.select(missing)):
                yield missing[indices], logits
