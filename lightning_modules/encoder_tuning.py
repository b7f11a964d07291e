"""The settings that fine-tuning and adaptation share: layer decay, checkpointing and LoRA."""

import logging
from dataclasses import dataclass

from torch import nn

from maltu.errors import Flag, Message, require
from maltu.networks.encoder import Encoder
from maltu.networks.lora import inject_lora, list_lora_parameters

logger = logging.getLogger("maltu")

# An adapter's learning rate is this multiple of `learning_rate`, so that a rate which suits full
# fine-tuning of an encoder also suits LoRA.
LORA_LEARNING_RATE_FACTOR = 10.0


@dataclass(frozen=True)
class EncoderTuning:
    """How an encoder's layers are trained. `BertClassifierModule` documents the attributes."""

    layer_decay: float = 1.0
    gradient_checkpointing: bool = False
    lora_rank: int = 0

    def __post_init__(self) -> None:
        require(
            0 < self.layer_decay <= 1,
            Message(Flag("model.layer_decay"), " must be above 0 and at most 1"),
        )
        require(self.lora_rank >= 0, Message(Flag("model.lora_rank"), " must not be negative"))

    def apply(self, network: Encoder) -> None:
        """Enable checkpointing on `network`, and train adapters in place of its layers."""
        if self.gradient_checkpointing:
            network.enable_gradient_checkpointing()
        if not self.lora_rank:
            return
        hidden_size = network.config.hidden_size
        require(
            self.lora_rank <= hidden_size,
            Message(Flag("model.lora_rank"), f" must be at most the hidden size, {hidden_size}"),
        )
        # peft freezes everything but the adapters. The token embeddings have their own setting.
        candidates = (*network.list_head_parameters(), network.get_embedding_table())
        still_trained = [parameter for parameter in candidates if parameter.requires_grad]
        layers = network.get_layers()[network.frozen_layers :]
        inject_lora(network.transformer, layers, self.lora_rank)
        for parameter in still_trained:
            parameter.requires_grad_(True)
        logger.info(
            "LoRA trains %s of %s parameters.",
            f"{sum(weight.numel() for weight in network.parameters() if weight.requires_grad):,}",
            f"{sum(weight.numel() for weight in network.transformer.parameters()):,}",
        )

    def get_learning_rate_factors(self, network: Encoder) -> dict[nn.Parameter, float]:
        """Return the multipliers of the parameters of `network` that decay or are adapters."""
        factors = {}
        if self.layer_decay < 1:
            layers = network.get_layers()
            depths = {
                parameter: depth
                for depth, layer in enumerate(reversed(layers))
                for parameter in layer.parameters()
            }
            depths |= dict.fromkeys(network.list_embedding_parameters(), len(layers))
            factors = {parameter: self.layer_decay**depth for parameter, depth in depths.items()}
        if self.lora_rank:
            for parameter in list_lora_parameters(network):
                factors[parameter] = factors.get(parameter, 1.0) * LORA_LEARNING_RATE_FACTOR
        return factors
