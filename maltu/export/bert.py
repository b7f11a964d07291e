"""Exporting an encoder classifier as a graph from `input_ids` and `attention_mask` to `logits`.

A model that takes contexts may have two more inputs: `token_type_ids` if its tokenizer returns
them, and for a linear probe `pooling_mask`, which is `attention_mask` with 0 for a context.
"""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, numpy_helper

from maltu.errors import MaltuError
from maltu.export.graph import OPSET, OnnxGraph, to_numpy
from maltu.models.directory import Manifest
from maltu.models.onnx_inputs import ENCODER_INPUT_NAMES
from maltu.networks.module_paths import MODULE_PATHS, EncoderModulePaths, has_bert_layers
from maltu.networks.pretrained_model import PretrainedModel
from maltu.networks.probe_encoder import ProbeEncoder
from maltu.tokenization.encoders import EncoderTokenizer


def save_tokenizer(tokenizer: EncoderTokenizer, output_directory: Path, max_length: int) -> None:
    """Save `tokenizer` in `output_directory`, with padding and truncation to `max_length` enabled.

    The `tokenizers` library alone can then produce the graph's inputs.
    """
    backend = tokenizer.backend
    backend.enable_truncation(max_length)
    backend.enable_padding(pad_id=tokenizer.pad_id, pad_token=backend.id_to_token(tokenizer.pad_id))
    tokenizer.save(output_directory, max_length)


def build_bert_graph(
    network: PretrainedModel, manifest: Manifest, has_token_types: bool
) -> OnnxGraph:
    """Convert `network` to a graph, with the input `token_type_ids` if `has_token_types`.

    A BERT-like architecture is built node by node. Any other is traced by torch's exporter, on an
    example of `manifest.max_length` tokens.
    """
    input_names = list(ENCODER_INPUT_NAMES)
    if has_token_types:
        input_names.append("token_type_ids")
    if manifest.takes_contexts and isinstance(network, ProbeEncoder):
        input_names.append("pooling_mask")
    if has_bert_layers(network.config):
        module_paths = MODULE_PATHS[network.config.model_type]
        return _BertGraphBuilder(network, module_paths, input_names).build()
    return _trace_graph(network, manifest.max_length, input_names)


