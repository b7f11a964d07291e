"""A linear probe's encoder as a transformers model, from which it is quantized or exported."""

from torch import nn
from transformers import AutoModel

from maltu.networks.pretrained_model import PretrainedModel


class ProbeEncoder(PretrainedModel):
    """A frozen encoder with the weights that `LinearProbe` runs, for which a head can be set.

    Args:
        name: The encoder's hub name or directory.
        pad_id: The id of the tokenizer's padding token.
        layers: The first and last layer to pool, counted from 1; those above are dropped. By
            default, they are as the config of a saved probe gives them.
    """

    def __init__(self, name: str, pad_id: int, layers: tuple[int, int] | None = None) -> None:
        super().__init__(name, AutoModel, pad_id)
        self.transformer.pooler = None
        self.head: nn.Module = nn.Identity()
        self.pooling_query: nn.Parameter | None = None
        self.requires_grad_(False).eval()
        if layers:
            first_layer, last_layer = layers
            del self.get_layers()[last_layer:]
            self.config.num_hidden_layers = last_layer
            self.config.pooled_layers = last_layer - first_layer + 1
