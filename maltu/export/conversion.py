"""Converting a model directory of any kind, by replacing its torch networks with ONNX graphs."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maltu.export.graph import OnnxGraph
from maltu.export.quantization import quantize_graph
from maltu.models.directory import (
    BERT_EXPORT,
    ENSEMBLE,
    EXPORT_KINDS,
    GRAPH_FILE,
    HEAD_FILE,
    POOLED_CLASSIFIER,
    Manifest,
)
from maltu.models.ensemble import list_member_directories
from maltu.models.onnx_inputs import GraphInputs
from maltu.models.onnx_scorer import load_preprocessor
from maltu.models.torch_scorer import load_network
from maltu.networks.linear_probe import load_head
from maltu.tokenization.encoders import load_tokenizer


def convert_model(
    model_directory: Path, output_directory: Path, calibration_texts: list[str] | None
) -> bool:
    """Write a copy of a model that runs without torch.

    Args:
        model_directory: The model to convert.
        output_directory: Where to write the copy. It must not exist yet.
        calibration_texts: Texts to calibrate int8 quantization on; None keeps fp32.

    Returns:
        Whether any weights were quantized to int8.
    """
    manifest = Manifest.load(model_directory)
    if manifest.kind == ENSEMBLE:
        return _convert_ensemble(model_directory, output_directory, calibration_texts)
    if manifest.kind not in EXPORT_KINDS:  # It already runs without torch.
        shutil.copytree(model_directory, output_directory)
        return False
    output_directory.mkdir(parents=True)
    graph = _convert_network(model_directory, manifest, output_directory)
    export_manifest = replace(
        manifest, kind=EXPORT_KINDS[manifest.kind], hub_encoder=None, precision=None
    )
    export_manifest.save(output_directory)
    if calibration_texts:
        batches = _build_calibration_batches(
            output_directory, export_manifest, graph, calibration_texts
        )
        with tempfile.TemporaryDirectory(dir=output_directory) as temporary_directory:
            quantize_graph(graph, batches, Path(temporary_directory, GRAPH_FILE))
    graph.save(output_directory / GRAPH_FILE)
    return any(weights.dtype == np.int8 for weights in graph.weights.values())


def _convert_ensemble(
    model_directory: Path, output_directory: Path, calibration_texts: list[str] | None
) -> bool:
    """Copy an ensemble's own files and convert each member; return whether any was quantized."""
    member_directories = list_member_directories(model_directory)

    def list_ignored_names(directory: str, _names: list[str]) -> list[str]:
        return [member.name for member in member_directories if member.parent == Path(directory)]

    shutil.copytree(model_directory, output_directory, ignore=list_ignored_names)
    is_quantized = False
    for member_directory in member_directories:
        member_output = output_directory / member_directory.relative_to(model_directory)
        is_quantized |= convert_model(member_directory, member_output, calibration_texts)
    return is_quantized


def _convert_network(
    model_directory: Path, manifest: Manifest, output_directory: Path
) -> OnnxGraph:
    """Return the network's graph, and save its tokenizer or word vectors in `output_directory`."""
    network: Any
    tokenizer: Any
    if manifest.kind == POOLED_CLASSIFIER:
        network, tokenizer = _load_probe_encoder(model_directory, manifest)
    else:
        network, tokenizer = load_network(model_directory, manifest)
    if EXPORT_KINDS[manifest.kind] == BERT_EXPORT:
        from maltu.export.bert import build_bert_graph, save_tokenizer

        # Without contexts every token has type 0, so the graph needs no `token_type_ids`.
        tokenizer.has_token_types &= manifest.takes_contexts
        save_tokenizer(tokenizer, output_directory, manifest.max_length)
        return build_bert_graph(network, manifest, tokenizer.has_token_types)

    from maltu.export.word_vectors import build_word_vector_graph, save_vectors

    save_vectors(network, output_directory)
    return build_word_vector_graph(network)


def _load_probe_encoder(model_directory: Path, manifest: Manifest) -> tuple[Any, Any]:
    """Return a linear probe as transformers' modules with its head, and its tokenizer."""
    from maltu.networks.probe_encoder import ProbeEncoder

    hub_encoder = manifest.hub_encoder
    name = hub_encoder.name if hub_encoder else str(model_directory)
    tokenizer = load_tokenizer(name)
    network = ProbeEncoder(name, tokenizer.pad_id, hub_encoder.layers if hub_encoder else None)
    head_path = model_directory / HEAD_FILE
    network.head, network.pooling_query = load_head(head_path, network.config.hidden_size)
    return network, tokenizer


def _build_calibration_batches(
    export_directory: Path, manifest: Manifest, graph: OnnxGraph, texts: list[str]
) -> list[GraphInputs]:
    """Return the inputs of `graph` for `texts`, each truncated to the maximum sequence length."""
    input_names = [graph_input.name for graph_input in graph.inputs]
    preprocessor = load_preprocessor(export_directory, manifest, input_names)
    tokens = preprocessor.encode(texts)
    batches = preprocessor.prepare_batches(tokens.truncate(preprocessor.max_body_length))
    return [batches.build_inputs(indices, length) for indices, length in batches.plan_batches()]
