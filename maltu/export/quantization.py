"""Static int8 quantization of a graph's large matrix products and embedding tables.

Every activation scale is fixed at export, from calibration texts. A dynamic scale would be shared
by a batch, and would make a text's result depend on the other texts in it.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper

from maltu.export.graph import RUNTIME_DOMAIN, OnnxGraph
from maltu.models.onnx_inputs import GraphInputs
from maltu.models.onnx_scorer import INT8_MATMUL_OPERATOR, open_session
from maltu.quantization import ActivationStatistics, Int8Weights, quantize_table

# A weight matrix with a smaller dimension is no faster in int8.
MIN_QUANTIZED_DIMENSION = 32
# The calibrated range of an activation is widened by this factor, for values outside it.
RANGE_MARGIN = 1.2


def quantize_graph(
    graph: OnnxGraph, calibration_batches: list[GraphInputs], temporary_path: Path
) -> None:
    """Quantize a graph to int8, in place.

    Args:
        graph: The fp32 graph.
        calibration_batches: Inputs on which the ranges of the activations are measured.
        temporary_path: Where a copy of the graph may be saved to run those inputs.
    """
    # Both are keyed by the name of a tensor: the large products and all the nodes that read it.
    matmuls: dict[str, list[NodeProto]] = defaultdict(list)
    consumers: dict[str, list[NodeProto]] = defaultdict(list)
    for node in graph.nodes:
        for name in node.input:
            consumers[name].append(node)
        if node.op_type == "MatMul" and _is_large_matrix(graph, node.input[1]):
            matmuls[node.input[0]].append(node)
    statistics = _collect_statistics(graph, list(matmuls), calibration_batches, temporary_path)
    # A product with one row per text stays in fp32. It costs almost nothing, and the head is where
    # quantization error matters most.
    text_count = sum(len(next(iter(inputs.values()))) for inputs in calibration_batches)
    matmuls = {
        name: nodes for name, nodes in matmuls.items() if statistics[name].row_count > text_count
    }

    original_nodes, graph.nodes = graph.nodes, []
    replaced_outputs: set[str] = set()
    for node in original_nodes:
        if not replaced_outputs.isdisjoint(node.output):
            continue
        if node.op_type == "MatMul" and node in matmuls.get(node.input[0], []):
            activation = node.input[0]
            replaced_outputs |= _add_quantized_matmuls(
                graph, matmuls[activation], statistics[activation], consumers
            )
        elif node.op_type == "Gather" and _is_embedding_lookup(graph, node):
            _add_quantized_lookup(graph, node)
        else:
            graph.nodes.append(node)


def _is_large_matrix(graph: OnnxGraph, name: str) -> bool:
    """Whether the tensor `name` is an fp32 weight matrix that is worth quantizing."""
    weights = graph.weights.get(name)
    return (
        weights is not None
        and weights.ndim == 2
        and min(weights.shape) >= MIN_QUANTIZED_DIMENSION
        and weights.dtype == np.float32
    )


def _is_embedding_lookup(graph: OnnxGraph, gather: NodeProto) -> bool:
    """Whether the node `gather` selects rows (axis 0) of a large weight matrix."""
    is_row_lookup = not any(axis.i for axis in gather.attribute)
    return is_row_lookup and _is_large_matrix(graph, gather.input[0])


def _collect_statistics(
    graph: OnnxGraph, names: list[str], calibration_batches: list[GraphInputs], temporary_path: Path
) -> dict[str, ActivationStatistics]:
    """Run `graph` on `calibration_batches`, and return the statistics of the tensors `names`."""
    if not names:
        return {}
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    replace(graph, outputs=outputs).save(temporary_path)
    session = open_session(temporary_path)
    statistics: dict[str, ActivationStatistics] = {}
    for inputs in calibration_batches:
        for name, values in zip(names, session.run(names, inputs), strict=True):
            current = ActivationStatistics.from_values(values)
            statistics[name] = statistics[name].merge(current) if name in statistics else current
    return statistics


def _add_quantized_matmuls(
    graph: OnnxGraph,
    matmuls: list[NodeProto],
    statistics: ActivationStatistics,
    consumers: dict[str, list[NodeProto]],
) -> set[str]:
    """Add int8 replacements for `matmuls`, which all read the activation that has `statistics`.

    Returns the outputs of the replaced nodes, including the bias additions that were fused.
    """
    channel_scales = statistics.compute_channel_scales()
    range_min = min((statistics.minimum / channel_scales).min(), 0) * RANGE_MARGIN
    range_max = max((statistics.maximum / channel_scales).max(), 1e-6) * RANGE_MARGIN
    input_scale = np.float32((range_max - range_min) / 255)
    zero_point = np.uint8(round(-range_min / input_scale))
    smoothed_input = graph.add_node("Mul", matmuls[0].input[0], 1 / channel_scales)
    quantized_input = graph.add_node("QuantizeLinear", smoothed_input, input_scale, zero_point)

    replaced_outputs = set()
    for matmul in matmuls:
        fp32_weights = graph.weights[matmul.input[1]]
        bias = np.zeros(fp32_weights.shape[1], np.float32)
        output_name = matmul.output[0]
        next_nodes = consumers[output_name]
        # If the only consumer adds the layer's bias, it is fused into the product.
        if len(next_nodes) == 1 and next_nodes[0].op_type == "Add":
            layer_bias = graph.weights.get(next_nodes[0].input[1])
            if layer_bias is not None and layer_bias.shape == bias.shape:
                replaced_outputs.add(output_name)
                bias = layer_bias
                output_name = next_nodes[0].output[0]
        weights = Int8Weights.from_fp32(fp32_weights, bias, statistics)
        graph.add_node(
            INT8_MATMUL_OPERATOR,
            quantized_input,
            weights.values,
            input_scale,
            weights.output_scales,
            zero_point,
            "",  # The weights have no zero point.
            weights.bias,
            output_name=output_name,
            domain=RUNTIME_DOMAIN,
        )
        replaced_outputs.add(output_name)
    return replaced_outputs


def _add_quantized_lookup(graph: OnnxGraph, gather: NodeProto) -> None:
    """Add a replacement for the node `gather` that reads an int8 table with one scale per row."""
    table, scales = quantize_table(graph.weights[gather.input[0]])
    indices = gather.input[1]
    int8_rows = graph.add_node("Gather", table, indices)
    rows = graph.add_node("Cast", int8_rows, to=TensorProto.FLOAT)
    row_scales = graph.add_node("Gather", scales, indices)
    graph.add_node("Mul", rows, row_scales, output_name=gather.output[0])
