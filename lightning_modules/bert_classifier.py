"""Fine-tuning of a pretrained encoder for classification."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback
from torch import nn

from lightning_modules.classification import ClassifierModule
from lightning_modules.cuda_graphs.callback import CudaGraphStep, GpuStep
from lightning_modules.encoder_tuning import EncoderTuning
from lightning_modules.optim.frozen_outputs import get_frozen_output_cache
from maltu.errors import Flag, Message, require
from maltu.models import pretrained
from maltu.models.directory import BERT_CLASSIFIER
from maltu.networks.bert_classifier import BertClassifier
from maltu.networks.dropout import disable_dropout
from maltu.tokenization.encoders import load_tokenizer

# The size limit of the cache of the frozen layers' outputs: 1 GB in bf16, 2 GB in fp32.
MAX_CACHED_ACTIVATION_COUNT = 2**29


class BertClassifierModule(ClassifierModule):
    """Fine-tunes an encoder under transformers' own classification head.

    Args:
        encoder: A hub name or a directory: an encoder, an adapted one, or a trained classifier.
        revision: A branch, tag or commit of a hub encoder; equivalent to NAME@REVISION.
        learning_rate: The encoder's peak learning rate. By default, the one in the shipped config
            of the encoder, or of the one that it was trained from; if there is none, 1e-4.
        prepare_head: Initialise the head's hidden layer as the identity, and give its output layer
            a higher learning rate. If false, the head is initialised and trained as in
            transformers.
        freeze_embeddings: Freeze the token embeddings.
        frozen_layers: Also freeze this many of the lowest layers, which speeds up training.
        dropout: Train with the encoder's own dropout.
        gpu_step: How a training step runs on a CUDA GPU: plain, replayed as CUDA graphs, compiled
            and replayed, or auto, which checks and times them.
        layer_decay: Each layer's learning rate is this multiple of that of the layer above it.
        gradient_checkpointing: Recompute activations in the backward pass, to save memory.
        lora_rank: If above 0, train LoRA adapters of this rank in place of the layers' weights.
            They get ten times the learning rate, and are merged into the saved model.
    """

    kind = "finetune"
    default_epochs = 4
    network: BertClassifier

    def __init__(
        self,
        encoder: str | Path = pretrained.DEFAULT_ENCODER,
        learning_rate: float | None = None,
        prepare_head: bool = True,
        freeze_embeddings: bool = True,
        frozen_layers: int = 0,
        revision: str | None = None,
        dropout: bool = True,
        gpu_step: GpuStep = "auto",
        layer_decay: float = 1.0,
        gradient_checkpointing: bool = False,
        lora_rank: int = 0,
        **kwargs: Any,
    ) -> None:
        encoder = str(encoder)  # Checkpoints hold only built-in types.
        if learning_rate is None:
            learning_rate = pretrained.find_fine_tuning_learning_rate(encoder)
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.encoder = pretrained.resolve_encoder(encoder, revision)
        self.description = self.encoder
        self.prepare_head = prepare_head
        self.freeze_embeddings = freeze_embeddings
        require(frozen_layers >= 0, Message(Flag("model.frozen_layers"), " must not be negative"))
        require(
            freeze_embeddings or not frozen_layers,
            Message(
                Flag("model.frozen_layers"), " needs ", Flag("model.freeze_embeddings"), " true"
            ),
        )
        self.frozen_layers = frozen_layers
        self.dropout = dropout
        self.gpu_step = gpu_step
        self.tuning = EncoderTuning(layer_decay, gradient_checkpointing, lora_rank)

    def configure_callbacks(self) -> list[Callback]:
        """Add the callback that selects the GPU step."""
        return [*super().configure_callbacks(), CudaGraphStep(self.gpu_step)]

    def configure_network(self) -> BertClassifier:
        """Load the encoder, add a head for the labels, and freeze the requested layers."""
        tokenizer = load_tokenizer(self.encoder)
        network = BertClassifier(self.encoder, tokenizer.pad_id)
        pretrained.check_encoder_compatibility(network, tokenizer, self.metadata["max_length"])
        token_counts = self.set_tokenizer(tokenizer)
        if self.prepare_head:
            network.initialize_head()
        network.set_labels(self.label_set.names, self.label_set.multi_label)
        if not self.dropout:
            disable_dropout(network)
        if self.frozen_layers:
            network.freeze_layers(self.frozen_layers)
        if self.freeze_embeddings:
            network.get_embedding_table().requires_grad_(False)
        else:
            network.train_embedding_rows(np.flatnonzero(token_counts))
        self.tuning.apply(network)
        return network

    def list_random_parameters(self) -> list[nn.Parameter]:
        """Return the head's parameters that may be initialised randomly."""
        parameters = self.network.list_head_parameters()
        if not self.prepare_head:
            return parameters
        # By shape, since peft keeps a frozen original beside the output layer that it trains.
        output_shape = (self.network.config.num_labels,)
        return [parameter for parameter in parameters if parameter.shape[:1] == output_shape]

    def on_train_start(self) -> None:
        """Precompute the frozen layers' outputs for the training texts, if that saves time."""
        super().on_train_start()
        if not self._should_cache_frozen_outputs():
            return
        cache_key = f"{self.frozen_parameters.content_hash} {self.trainer.precision}"
        batches = (
            self.transfer_batch_to_device(batch, self.device, 0)
            for batch in self.data.make_unsharded_dataloader()
        )
        with self.trainer.precision_plugin.forward_context():
            cache = get_frozen_output_cache(cache_key)
            self.network.cache_frozen_outputs(batches, cache, self.data.max_length)

    def _should_cache_frozen_outputs(self) -> bool:
        """Return whether the cache is supported, fits in memory and would be read repeatedly."""
        network = self.network
        if not (network.frozen_layers and network.family and network.family.get_layers):
            return False
        activation_count = self.data.count_tokens().sum() * network.config.hidden_size
        return (
            self.active_gpu_step == "plain"
            and activation_count <= MAX_CACHED_ACTIVATION_COUNT
            # With several ranks, each would have to precompute all the rows.
            and self.trainer.world_size == 1
            and self.total_steps > len(self.data.make_dataloader("train"))
        )

    def on_train_end(self) -> None:
        """Release the cached outputs."""
        self.network.clear_frozen_outputs()

    def get_output_layer(self) -> nn.Linear:
        """Return the last linear layer of the classification head."""
        return self.network.find_output_layer()[1]

    def merge_output_layer(self) -> None:
        """Fold any adapter or parametrization of the output layer into its weights."""
        self.network.merge_output_layer()

    def get_learning_rate_factors(self) -> dict[nn.Parameter, float]:
        """Return the learning rate multipliers of the output layer, the layers and adapters."""
        factor = pretrained.HEAD_LEARNING_RATE_FACTOR if self.prepare_head else 1.0
        head_factors = dict.fromkeys(self.get_output_layer().parameters(), factor)
        return self.tuning.get_learning_rate_factors(self.network) | head_factors

    def get_parent_models(self) -> list[str]:
        """Return the pretrained encoder's name or path."""
        return [self.encoder]

    def compute_fingerprints(self) -> dict[str, str]:
        """Return the content hash of the encoder, if it is a local directory."""
        return pretrained.compute_encoder_fingerprints(self.encoder)

    def write_model_files(self, directory: Path) -> None:
        """Write the transformers model, its tokenizer and `maltu.json` to `directory`."""
        # A checkpoint may have imposed its own order of the labels.
        self.network.set_label_names(self.label_set.names)
        self.network.save(directory)
        self.tokenizer.save(directory, self.metadata["max_length"])
        self.build_manifest(BERT_CLASSIFIER).save(directory)
