"""Adapters between the fast path and each encoder architecture, by transformers' `model_type`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from maltu.networks.layers import FusedEncoderLayer

# Takes a transformers model and hidden states, and applies the layers of that model's head.
HeadFunction = Callable[[Any, Tensor], Tensor]


def _get_rate(dropout: nn.Dropout, owner: nn.Module | None = None) -> float:
    """Return the current rate of `dropout`. transformers' attention uses its `owner`'s mode."""
    return dropout.p if (owner or dropout).training else 0.0


def _get_bert_layers(base_model: Any) -> list[FusedEncoderLayer]:
    return [
        FusedEncoderLayer(
            query_key_value=(
                layer.attention.self.query,
                layer.attention.self.key,
                layer.attention.self.value,
            ),
            attention_dropout=_get_rate(layer.attention.self.dropout, layer.attention.self),
            attention_output=layer.attention.output.dense,
            attention_output_dropout=_get_rate(layer.attention.output.dropout),
            attention_norm=layer.attention.output.LayerNorm,
            feed_forward_input=layer.intermediate.dense,
            activation=layer.intermediate.intermediate_act_fn,
            feed_forward_output=layer.output.dense,
            feed_forward_dropout=_get_rate(layer.output.dropout),
            output_norm=layer.output.LayerNorm,
        )
        for layer in base_model.encoder.layer
    ]


def _get_distilbert_layers(base_model: Any) -> list[FusedEncoderLayer]:
    return [
        FusedEncoderLayer(
            query_key_value=(layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin),
            attention_dropout=_get_rate(layer.attention.dropout, layer.attention),
            attention_output=layer.attention.out_lin,
            attention_output_dropout=0.0,
            attention_norm=layer.sa_layer_norm,
            feed_forward_input=layer.ffn.lin1,
            activation=layer.ffn.activation,
            feed_forward_output=layer.ffn.lin2,
            feed_forward_dropout=_get_rate(layer.ffn.dropout),
            output_norm=layer.output_layer_norm,
        )
        for layer in base_model.transformer.layer
    ]


@dataclass(frozen=True)
class EncoderFamily:
    """Locates the heads and layers of one architecture within its transformers model.

    Attributes:
        masked_lm_transform: Maps `[tokens, hidden size]` to the input of the masked-LM decoder.
        classification_head: Maps pooled states, as `[texts, 1, hidden size]`, to logits.
        get_layers: Wraps the layers of a base model. With None, transformers runs the layers and
            only their attention function is replaced.
        positions_follow_padding: Whether position ids start at `pad_token_id + 1`, as in RoBERTa.
    """

    masked_lm_transform: HeadFunction
    classification_head: HeadFunction
    get_layers: Callable[[Any], list[FusedEncoderLayer]] | None = _get_bert_layers
    positions_follow_padding: bool = False


_ROBERTA = EncoderFamily(
    masked_lm_transform=lambda model, states: model.lm_head.layer_norm(
        nn.functional.gelu(model.lm_head.dense(states))
    ),
    classification_head=lambda model, states: model.classifier(states),
    positions_follow_padding=True,
)

FAMILIES = {
    "bert": EncoderFamily(
        masked_lm_transform=lambda model, states: model.cls.predictions.transform(states),
        classification_head=lambda model, states: model.classifier(
            model.dropout(model.bert.pooler(states))
        ),
    ),
    "distilbert": EncoderFamily(
        masked_lm_transform=lambda model, states: model.vocab_layer_norm(
            model.activation(model.vocab_transform(states))
        ),
        classification_head=lambda model, states: model.classifier(
            model.dropout(model.pre_classifier(states[:, 0]).relu())
        ),
        get_layers=_get_distilbert_layers,
    ),
    "electra": EncoderFamily(
        masked_lm_transform=lambda model, states: model.generator_predictions(states),
        classification_head=lambda model, states: model.classifier(states),
    ),
    "modernbert": EncoderFamily(
        masked_lm_transform=lambda model, states: model.head(states),
        classification_head=lambda model, states: model.classifier(
            model.drop(model.head(states[:, 0]))
        ),
        get_layers=None,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}
