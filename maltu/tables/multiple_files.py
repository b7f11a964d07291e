"""Streaming of a command's input, which is one table or several files, as one unlabelled table."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import polars as pl

from maltu.errors import MaltuError, require
from maltu.labels import find_unused_suffix
from maltu.tables.chunks import ChunkStore, cast_to_schema
from maltu.tables.column_names import format_names, match_name, normalise_name
from maltu.tables.contexts import to_context_strings
from maltu.tables.directories import list_directory
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.formats import get_format_suffix
from maltu.tables.in_memory import FrameLike, to_table_source
from maltu.tables.options import ReadOptions
from maltu.tables.prediction_columns import is_maltu_output
from maltu.tables.table import ChunkedTable, stream_table
from maltu.tables.values import RAW_RECORD_COLUMN, build_object_column

logger = logging.getLogger("maltu")

# The column that names each row's file.
FILE_COLUMN = "file"
# The columns by which an output of `summarise` is recognised.
_SHARE_COLUMNS = {"label", "share", "low", "high"}

# A file, a directory, a list of those, or a data frame.
TableInput = str | Path | Sequence[str | Path] | FrameLike


class ConcatenatedTable(ChunkedTable):
    """The rows of several files, with the union of their columns and then `FILE_COLUMN`.

    Columns are matched by name, ignoring case and spacing. Each file's own text column and context
    column take the names of the first file's.

    Args:
        tables: The table of each file, by the value that its rows get in `FILE_COLUMN`.
    """

    def __init__(self, tables: dict[str, ChunkedTable]) -> None:
        # The inferred roles of the columns are those of the first file that has rows.
        ordered_tables = sorted(tables.values(), key=lambda table: not table.height)
        vars(self).update(vars(ordered_tables[0]))
        self._tables = {name: table for name, table in tables.items() if table.height} or tables
        self.height = sum(table.height for table in ordered_tables)
        self.sources = [source for table in tables.values() for source in table.sources]
        self.name = format_names(list(tables), 3)

        # Maps each normalised column name to its first spelling.
        self._spellings: dict[str, str] = {}
        empty_frames = [
            self._align_chunk(table.empty_frame, table) for table in self._tables.values()
        ]
        empty_frame = ChunkStore(empty_frames).empty_frame
        self._file_column = FILE_COLUMN + find_unused_suffix([FILE_COLUMN], empty_frame)
        self.empty_frame = self._add_file_column(empty_frame, "")
        self.columns = self.empty_frame.columns

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for name, table in self._tables.items():
            for frame in table:
                aligned = cast_to_schema(self._align_chunk(frame, table), self.empty_frame.schema)
                yield self._add_file_column(aligned, name)

    def iter_original_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the same chunks with every value as it was in its file, for `write_chunks`."""
        schema = self.get_original_schema()
        for name, table in self._tables.items():
            for chunk in table.iter_original_chunks():
                frame = self._rename_columns(chunk, table)
                columns = [_build_column(frame, column, dtype) for column, dtype in schema.items()]
                yield self._add_file_column(pl.DataFrame(columns), name)

    def get_original_schema(self) -> dict[str, Any]:
        """Return the dtypes of the original chunks: `Object` where the files disagree."""
        schema: dict[str, Any] = {}
        for table in self._tables.values():
            frame = self._rename_columns(pl.DataFrame(schema=table.get_original_schema()), table)
            for name, dtype in frame.schema.items():
                schema[name] = dtype if schema.get(name, dtype) == dtype else pl.Object
        return schema | {self._file_column: pl.String}

    def read_workbook_layout(self) -> None:
        """Return None: the other sheets and the titles of the workbooks are not merged."""

    def _align_chunk(self, frame: pl.DataFrame, table: ChunkedTable) -> pl.DataFrame:
        """Rename `frame`, and put its texts and contexts in this table's columns for them."""
        columns = [frame[table.text_column].alias(self.text_column)]
        if self.context_column and table.context_column:
            contexts = to_context_strings(frame[table.context_column])
            columns.append(contexts.alias(self.context_column))
        return self._rename_columns(frame, table).with_columns(columns)

    def _rename_columns(self, frame: pl.DataFrame, table: ChunkedTable) -> pl.DataFrame:
        """Give the columns of `frame`, a chunk of `table`, their names in this table."""
        columns: dict[str, pl.Series] = {}
        existing_names = set(frame.columns)
        new_names = {table.context_column: self.context_column, table.text_column: self.text_column}
        for column in frame.drop(RAW_RECORD_COLUMN, strict=False):
            name = new_names.get(column.name) or column.name
            name = self._spellings.setdefault(normalise_name(name), name)
            is_taken = name in existing_names or name in columns
            columns[column.name if is_taken else name] = column
        return pl.DataFrame(columns)

    def _add_file_column(self, frame: pl.DataFrame, name: str) -> pl.DataFrame:
        return frame.with_columns(pl.lit(name).alias(self._file_column))


