"""The word-vector models' scores on NSMC.

python benchmarks/word_vector_scores.py DATA networks|tokens|full

`full` trains on the tagged morphemes of the official training file.
Finished runs are reused. Unrecognised flags are passed to `fit`.
"""

import argparse
import json
import statistics
from pathlib import Path

from processes import MALTU_COMMAND, measure_process

from maltu.networks.word_vector_classifier import ARCHITECTURES
from maltu.tokenization.segmenters import TOKEN_KINDS

# The split and the metric of each column.
COLUMNS = [
    ("validation", "macro_f1"),
    *(("test", name) for name in ("macro_precision", "macro_recall", "macro_f1", "accuracy")),
]


def run_fit(run_directory: Path, flags: list[str]) -> dict:
    """Train `baseline.yaml` with `flags` in `run_directory`, and return its metrics."""
    command = [*MALTU_COMMAND, "fit", "--config=baseline.yaml", *flags]
    measure_process([*command, f"--output_dir={run_directory}"])
    return json.loads((run_directory / "metrics.json").read_bytes())


def print_row(title: str, run_metrics: list[dict]) -> None:
    """Print the means of `COLUMNS` over `run_metrics`, which has one entry for each seed."""
    cells = [title]
    for split, name in COLUMNS:
        cells.append(f"{statistics.mean(metrics[split][name] for metrics in run_metrics):.4f}")
    cells.append(", ".join(f"{metrics['test']['macro_f1']:.4f}" for metrics in run_metrics))
    cells.append(f"{run_metrics[0]['floor']['macro_f1']:.4f}")
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Print the table that compares architectures or token kinds, or that of a full-size run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("table", choices=["networks", "tokens", "full"])
    parser.add_argument("--output_dir", type=Path, default=Path("runs/word-vectors"))
    parser.add_argument("--only", nargs="+", help="the architectures or token kinds to train")
    options, flags = parser.parse_known_args()
    if options.table == "full":
        train_path = options.data / "nsmc/ratings_train.txt"
        flags = ["--model.tokens=tagged-morphemes", *flags]
    else:
        source_path = options.data / "nsmc/ratings_train_resampled.txt"
        # A header, then 30,000 training rows and 5,000 validation rows.
        lines = source_path.read_bytes().splitlines(keepends=True)[:35_001]
        train_path = options.output_dir / "rows.tsv"
        train_path.parent.mkdir(parents=True, exist_ok=True)
        train_path.write_bytes(b"".join(lines))
        flags = [
            "--data.validation_size=5000",
            "--model.vector_epochs=10",
            "--trainer.max_epochs=2",
            *flags,
        ]
    flags += [f"--data.train={train_path}", f"--data.test={options.data / 'nsmc/ratings_test.txt'}"]

    def train_variant(architecture: str, token_kind: str, seed: int) -> dict:
        variant_flags = [f"--config=baselines/{architecture}.yaml", f"--model.tokens={token_kind}"]
        run_directory = options.output_dir / f"{architecture}-{token_kind}-{seed}"
        return run_fit(run_directory, [*variant_flags, f"--seed_everything={seed}", *flags])

    print("| |", " | ".join(map(" ".join, COLUMNS)), "| test macro_f1 by seed | TF-IDF |")
    if options.table == "networks":
        for architecture in options.only or ARCHITECTURES:
            run_metrics = [train_variant(architecture, "sentencepiece", seed) for seed in (1, 2, 3)]
            print_row(architecture, run_metrics)
    elif options.table == "tokens":
        for token_kind in options.only or TOKEN_KINDS:
            print_row(token_kind, [train_variant("att-bilstm-cnn", token_kind, 1)])
    else:
        print_row("full", [run_fit(options.output_dir / "full", flags)])


if __name__ == "__main__":
    main()
