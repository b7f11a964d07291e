"""The reader and writer of data files and data frames, shared by every command."""

from maltu.tables.column_inference import NoLabelColumnError
from maltu.tables.multiple_files import TableInput, stream_tables
from maltu.tables.options import ReadOptions
from maltu.tables.rows import TextRows, read_rows
from maltu.tables.table import ChunkedTable, Table, read_table, stream_table
from maltu.tables.writing import check_format_limits, check_writable, write_chunks, write_table

__all__ = [
    "ChunkedTable",
    "NoLabelColumnError",
    "ReadOptions",
    "Table",
    "TableInput",
    "TextRows",
    "check_format_limits",
    "check_writable",
    "read_rows",
    "read_table",
    "stream_table",
    "stream_tables",
    "write_chunks",
    "write_table",
]
