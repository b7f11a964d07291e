"""Times commands and functions on a small and a large input: python benchmarks/commands.py DATA

Each is a whole process, run once, on NSMC's test reviews. Functions receive a pandas DataFrame
instead of the file. The models that they load are trained first, for one step, on other reviews.
All processes share one cache, which starts empty.
"""

import argparse
import re
import shlex
import sys
import tempfile
from functools import cache
from pathlib import Path

import polars as pl
from input_files import copy_first_rows
from processes import MALTU_COMMAND, measure_process

from maltu.files import remove_path

SMALL_ROW_COUNT = 100
# A long text consists of reviews, concatenated to this length.
LONG_TEXT_CHARACTERS = 2_000
SMALL_SPLIT_FLAGS = "--data.validation_size=8 --data.test_size=8"
ONE_STEP_FLAGS = (
    f"--data.train={{file}} --trainer.max_steps=1 {SMALL_SPLIT_FLAGS} --output_dir={{out}}"
)
CHECKPOINT_FLAG = "--ckpt_path={minilm}/checkpoints/best.ckpt"
STUDY_CONFIG = "studies/paper-b-laptop.yaml"

# The commands that create the models which the timed entry points load.
MODEL_COMMANDS = {
    "minilm": f"fit --config=finetune.yaml {ONE_STEP_FLAGS}",
    "lstm": f"fit --config=baseline.yaml {ONE_STEP_FLAGS}",
    "int8": "export {minilm} --int8 --output_dir={out}",
    "validated": f"fit --config=finetune.yaml {ONE_STEP_FLAGS} --data.validation_size=100",
    "cascade": "export {validated} --int8 --cascade --output_dir={out}",
}
# Maps a title to the row count of the large input (None for a command without input rows) and to
# the arguments. A placeholder is a key of `MODEL_COMMANDS` or of `write_inputs`' result, `data`
# (the data directory) or `out` (an unused output path).
COMMANDS = {
    "`inspect`": (49_000, "inspect {file}"),
    "`fit`, one step of fine-tuning": (49_000, MODEL_COMMANDS["minilm"]),
    "`fit`, one step of adaptation": (
        49_000,
        f"fit --config=adapt.yaml --config=encoders/minilm.yaml {ONE_STEP_FLAGS}",
    ),
    "`fit`, word vectors and one step": (49_000, MODEL_COMMANDS["lstm"]),
    "`validate`": (1_000, f"validate {CHECKPOINT_FLAG} --data.validation={{file}}"),
    "`test`": (1_000, f"test {CHECKPOINT_FLAG} --data.test={{file}}"),
    "`predict`": (1_000, f"predict {CHECKPOINT_FLAG} --data.predict={{file}} --output={{out}}.csv"),
    "`auto --minutes 1`": (2_000, "auto {file} --minutes=1 --output_dir={out}"),
    "`review --minutes 1`": (2_000, "review {file} --minutes=1 --output={out}.csv"),
    "`classify`": (1_000, "classify {minilm} --input={file}"),
    "`classify`, int8 export": (1_000, "classify {int8} --input={file}"),
    "`classify`, int8 export, long texts": (200, "classify {int8} --input={long}"),
    "`classify --explain`, int8 export": (500, "classify {int8} --input={file} --explain"),
    "`classify --exact`, cascade export": (1_000, "classify {cascade} --input={file} --exact"),
    "`classify`, word vectors": (49_000, "classify {lstm} --input={file} --output={out}.xlsx"),
    "`summarise`, word vectors": (49_000, "summarise {lstm} {file} --by=label --report={out}.html"),
    "`evaluate`, word vectors": (49_000, "evaluate {lstm} {file} --report={out}.html"),
    "`export --int8`": (49_000, MODEL_COMMANDS["int8"] + " --texts={file}"),
    "`export --int8 --cascade`": (49_000, MODEL_COMMANDS["cascade"] + " --texts={file}"),
    "`study --plan`": (
        49_000,
        f"study {STUDY_CONFIG} --data.train={{file}} {SMALL_SPLIT_FLAGS} --budgets=[all] --plan "
        "--output_dir={out}",
    ),
    "`study`, six networks of one step": (
        5_000,
        f"study {STUDY_CONFIG} --data.train={{file}} {SMALL_SPLIT_FLAGS} --budgets=[all] "
        "--seeds=[1] --settings.trainer.max_steps=1 --output_dir={out}",
    ),
    "`sweep`, two trials of one step": (
        5_000,
        f"sweep sweeps/baseline.yaml --trials=2 {ONE_STEP_FLAGS}",
    ),
    "`corpus list`": (None, "corpus list"),
    "`corpus build`": (
        49_000,
        "corpus build {rated} --min_length=1 --allow_unequal --output_dir={out}",
    ),
    "`corpus select`, from 280,000": (
        49_000,
        "corpus select {data}/colloquial --like={file} --output={out}.csv",
    ),
    "`vectors train`": (5_000, "vectors train {file} --output_dir={out}"),
    "`vectors neighbours`": (None, "vectors neighbours {lstm} 재밌다 지루하다"),
}
DATA_ARGUMENT = "{'train': frame, 'validation_size': 8, 'test_size': 8}"
# The same for Python code, in which the placeholders are global variables.
FUNCTIONS = {
    "`inspect()`": (49_000, "from datamodules.inspection import inspect; inspect(frame)"),
    "`fit()`, one step of fine-tuning": (
        49_000,
        f"train.fit('finetune.yaml', data={DATA_ARGUMENT}, trainer={{'max_steps': 1}}, "
        "output_dir=out)",
    ),
    "`auto(minutes=1)`": (
        2_000,
        "train.auto(frame, minutes=1, output_dir=out)",
    ),
    "`review(minutes=1)`": (2_000, "train.review(frame, minutes=1)"),
    "`Classifier.predict`": (1_000, "maltu.Classifier.load(minilm).predict(frame.document)"),
    "`Classifier.predict`, word vectors": (
        49_000,
        "maltu.Classifier.load(lstm).predict(frame.document)",
    ),
    "`Classifier.explain`, int8 export": (
        500,
        "maltu.Classifier.load(int8).explain(frame.document)",
    ),
    "`classify()`, word vectors": (
        49_000,
        "from maltu.models.labelling import classify; "
        "classify(lstm, input=frame, output=out + '.csv')",
    ),
    "`summarise()`, word vectors": (49_000, "maltu.summarise(lstm, frame, by='label')"),
    "`evaluate()`, word vectors": (49_000, "train.evaluate(lstm, frame)"),
    "`export(int8=True)`": (
        49_000,
        "from maltu.export.folder import export; "
        "export(minilm, int8=True, texts=frame, output_dir=out)",
    ),
    "`study(plan=True)`": (
        49_000,
        f"train.study('{STUDY_CONFIG}', data={DATA_ARGUMENT}, budgets=['all'], plan=True, "
        "output_dir=out)",
    ),
    "`sweep()`, two trials of one step": (
        5_000,
        f"train.sweep('sweeps/baseline.yaml', trials=2, data={DATA_ARGUMENT}, "
        "trainer={'max_steps': 1}, output_dir=out)",
    ),
}
FUNCTION_PREAMBLE = """
import pandas, maltu, maltu_train as train
globals().update({paths!r})
frame = pandas.read_csv(file, sep="\\t", quoting=3).dropna()
"""


