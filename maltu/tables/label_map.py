"""Label maps, which rename, merge and drop labels."""

import logging
from pathlib import Path

import polars as pl

from maltu.errors import Message, require
from maltu.tables.column_names import format_names, normalise_name
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.formats import get_format_suffix
from maltu.tables.label_lists import get_unique_labels, normalise_labels, rename_labels
from maltu.tables.options import ReadOptions
from maltu.tables.table import stream_table

logger = logging.getLogger("maltu")

# Headers of the column of old names.
_OLD_NAME_HEADERS = (
    *("old", "from", "source", "original", "before", "label"),
    *("이전", "기존", "원래", "변경전"),
)
_TWO_COLUMNS_MESSAGE = "it must have two columns, the old name and the new, as in `짜증,분노`"


def read_label_map(options: ReadOptions) -> dict[str, str]:
    """Return `options.label_map`, a dict or a file, as the new name of each lower-case old name.

    An empty new name drops the label.
    """
    label_map = options.label_map
    if not label_map:
        return {}
    if isinstance(label_map, dict):
        return _build_label_map(
            [(str(old), "" if new is None else str(new)) for old, new in label_map.items()]
        )
    flag = options.get_flag("label_map")
    path = Path(label_map).expanduser()
    # A label map is never prose, so a plain text file is read as CSV.
    suffix = ".csv" if get_format_suffix(path) in ("", ".txt") else None
    with (
        prefix_errors_with_path(Message(flag)),
        stream_table(path, ReadOptions(text_column="1", header=False), suffix) as table,
    ):
        frame = pl.concat(table)
    with prefix_errors_with_path(Message(flag, f" {label_map}")):
        return _build_label_map(_extract_name_pairs(frame))


def _extract_name_pairs(frame: pl.DataFrame) -> list[tuple[str, ...]]:
    """Return the (old, new) pairs in the table of a label map, without its header."""
    require(not any(dtype.is_nested() for dtype in frame.dtypes), _TWO_COLUMNS_MESSAGE)
    rows = frame.cast(pl.String).fill_null("").rows()
    first_column = normalise_name(frame.columns[0])
    if len(rows) == 1 and not first_column.startswith((*_OLD_NAME_HEADERS, "column")):
        # One JSON object, whose keys are the old names.
        rows = list(zip(frame.columns, rows[0], strict=True))
    require(len(rows[0]) > 1 and not any(any(row[2:]) for row in rows), _TWO_COLUMNS_MESSAGE)
    first_cell = normalise_name(rows[0][0]).removesuffix("label").removesuffix("name")
    if first_cell in ("", *_OLD_NAME_HEADERS):
        rows = rows[1:]
    return [row[:2] for row in rows]


def _build_label_map(pairs: list[tuple[str, ...]]) -> dict[str, str]:
    """Normalise the (old, new) `pairs` into a dict, and raise if two of them conflict."""
    old_names = normalise_labels(pl.Series([pair[0] for pair in pairs], dtype=pl.String))
    new_names = normalise_labels(pl.Series([pair[1] for pair in pairs], dtype=pl.String))
    label_map: dict[str, str] = {}
    for old_name, new_name in zip(old_names.str.to_lowercase(), new_names, strict=True):
        existing_name = label_map.setdefault(old_name, new_name)
        require(
            existing_name == new_name,
            f"{old_name!r} becomes both {existing_name!r} and {new_name!r}; keep one",
        )
    label_map.pop("", None)
    return label_map


def apply_label_map(label_lists: pl.Series, label_map: dict[str, str]) -> pl.Series:
    """Rename the labels in `label_lists` by `label_map`. Those that it lacks are unchanged.

    Each label is renamed once, so two labels may swap names.
    """
    if not label_map:
        return label_lists
    old_names = get_unique_labels(label_lists)
    mapped_names = {*label_map, *map(str.lower, label_map.values())}
    unmapped_names = [name for name in old_names if name.lower() not in mapped_names]
    if unmapped_names:
        logger.info(
            "These labels are not in the label map, and are unchanged: %s.",
            format_names(unmapped_names),
        )
    new_names = [label_map.get(name.lower(), name) for name in old_names]
    return rename_labels(label_lists, old_names, pl.Series(new_names, dtype=pl.String))


def compose_label_maps(model_map: dict[str, str], label_map: dict[str, str]) -> dict[str, str]:
    """Return the map that applies `model_map` and then `label_map`, whose own old names win."""
    return {old: label_map.get(new.lower(), new) for old, new in model_map.items()} | label_map


def select_label_map(
    label_lists: pl.Series, label_map: dict[str, str], options: ReadOptions
) -> dict[str, str]:
    """Return `label_map`, preceded by `options.model_label_map` unless that has been applied.

    It has if `label_lists` have a name that is only a new name of it, and none that is only an old
    one. This matters where a name is both.
    """
    model_map = options.model_label_map
    if not model_map:
        return label_map
    names = {name.lower() for name in get_unique_labels(label_lists)}
    new_names = {name.lower() for name in model_map.values()}
    if names & (new_names - model_map.keys()) and not names & (model_map.keys() - new_names):
        return label_map
    logger.info(
        "Read with the model's label map; %s '' reads the labels as they are.",
        options.format_flag("label_map"),
    )
    return compose_label_maps(model_map, label_map)
