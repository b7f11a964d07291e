"""Saving and loading a classifier's splits, and the split assignments that retraining keeps."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from datamodules.splits import deduplication
from datamodules.splits.groups import GROUP_COLUMN
from maltu.files import write_atomically
from maltu.pairs import has_contexts
from maltu.split_files import (
    PREVIOUS_SPLITS_FILE_NAME,
    get_split_path,
    read_split_assignments,
    read_split_tables,
    to_label_lists,
)
from maltu.tables.contexts import split_pair_column

SPLIT_NAMES = ("train", "validation", "test")
_OPTIONAL_GROUP_COLUMN = pl.selectors.by_name(GROUP_COLUMN, require_all=False)


def to_saved_table(split: pl.DataFrame, multi_label: bool, with_contexts: bool) -> pl.DataFrame:
    """Convert `split` to the stored columns `text` and `label`, a list only if `multi_label`.

    `with_contexts` adds `context`, which all splits of a run need if any of its rows has one.
    """
    labels = pl.col("labels")
    table = split.select("text", label=labels if multi_label else labels.list.first())
    return split_pair_column(table, with_contexts)


def have_contexts(splits: Mapping[str, pl.DataFrame]) -> bool:
    """Return whether a row of any of `splits` has a context."""
    return any(has_contexts(split["text"]) for split in splits.values())


def select_placeholder_rows(split: pl.DataFrame, row_count: int) -> pl.DataFrame:
    """Return `row_count` rows of `split`, for a run that requires a split but does not use it.

    Rows with labels come first, because the reader rejects a table in which no row has a label.
    """
    return split.sort(pl.col("labels").list.len() == 0, maintain_order=True).head(row_count)


def save_splits(
    run_directory: Path,
    splits: dict[str, pl.DataFrame],
    multi_label: bool,
    previous_assignments: pl.DataFrame | None,
) -> None:
    """Write a classifier's splits as JSON Lines.

    Args:
        run_directory: The run to write them in.
        splits: Frames with `text`, `labels` and optionally `group`, by split name.
        multi_label: Whether to store each row's labels as a list.
        previous_assignments: The `load_split_assignments` of the run that this one continues.
            Its texts that are not in `splits` are saved too, so that later runs inherit them.
    """
    with_contexts = have_contexts(splits)
    tables = {
        get_split_path(run_directory, name): to_saved_table(
            split, multi_label, with_contexts
        ).hstack(split.select(_OPTIONAL_GROUP_COLUMN).get_columns())
        for name, split in splits.items()
    }
    if previous_assignments is not None:
        current_rows = deduplication.add_text_keys(
            pl.concat(split.select("text") for split in splits.values())
        )
        absent_rows = previous_assignments.filter(~deduplication.is_key_in(current_rows))
        tables[run_directory / PREVIOUS_SPLITS_FILE_NAME] = absent_rows.drop("key")
    for path, table in tables.items():
        with write_atomically(path) as temporary_path:
            table.write_ndjson(temporary_path)


def load_splits(run_directory: Path) -> tuple[dict[str, pl.DataFrame], bool]:
    """Load the splits saved in `run_directory`.

    Returns:
        Frames with `text`, `labels` and any saved `group` by split name, and whether the task is
        multi-label.
    """
    tables = read_split_tables(run_directory)
    splits = {
        name: table.select(
            "text", _OPTIONAL_GROUP_COLUMN.cast(pl.String), labels=to_label_lists(table)
        )
        for name, table in tables.items()
    }
    return splits, tables["train"]["label"].dtype.is_nested()


def load_split_assignments(run_directory: Path) -> pl.DataFrame:
    """Return the `text`, `split` and `key` of every row of `run_directory` and its ancestors."""
    return deduplication.add_text_keys(read_split_assignments(run_directory))
