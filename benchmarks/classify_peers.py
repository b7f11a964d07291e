"""The peers of classify_speed.py. Each reads a JSON list of texts and writes a JSON list of labels.

python benchmarks/classify_peers.py PEER MODEL GRAPH TEXTS OUTPUT

PEER is `pipeline`, `torch`, `onnx` or `onnx-int8`; or `graph`, which exports MODEL to the ONNX file
GRAPH; or `quantize`, which writes GRAPH as the dynamic int8 of the fp32 export MODEL.
Libraries are imported inside the functions, so that a peer is not charged for those of another.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PEER_NAMES = ("pipeline", "torch", "onnx", "onnx-int8", "graph", "quantize")
TOKENS_PER_BATCH = int(os.environ.get("PEER_TOKENS_IN_BATCH", 1024))

# Maps padded token ids and an attention mask to logits.
ForwardFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def classify_with_pipeline(model_directory: Path, texts: list[str]) -> list[str]:
    """Return the label of each of `texts` from transformers' `pipeline`, in batches of 32."""
    from transformers import pipeline

    classifier = pipeline("text-classification", str(model_directory), device="cpu")
    return [result["label"] for result in classifier(texts, batch_size=32, truncation=True)]


def load_torch_model(model_directory: Path) -> ForwardFunction:
    """Return transformers' forward pass for `model_directory`, in bf16 if the CPU supports it."""
    import torch
    from transformers import AutoModelForSequenceClassification

    # Without these instructions bf16 is far slower than fp32.
    has_bf16 = any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16"]))
    dtype = torch.bfloat16 if has_bf16 else torch.float32
    network = AutoModelForSequenceClassification.from_pretrained(model_directory, dtype=dtype)

    @torch.inference_mode()
    def forward(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        output = network(input_ids=torch.from_numpy(ids), attention_mask=torch.from_numpy(mask))
        return output.logits.float().numpy()

    return forward


def load_onnx_model(graph_path: Path) -> ForwardFunction:
    """Return the single-threaded forward pass of the graph at `graph_path`, on ONNX Runtime."""
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(graph_path, options)
    return lambda ids, mask: session.run(None, {"input_ids": ids, "attention_mask": mask})[0]


def export_graph(model_directory: Path, graph_path: Path) -> None:
    """Export transformers' forward pass for `model_directory` to `graph_path`, as ONNX."""
    import torch
    from transformers import AutoModelForSequenceClassification

    network = AutoModelForSequenceClassification.from_pretrained(model_directory)
    ids = torch.full((2, 16), 5)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    shapes = {name: {0: "texts", 1: "tokens"} for name in inputs}
    torch.onnx.export(network, (), graph_path, kwargs=inputs, dynamic_shapes=shapes, verbose=False)


def quantize_export(export_directory: Path, graph_path: Path) -> None:
    """Write ONNX Runtime's dynamic int8 of Maltu's fp32 export to `graph_path`."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(export_directory / "model.onnx", graph_path, per_channel=True)


def iter_sorted_batches(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the row indices of batches of about `TOKENS_PER_BATCH`, by descending `lengths`."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch_size = max(TOKENS_PER_BATCH // lengths[order[0]], 1)
        yield order[:batch_size]
        order = order[batch_size:]


def classify_in_sorted_batches(
    forward: ForwardFunction, model_directory: Path, texts: list[str], thread_count: int = 1
) -> list[str]:
    """Label `texts` with `forward`, on batches of similar length in `thread_count` threads."""
    from tokenizers import Tokenizer

    manifest = json.loads((model_directory / "maltu.json").read_text(encoding="utf-8"))
    tokenizer = Tokenizer.from_file(str(model_directory / "tokenizer.json"))
    tokenizer.enable_truncation(manifest["text"]["max_length"])
    token_ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    lengths = np.array([len(ids) for ids in token_ids])
    label_indices = np.empty(len(texts), int)

    def classify_batch(row_indices: np.ndarray) -> None:
        mask = np.arange(lengths[row_indices[0]]) < lengths[row_indices, None]
        ids = np.ones(mask.shape, np.int64)
        ids[mask] = np.concatenate([token_ids[index] for index in row_indices])
        label_indices[row_indices] = forward(ids, mask.astype(np.int64)).argmax(axis=1)

    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(classify_batch, iter_sorted_batches(lengths)))
    return [manifest["labels"][index] for index in label_indices]


def main() -> None:
    """Run the peer that the first argument names."""
    if len(sys.argv) != 6 or sys.argv[1] not in PEER_NAMES:
        sys.exit(__doc__)
    peer = sys.argv[1]
    model_directory, graph_path, input_path, output_path = map(Path, sys.argv[2:])
    if peer == "graph":
        export_graph(model_directory, graph_path)
        return
    if peer == "quantize":
        quantize_export(model_directory, graph_path)
        return
    texts = json.loads(input_path.read_text(encoding="utf-8"))
    if peer == "pipeline":
        labels = classify_with_pipeline(model_directory, texts)
    elif peer == "torch":
        labels = classify_in_sorted_batches(
            load_torch_model(model_directory), model_directory, texts
        )
    else:
        # As in Maltu, each thread runs whole batches, and OMP_NUM_THREADS limits the threads.
        thread_count = int(os.environ.get("OMP_NUM_THREADS") or os.process_cpu_count())
        labels = classify_in_sorted_batches(
            load_onnx_model(graph_path), model_directory, texts, thread_count
        )
    output_path.write_text(json.dumps(labels), encoding="utf-8")


if __name__ == "__main__":
    main()
