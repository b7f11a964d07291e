"""Inference on a saved encoder classifier, linear probe or word-vector classifier, with torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import nn

from maltu.batch import Batch, pack_batch
from maltu.errors import MaltuError, require
from maltu.files import packaged_configs
from maltu.hub import resolve_encoder_directory
from maltu.models.directory import (
    BERT_CLASSIFIER,
    HEAD_FILE,
    POOLED_CLASSIFIER,
    TRANSFORMERS_CLASSIFIER,
    Manifest,
)
from maltu.models.long_texts import LogitBatches
from maltu.models.network_scorer import NetworkScorer
from maltu.networks.allocator import configure_allocator_for_inference
from maltu.networks.gpus import require_kernels
from maltu.networks.layers import FusedEncoderLayer
from maltu.networks.linear_probe import LinearProbe, load_head
from maltu.networks.quantization import (
    HALF_DTYPES,
    calibrate_int8_weights,
    convert_to_half_precision,
    convert_to_int8,
    supports_int8,
)
from maltu.quantization import Int8Weights
from maltu.tokenization.encoders import load_tokenizer
from maltu.tokenization.ids import TokenIds, Tokenizer, get_max_content_length

# On a CPU, batches that fit its cache are fastest.
CPU_TOKENS_PER_BATCH = 1024
ACCELERATOR_TOKENS_PER_BATCH = 16384
# int8 calibration runs every this many-th text of the bundled sample, for about 700 tokens. It need
# only find the large channels, because each token's own scale covers the rest.
CALIBRATION_TEXT_STRIDE = 20
MAX_CALIBRATION_LENGTH = 62


class TorchScorer(NetworkScorer):
    """Runs a saved torch network.

    Args:
        model_directory: The model's directory.
        manifest: Its manifest.
        device: A torch device; None selects a GPU, if there is one.
        precision: The precision of an encoder's linear layers, where its family supports that.
            None selects the model's own, or fp32 on a device that lacks it.
    """

    def __init__(
        self, model_directory: Path, manifest: Manifest, device: str | None, precision: str | None
    ) -> None:
        self.max_length = manifest.max_length
        self.output_size = len(manifest.labels.names) if manifest.labels else 0
        with _explain_device_errors(device):
            torch_device = torch.device(
                device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
            )
            require_kernels(torch_device)
        has_stored_int8 = manifest.precision == "int8" and supports_int8(torch_device)
        use_stored_int8 = has_stored_int8 and precision in (None, "int8")
        self.network, self.tokenizer = load_network(model_directory, manifest, use_stored_int8)
        with _explain_device_errors(device):
            self.network.to(torch_device)
        layers = _get_fused_layers(self.network)
        if torch_device.type == "cpu" and (layers or getattr(self.network, "family", None)):
            configure_allocator_for_inference()
        self.precision = "int8" if use_stored_int8 else (layers and precision) or "fp32"
        if self.precision in HALF_DTYPES:
            convert_to_half_precision(layers, self.precision)
        elif self.precision == "int8" and not use_stored_int8:
            require(
                supports_int8(torch_device),
                "int8 needs an x86 CPU with AVX2; omit --precision, or give fp16 on a GPU",
            )
            convert_to_int8(layers, calibrate_network(self.network, self.tokenizer))

    @property
    def max_body_length(self) -> int:
        """The maximum token count of a text, without special tokens."""
        return get_max_content_length(self.tokenizer, self.max_length)

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenise `texts`, without special tokens."""
        return self.tokenizer.encode(texts)

    @torch.inference_mode()
    def run_batches(self, tokens: TokenIds) -> LogitBatches:
        """Yield the text indices and logits of each batch of `tokens`."""
        yield from run_network(self.network, self.tokenizer, tokens)


def run_network(network: nn.Module, tokenizer: Tokenizer, tokens: TokenIds) -> LogitBatches:
    """Run `network` on packed batches of `tokens`, sorted by length.

    `tokenizer` supplies the special tokens. Yields each batch's text indices and float32 outputs.
    """
    for text_indices, batch in iter_batches(tokenizer, tokens, next(network.parameters()).device):
        yield text_indices, network(batch).float().numpy(force=True)


