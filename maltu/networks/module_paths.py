"""Where the weights of each BERT-like architecture are, within its transformers model."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EncoderModulePaths:
    """The submodule paths of a BERT-like architecture. The defaults are BERT's.

    Attributes:
        head: The head's dense layer, its ONNX activation operator, and the output layer.
        layers: The list of encoder layers, within the base model.
        attention: The query, key and value projections, within a layer.
        attention_output: The attention's output projection and layer norm.
        feed_forward: The feed-forward block's two linear layers and its layer norm.
    """

    head: tuple[str, str, str]
    layers: str = "encoder.layer"
    attention: tuple[str, str, str] = (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    )
    attention_output: tuple[str, str] = ("attention.output.dense", "attention.output.LayerNorm")
    feed_forward: tuple[str, str, str] = ("intermediate.dense", "output.dense", "output.LayerNorm")


# By transformers' `model_type`.
MODULE_PATHS = {
    "bert": EncoderModulePaths(("bert.pooler.dense", "Tanh", "classifier")),
    "electra": EncoderModulePaths(("classifier.dense", "Gelu", "classifier.out_proj")),
    "roberta": EncoderModulePaths(("classifier.dense", "Tanh", "classifier.out_proj")),
    "xlm-roberta": EncoderModulePaths(("classifier.dense", "Tanh", "classifier.out_proj")),
    "distilbert": EncoderModulePaths(
        ("pre_classifier", "Relu", "classifier"),
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        ("attention.out_lin", "sa_layer_norm"),
        ("ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
}


def has_bert_layers(config: Any) -> bool:
    """Return whether a linear probe and a node-by-node export can run the transformers `config`."""
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    return config.model_type in MODULE_PATHS and activation == "gelu"
