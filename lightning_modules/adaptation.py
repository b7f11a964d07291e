"""Domain adaptation of a pretrained encoder by masked-language-model training."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback
from tokenizers import Tokenizer
from torch import Tensor, nn

from lightning_modules.base import TextModule
from lightning_modules.cuda_graphs.callback import CudaGraphStep, GpuStep
from lightning_modules.encoder_tuning import EncoderTuning
from lightning_modules.optim.head_warmup import warm_up_head
from maltu.batch import Batch
from maltu.errors import Flag, Message, require
from maltu.metrics.scores import Scores
from maltu.models import pretrained
from maltu.models.directory import ENCODER, Manifest
from maltu.networks.lora import list_lora_parameters
from maltu.networks.masked_lm import MaskedLM
from maltu.privacy import DEFAULT_VOCABULARY_FILTER
from maltu.tokenization.encoders import EncoderTokenizer, load_tokenizer
from maltu.tokenization.vocabulary_expansion import expand_vocabulary


class AdaptationModule(TextModule):
    """Continues an encoder's masked-language-model pretraining on a corpus.

    Args:
        encoder: A hub name or a directory.
        revision: A branch, tag or commit of a hub encoder; equivalent to NAME@REVISION.
        learning_rate: The encoder's peak learning rate.
        prepare_head: If the encoder has no masked-LM head, initialise one from the corpus's token
            frequencies, train it alone first, and give it a higher learning rate. If false, it is
            initialised randomly.
        keep_original: The saved weights interpolate between the trained and the pretrained ones,
            which get this fraction. By default 0.5 with a prepared head, and otherwise 0.
        full_softmax: Predict over the whole vocabulary, not only the tokens of the corpus.
        new_tokens: Add up to this many of the corpus's most frequent characters and subwords that
            the encoder's vocabulary lacks.
        gpu_step: How a training step runs on a CUDA GPU: plain, replayed as CUDA graphs, compiled
            and replayed, or auto, which checks and times them.
        layer_decay: Each layer's learning rate is this multiple of that of the layer above it.
        gradient_checkpointing: Recompute activations in the backward pass, to save memory.
        lora_rank: If above 0, train LoRA adapters of this rank in place of the layers' weights.
            They get ten times the learning rate, and are merged into the saved model.
    """

    kind = "adapt"
    default_epochs = 1
    # Keeps PII out of the tokens that `new_tokens` adds.
    vocabulary_filter = DEFAULT_VOCABULARY_FILTER
    network: MaskedLM

    def __init__(
        self,
        encoder: str | Path = pretrained.DEFAULT_ADAPTATION_ENCODER,
        learning_rate: float = 5e-5,
        prepare_head: bool = True,
        keep_original: float | None = None,
        full_softmax: bool = False,
        new_tokens: int = 0,
        revision: str | None = None,
        gpu_step: GpuStep = "auto",
        layer_decay: float = 1.0,
        gradient_checkpointing: bool = False,
        lora_rank: int = 0,
        **kwargs: Any,
    ) -> None:
        encoder = str(encoder)  # Checkpoints hold only built-in types.
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.encoder = pretrained.resolve_encoder(encoder, revision)
        self.description = self.encoder
        self.prepare_head = prepare_head
        require(
            0 <= (keep_original or 0) < 1,
            Message(Flag("model.keep_original"), " must be from 0 to below 1"),
        )
        self.keep_original = keep_original
        self.full_softmax = full_softmax
        require(new_tokens >= 0, Message(Flag("model.new_tokens"), " must not be negative"))
        self.new_tokens = new_tokens
        self._has_started_training = False
        self.gpu_step = gpu_step
        self.tuning = EncoderTuning(layer_decay, gradient_checkpointing, lora_rank)

    def configure_callbacks(self) -> list[Callback]:
        """Add the callback that selects the GPU step."""
        return [*super().configure_callbacks(), CudaGraphStep(self.gpu_step)]

    def configure_data(self) -> None:
        """Require an unlabelled DataModule."""
        require(
            not self.data.is_labelled,
            "adaptation needs unlabelled data: use adapt.yaml, not stacked with finetune.yaml",
        )

    def configure_network(self) -> MaskedLM:
        """Load the encoder, extend its vocabulary if requested, and initialise its head."""
        tokenizer = load_tokenizer(self.encoder)
        # Loaded first, so that a bad encoder is rejected before a large corpus is tokenised.
        network = MaskedLM(self.encoder, tokenizer.pad_id)
        pretrained.check_encoder_compatibility(network, tokenizer, self.metadata["max_length"])
        if self.new_tokens:
            tokenizer = self._add_new_tokens(network, tokenizer)
        token_counts = self.set_tokenizer(tokenizer)
        self.prepare_head &= network.has_untrained_head
        if self.prepare_head:
            network.initialize_head(token_counts)
        if not self.full_softmax and tokenizer.mask_id is not None:
            corpus_token_ids = np.flatnonzero(token_counts)
            network.restrict_vocabulary(np.union1d(corpus_token_ids, [tokenizer.mask_id]))
        if self.tuning.lora_rank and not self.new_tokens:
            rows = network.embedding_rows
            (rows.values if rows else network.get_embedding_table()).requires_grad_(False)
        self.tuning.apply(network)
        if self.keep_original is None:
            # Training under a new head makes an encoder forget much of its pretraining.
            self.keep_original = 0.5 if self.prepare_head else 0.0
        new_parameters = {*network.get_head_parameters(), *list_lora_parameters(network)}
        self.pretrained_weights = {
            weight: weight.detach().clone()
            for weight in network.parameters()
            if self.keep_original and weight.requires_grad and weight not in new_parameters
        }
        return network

    def _add_new_tokens(self, network: MaskedLM, tokenizer: EncoderTokenizer) -> EncoderTokenizer:
        """Add embeddings for new tokens to `network`, and return the extended `tokenizer`."""
        if "grown" not in self.metadata:
            backend, related_token_ids = expand_vocabulary(
                tokenizer.backend,
                self.data.get_texts("train"),
                self.new_tokens,
                tokenizer.unknown_id,
                self.vocabulary_filter,
            )
            self.metadata["grown"] = backend.to_str(), related_token_ids
        # Each new token's embedding is initialised from those of its related tokens.
        backend_json, related_token_ids = self.metadata["grown"]
        self.new_tokens = len(related_token_ids)
        network.add_tokens(related_token_ids)
        return tokenizer.with_backend(Tokenizer.from_str(backend_json))

    def get_learning_rate_factors(self) -> dict[nn.Parameter, float]:
        """Return the learning rate multipliers of a new head, the layers and adapters."""
        factors = self.tuning.get_learning_rate_factors(self.network)
        if not self.network.has_untrained_head:
            return factors
        factor = pretrained.HEAD_LEARNING_RATE_FACTOR if self.prepare_head else 1.0
        return factors | dict.fromkeys(self.network.get_head_parameters(), factor)

    def on_train_start(self) -> None:
        """Warm up a new head, unless an earlier `fit` or a checkpoint has already trained it."""
        super().on_train_start()
        is_trained = self.is_restored or self._has_started_training
        self._has_started_training = True
        network = self.network
        if is_trained or not (
            self.prepare_head and network.family and network.get_head_parameters()
        ):
            return
        batches = (
            self.transfer_batch_to_device(batch, self.device, 0)
            for batch in self.data.make_unsharded_dataloader()
        )
        warm_up_head(self.network, batches, self.trainer.precision_plugin.forward_context)
        # GPU kernels may round differently from one device to the next.
        for weight in self.network.get_head_parameters():
            weight.data.copy_(self.trainer.strategy.broadcast(weight.data.cpu()))

    def get_loss_targets(self, batch: Batch) -> Tensor:
        """Return the masked tokens of `batch` as columns of the restricted softmax."""
        return self.network.to_logit_columns(super().get_loss_targets(batch))

    def predict_step(self, batch: Batch, batch_index: int) -> Tensor:
        """Return the mean-pooled hidden states of each text in `batch`, in row order."""
        with self.disable_autocast():
            return batch.sort_by_row(self.network.compute_mean_states(batch))

    def update_metrics(self, batch: Batch) -> None:
        """Add the losses of the masked tokens in `batch`, unless it is a dummy batch."""
        if batch.loss_scale:
            self.evaluation_loss.update(self.compute_evaluation_losses(self(batch), batch))

    def compute_metrics(self, split: str) -> Scores:
        """Return the row and masked token counts of `split` and, if any is masked, the loss."""
        with self.evaluation_loss.sync_context():
            masked_count = int(self.evaluation_loss.weight)
        scores: Scores = {"rows": len(self.data.get_texts(split)), "masked_tokens": masked_count}
        if masked_count:
            scores["loss"] = self.evaluation_loss.compute().item()
        self.evaluation_loss.reset()
        return scores

    def _get_original_weights(self) -> dict[nn.Parameter, Tensor]:
        """Return the value that undoes the training of each parameter that is interpolated."""
        if not self.keep_original:
            return {}
        # An adapter's update is linear in its up-projection.
        up_weights = list_lora_parameters(self.network.stock_model.base_model, "lora_B")
        return self.pretrained_weights | {weight: torch.zeros_like(weight) for weight in up_weights}

    def interpolate_weights(self) -> None:
        """Move the encoder's weights the fraction `keep_original` back to the pretrained ones."""
        for weight, original_weight in self._get_original_weights().items():
            weight.data.lerp_(original_weight.to(weight), self.keep_original or 0)

    def get_parent_models(self) -> list[str]:
        """Return the pretrained encoder's name or path."""
        return [self.encoder]

    def compute_fingerprints(self) -> dict[str, str]:
        """Return the content hash of the encoder, if it is a local directory."""
        return pretrained.compute_encoder_fingerprints(self.encoder)

    @torch.no_grad()
    def write_model_files(self, directory: Path) -> None:
        """Write the interpolated encoder, its tokenizer and `maltu.json` to `directory`."""
        backup = {}
        if not self.metadata.get("mixed"):
            # The weights are not interpolated yet. Training may continue, so this is undone below.
            backup = {weight: weight.clone() for weight in self._get_original_weights()}
            self.interpolate_weights()
        try:
            self.network.save(directory)
        finally:
            for weight, value in backup.items():
                weight.copy_(value)
        self.tokenizer.save(directory)
        Manifest(ENCODER, self.metadata["max_length"]).save(directory)
