"""Atomic writing of tables, in formats that keep every text a text."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from maltu.errors import MaltuError
from maltu.files import write_atomically
from maltu.tables.formulas import ESCAPE_MARKER_COLUMN, escape_formulas
from maltu.tables.values import (
    RAW_RECORD_COLUMN,
    apply_number_format,
    escape_column_name,
    find_lossless_supertype,
    infer_lossless_dtype,
    to_csv_column,
    to_json,
)
from maltu.tables.workbook_writing import (
    WorkbookLayout,
    check_sheet_limits,
    write_sheets,
    write_workbook,
)

# The formats that support lists and objects natively.
NESTED_FORMAT_SUFFIXES = (".json", ".jsonl", ".parquet")
_PARQUET_ROW_GROUP_SIZE = 2**15

# One or more chunks of rows, all with the same schema.
FrameChunks = Iterable[pl.DataFrame]


def check_writable(path: Path) -> None:
    """Raise if `write_table` would reject `path`. Call it before computing the table."""
    if path.suffix.lower() not in _WRITERS:
        raise MaltuError(f"{path}: cannot write this format; use one of {', '.join(_WRITERS)}")
    if path.is_dir():
        raise MaltuError(f"{path}: it is a directory; name a file to write")


def check_format_limits(frames: FrameChunks, path: Path) -> None:
    """Raise if the format of `path` cannot hold `frames`. Call it before computing new columns."""
    if path.suffix.lower() == ".xlsx":
        with _translate_write_errors(path):
            for _ in check_sheet_limits(frames):
                pass


def write_table(frame: pl.DataFrame, path: Path, layout: WorkbookLayout | None = None) -> None:
    """Write `frame` in the format that the suffix of `path` names. See `write_chunks`."""
    write_chunks([frame], path, layout)


def write_corpus(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame`, which has no prediction columns, so that its texts are read back unchanged.

    If a delimited file has to alter a cell, it gets the empty column `ESCAPE_MARKER_COLUMN`.
    """
    suffix = path.suffix.lower()
    if _WRITERS.get(suffix) is _write_delimited:
        columns = [pl.Series(frame.columns), *map(to_csv_column, frame)]
        texts = [column for column in columns if column.dtype == pl.String]
        is_altered = any((escape_formulas(column) != column).any() for column in texts)
        # A `.txt` file of one column is read as plain lines, in which quotes are text.
        is_quoted = (
            suffix == ".txt"
            and frame.width == 1
            and any(column.str.contains('["\t\r\n]').any() for column in texts)
        )
        if is_altered or is_quoted:
            frame = frame.with_columns(pl.lit(None, pl.String).alias(ESCAPE_MARKER_COLUMN))
    write_table(frame, path)


def write_tables(tables: dict[str, pl.DataFrame], path: Path) -> None:
    """Write `tables` to `path` as the named sheets of a workbook. Other formats get the first."""
    if path.suffix.lower() != ".xlsx":
        write_table(next(iter(tables.values())), path)
        return
    with _translate_write_errors(path), write_atomically(path) as temporary_path:
        write_sheets({name: [frame] for name, frame in tables.items()}, temporary_path)


