"""Training throughput of Maltu and transformers' Trainer: python benchmarks/training_speed.py DATA

Each contender is a separate process, on the same encoder, reviews and batch size, and the rounds
are interleaved. It uses the first GPU if there is one, and then by default times a randomly
initialised encoder of KoBERT's shape, which needs no download.
"""

import argparse
import itertools
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch
import transformers
from processes import MALTU_COMMAND, measure_process
from turns import LOCK_VARIABLE, hold_shared_lock

from lightning_modules.hardware.precision import PRECISION_DTYPES, select_precision
from maltu.models.pretrained import DEFAULT_ENCODER
from maltu.networks.gpus import require_kernels
from maltu.tables import ReadOptions, read_rows
from maltu.tokenization.encoders import load_tokenizer

BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_COMMAND = [sys.executable, BENCHMARK_DIRECTORY / "trainer_peer.py"]
HAS_GPU = torch.cuda.is_available()
PRECISION = select_precision()
TUNED_FLAGS = ["--grouped", f"--precision={PRECISION}", *(["--ahead"] if HAS_GPU else [])]
FP32_FLAG = "--trainer.precision=32-true"
CONTENDER_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "0",
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(BENCHMARK_DIRECTORY), os.environ.get("PYTHONPATH")])
    ),
    LOCK_VARIABLE: "1",
    "TRANSFORMERS_VERBOSITY": "error",
}
# Neither side is timed on held-out rows.
MINIMAL_EVALUATION_FLAGS = ["--data.validation_size=8", "--data.test_size=8"]

# Maps a contender's name to its flags and its number of timed steps.
Contenders = dict[str, tuple[list[str], int]]

# By task and encoder. The step counts are for a CPU, where they take a few seconds.
CONTENDERS: dict[tuple[str, str], Contenders] = {
    ("adapt", "default"): {
        "Maltu": ([], 50),
        "Trainer, tuned": (TUNED_FLAGS, 4),
        "Trainer, tuned, compiled": ([*TUNED_FLAGS, "--compile"], 4),
        "Trainer, default": ([], 2),
        "Maltu, full softmax": (["--model.full_softmax=true", "--model.prepare_head=false"], 8),
        "Maltu, fp32": ([FP32_FLAG, "--model.prepare_head=false"], 16),
        "Trainer, tuned, fp32": (["--grouped"], 2),
    },
    ("finetune", "default"): {
        "Maltu": ([], 50),
        "Trainer, tuned": (TUNED_FLAGS, 10),
        "Trainer, tuned, compiled": ([*TUNED_FLAGS, "--compile"], 10),
        "Trainer, tuned, frozen embeddings": ([*TUNED_FLAGS, "--frozen"], 16),
        "Trainer, tuned, frozen embeddings, compiled": (
            [*TUNED_FLAGS, "--frozen", "--compile"],
            16,
        ),
        "Trainer, default": ([], 4),
        "Maltu, fp32": ([FP32_FLAG], 16),
        "Trainer, tuned, fp32": (["--grouped"], 8),
    },
    **{
        (task, "kobert"): {
            "Maltu": ([], 16),
            "Trainer, tuned": (TUNED_FLAGS, 8),
            "Trainer, tuned, compiled": ([*TUNED_FLAGS, "--compile"], 8),
            "Trainer, default": ([], 2),
        }
        for task in ("adapt", "finetune")
    },
    **{
        ("pairs", shape): {
            "Maltu": ([], 2 * step_count),
            "Trainer, tuned": (TUNED_FLAGS, step_count),
            "Trainer, tuned, frozen embeddings": ([*TUNED_FLAGS, "--frozen"], step_count),
            "Trainer, tuned, frozen embeddings, compiled": (
                [*TUNED_FLAGS, "--frozen", "--compile"],
                step_count,
            ),
        }
        for shape, step_count in {"default": 10, "kobert": 4}.items()
    },
    **{
        ("lora", shape): {
            "Maltu": (["--model.lora_rank=8"], 2 * step_count),
            "Trainer, tuned": ([*TUNED_FLAGS, "--lora_rank=8"], step_count),
            "Trainer, tuned, compiled": ([*TUNED_FLAGS, "--lora_rank=8", "--compile"], step_count),
        }
        for shape, step_count in {"default": 16, "kobert": 6}.items()
    },
}
# The `--model.gpu_step` of the contenders that are added on a GPU. "Maltu" itself uses `auto`,
# which does not compile for so short a run.
GPU_STEPS = {"Maltu, compiled": "compiled", "Maltu, plain": "plain"}


