"""Training of a CNN, an LSTM or the self-attention Bi-LSTM+CNN on FastText vectors."""

import hashlib
import json
import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_modules.classification import ClassifierModule
from maltu.cache import get_or_build_cached
from maltu.errors import Advice, Flag, Message, require
from maltu.models.directory import WORD_VECTOR_CLASSIFIER
from maltu.models.migrations import count_recorded_texts
from maltu.networks.word_vector_classifier import (
    ARCHITECTURES,
    WordVectorClassifier,
    WordVectorNetworkConfig,
)
from maltu.privacy import DEFAULT_VOCABULARY_FILTER
from maltu.tokenization.segmenters import TokenKind
from maltu.vectors import pretrained, training
from maltu.vectors.table import WordVectors

logger = logging.getLogger("maltu")

# The paper's spelling of each component of an architecture's name.
COMPONENT_DISPLAY_NAMES = {"att": "ATT-", "bilstm": "Bi-LSTM+", "lstm": "LSTM+", "cnn": "CNN"}
# Stock phrases occur in any two corpora. If pretrained vectors were trained on a larger fraction
# of the test rows than this, they were trained on the same file, which is leakage.
MAX_TEST_OVERLAP_FRACTION = 0.1


class WordVectorClassifierModule(ClassifierModule):
    """Trains one of six networks on word vectors, and first the vectors if none are given.

    Args:
        architecture: cnn, lstm, bilstm, att-cnn, att-bilstm, att-bilstm-cnn, or the import path
            of a custom network class.
        vectors: Pretrained vectors: a directory from `vectors train`, an earlier run, or a .vec or
            .bin file.
        tokens: The tokenization. By default sentencepiece or, for a .vec or .bin file, words.
        vector_size: The dimension of vectors that are trained here.
        vector_epochs: FastText's epochs; by default from 3 for a large corpus to 40 for a small.
        vector_window: FastText's context window, in tokens on each side.
        vector_pieces: The number of SentencePiece subwords beyond single characters; by default,
            chosen from the corpus size.
        vector_rate_factor: The vectors' learning rate multiplier; 0 freezes them.
        hidden_size: The size of the LSTM's state in each direction.
        channels: The number of CNN kernels of each width.
        kernel_widths: The widths of the CNN kernels, in tokens.
        key_size: The size of the attention's queries and keys.
        dropout: The dropout rate before the output layer.
        vector_dropout: The dropout rate on the components of each token's vector.
        token_dropout: The dropout rate on whole tokens.
        piece_dropout: The fraction of SentencePiece subwords that are split in two, which
            regularises long runs.
        learning_rate: The network's peak learning rate.
        weight_decay: AdamW's weight decay, applied to matrices only.
    """

    kind = "baseline"
    default_epochs = 3
    trains_on_unlabelled_texts = True
    # Keeps PII out of the vocabulary of vectors that are trained here.
    vocabulary_filter = DEFAULT_VOCABULARY_FILTER
    # Part of the cache key of those vectors.
    vector_cache_version = training.CACHE_VERSION
    # FastText's token budget when the classifier goes on to fine-tune on all of the same text.
    labelled_token_budget = training.LABELLED_TOKEN_BUDGET
    network: WordVectorClassifier

    def __init__(
        self,
        architecture: str = "att-bilstm-cnn",
        vectors: str | Path | None = None,
        tokens: TokenKind | None = None,
        vector_size: int = training.FastTextConfig.size,
        vector_epochs: int | None = None,
        vector_window: int = training.FastTextConfig.window,
        vector_pieces: int | None = None,
        vector_rate_factor: float = 6.0,
        hidden_size: int = 128,
        channels: int = 64,
        kernel_widths: tuple[int, ...] = (3, 4, 5),
        key_size: int = 32,
        dropout: float = 0.1,
        vector_dropout: float = 0.05,
        token_dropout: float = 0.1,
        piece_dropout: float = 0.0,
        learning_rate: float = 4e-3,
        weight_decay: float = 0.05,
        **kwargs: Any,
    ) -> None:
        # Checkpoints hold only built-in types.
        vectors = None if vectors is None else str(vectors)
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, **kwargs)
        self.fasttext_config = training.FastTextConfig(
            tokens or training.DEFAULT_TOKENS,
            vector_size,
            vector_epochs,
            vector_window,
            vector_pieces,
        )
        self.fasttext_config.validate(lambda name: Flag(f"model.vector_{name}"))
        self.layer_sizes = {"hidden_size": hidden_size, "channels": channels, "key_size": key_size}
        for name, size in self.layer_sizes.items():
            require(size > 0, Message(Flag(f"model.{name}"), " must be at least 1"))
        require(
            min(kernel_widths, default=0) > 0,
            Message(Flag("model.kernel_widths"), " must be at least 1"),
        )
        self.dropout_rates = {
            "dropout": dropout,
            "vector_dropout": vector_dropout,
            "token_dropout": token_dropout,
            "piece_dropout": piece_dropout,
        }
        for name, rate in self.dropout_rates.items():
            require(
                0 <= rate < 1, Message(Flag(f"model.{name}"), " must be at least 0 and under 1")
            )
        require(
            vector_rate_factor >= 0,
            Message(Flag("model.vector_rate_factor"), " must not be negative"),
        )
        self.architecture = architecture
        require(
            architecture in ARCHITECTURES or "." in architecture,
            Message(
                Flag("model.architecture"),
                f" is one of {', '.join(ARCHITECTURES)}, or FILE.CLASS of your own",
            ),
        )
        self.description = "".join(
            COMPONENT_DISPLAY_NAMES.get(component, component)
            for component in architecture.split("-")
        ).strip("+")
        self.vectors_path = vectors
        self.tokens = tokens
        self.vector_rate_factor = vector_rate_factor
        self.kernel_widths = list(kernel_widths)

    def configure_network(self) -> WordVectorClassifier:
        """Load or train the word vectors, whiten them, and build the network on them."""
        if self.vectors_path is None:
            vectors = self._load_trained_vectors()
        else:
            vectors = self._load_pretrained_vectors(self.vectors_path)
        vocabulary = vectors.tokenizer.tokens
        token_counts = self.set_tokenizer(vectors.tokenizer)[: len(vocabulary)]
        network_config = WordVectorNetworkConfig(
            self.architecture,
            len(self.label_set.names),
            kernel_widths=self.kernel_widths,
            learn_vectors=self.vector_rate_factor > 0,
            **self.layer_sizes,
        )
        network = WordVectorClassifier(vectors, network_config, **self.dropout_rates)
        used_ids = np.flatnonzero(token_counts)
        require(
            len(used_ids) or self.vectors_path is None,
            Message(
                f"the vectors in {self.vectors_path} contain no token of the training text",
                Advice(
                    "; set ",
                    Flag("model.tokens"),
                    " to the tokenization that they were trained with",
                ),
            ),
        )
        # A tiny corpus may use one vocabulary token or none, which leaves no variance to measure.
        if len(used_ids) > 1 or self.vectors_path:
            used_tokens = [vocabulary[token_id] for token_id in used_ids]
            network.vectors.fit_whitening(vectors.embed_tokens(used_tokens), token_counts[used_ids])
        return network

    def _load_pretrained_vectors(self, path: str) -> WordVectors:
        """Open the vectors at `path`. When building from data, first check them for leakage."""
        if "token_counts" not in self.metadata:
            require(
                self.data.teacher or "data.unlabelled" not in self.data.get_fingerprints(),
                Message(
                    Flag("data.unlabelled"),
                    " is for training vectors; omit it",
                    Advice(", or omit ", Flag("model.vectors")),
                ),
            )
            self._check_test_leakage(path)
        return pretrained.open_vectors(path, self.tokens)

    def _check_test_leakage(self, path: str) -> None:
        """Warn if the vectors at `path` were trained on a few test rows, and raise if on many."""
        if "test" not in self.data.splits:
            return
        test_texts = self.data.get_texts("test")
        overlap_count = count_recorded_texts(Path(path).expanduser(), test_texts)
        if not overlap_count:
            return
        overlap = f"were trained on {overlap_count:,} of the {len(test_texts):,} test rows"
        require(
            overlap_count <= MAX_TEST_OVERLAP_FRACTION * len(test_texts),
            Message(
                f"the vectors in {path} {overlap}",
                Advice(
                    "; train them with --exclude, or give their text as ",
                    Flag("data.unlabelled"),
                    " in place of ",
                    Flag("model.vectors"),
                ),
            ),
        )
        logger.warning("The vectors %s.", overlap)

    def _load_trained_vectors(self) -> WordVectors:
        """Return vectors trained on the data.

        Their files are copied into `metadata`, since a checkpoint must outlive the cache.
        """
        if "vectors" not in self.metadata:
            self.metadata["vectors"] = {
                file.name: torch.from_numpy(np.fromfile(file, np.uint8))
                for file in self._train_vectors_with_cache().iterdir()
            }
        with tempfile.TemporaryDirectory() as directory:
            for name, content in self.metadata["vectors"].items():
                content.numpy().tofile(Path(directory, Path(name).name))
            return WordVectors.load(Path(directory))

    def _train_vectors_with_cache(self) -> Path:
        """Return the cache directory of FastText vectors for the data, training them if needed.

        The key covers only the text and FastText's settings, so architectures, seeds and ranks
        share the vectors.
        """
        data, config = self.data, self.fasttext_config
        fine_tunes_on_all_text = self.vector_rate_factor and data.get_unlabelled_texts().is_empty()
        token_budget = training.TOKEN_BUDGET
        if fine_tunes_on_all_text and not config.epochs:
            token_budget = self.labelled_token_budget

        def train_and_save(directory: Path) -> None:
            texts = [*data.get_texts("train"), *data.get_unlabelled_texts()]
            logger.info("Training word vectors on %s texts.", f"{len(texts):,}")
            vectors = training.train_vectors(texts, config, self.vocabulary_filter, token_budget)
            vectors.save(directory)

        fingerprints = data.get_fingerprints()
        text_hashes = [fingerprints.get(flag) for flag in ("data.train", "data.unlabelled")]
        key_parts: list[Any] = [self.vector_cache_version, text_hashes, asdict(config)]
        if token_budget != training.TOKEN_BUDGET:
            key_parts.append(token_budget)
        cache_key = hashlib.sha256(json.dumps(key_parts).encode()).hexdigest()[:32]
        return get_or_build_cached("vectors", cache_key, train_and_save)

    def get_output_layer(self) -> nn.Linear:
        """Return the linear layer that produces the logits."""
        return self.network.output

    def get_learning_rate_factors(self) -> dict[nn.Parameter, float]:
        """Return the learning rate multiplier of the word vectors."""
        return dict.fromkeys(self.network.vectors.parameters(), self.vector_rate_factor)

    def get_parent_models(self) -> list[str]:
        """Return the path of the pretrained vectors, if there are any."""
        return [self.vectors_path] if self.vectors_path else []

    def compute_fingerprints(self) -> dict[str, str]:
        """Return the content hash of the pretrained vectors, if there are any."""
        if self.vectors_path is None:
            return {}
        return {"model.vectors": pretrained.hash_vector_files(self.vectors_path)}

    def write_model_files(self, directory: Path) -> None:
        """Write the network, its vectors and `maltu.json` to `directory`."""
        self.network.save(directory)
        self.build_manifest(WORD_VECTOR_CLASSIFIER).save(directory)
