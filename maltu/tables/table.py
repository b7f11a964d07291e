"""Reading of one file, in any format, as a table with identified text and label columns."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from maltu.errors import MaltuError, Message, require
from maltu.tables import limits
from maltu.tables.chunks import ChunkStore
from maltu.tables.column_inference import select_label_columns, select_text_column
from maltu.tables.column_names import get_text_tier, match_name
from maltu.tables.contexts import attach_contexts, select_context_column, to_context_strings
from maltu.tables.decoding import decompress_if_gzipped
from maltu.tables.delimited import is_quoted_twice, strip_second_quoting
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.flattening import combine_columns, flatten_columns
from maltu.tables.formats import (
    DELIMITED_SUFFIXES,
    detect_format_suffix,
    get_format_suffix,
    read_chunks,
)
from maltu.tables.formulas import ESCAPE_MARKER_COLUMN, has_escaped_formulas, unescape_formulas
from maltu.tables.header import SAMPLE_ROW_COUNT
from maltu.tables.in_memory import InMemoryTable
from maltu.tables.json_records import RecordStore
from maltu.tables.options import ReadOptions
from maltu.tables.prediction_columns import (
    SHEET_LABEL_COLUMN,
    drop_prediction_columns,
    is_labelling_sheet,
    is_maltu_output,
    read_sheet_setting,
)
from maltu.tables.unused_columns import describe_unused_text_columns
from maltu.tables.values import RAW_RECORD_COLUMN, escape_column_name
from maltu.tables.workbook import SheetStore
from maltu.tables.workbook_writing import WorkbookLayout
from maltu.text import normalise_texts

logger = logging.getLogger("maltu")


@dataclass(frozen=True)
class Table:
    """Every column of a file, and every row below its header, in order.

    Attributes:
        frame: The rows, with nested values as flat columns.
        text_column: The name of the text column.
        label_columns: The names of the label columns; empty unless the file was read as labelled.
        has_header: Whether the file names its columns.
        file_row_counts: The number of rows from each file; small text files share one table.
        original_frame: Every value as it was in the file, for `write_table`, if it was requested.
        workbook_layout: With `original_frame`, the other sheets and the titles of a workbook.
        unused_columns_note: Names the other columns of texts, if the text column was inferred.
        context_column: The name of the context column, if one was read.
        leading_row_count: The rows that a spreadsheet program shows above the first of `frame`.
    """

    frame: pl.DataFrame
    text_column: str
    label_columns: list[str]
    has_header: bool
    file_row_counts: tuple[int, ...]
    original_frame: pl.DataFrame | None = None
    workbook_layout: WorkbookLayout | None = None
    unused_columns_note: Message | None = None
    context_column: str | None = None
    leading_row_count: int = 0

    def read_texts(self) -> pl.Series:
        """Return the normalised text of each row, paired with its context if it has one."""
        texts = normalise_texts(self.frame[self.text_column])
        return attach_contexts(texts, self.frame, self.context_column)


class ChunkedTable:
    """A table that is read and validated to its end, and then iterated as chunks of flat columns.

    Args:
        source: A file or an in-memory table.
        suffix: The file's format, such as `.csv`, or None to detect it from the content.
        options: How to read the table.
        labelled: Whether to look for label columns.
        spool: An open temporary file to store the chunks in, instead of memory.
        keep_original: Whether `iter_original_chunks` will be called.
        reserved_columns: Columns with another use, which hold the texts only if their name says so.

    Attributes:
        columns: The names of all flat columns.
        empty_frame: A frame with those columns and no rows.
        height: The number of rows. It is 0 for a file that has only a header.
        sources: The files or the in-memory table that the rows are from.
        name: Names the input in messages.
        text_column, context_column, label_columns, has_header, unused_columns_note: As in `Table`.
    """

    def __init__(
        self,
        source: Path | InMemoryTable,
        suffix: str | None,
        options: ReadOptions,
        *,
        labelled: bool = False,
        spool: IO[bytes] | None = None,
        keep_original: bool = True,
        reserved_columns: Sequence[str] = (),
    ) -> None:
        if not labelled:
            # A label flag meant for another file must not make plain text parse as a table.
            options = replace(options, label_column=None)
        self._original_frame = source.original_frame if isinstance(source, InMemoryTable) else None
        sample = self._load_chunks(source, suffix, options, spool, keep_original)
        self.sources, self.name = [source], str(source)
        require(self.height or not labelled, "it has no rows")
        self.context_column = select_context_column(sample, options)
        text_column = _infer_text_column(sample, options, reserved_columns, self.context_column)
        self.text_column = text_column
        is_list_of_texts = "." in text_column and sample[text_column].dtype.is_nested()
        if is_list_of_texts and isinstance(self._chunks, RecordStore):
            # Read the file again, with one row for each text.
            sample = self._load_chunks(source, suffix, options, spool, keep_original, text_column)
            self.context_column = select_context_column(sample, options)
        self.columns, self.empty_frame = sample.columns, sample.clear()
        if text_column not in sample or sample[text_column].dtype.is_nested():
            cause = f"the column {text_column!r} holds lists or objects, not texts"
            raise MaltuError(
                Message(cause, "; choose another with ", options.get_flag("text_column"))
            )
        # Iteration reads this flag, so it must exist before it is computed.
        self._is_quoted_twice = False
        if self._is_delimited:
            self._is_quoted_twice = is_quoted_twice(frame[text_column] for frame in self)
        self.label_columns = self._infer_label_columns(sample, options) if labelled else []
        for role, names in {"text": [text_column], "label": self.label_columns}.items():
            cause = f"{self.context_column!r} is the {role} column; give "
            require(
                self.context_column not in names,
                Message(cause, options.get_flag("context_column"), " another"),
            )
        _check_text_lengths((frame[text_column] for frame in self), "text", labelled)
        if self.context_column:
            contexts = (to_context_strings(frame[self.context_column]) for frame in self)
            _check_text_lengths(contexts, "context", labelled)
        self.unused_columns_note = None
        if options.text_column is None:
            requested_names = filter(
                None, [*reserved_columns, options.group_column, self.context_column]
            )
            used_columns = [match_name(name, self.columns) or name for name in requested_names]
            self.unused_columns_note = describe_unused_text_columns(
                sample, text_column, [*used_columns, *self.label_columns], options
            )
        if self.unused_columns_note:
            logger.warning("%s", self.unused_columns_note)

    def _load_chunks(
        self,
        source: Path | InMemoryTable,
        suffix: str | None,
        options: ReadOptions,
        spool: IO[bytes] | None,
        keep_original: bool,
        explode_path: str = "",
    ) -> pl.DataFrame:
        """Read `source` into this table's chunks, and return a flat sample of its rows."""
        if isinstance(source, InMemoryTable):
            self._chunks, self.has_header = ChunkStore([source.frame]), True
        elif not source.is_file():
            raise MaltuError("it is a directory, not a file" if source.is_dir() else "no such file")
        else:
            with decompress_if_gzipped(source) as path:
                if suffix is None:
                    suffix = detect_format_suffix(path)
                self._chunks, self.has_header = read_chunks(
                    path, suffix, options, spool, keep_original, explode_path
                )
        # A workbook may have a `.csv` suffix, so the type of the store is checked too.
        self._is_delimited = suffix in DELIMITED_SUFFIXES and type(self._chunks) is ChunkStore
        empty_frame = self._chunks.empty_frame
        self._has_escaped_formulas = (
            self._is_delimited
            and (ESCAPE_MARKER_COLUMN in empty_frame or is_maltu_output(empty_frame))
            and has_escaped_formulas(self._chunks)
        )
        self.height, self.leading_row_count = self._chunks.height, self._chunks.leading_row_count
        require(self._flatten_chunk(empty_frame).width, "it has no rows")
        return self._flatten_chunk(self._chunks.sample_rows(SAMPLE_ROW_COUNT))

    def _infer_label_columns(self, sample: pl.DataFrame, options: ReadOptions) -> list[str]:
        """Select the label columns, ignoring Maltu's predictions unless they are requested."""
        if not options.label_column and is_labelling_sheet(sample):
            options = replace(options, label_column=SHEET_LABEL_COLUMN)
        input_sample = drop_prediction_columns(sample)
        if not options.label_column and self.text_column in input_sample:
            sample = input_sample
        if not options.label_column and self.context_column not in (None, self.text_column):
            sample = sample.drop(str(self.context_column), strict=False)
        # `classify` numbers the columns of a file that had no header.
        has_column_names = self.has_header and input_sample.columns[:2] != ["column_1", "column_2"]
        return select_label_columns(sample, self.text_column, has_column_names, options)

    def _flatten_chunk(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Flatten a stored `chunk`, and undo the formula escaping of a file that Maltu wrote."""
        internal_names = (RAW_RECORD_COLUMN, ESCAPE_MARKER_COLUMN)
        columns = flatten_columns(column for column in chunk if column.name not in internal_names)
        if self._has_escaped_formulas:
            columns = (
                unescape_formulas(column).alias(unescape_formulas(pl.Series([column.name]))[0])
                for column in columns
            )
        return combine_columns(map(escape_column_name, columns))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for frame in map(self._flatten_chunk, self._chunks):
            texts = frame[self.text_column].cast(pl.String)
            if self._is_quoted_twice:
                texts = strip_second_quoting(texts)
            yield frame.with_columns(texts)

    def read_texts(self, chunk: pl.DataFrame) -> pl.Series:
        """Return the normalised texts of `chunk`, paired with their contexts if they have any."""
        texts = normalise_texts(chunk[self.text_column].cast(pl.String))
        return attach_contexts(texts, chunk, self.context_column)

    def iter_original_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the same chunks with every value as it was in the input, for `write_chunks`."""
        if self._original_frame is not None:
            return iter([self._original_frame])
        return iter(self) if self._is_delimited else self._chunks.iter_original_chunks()

    def get_original_schema(self) -> dict[str, Any]:
        """Return the dtype of each column of `iter_original_chunks`."""
        if self._original_frame is not None:
            return dict(self._original_frame.schema)
        if self._is_delimited:
            return dict(self.empty_frame.schema)
        return self._chunks.get_original_schema()

    def read_workbook_layout(self) -> WorkbookLayout | None:
        """Return what surrounds the table, for `write_chunks`, or None if it is no workbook."""
        return self._chunks.read_layout() if isinstance(self._chunks, SheetStore) else None


def read_table(
    path: Path | InMemoryTable,
    options: ReadOptions,
    *,
    labelled: bool = False,
    keep_original: bool = False,
) -> Table:
    """Read one table into memory.

    Args:
        path: A file or an in-memory table.
        options: How to read it.
        labelled: Whether to look for label columns.
        keep_original: Whether to fill `Table.original_frame`.
    """
    with prefix_errors_with_path(path):
        table = ChunkedTable(
            path, get_format_suffix(path), options, labelled=labelled, keep_original=keep_original
        )
        require(table.height, "it has no rows")
        original_frame = pl.concat(table.iter_original_chunks()) if keep_original else None
        return Table(
            pl.concat(table),
            table.text_column,
            table.label_columns,
            table.has_header,
            (table.height,),
            original_frame,
            table.read_workbook_layout() if keep_original else None,
            table.unused_columns_note,
            table.context_column,
            table.leading_row_count,
        )


@contextmanager
def stream_table(
    source: Path | InMemoryTable | IO[bytes],
    options: ReadOptions,
    suffix: str | None = None,
    reserved_columns: Sequence[str] = (),
) -> Iterator[ChunkedTable]:
    """Read an unlabelled table into a temporary file instead of memory, and yield it.

    Args:
        source: A file, an in-memory table, or the binary stream of standard input.
        options: How to read it.
        suffix: Its format, such as `.csv`. Defaults to a file's suffix or a stream's content.
        reserved_columns: Columns with another use, which hold the texts only if their name says so.
    """
    with tempfile.TemporaryFile() as spool:
        if isinstance(source, Path | InMemoryTable):
            with prefix_errors_with_path(source):
                suffix = suffix or get_format_suffix(source)
                table = ChunkedTable(
                    source, suffix, options, spool=spool, reserved_columns=reserved_columns
                )
        else:
            with (
                prefix_errors_with_path("standard input"),
                tempfile.TemporaryDirectory() as directory,
            ):
                path = Path(directory, "input")
                with path.open("wb") as target:
                    shutil.copyfileobj(source, target)
                table = ChunkedTable(
                    path, suffix, options, spool=spool, reserved_columns=reserved_columns
                )
                table.name = "standard input"
        yield table


def _infer_text_column(
    sample: pl.DataFrame,
    options: ReadOptions,
    reserved_columns: Sequence[str],
    context_column: str | None,
) -> str:
    """Select the text column, ignoring predictions and columns with another use by default."""
    input_sample = drop_prediction_columns(sample)
    *other_names, last_name = input_sample.columns
    if input_sample.width < sample.width and last_name.partition(".")[0] in other_names:
        # `classify` copied a nested text into this column, which is named by its dotted path.
        options = replace(options, text_column=options.text_column or last_name)
    if not options.text_column and is_labelling_sheet(sample):
        options = replace(options, text_column=read_sheet_setting(sample, "text_column"))
    if not options.text_column:
        matches = [match_name(name, input_sample.columns) for name in reserved_columns]
        excluded_names = {name for name in matches if name and get_text_tier(name) is None}
        sample = input_sample.drop(filter(None, {*excluded_names, context_column}), strict=False)
    require(sample.width, "it has no other column, which could hold the texts")
    if sample.is_empty() and not options.text_column:
        # With no values to infer from, any column will do.
        return next(filter(lambda name: get_text_tier(name) is not None, sample.columns), last_name)
    return select_text_column(sample, options)


def _check_text_lengths(text_chunks: Iterable[pl.Series], role: str, labelled: bool) -> None:
    """Raise for a text or context (`role`) over the length limit, which is lower if `labelled`."""
    max_length = limits.MAX_LABELLED_TEXT_CHARACTERS if labelled else limits.MAX_DOCUMENT_CHARACTERS
    row_offset = 0
    for texts in text_chunks:
        long_indices = (texts.str.len_chars() > max_length).arg_true()
        if len(long_indices):
            index = long_indices[0]
            raise MaltuError(
                f"{role} {row_offset + index + 1:,} has {len(texts[index]):,} characters, over the"
                f" limit of {max_length:,}; split or remove it"
            )
        row_offset += len(texts)