def write_chunks(
    frames: FrameChunks, path: Path, layout: WorkbookLayout | None = None, *, bom: bool = True
) -> None:
    """Write `frames` as one table to `path`, with only one chunk in memory at a time.

    A workbook also gets the sheets and title rows of `layout`, which other formats ignore. With
    `bom`, a CSV file starts with a byte-order mark, without which Korean Excel reads it as CP949.
    """
    check_writable(path)
    suffix = path.suffix.lower()
    if "json" not in suffix:
        frames = (frame.drop(RAW_RECORD_COLUMN, strict=False) for frame in frames)
    with _translate_write_errors(path), write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            write_workbook(frames, temporary_path, layout)
        elif suffix == ".csv" and bom:
            _write_delimited(frames, temporary_path, "utf-8-sig")
        else:
            _WRITERS[suffix](frames, temporary_path)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Re-raise write errors in the block as a `MaltuError` whose message starts with `path`."""
    try:
        yield
    except MaltuError as error:
        raise MaltuError(f"{path}: {error}") from None
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or "the disk is full, or the format lacks a type"
        raise MaltuError(f"{path}: it cannot be written ({cause}); choose another output") from None


def _write_delimited(frames: FrameChunks, path: Path, encoding: str = "utf-8") -> None:
    """Write CSV if `path` ends in `.csv`, or else TSV, with formulas escaped."""
    separator = "," if path.suffix.lower() == ".csv" else "\t"
    with path.open("w", encoding=encoding, newline="") as stream:
        for index, frame in enumerate(frames):
            escaped = pl.DataFrame([escape_formulas(to_csv_column(column)) for column in frame])
            escaped.columns = escape_formulas(pl.Series(frame.columns)).fill_null("").to_list()
            stream.write(escaped.write_csv(separator=separator, include_header=index == 0))


def _serialize_records(frame: pl.DataFrame) -> list[str]:
    """Return each row of `frame` as a JSON object. A record read from JSON keeps its exact text."""
    columns = [to_csv_column(column) if column.dtype == pl.Binary else column for column in frame]
    object_columns = [column for column in columns if column.dtype == pl.Object]
    typed_columns = [
        column
        for column in columns
        if column.dtype != pl.Object and column.name != RAW_RECORD_COLUMN
    ]
    # Each group of columns is serialised separately, and the objects of a row are then merged.
    json_groups = []
    if RAW_RECORD_COLUMN in frame.columns:
        json_groups.append(frame[RAW_RECORD_COLUMN].str.strip_chars().to_list())
    elif object_columns:
        names = [column.name for column in object_columns]
        values = [map(apply_number_format, column.to_list()) for column in object_columns]
        rows = zip(*values, strict=True)
        json_groups.append([to_json(dict(zip(names, row, strict=True))) for row in rows])
    if typed_columns:
        json_groups.append(pl.DataFrame(typed_columns).write_ndjson().split("\n")[:-1])
    return [_merge_json_objects(objects) for objects in zip(*json_groups, strict=True)]


def _merge_json_objects(objects: Iterable[str]) -> str:
    """Concatenate the members of the serialised JSON `objects` into one object."""
    members = [text[1:-1].strip() for text in objects]
    return "{" + ",".join(filter(None, members)) + "}"


def _write_json(frames: FrameChunks, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.write("[")
        for index, frame in enumerate(frame for frame in frames if frame.height):
            if index > 0:
                stream.write(",")
            stream.write(",".join(_serialize_records(frame)))
        stream.write("]")


def _write_json_lines(frames: FrameChunks, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        for frame in frames:
            stream.writelines(record + "\n" for record in _serialize_records(frame))


def _write_parquet(frames: FrameChunks, path: Path) -> None:
    """Write a temporary file per chunk and stream them into `path`, since Polars cannot append.

    `Object` columns are stored as text until all chunks show whether one dtype holds their values.
    """
    object_dtypes: dict[str, Any] = defaultdict(lambda: pl.Null)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as directory:
        chunk_paths = []
        for index, frame in enumerate(frames):
            columns = []
            for column in map(escape_column_name, frame):
                if column.dtype == pl.Object:
                    values = map(apply_number_format, column.to_list())
                    dtypes = {object_dtypes[column.name], *map(infer_lossless_dtype, values)}
                    object_dtypes[column.name] = find_lossless_supertype(dtypes)
                    column = to_csv_column(column)
                columns.append(column)
            chunk_paths.append(Path(directory, f"{index}.parquet"))
            pl.DataFrame(columns).write_parquet(chunk_paths[-1], compression="lz4")
        scan = pl.scan_parquet(chunk_paths, glob=False, hive_partitioning=False)
        scan = scan.with_columns(
            _parse_text_column(name, dtype) for name, dtype in object_dtypes.items()
        )
        scan.sink_parquet(path, row_group_size=_PARQUET_ROW_GROUP_SIZE)


def _parse_text_column(name: str, dtype: Any) -> pl.Expr:
    """Return the expression that parses the string column `name` into `dtype`."""
    texts = pl.col(name)
    if dtype in (pl.Object, pl.String, pl.Null):
        return texts
    if dtype.is_temporal():
        return texts.str.strptime(dtype, "%F" if dtype == pl.Date else "%F %T%.f")
    return texts.str.json_decode(pl.Int64 if dtype == pl.Int32 else dtype)


_WRITERS: dict[str, Callable[[FrameChunks, Path], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".txt": _write_delimited,
    ".xlsx": write_workbook,
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