def iter_batches(
    tokenizer: Tokenizer, tokens: TokenIds, device: torch.device
) -> Iterator[tuple[np.ndarray, Batch]]:
    """Yield each batch that `run_network` runs on `device`, after its text indices."""
    token_budget = CPU_TOKENS_PER_BATCH if device.type == "cpu" else ACCELERATOR_TOKENS_PER_BATCH
    order = np.argsort(tokens.lengths, kind="stable")
    # Each text has about two special tokens.
    batch_indices = np.cumsum(tokens.lengths[order] + 2) // token_budget
    batch_starts = np.flatnonzero(np.diff(batch_indices)) + 1
    for text_indices in np.split(order, batch_starts):
        selected = tokens.select(text_indices)
        batch, _ = pack_batch(
            selected.ids,
            selected.lengths,
            tokenizer.prefix,
            tokenizer.suffix,
            tokenizer.has_token_types,
        )
        batch.ids = batch.ids.to(device)
        yield text_indices, batch


def calibrate_network(network: nn.Module, tokenizer: Tokenizer) -> dict[nn.Linear, Int8Weights]:
    """Return int8 weights for the encoder of `network`, from bundled texts in `tokenizer`'s ids."""
    paths = sorted((packaged_configs() / "sample").glob("*.txt"))
    texts = [text for path in paths for text in path.read_text(encoding="utf-8").splitlines()]
    tokens = tokenizer.encode(texts[::CALIBRATION_TEXT_STRIDE]).truncate(MAX_CALIBRATION_LENGTH)
    return calibrate_int8_weights(
        _get_fused_layers(network), lambda: list(run_network(network, tokenizer, tokens))
    )


def load_network(
    model_directory: Path, manifest: Manifest, int8: bool = False
) -> tuple[nn.Module, Tokenizer]:
    """Load the network and the tokenizer in `model_directory`, which has this `manifest`.

    With `int8`, a linear probe runs its weights as they are stored.
    """
    kind = manifest.kind
    # The imports are local, so that a word-vector model does not import transformers.
    if kind == BERT_CLASSIFIER:
        from maltu.networks.bert_classifier import BertClassifier

        tokenizer = load_tokenizer(str(model_directory))
        network = BertClassifier(str(model_directory), tokenizer.pad_id)
        if network.missing_weight_names:
            missing_name = min(network.missing_weight_names)
            raise MaltuError(f"{model_directory} is damaged: it lacks {missing_name}")
        return network.eval(), tokenizer
    if kind == TRANSFORMERS_CLASSIFIER:
        from maltu.networks.transformers_classifier import TransformersClassifier

        tokenizer = load_tokenizer(
            str(model_directory), require_korean=False, use_auto_tokenizer=True
        )
        return TransformersClassifier(model_directory, tokenizer.pad_id).eval(), tokenizer
    if kind == POOLED_CLASSIFIER:
        hub_encoder = manifest.hub_encoder
        encoder = hub_encoder.name if hub_encoder else str(model_directory)
        layers = hub_encoder.layers if hub_encoder else None
        probe = LinearProbe.load(resolve_encoder_directory(encoder), int8, layers)
        probe.head, probe.pooling_query = load_head(model_directory / HEAD_FILE, probe.hidden_size)
        return probe, load_tokenizer(encoder)

    from maltu.networks.word_vector_classifier import WordVectorClassifier

    word_vector_network = WordVectorClassifier.load(model_directory)
    return word_vector_network.eval(), word_vector_network.vectors.tokenizer


def _get_fused_layers(network: nn.Module) -> list[FusedEncoderLayer]:
    """Return the encoder layers of `network` that can run in another precision, if it has any."""
    if isinstance(network, LinearProbe):
        return network.layers
    family = getattr(network, "family", None)
    if not (family and family.get_layers):
        return []
    return family.get_layers(network.get_submodule("transformer").base_model)


@contextmanager
def _explain_device_errors(device: str | None) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        raise MaltuError(f"cannot use the device {device}: {error}") from error
