"""Inference on an ONNX export, with ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from maltu.errors import MaltuError, require
from maltu.extras import require_extra
from maltu.models.directory import BERT_EXPORT, GRAPH_FILE, Manifest
from maltu.models.long_texts import LogitBatches
from maltu.models.network_scorer import NetworkScorer
from maltu.models.onnx_inputs import BertPreprocessor, WordVectorPreprocessor
from maltu.tokenization.ids import TokenIds

# The operator that replaces `MatMul` in a quantized graph.
INT8_MATMUL_OPERATOR = "MatMulIntegerToFloat"


class OnnxScorer(NetworkScorer):
    """Runs an export on the CPU.

    Each thread runs whole batches, which is faster than parallelising small matrix products.

    Args:
        model_directory: The export's directory.
        manifest: Its manifest.
        device: `cpu` or None. Any other device raises `MaltuError`.
    """

    def __init__(self, model_directory: Path, manifest: Manifest, device: str | None) -> None:
        require(
            device in (None, "cpu"),
            f"an export runs on the CPU; for {device}, use the model that it was exported from",
        )
        self.session = open_session(model_directory / GRAPH_FILE)
        # A session does not list its operators. The file is small, since the weights are external.
        is_quantized = INT8_MATMUL_OPERATOR.encode() in (model_directory / GRAPH_FILE).read_bytes()
        self.precision = "int8" if is_quantized else "fp32"
        input_names = [graph_input.name for graph_input in self.session.get_inputs()]
        self.preprocessor = load_preprocessor(model_directory, manifest, input_names)
        self.output_size = self.session.get_outputs()[0].shape[1]

    @property
    def max_body_length(self) -> int:
        """The maximum token count of a text, without special tokens."""
        return self.preprocessor.max_body_length

    def encode(self, texts: list[str]) -> TokenIds:
        """Tokenise `texts`, without special tokens."""
        return self.preprocessor.encode(texts)

    def run_batches(self, tokens: TokenIds) -> LogitBatches:
        """Yield the text indices and logits of each batch of `tokens`."""
        batches = self.preprocessor.prepare_batches(tokens)

        def run_batch(plan: tuple[np.ndarray, int]) -> tuple[np.ndarray, np.ndarray]:
            text_indices, length = plan
            inputs = batches.build_inputs(text_indices, length)
            # If the tokenizer adds no special tokens, an empty text has no tokens to run.
            if not next(iter(inputs.values())).size:
                return text_indices, np.zeros((len(text_indices), self.output_size), np.float32)
            [logits] = self.session.run(None, inputs)
            return text_indices, logits

        with ThreadPoolExecutor(_get_thread_count()) as executor:
            yield from executor.map(run_batch, batches.plan_batches())


def load_preprocessor(
    model_directory: Path, manifest: Manifest, input_names: list[str]
) -> BertPreprocessor | WordVectorPreprocessor:
    """Load the preprocessor of the export in `model_directory`, whose graph has `input_names`."""
    if manifest.kind == BERT_EXPORT:
        return BertPreprocessor(model_directory, manifest.max_length, input_names)
    return WordVectorPreprocessor(model_directory, manifest.max_length)


def open_session(graph_path: Path) -> Any:
    """Return a single-threaded CPU `onnxruntime.InferenceSession` for the graph at `graph_path`."""
    require_extra("export", "onnxruntime")
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # A memory pattern is cached for each input shape, and there are thousands of shapes.
    options.enable_mem_pattern = False
    try:
        return onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        cause = " ".join(str(error).split())[-200:]
        raise MaltuError(f"{graph_path.parent} is damaged; export it again ({cause})") from error


def _get_thread_count() -> int:
    """Return the count that torch would use: `OMP_NUM_THREADS`, or else the available cores."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested):
        return int(requested)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