@dataclass
class TrainingResult:
    """A contender's throughput, and the duration and peak memory of its whole process."""

    tokens_per_second: float
    seconds: float
    peak_mb: float


def run_contender(
    lock_path: Path,
    name: str,
    task: str,
    encoder: str,
    train_path: Path,
    flags: list[str],
    timed_steps: int = 0,
) -> TrainingResult:
    """Train in a separate process, and return the measurements.

    Args:
        lock_path: The lock file that keeps concurrent contenders from being timed together.
        name: The contender. One that starts with "Maltu" runs `maltu fit`; others run the peer.
        task: `adapt` or `finetune`. `pairs` fine-tunes with contexts, and `lora` with adapters.
        encoder: The name or directory of the encoder.
        train_path: A TSV file of texts and labels, and for `pairs` of contexts.
        flags: Further command-line flags.
        timed_steps: The number of steps to time after warm-up. With 0, `flags` set the epochs.
    """
    has_contexts = task == "pairs"
    task = "adapt" if task == "adapt" else "finetune"
    with tempfile.TemporaryDirectory() as temporary, hold_shared_lock(lock_path) as lock_file:
        run_directory = Path(temporary, "run")
        throughput_path = Path(temporary, "throughput")
        if name.startswith("Maltu"):
            command = [*MALTU_COMMAND, "fit", f"--config={task}.yaml", f"--model.encoder={encoder}"]
            command += [f"--data.train={train_path}", f"--output_dir={run_directory}"]
            command += MINIMAL_EVALUATION_FLAGS
            command += [f"--model.gpu_step={GPU_STEPS.get(name, 'auto')}"]
            if task == "finetune":
                command += ["--model.floor=false"]
            if has_contexts:
                command += ["--data.text_column=text", "--data.context_column=context"]
            if timed_steps:
                warmup_steps = timed_steps // 2
                timer = {
                    "class_path": "maltu_clock.ThroughputTimer",
                    "init_args": {
                        "output_path": str(throughput_path),
                        "warmup_steps": warmup_steps,
                    },
                }
                command += [f"--trainer.max_steps={warmup_steps + timed_steps}"]
                command += [f"--trainer.callbacks={json.dumps([timer])}"]
        else:
            command = [*PEER_COMMAND, task, encoder, train_path, run_directory]
            if timed_steps:
                command += [f"--steps={timed_steps}"]
        process = measure_process(
            [*command, *flags], stdin=lock_file, environment=CONTENDER_ENVIRONMENT
        )
        if throughput_path.exists():
            tokens_per_second = float(throughput_path.read_bytes())
        else:
            metrics = json.loads((run_directory / "metrics.json").read_bytes())
            tokens_per_second = metrics["tokens_per_second"]
    result = TrainingResult(tokens_per_second, process.seconds, process.peak_mb)
    print(task, encoder, name, *flags[-1:], result, file=sys.stderr, flush=True)
    return result


def create_random_kobert(data_directory: Path, output_directory: Path) -> str:
    """Save an encoder with KoBERT's tokenizer and shape but random weights, and return its path."""
    tokenizer = load_tokenizer(str(data_directory / "kobert_tokenizer"))
    config = transformers.BertConfig(vocab_size=tokenizer.size, pad_token_id=tokenizer.pad_id)
    transformers.BertForMaskedLM(config).save_pretrained(output_directory)
    tokenizer.save(output_directory)
    return str(output_directory)


