"""The reader of the splits that a classifier's run saves as `splits/NAME.jsonl`."""

from pathlib import Path

import polars as pl

from maltu.errors import require
from maltu.pairs import get_texts, join_pairs

SPLITS_DIRECTORY_NAME = "splits"
# The rows of a run's ancestors that are in none of its own splits.
PREVIOUS_SPLITS_FILE_NAME = "earlier_splits.jsonl"


def get_split_path(run_directory: Path, split: str) -> Path:
    """Return the path of `split` (`train`, `validation` or `test`) in `run_directory`."""
    return run_directory / SPLITS_DIRECTORY_NAME / f"{split}.jsonl"


def read_split_file(path: Path) -> pl.DataFrame:
    """Read the saved split at `path`, with any `context` column joined to `text` as pairs.

    A labelled split has `text` and `label`, which is a list if the task is multi-label.
    """
    require(
        path.is_file(), f"{path} is missing; the whole directory of a classifier's run is needed"
    )
    # As bytes, because polars treats a path as a glob pattern.
    table = pl.read_ndjson(path.read_bytes(), infer_schema_length=None)
    if "context" not in table.columns:
        return table
    return table.with_columns(join_pairs(table["context"], table["text"])).drop("context")


def read_split_tables(run_directory: Path) -> dict[str, pl.DataFrame]:
    """Read all splits saved in `run_directory`, by name."""
    splits = ["train", "validation"]
    # A cross-validated run may have no test split.
    if get_split_path(run_directory, "test").is_file():
        splits.append("test")
    return {split: read_split_file(get_split_path(run_directory, split)) for split in splits}


def read_split_assignments(run_directory: Path) -> pl.DataFrame:
    """Read the `text` and `split` of every row of the run in `run_directory` and its ancestors.

    Contexts are left out, since only its text decides the split of a row.
    """
    assignments = [
        table.select(get_texts(table["text"]), split=pl.lit(split))
        for split, table in read_split_tables(run_directory).items()
    ]
    previous_path = run_directory / PREVIOUS_SPLITS_FILE_NAME
    if previous_path.is_file() and previous_path.stat().st_size:
        assignments.append(read_split_file(previous_path))
    return pl.concat(assignments)


def to_label_lists(table: pl.DataFrame) -> pl.Series:
    """Return the `label` column of a saved split's `table` as one list of strings per row."""
    labels = pl.col("label") if table["label"].dtype.is_nested() else pl.concat_list("label")
    return table.select(labels=labels.cast(pl.List(pl.String))).to_series()
