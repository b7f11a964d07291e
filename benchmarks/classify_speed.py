"""Whole-process time of `classify`, of the transformers pipeline and of tuned peers.

python benchmarks/classify_speed.py DATA MODEL

MODEL is the run of a BERT classifier, or that of `auto`, which is timed with and without --exact.
Macro-F1 is reported if it has the labels of the test file.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import polars as pl
from processes import MALTU_COMMAND, measure_process
from sklearn.metrics import f1_score

from maltu.models.directory import ENSEMBLE, Manifest, find_model_directory
from maltu.tables import ReadOptions, read_rows

# The keys are the values of `--only`, and the values are the titles in the table.
PEERS = {
    "pipeline": "transformers `pipeline`, batches of 32",
    "torch": "Tuned peer, torch in bf16 if the CPU has it",
    "onnx": "Tuned peer, ONNX Runtime fp32",
    "onnx-int8": "Tuned peer, ONNX Runtime's `quantize_dynamic` of the fp32 export",
}
MALTU_VARIANTS = {
    "exact": "`classify`, model folder, `--exact`",
    "folder": "`classify`, model folder",
    "folder-bf16": "`classify`, model folder, `--precision bf16`",
    "folder-int8": "`classify`, model folder, `--precision int8`",
    "fp32": "`classify`, fp32 export",
    "int8": "`classify`, int8 export",
    "cascade": "`classify`, int8 export with `--cascade`",
}
CONTENDERS = PEERS | MALTU_VARIANTS
ENSEMBLE_CONTENDERS = ["exact", "folder"]
BERT_CONTENDERS = [name for name in CONTENDERS if name != "exact"]
CLASSIFY_FLAGS = {
    "exact": ["--exact"],
    "folder-bf16": ["--precision=bf16"],
    "folder-int8": ["--precision=int8"],
}
EXPORT_FLAGS = {"fp32": [], "int8": ["--int8"], "cascade": ["--int8", "--cascade"]}
TEST_FILES = {"nsmc": "nsmc/ratings_test.txt", "emotion7": "emotion7/test.tsv"}
PEER_ENVIRONMENT = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


class TimedPredictions(NamedTuple):
    """The duration of a contender's process, and its label for each text."""

    seconds: float
    labels: list[str]


def ensure_export(name: str, model_directory: Path, work_directory: Path) -> Path:
    """Return the export variant `name` in `work_directory`, creating it if it is missing."""
    export_directory = work_directory / name
    if not export_directory.exists():
        flags = ["--output_dir", export_directory, *EXPORT_FLAGS[name]]
        measure_process([*MALTU_COMMAND, "export", model_directory, *flags])
    return export_directory


def run_peer(name: str, model_directory: Path, work_directory: Path) -> TimedPredictions:
    """Time the peer `name` on `texts.json` in `work_directory`. An ONNX export is not timed."""
    output_path = work_directory / "labels.json"
    paths = [work_directory / f"{name}.onnx", work_directory / "texts.json", output_path]

    def run_step(step: str, directory: Path) -> float:
        command = [sys.executable, Path(__file__).with_name("classify_peers.py"), step, directory]
        return measure_process([*command, *paths], environment=PEER_ENVIRONMENT).seconds

    if name == "onnx":
        run_step("graph", model_directory)
    elif name == "onnx-int8":
        run_step("quantize", ensure_export("fp32", model_directory, work_directory))
    seconds = run_step(name, model_directory)
    return TimedPredictions(seconds, json.loads(output_path.read_text(encoding="utf-8")))


def run_maltu(name: str, model_directory: Path, work_directory: Path) -> TimedPredictions:
    """Time the variant `name` on `texts.csv` in `work_directory`. An export is not timed."""
    if name in EXPORT_FLAGS:
        model_directory = ensure_export(name, model_directory, work_directory)
    output_path = work_directory / f"{name}.csv"
    flags = ["--device=cpu", *CLASSIFY_FLAGS.get(name, [])]
    flags += [f"--input={work_directory}/texts.csv", f"--output={output_path}"]
    # A linear probe would read the features that its run has cached.
    environment = {"MALTU_CACHE": str(work_directory / f"{name}-cache")}
    process = measure_process(
        [*MALTU_COMMAND, "classify", model_directory, *flags], environment=environment
    )
    labels = pl.read_csv(output_path, infer_schema=False)["predicted"].to_list()
    return TimedPredictions(process.seconds, labels)


def print_table(results: dict[str, TimedPredictions], targets: list[str] | None) -> None:
    """Compare `results` with the last one in time and with the first one in labels.

    Macro-F1 is included unless `targets` is None.
    """
    names = list(results)
    first, last = results[names[0]], results[names[-1]]
    print(f"| contender | seconds | times {names[-1]}'s | macro-F1 | labels as {names[0]}'s |")
    for name, (seconds, labels) in results.items():
        macro_f1 = "-" if targets is None else f"{f1_score(targets, labels, average='macro'):.4f}"
        agreement = (pl.Series(labels) == pl.Series(first.labels)).mean()
        print(
            f"| {CONTENDERS[name]} | {seconds:.1f} | {seconds / last.seconds:.2f} "
            f"| {macro_f1} | {agreement:.2%} |"
        )


def time_cold_start(export_directory: Path) -> float:
    """Return the median seconds of five processes that each classify one sentence."""
    command = [*MALTU_COMMAND, "classify", export_directory, "너무 좋아"]
    return statistics.median(measure_process(command).seconds for _ in range(5))


def main() -> None:
    """Time each contender on a test file, and then the cold start of each export."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("model", type=find_model_directory)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS)
    parser.add_argument("--task", choices=TEST_FILES, default="nsmc")
    options = parser.parse_args()
    source_path = options.data / TEST_FILES[options.task]
    rows = read_rows([source_path], ReadOptions(), labelled=True).frame.head(options.rows)
    targets = rows["labels"].list.first().to_list()
    manifest = Manifest.load(options.model)
    has_labels = manifest.labels is not None and set(manifest.labels.names) == set(targets)
    default_names = ENSEMBLE_CONTENDERS if manifest.kind == ENSEMBLE else BERT_CONTENDERS
    with tempfile.TemporaryDirectory() as temporary:
        work_directory = Path(temporary)
        rows.select("text").write_csv(work_directory / "texts.csv")
        texts_json = json.dumps(rows["text"].to_list())
        (work_directory / "texts.json").write_text(texts_json, encoding="utf-8")
        results = {}
        for name in options.only or default_names:
            run_contender = run_peer if name in PEERS else run_maltu
            results[name] = run_contender(name, options.model, work_directory)
            print(f"{name}: {results[name].seconds:.1f} s", file=sys.stderr)

        print(f"{len(rows):,} texts\n")
        print_table(results, targets if has_labels else None)
        for name in sorted(results.keys() & EXPORT_FLAGS.keys()):
            median = time_cold_start(work_directory / name)
            print(f"\nOne sentence from a cold start, {name} export: {median:.2f} s (median of 5)")


if __name__ == "__main__":
    main()
