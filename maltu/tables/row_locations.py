"""Where a row is in the user's files, for reports that point at single rows."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from maltu.labels import SEPARATOR

# The path of a row's file, and the row number that a spreadsheet program shows for it.
LOCATION_COLUMNS = ("file", "sheet_row")

_TEXT_HASH = pl.col("text").hash().alias("text_hash")


def index_row_locations(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a compact index of labelled `rows`, which were read with their row numbers."""
    label_hash = pl.col("labels").list.join(SEPARATOR).hash()
    return rows.select(
        _TEXT_HASH, pl.col("file").cast(pl.Categorical), "sheet_row", label_hash=label_hash
    )


def locate_rows(rows: pl.DataFrame, indices: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the locations of `rows`, which have `text` and `label`, by `select_locations`.

    Args:
        rows: The rows to find. Of several with one text, the first with its label is taken.
        indices: The results of `index_row_locations` for all the files.
    """
    locations = pl.concat(indices)
    keys = rows.select(_TEXT_HASH, label_hash=pl.col("label").hash())
    matches = [
        keys.join(locations.unique(on, keep="first"), on, "left", maintain_order="left")
        for on in (["text_hash", "label_hash"], ["text_hash"])
    ]
    located = pl.DataFrame(
        [matches[0][name].fill_null(matches[1][name]) for name in LOCATION_COLUMNS]
    )
    return select_locations(located, locations["file"])


def select_locations(rows: pl.DataFrame, files: pl.Series) -> pl.DataFrame:
    """Return the `sheet_row` of `rows` and, if `files` has several paths, their short `file`."""
    paths = files.unique().cast(pl.String).to_list()
    if len(paths) == 1:
        return rows.select("sheet_row")
    names = [Path(path).name for path in paths]
    if len(set(names)) < len(names):
        names = paths
    return rows.select(pl.col("file").cast(pl.String).replace(paths, names), "sheet_row")