class _BertGraphBuilder:
    """Builds a BERT-like encoder in the form that ONNX Runtime runs fastest.

    Hidden states are one token-major matrix `[tokens * texts, hidden_size]`: every text's first
    token, then every text's second, and so on. So attention reads its heads without a copy, and the
    last layer computes only the first `texts` rows, which are the [CLS] tokens. With three axes,
    ONNX Runtime would also fuse nodes into SkipLayerNormalization, which is eight times slower.

    The methods add nodes to `graph`. They take and return tensor names.
    """

    def __init__(
        self, network: PretrainedModel, module_paths: EncoderModulePaths, input_names: list[str]
    ) -> None:
        self.input_names = input_names
        self.network = network
        self.module_paths = module_paths
        self.head_count = network.config.num_attention_heads
        self.hidden_size = network.config.hidden_size
        probe_head: Any = network.head if isinstance(network, ProbeEncoder) else None
        self.probe_head = probe_head
        label_count: int = probe_head.out_features if probe_head else network.config.num_labels
        input_shape: list[str | int] = ["texts", "tokens"]
        self.graph = OnnxGraph.from_signature(
            label_count, TensorProto.INT64, **dict.fromkeys(input_names, input_shape)
        )

        # Tensors that all layers share.
        add_node = self.graph.add_node
        self.batch_size = add_node("Shape", "input_ids", end=1)
        head_axes = [self.head_count, self.hidden_size // self.head_count]
        self.split_heads_shape = add_node("Concat", [-1], self.batch_size, head_axes, axis=0)
        mask = add_node("Cast", "attention_mask", to=TensorProto.FLOAT)
        is_padding = add_node("Sub", np.float32(1), mask)
        additive_mask = add_node("Mul", is_padding, np.float32(-1e30))
        self.additive_mask = add_node("Unsqueeze", additive_mask, [1, 2])

    def build(self) -> OnnxGraph:
        """Add the embeddings, the encoder layers and the head, and return the graph."""
        graph, model = self.graph, self.network.transformer
        hidden = self.add_embeddings(model.base_model, self.network.position_offset)
        *layers, last_layer = model.base_model.get_submodule(self.module_paths.layers)
        layer_outputs = []
        for layer in layers:
            hidden = self.add_encoder_layer(layer, hidden, hidden)
            layer_outputs.append(hidden)

        if self.probe_head:
            layer_outputs.append(self.add_encoder_layer(last_layer, hidden, hidden))
            pooled_outputs = layer_outputs[-self.network.config.pooled_layers :]
            features = self.add_pooling(graph.add_node("Mean", *pooled_outputs))
            graph.add_linear(features, self.probe_head, output_name="logits")
            return graph

        cls_states = graph.add_node("Slice", hidden, [0], self.batch_size)
        cls_states = self.add_encoder_layer(last_layer, cls_states, hidden)
        dense_path, activation, output_path = self.module_paths.head
        projected = graph.add_linear(cls_states, model.get_submodule(dense_path))
        features = graph.add_node(activation, projected)
        graph.add_linear(features, model.get_submodule(output_path), output_name="logits")
        return graph

    def add_pooling(self, hidden: str) -> str:
        """Pool `hidden` over each text's tokens as `LinearProbe` does, without any context."""
        add_node = self.graph.add_node
        shape = add_node("Concat", [-1], self.batch_size, [self.hidden_size], axis=0)
        states = add_node("Reshape", hidden, shape)  # [tokens, texts, hidden_size]
        mask_name = "pooling_mask" if "pooling_mask" in self.input_names else "attention_mask"
        mask = add_node("Cast", add_node("Transpose", mask_name), to=TensorProto.FLOAT)
        scores = add_node("Mul", add_node("Sub", np.float32(1), mask), np.float32(-1e30))
        query: Any = self.network.pooling_query
        if query is not None:
            scores = add_node("Add", scores, add_node("MatMul", states, to_numpy(query)))
        weights = add_node("Unsqueeze", add_node("Softmax", scores, axis=0), [2])
        return add_node("ReduceSum", add_node("Mul", states, weights), [0], keepdims=0)

    def add_embeddings(self, base_model: Any, position_offset: int) -> str:
        """Embed `input_ids` as `base_model` does, with position ids from `position_offset`."""
        add_node, embeddings = self.graph.add_node, base_model.embeddings
        position_table = to_numpy(embeddings.position_embeddings.weight)[position_offset:, None]
        if hasattr(embeddings, "token_type_embeddings"):
            # The embedding of type 0 is folded into the position table.
            position_table = position_table + to_numpy(embeddings.token_type_embeddings.weight)[0]
        sequence_length = add_node("Shape", "input_ids", start=1)
        positions = add_node("Slice", position_table, [0], sequence_length)
        word_table = to_numpy(embeddings.word_embeddings.weight)
        words = add_node("Gather", word_table, add_node("Transpose", "input_ids"))
        if "token_type_ids" in self.input_names:
            type_table = to_numpy(embeddings.token_type_embeddings.weight)[:2]
            token_types = add_node("Transpose", "token_type_ids")
            type_offsets = add_node("Gather", type_table - type_table[0], token_types)
            words = add_node("Add", words, type_offsets)
        hidden = add_node("Flatten", add_node("Add", words, positions), axis=2)
        hidden = self.add_layer_norm(hidden, embeddings.LayerNorm)
        if hasattr(base_model, "embeddings_project"):  # ELECTRA's embeddings may be narrower.
            return self.graph.add_linear(hidden, base_model.embeddings_project)
        return hidden

    def add_encoder_layer(self, layer: Any, query_states: str, hidden: str) -> str:
        """Apply `layer` to `query_states`, which are all of `hidden` or its first rows."""
        add_node, add_linear = self.graph.add_node, self.graph.add_linear
        context = self.add_attention(layer, query_states, hidden)
        projection, layer_norm = map(layer.get_submodule, self.module_paths.attention_output)
        hidden = add_node("Add", add_linear(context, projection), query_states)
        hidden = self.add_layer_norm(hidden, layer_norm)

        up, down, layer_norm = map(layer.get_submodule, self.module_paths.feed_forward)
        intermediate = add_node("Gelu", add_linear(hidden, up))
        hidden = add_node("Add", add_linear(intermediate, down), hidden)
        return self.add_layer_norm(hidden, layer_norm)

    def add_attention(self, layer: Any, query_states: str, hidden: str) -> str:
        """Apply the multi-head attention of `layer`, from `query_states` to `hidden`."""
        add_node, add_linear = self.graph.add_node, self.graph.add_linear

        def split_heads(states: str, axis_order: list[int]) -> str:
            """Reshape to `[tokens, texts, heads, head_size]`, and permute to `axis_order`."""
            reshaped = add_node("Reshape", states, self.split_heads_shape)
            return add_node("Transpose", reshaped, perm=axis_order)

        query, key, value = map(layer.get_submodule, self.module_paths.attention)
        scale = (self.hidden_size / self.head_count) ** -0.5
        queries = split_heads(add_linear(query_states, query, scale), [1, 2, 0, 3])
        transposed_keys = split_heads(add_linear(hidden, key), [1, 2, 3, 0])
        scores = add_node("MatMul", queries, transposed_keys)
        weights = add_node("Softmax", add_node("Add", scores, self.additive_mask))
        values = split_heads(add_linear(hidden, value), [1, 2, 0, 3])
        context = add_node("Transpose", add_node("MatMul", weights, values), perm=[2, 0, 1, 3])
        return add_node("Reshape", context, [-1, self.hidden_size])

    def add_layer_norm(self, states: str, layer_norm: Any) -> str:
        """Apply the torch `layer_norm` to `states`."""
        weight, bias = to_numpy(layer_norm.weight), to_numpy(layer_norm.bias)
        return self.graph.add_node(
            "LayerNormalization", states, weight, bias, epsilon=layer_norm.eps
        )


class _LogitsWrapper(torch.nn.Module):
    """Wraps a transformers `model` so that its forward pass returns only the logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> torch.Tensor:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types).logits


def _trace_graph(network: PretrainedModel, max_length: int, input_names: list[str]) -> OnnxGraph:
    """Trace transformers' own forward pass with torch's exporter, on `max_length` tokens."""
    network.transformer.set_attn_implementation("eager")
    input_ids = torch.full((2, max_length), network.pad_id + 1)
    dynamic_axes = {0: "texts", 1: "tokens"}
    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _LogitsWrapper(network.transformer).eval(),
                (input_ids, *(torch.ones_like(input_ids) for _ in input_names[1:])),
                output_names=["logits"],
                dynamic_shapes=(dynamic_axes,) * len(input_names),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise MaltuError(
            f"torch cannot export the {network.config.model_type} architecture ({cause});"
            " use the model directory as it is"
        ) from error
    assert program is not None
    traced = program.model_proto.graph
    for element in (*traced.node, *traced.input, *traced.output):
        # The exporter stores each node's stack trace, which contains local paths.
        element.ClearField("metadata_props")
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in traced.initializer}
    return OnnxGraph(list(traced.input), list(traced.output), list(traced.node), weights)