def write_long_texts(reviews_path: Path, text_count: int, output_path: Path) -> Path:
    """Write up to `text_count` long texts, each of reviews with one label; return `output_path`."""
    reviews = pl.read_csv(reviews_path, separator="\t", quote_char=None).drop_nulls()
    groups = reviews.group_by("label", chunk=pl.int_range(pl.len()) // 160, maintain_order=True)
    long_texts = groups.agg(pl.col("document").str.join(" ").str.head(LONG_TEXT_CHARACTERS))
    long_texts.select("document", "label").head(text_count).write_csv(output_path)
    return output_path


@cache
def write_inputs(data_directory: Path, row_count: int, work_directory: Path) -> dict[str, Path]:
    """Write the input files of `row_count` rows, and return their paths by placeholder."""
    reviews_path = data_directory / "nsmc/ratings_test.txt"
    rated_reviews_path = data_directory / "colloquial/movie_reviews.tsv"
    return {
        "file": copy_first_rows(reviews_path, row_count, work_directory),
        "rated": copy_first_rows(rated_reviews_path, row_count, work_directory),
        "long": write_long_texts(reviews_path, row_count, work_directory / f"long-{row_count}.csv"),
    }


def build_cli_command(arguments: str, paths: dict[str, Path]) -> list[str]:
    """Return the `maltu` command for `arguments`, with its placeholders replaced by `paths`."""
    return [*MALTU_COMMAND, *(argument.format(**paths) for argument in shlex.split(arguments))]


def build_python_command(code: str, paths: dict[str, Path]) -> list[str]:
    """Return a command that runs `code` with `paths` as global variables."""
    preamble = FUNCTION_PREAMBLE.format(paths={name: str(path) for name, path in paths.items()})
    return [sys.executable, "-c", preamble + code]


def time_entry_points(data_directory: Path, work_directory: Path, title_pattern: str) -> None:
    """Create any missing models, and time the entries whose title matches `title_pattern`."""
    paths = {"data": data_directory} | {name: work_directory / name for name in MODEL_COMMANDS}
    environment = {"MALTU_CACHE": str(work_directory / "cache")}
    for name, arguments in MODEL_COMMANDS.items():
        if not paths[name].exists():
            source_path = data_directory / "nsmc/ratings_train_resampled.txt"
            train_path = copy_first_rows(source_path, 1_000, work_directory)
            command = build_cli_command(arguments, paths | {"file": train_path, "out": paths[name]})
            measure_process(command, environment=environment)

    output_directory = work_directory / "scratch"
    paths["out"] = output_directory / "out"
    print(f"| entry point | {SMALL_ROW_COUNT} rows, s | more rows | s | peak MB |")
    print("|---|--:|--:|--:|--:|")
    for build_command, entries in (build_cli_command, COMMANDS), (build_python_command, FUNCTIONS):
        for title, (large_row_count, template) in entries.items():
            if not re.search(title_pattern, title):
                continue
            processes = []
            for row_count in filter(None, (SMALL_ROW_COUNT, large_row_count)):
                input_paths = write_inputs(data_directory, row_count, work_directory)
                remove_path(output_directory)
                command = build_command(template, paths | input_paths)
                processes.append(measure_process(command, environment=environment))
            small, large = processes[0], processes[-1]
            large_cells = f"{large_row_count:,} | {large.seconds:.1f}" if large_row_count else "|"
            cells = f"{small.seconds:.1f} | {large_cells} | {large.peak_mb:,.0f}"
            print(f"| {title} | {cells} |", flush=True)


def main() -> None:
    """Print the table of entry points."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--only", default="", help="a regular expression for the titles to time")
    parser.add_argument("--work", type=Path, help="a directory that keeps the models and the cache")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        time_entry_points(options.data, options.work or Path(temporary), options.only)


if __name__ == "__main__":
    main()
