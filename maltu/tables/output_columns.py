"""Selection and renaming of an output table's columns, as `classify --columns` asks."""

from collections.abc import Sequence

import polars as pl

from maltu.errors import require
from maltu.tables.column_names import format_names, match_name


def split_column_list(columns: str | Sequence[str]) -> list[str]:
    """Return the entries of `columns`, which is a list or has the form `a,b:c`."""
    return [
        entry.strip() for entry in (columns.split(",") if isinstance(columns, str) else columns)
    ]


def select_columns(frames: Sequence[pl.DataFrame], entries: Sequence[str]) -> pl.DataFrame:
    """Return the columns that `entries` name, in that order.

    Args:
        frames: Frames of the same rows. Where they share a column name, the last one's is used.
        entries: Each is `NAME` or `NAME:NEW_NAME`. `NAME` is matched by `match_name`.
    """
    available = {column.name: column for frame in frames for column in frame}
    names = list(available)
    selected: dict[str, pl.Series] = {}
    for entry in entries:
        # A column's own name may contain a colon.
        requested, new_name = entry, None
        if ":" in entry and entry not in available:
            requested, new_name = map(str.strip, entry.rsplit(":", 1))
        require(requested and new_name != "", f"--columns has an empty name in {entry!r}")
        name = match_name(requested, names) or ""
        require(
            name, f"--columns names {requested!r}, but the columns are {format_names(names, 30)}"
        )
        output_name = new_name or name
        require(
            output_name not in selected,
            f"--columns has two columns named {output_name!r}; rename one with NAME:NEW_NAME",
        )
        selected[output_name] = available[name]
    return pl.DataFrame(selected)