def write_reviews(data_directory: Path, row_count: int, output_directory: Path) -> Path:
    """Write NSMC's first `row_count` training reviews as a TSV file, and return its path."""
    source_path = data_directory / "nsmc/ratings_train_resampled.txt"
    rows = read_rows([source_path], ReadOptions(), labelled=True).frame
    reviews = rows.select("text", label=pl.col("labels").list.first()).head(row_count)
    output_path = output_directory / f"{row_count}.tsv"
    reviews.write_csv(output_path, separator="\t")
    return output_path


def write_pairs(reviews_path: Path) -> Path:
    """Copy a file of `write_reviews` with the previous review as context; return the new path."""
    reviews = pl.read_csv(reviews_path, separator="\t", infer_schema=False)
    output_path = reviews_path.with_stem(f"{reviews_path.stem}-pairs")
    reviews.with_columns(context=pl.col("text").shift())[1:].write_csv(output_path, separator="\t")
    return output_path


def build_gpu_contenders(cpu_contenders: Contenders, batch_size: int) -> Contenders:
    """Return `cpu_contenders` and those of `GPU_STEPS`, with a few seconds of GPU steps each."""
    # With this many steps, `gpu_step="auto"` chooses to capture CUDA graphs.
    graphed_steps = max(140, 22_400 // batch_size)
    contenders = {"Maltu": ([], 0), **dict.fromkeys(GPU_STEPS, ([], 0)), **cpu_contenders}
    return {
        name: (flags, graphed_steps if name in ("Maltu", "Maltu, compiled") else 100)
        for name, (flags, _) in contenders.items()
    }


def measure_peak_flops(precision: str) -> float:
    """Return the FLOP/s of the fastest of 12 large matrix products, on the GPU if there is one."""
    device = torch.accelerator.current_accelerator(True) or torch.device("cpu")
    require_kernels(device)
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, dtype=PRECISION_DTYPES[precision], device=device)
    durations = []
    for _ in range(12):
        start_time = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        durations.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(durations)


def format_median_and_range(values: list[float]) -> str:
    """Format the median of `values`, followed by their range if there are several."""
    median = f"{statistics.median(values):,.0f}"
    if len(values) == 1:
        return median
    return f"{median} ({min(values):,.0f} to {max(values):,.0f})"


