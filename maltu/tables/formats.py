"""The supported file formats: their detection, and the reader for each."""

import re
from pathlib import Path
from typing import IO, Literal, get_args

from maltu.errors import require
from maltu.tables.chunks import ChunkStore
from maltu.tables.columnar import ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC, read_columnar
from maltu.tables.decoding import read_first_bytes
from maltu.tables.delimited import read_delimited
from maltu.tables.in_memory import InMemoryTable
from maltu.tables.json_records import read_json, read_json_lines
from maltu.tables.options import ReadOptions
from maltu.tables.workbook import SheetStore

TableFormat = Literal[
    "csv", "tsv", "txt", "json", "jsonl", "ndjson", "xlsx", "xls", "parquet", "arrow"
]
SUPPORTED_SUFFIXES = tuple(f".{name}" for name in get_args(TableFormat))
DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
# The first bytes of an XLSX (ZIP) file and of an XLS (OLE2) file.
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLUMNAR_CHUNK_ROW_COUNT = 50_000


def get_format_suffix(path: Path | InMemoryTable) -> str:
    """Return the lower-case suffix of `path`, ignoring `.gz`, or "" for an in-memory table."""
    return Path(path.name.lower().removesuffix(".gz")).suffix if isinstance(path, Path) else ""


def detect_format_suffix(path: Path) -> str:
    """Return the suffix that matches the first bytes of `path`."""
    first_bytes = read_first_bytes(path, 100)
    if first_bytes.startswith(b"PAR1"):
        return ".parquet"
    if first_bytes.startswith((ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC)):
        return ".arrow"
    return ".jsonl" if re.match(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"', first_bytes) else ".txt"


def read_chunks(
    path: Path,
    suffix: str,
    options: ReadOptions,
    spool: IO[bytes] | None,
    keep_original: bool,
    explode_path: str,
) -> tuple[ChunkStore, bool]:
    """Read `path` with the reader for `suffix`; return its chunks and whether it has a header."""
    magic = read_first_bytes(path, 4)
    require(magic, "it is empty")
    if suffix in (".xlsx", ".xls") or magic in _WORKBOOK_MAGICS:
        sheet = SheetStore(path, options)
        return sheet, sheet.has_header
    if suffix in (".parquet", ".arrow"):
        chunk_row_count = _COLUMNAR_CHUNK_ROW_COUNT if spool else None
        return ChunkStore(read_columnar(path, suffix, chunk_row_count), spool), True
    if suffix in (".json", ".jsonl", ".ndjson"):
        if suffix == ".json":
            records = read_json(path, keep_original, explode_path)
        else:
            records = read_json_lines(path, spool, keep_original, explode_path)
        # Rows that were JSON lists have numbered columns, after that of the raw records.
        leading_columns = records.empty_frame.columns[: 2 if keep_original else 1]
        return records, "column_1" not in leading_columns
    frames, has_header, leading_row_count = read_delimited(path, suffix, options)
    chunks = ChunkStore(frames, spool)
    chunks.leading_row_count = leading_row_count
    return chunks, has_header