@contextmanager
def stream_tables(
    inputs: TableInput | IO[bytes],
    options: ReadOptions,
    suffix: str | None = None,
    reserved_columns: Sequence[str] = (),
) -> Iterator[ChunkedTable]:
    """Read and validate all `inputs` into a temporary file, and yield them as one table.

    A directory or several files give a `ConcatenatedTable`. A file is read once, however often it
    is named. In a directory, the outputs of `classify`, `review` and `summarise` are skipped unless
    it holds nothing else.

    Args:
        inputs: A `TableInput`, or the binary stream of standard input.
        options: How to read each file.
        suffix: The format of every file, such as `.csv`. By default, each file's own.
        reserved_columns: Columns with another use, which every file must have.
    """
    items: list[Any] = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    require(items, "the list of input files is empty")
    sources: list[Any] = [
        item if hasattr(item, "readinto") else to_table_source(item) for item in items
    ]
    if len(sources) == 1 and not (isinstance(sources[0], Path) and sources[0].is_dir()):
        with stream_table(sources[0], options, suffix, reserved_columns) as table:
            yield table
        return
    require(
        all(isinstance(source, Path) for source in sources),
        "several inputs must all be files or directories; concatenate data frames first",
    )
    # One spool for all files, since a directory can exceed the limit on open files.
    with tempfile.TemporaryFile() as spool:

        def read_file(path: Path) -> ChunkedTable:
            with prefix_errors_with_path(path):
                file_suffix = suffix or get_format_suffix(path)
                return ChunkedTable(
                    path, file_suffix, options, spool=spool, reserved_columns=reserved_columns
                )

        tables: dict[Path, tuple[str, ChunkedTable]] = {}
        for source in sources:
            if not source.is_dir():
                tables.setdefault(source.resolve(), (str(source), read_file(source)))
                continue
            paths = list_directory(source, options)
            for path, table in _read_input_files(paths, read_file):
                name = path.relative_to(source) if len(sources) == 1 else path
                tables.setdefault(path.resolve(), (name.as_posix(), table))
        concatenated = ConcatenatedTable(dict(tables.values()))
        _require_columns(concatenated, (table for _, table in tables.values()), reserved_columns)
        logger.info("Read %s rows from %s.", f"{concatenated.height:,}", concatenated.name)
        yield concatenated


def _read_input_files(
    paths: list[Path], read_file: Callable[[Path], ChunkedTable]
) -> Iterable[tuple[Path, ChunkedTable]]:
    """Apply `read_file` to a directory's `paths`, except Maltu's outputs; pair path and table."""
    tables = {}
    for path in paths:
        try:
            table = read_file(path)
        except MaltuError:
            if not _is_share_table(path):
                raise
        else:
            if not _SHARE_COLUMNS.issubset(table.columns):
                tables[path] = table
    file_names = {path.name for path in paths}
    unclassified_tables = {
        path: table
        for path, table in tables.items()
        if not is_maltu_output(table.empty_frame) and not _is_copied_from(table, file_names)
    }
    tables = unclassified_tables or tables
    skipped_names = format_names([path.name for path in paths if path not in tables], 5)
    require(tables, f"the directory holds only outputs of summarise: {skipped_names}")
    if skipped_names:
        logger.warning("Skipped Maltu's own output: %s. Name a file to read it.", skipped_names)
    return tables.items()


def _is_copied_from(table: ChunkedTable, file_names: set[str]) -> bool:
    """Return whether `FILE_COLUMN` of `table` names others of `file_names`, as in a sample."""
    if FILE_COLUMN not in table.columns or not table.height:
        return False
    names = {Path(str(value)).name for value in next(iter(table))[FILE_COLUMN].unique()}
    return names <= file_names - {Path(table.name).name}


def _is_share_table(path: Path) -> bool:
    """Return whether `summarise` wrote `path`, which has no texts and may have more sheets."""
    options = ReadOptions(text_column="share", sheet="1")
    with suppress(MaltuError), stream_table(path, options) as table:
        return _SHARE_COLUMNS.issubset(table.columns)
    return False


def _require_columns(
    concatenated: ConcatenatedTable, tables: Iterable[ChunkedTable], names: Sequence[str]
) -> None:
    """Raise if one of `tables` has rows, and lacks one of `names` that `concatenated` has."""
    matches = (match_name(name, concatenated.columns) for name in names)
    required_names = [name for name in matches if name in concatenated.columns[:-1]]
    for table in tables:
        existing_names = set(map(normalise_name, table.columns))
        for name in filter(None, required_names):
            require(
                not table.height or normalise_name(name) in existing_names,
                f"{table.name}: it has no column {name!r}, which the other files have",
            )


def _build_column(frame: pl.DataFrame, name: str, dtype: Any) -> pl.Series:
    """Return the column `name` of `frame` as its own `dtype` or `Object`; nulls if it is absent."""
    if name in frame and frame[name].dtype == dtype:
        return frame[name]
    cells = frame[name].to_list() if name in frame else [None] * frame.height
    return build_object_column(name, cells) if dtype == pl.Object else pl.Series(name, cells, dtype)
