"""The six word-vector classifiers: a CNN, an LSTM, a Bi-LSTM, and three with self-attention."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from maltu.batch import Batch
from maltu.errors import MaltuError, require
from maltu.files import read_json, write_json
from maltu.networks.dropout import CachedMaskDropout
from maltu.networks.token_vectors import TokenVectors
from maltu.networks.word_vector_layers import (
    LstmEncoder,
    MultiWidthConvolution,
    SelfAttention,
    pool_max,
)
from maltu.tokenization.ids import compute_offsets
from maltu.vectors.table import WordVectors, translate_load_errors

ARCHITECTURES = ("cnn", "lstm", "bilstm", "att-cnn", "att-bilstm", "att-bilstm-cnn")
NETWORK_CONFIG_FILE = "network.json"
WEIGHTS_FILE = "model.safetensors"

# Length groups grow by this many texts, so that shapes recur: oneDNN builds a kernel for each.
GROUP_SIZE_MULTIPLE = 16


@dataclass(frozen=True)
class WordVectorNetworkConfig:
    """The architecture of a `WordVectorClassifier`. The field names are keys of `network.json`.

    Attributes:
        architecture: One of `ARCHITECTURES`, or the import path of a custom `nn.Module`.
        labels: The number of labels.
        hidden_size: The size of the LSTM's state in each direction.
        channels: The number of convolution filters of each width.
        kernel_widths: The widths of the convolution filters, in tokens.
        key_size: The size of the attention queries and keys.
        learn_vectors: Whether the word vectors are fine-tuned.
    """

    architecture: str
    labels: int
    hidden_size: int
    channels: int
    kernel_widths: list[int]
    key_size: int
    learn_vectors: bool


class WordVectorClassifier(nn.Module):
    """Embeds tokens with FastText, encodes each text as one vector, and applies a linear layer.

    Args:
        vectors: The pretrained word vectors.
        config: The architecture.
        dropout: The dropout rate before the output layer.
        vector_dropout: The dropout rate of the embeddings' elements.
        token_dropout: The probability of zeroing a token's whole embedding.
        piece_dropout: The probability of splitting a SentencePiece token in two.
    """

    def __init__(
        self,
        vectors: WordVectors,
        config: WordVectorNetworkConfig,
        dropout: float = 0.0,
        vector_dropout: float = 0.0,
        token_dropout: float = 0.0,
        piece_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.word_vectors = vectors
        self.config = config
        self.vectors = TokenVectors(vectors, config.learn_vectors, piece_dropout)
        embedding_size = self.vectors.size
        components = config.architecture.split("-")
        direction_count = 2 if "bilstm" in components else int("lstm" in components)
        self.recurrence = (
            LstmEncoder(embedding_size, config.hidden_size, direction_count)
            if direction_count
            else None
        )
        self.convolutions = (
            MultiWidthConvolution(embedding_size, config.channels, config.kernel_widths)
            if "cnn" in components
            else None
        )
        feature_size = sum(module.size for module in (self.recurrence, self.convolutions) if module)
        self.custom: Any = None
        if config.architecture not in ARCHITECTURES:
            self.custom = _create_custom_network(config.architecture, embedding_size)
            feature_size = self.custom.size
        self.attention = (
            SelfAttention(feature_size, config.key_size) if "att" in components else None
        )
        # With attention, its output is concatenated with the max-pooled features.
        self.output = nn.Linear(feature_size * (2 if self.attention else 1), config.labels)
        self.dropout = CachedMaskDropout(dropout)
        self.vector_dropout = CachedMaskDropout(vector_dropout)
        self.token_dropout = token_dropout

    def forward(self, batch: Batch) -> Tensor:
        """Return the logits of `batch`, as `[texts, labels]`."""
        embeddings, lengths = self.embed(batch)
        # An appended zero vector serves as padding, and as the only token of an empty text.
        padding_index = len(embeddings)
        embeddings = nn.functional.pad(embeddings, (0, 0, 0, 1))
        starts = np.where(lengths > 0, compute_offsets(lengths)[:-1], padding_index)
        lengths = np.maximum(lengths, 1)

        # A CPU pads texts of similar length together. A GPU is faster with one large group.
        order = np.argsort(-lengths, kind="stable")
        groups = group_by_length(lengths[order]) if embeddings.is_cpu else [slice(None)]
        masks = []
        gather_indices = []
        for group in groups:
            text_indices = order[group, None]
            positions = np.arange(lengths[text_indices].max())
            mask = positions < lengths[text_indices]
            masks.append(mask)
            token_indices = np.where(mask, starts[text_indices] + positions, padding_index)
            gather_indices.append(token_indices.ravel())
        padded = embeddings.index_select(0, batch.copy_to_device(np.concatenate(gather_indices)))
        padded_groups = padded.split([mask.size for mask in masks])

        text_features = [
            self.encode_texts(padded_group.unflatten(0, mask.shape), batch.copy_to_device(mask))
            for padded_group, mask in zip(padded_groups, masks, strict=True)
        ]
        sorted_logits = self.classify(torch.cat(text_features))
        return sorted_logits[batch.copy_to_device(np.argsort(order))]

    def embed(self, batch: Batch) -> tuple[Tensor, np.ndarray]:
        """Return the packed token embeddings of `batch` after dropout, and each text's length."""
        embeddings, lengths = self.vectors(batch)
        device_type = embeddings.device.type
        if torch.is_autocast_enabled(device_type):
            embeddings = embeddings.to(torch.get_autocast_dtype(device_type))
        if self.training and self.token_dropout:
            samples = torch.rand(len(embeddings), 1, device=embeddings.device)
            embeddings = embeddings * (samples >= self.token_dropout)
        return self.vector_dropout(embeddings), lengths

    def encode_texts(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Reduce padded `embeddings` to one vector for each text. `mask` is false at padding."""
        if self.custom is not None:
            return self.custom(embeddings, mask)
        outputs = []
        if self.recurrence:
            states, final_states = self.recurrence(embeddings, mask)
            if not self.attention:
                return final_states
            outputs.append(states)
        if self.convolutions:
            outputs.append(self.convolutions(embeddings))
        features = torch.cat(outputs, dim=2)
        if not self.attention:
            return pool_max(features, mask)
        return torch.cat([self.attention(features, mask), pool_max(features, mask)], dim=1)

    def classify(self, text_features: Tensor) -> Tensor:
        """Map `text_features`, one vector for each text, to logits."""
        return self.output(self.dropout(text_features))

    def save(self, directory: Path) -> None:
        """Write the word vectors, the config and the weights to `directory`."""
        self.word_vectors.save(directory)
        write_json(directory / NETWORK_CONFIG_FILE, asdict(self.config))
        # Copied, because cuDNN keeps an LSTM's weights in one buffer, which safetensors rejects.
        weights = {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()}
        save_file(weights, directory / WEIGHTS_FILE)

    @classmethod
    def load(cls, directory: Path) -> "WordVectorClassifier":
        """Read the network that `save` wrote to `directory`."""
        vectors = WordVectors.load(directory)
        with translate_load_errors(directory):
            config = WordVectorNetworkConfig(**read_json(directory / NETWORK_CONFIG_FILE))
            _require_trusted_architecture(config.architecture, directory)
            network = cls(vectors, config)
            network.load_state_dict(load_file(directory / WEIGHTS_FILE))
        return network


def _create_custom_network(import_path: str, embedding_size: int) -> Any:
    try:
        return resolve_name(import_path)(embedding_size)
    except (ImportError, AttributeError, ValueError) as error:
        raise MaltuError(f"cannot make the network {import_path}: {error}") from error


def _require_trusted_architecture(architecture: str, directory: Path) -> None:
    """Allow a custom class only if its module is already imported or listed in `MALTU_NETWORKS`.

    A model directory from someone else must not choose what code runs here.
    """
    module_name, _, class_name = architecture.rpartition(".")
    if module_name and module_name in os.environ.get("MALTU_NETWORKS", "").split(","):
        resolve_name(module_name)
    is_imported = module_name in sys.modules
    network_class = vars(sys.modules[module_name]).get(class_name) if is_imported else None
    is_network_class = isinstance(network_class, type) and issubclass(network_class, nn.Module)
    require(
        architecture in ARCHITECTURES or is_network_class,
        f"{directory} needs the network {architecture}; if you trust that code, import it first "
        f"or set MALTU_NETWORKS={module_name}",
    )


def group_by_length(lengths: np.ndarray) -> Iterator[slice]:
    """Yield slices of the descending `lengths` that are similar enough to be padded together."""
    start = 0
    while start < len(lengths):
        end = start + GROUP_SIZE_MULTIPLE
        while end < len(lengths) and lengths[end] > 0.6 * lengths[start] - 3:
            end += GROUP_SIZE_MULTIPLE
        yield slice(start, end)
        start = end