def print_table(title: str, results: dict[str, list[TrainingResult]], show_seconds: bool) -> None:
    """Print a Markdown table of `results`, which has each contender's result in each round.

    `show_seconds` fills the column of process times. Those are not comparable when the contenders
    take different numbers of steps.
    """
    print(f"\n{title}\n\n| contender | tokens a second | Maltu's lead | process, s | peak MB |")
    print("|---|---|---|---|---|", flush=True)
    for name, rounds in results.items():
        reference = "Maltu, fp32" if name.endswith("fp32") and "Maltu, fp32" in results else "Maltu"
        maltu_speed = statistics.median(result.tokens_per_second for result in results[reference])
        speeds = [result.tokens_per_second for result in rounds]
        cells = [
            name,
            format_median_and_range(speeds),
            f"{maltu_speed / statistics.median(speeds):.1f}x",
            format_median_and_range([result.seconds for result in rounds]) if show_seconds else "",
            format_median_and_range([result.peak_mb for result in rounds]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def time_steps(options: argparse.Namespace, temporary_directory: Path) -> None:
    """Time a fixed number of steps, and print a table for each part and batch size."""
    encoders = {
        "default": options.encoder,
        "kobert": create_random_kobert(options.data, temporary_directory / "k"),
    }
    # Enough rows that Maltu's steps end within one epoch, after which it would validate and save.
    train_paths = {
        batch_size: write_reviews(options.data, max(40_000, 230 * batch_size), temporary_directory)
        for batch_size in options.batch_sizes
    }
    pair_paths = {batch_size: write_pairs(path) for batch_size, path in train_paths.items()}
    futures_by_title = defaultdict(lambda: defaultdict(list))
    for round_number in range(1, options.rounds + 1):
        with ThreadPoolExecutor(options.at_once) as executor:
            for (task, shape), batch_size in itertools.product(CONTENDERS, options.batch_sizes):
                part = f"{task}-{shape}"
                if part not in options.parts:
                    continue
                contenders = CONTENDERS[task, shape]
                if HAS_GPU:
                    contenders = build_gpu_contenders(contenders, batch_size)
                futures = futures_by_title[f"{task}, {shape} encoder, batches of {batch_size}"]
                for name, (flags, timed_steps) in contenders.items():
                    if re.search(options.skip, f"{part} {batch_size} {round_number} {name}"):
                        continue
                    size_flag = "--data.batch_size" if name.startswith("Maltu") else "--batch_size"
                    future = executor.submit(
                        run_contender,
                        temporary_directory / "lock",
                        name,
                        task,
                        encoders[shape],
                        (pair_paths if task == "pairs" else train_paths)[batch_size],
                        [*flags, f"{size_flag}={batch_size}"],
                        timed_steps,
                    )
                    futures[name].append(future)
    for title, futures in futures_by_title.items():
        results = {name: [future.result() for future in rounds] for name, rounds in futures.items()}
        print_table(title, results, show_seconds=False)


def time_epoch(options: argparse.Namespace, temporary_directory: Path) -> None:
    """Time whole processes that fine-tune for one epoch, and print their table."""
    train_path = write_reviews(options.data, 8_000, temporary_directory)
    lock_path = temporary_directory / "lock"
    flags_by_contender = {"Maltu": ["--trainer.max_epochs=1"], "Trainer, tuned": TUNED_FLAGS}
    results = defaultdict(list)
    for round_number in range(1, options.rounds + 1):
        if re.search(options.skip, f"epoch 32 {round_number} "):
            continue
        for name, flags in flags_by_contender.items():
            result = run_contender(lock_path, name, "finetune", options.encoder, train_path, flags)
            results[name].append(result)
    print_table("One epoch on 8,000 reviews", results, show_seconds=True)


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    gpu_parts = ["adapt-kobert", "finetune-kobert"]
    parts = [
        "adapt-default",
        "finetune-default",
        *gpu_parts,
        "pairs-default",
        "pairs-kobert",
        "lora-default",
        "lora-kobert",
        "epoch",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, help="the multilingual encoder")
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=gpu_parts if HAS_GPU else parts
    )
    parser.add_argument(
        "--batch_sizes", nargs="+", type=int, default=[32, 512] if HAS_GPU else [32]
    )
    parser.add_argument(
        "--skip",
        default="^$",
        help="a regular expression for the `PART BATCH_SIZE ROUND CONTENDER` to skip",
    )
    parser.add_argument(
        "--at_once",
        type=int,
        default=1,
        help="the number of processes that start and compile in parallel; they are timed serially",
    )
    return parser.parse_args()


def main() -> None:
    """Print the device's peak FLOP/s, and the tables of the selected parts."""
    options = parse_arguments()
    transformers.logging.disable_progress_bar()
    if HAS_GPU:
        print(torch.cuda.get_device_name(0))
    for precision in sorted({"32-true", PRECISION}):
        gigaflops = measure_peak_flops(precision) / 1e9
        print(f"Matrix-multiply peak, {precision}: {gigaflops:,.0f} GFLOP/s")

    with tempfile.TemporaryDirectory() as temporary:
        time_steps(options, Path(temporary))
        if "epoch" in options.parts:
            time_epoch(options, Path(temporary))


if __name__ == "__main__":
    main()
