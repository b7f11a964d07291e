"""Batched reading of small plain text files, for data sets that have a file for each text.

`read_table` spends milliseconds on inferring each file's dialect and columns. A file that can only
be one text per line needs no inference, so consecutive such files are read as one table.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

import polars as pl

from maltu.errors import MaltuError, require
from maltu.tables import limits
from maltu.tables.column_names import count_named_roles
from maltu.tables.decoding import iter_text_blocks
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.header import count_filled_cells
from maltu.tables.in_memory import InMemoryTable
from maltu.tables.line_formats import detect_line_reader
from maltu.tables.options import ReadOptions
from maltu.tables.table import Table, read_table

# Below every limit on the length of a text.
_MAX_FILE_BYTES = 50_000
# Each file is one text if there are this many files, and most of a sample have few lines.
_MIN_DOCUMENTS_PER_LABEL = 5
_MAX_DOCUMENT_LINE_COUNT = 10
_SAMPLE_FILE_COUNT = 50
# A tab, a Markdown code fence, Excel's separator hint, or a line with CSV quoting.
_TABLE_SYNTAX_PATTERN = re.compile(r'\t|\A(?:```|"?sep=)|^".*""', re.MULTILINE)
# A character that may separate a text from its label. A comma before a space is punctuation.
_LABEL_SEPARATOR_PATTERN = re.compile(r"[;|]|,\S")


def iter_unlabelled_tables(
    files: Iterable[Path | InMemoryTable], options: ReadOptions
) -> Iterator[Table]:
    """Yield the rows of `files` in order, with one table for consecutive plain text files."""
    entries = ((file, _read_plain_lines(file, options)) for file in files)
    for is_plain, group in groupby(entries, key=lambda entry: bool(entry[1])):
        if is_plain:
            lines_by_file = [lines for _, lines in group]
            frame = pl.DataFrame({"text": list(chain.from_iterable(lines_by_file))})
            row_counts = tuple(map(len, lines_by_file))
            yield Table(frame, "text", [], has_header=False, file_row_counts=row_counts)
        else:
            yield from (read_table(file, options) for file, _ in group)


def is_file_per_text(paths: Sequence[Path], label_count: int, options: ReadOptions) -> bool:
    """Return whether `paths` are many short text files per label, as opposed to lists of texts."""
    if len(paths) < _MIN_DOCUMENTS_PER_LABEL * label_count:
        return False
    if any(path.suffix.lower() != ".txt" for path in paths):
        return False
    sample = paths[:: math.ceil(len(paths) / _SAMPLE_FILE_COUNT)]
    line_counts = [count_filled_cells(_read_plain_lines(path, options)) for path in sample]
    return 2 * sum(0 < count <= _MAX_DOCUMENT_LINE_COUNT for count in line_counts) > len(sample)


def read_documents(paths: Sequence[Path]) -> Table:
    """Return a table with the whole content of each of the text files `paths` as one row."""
    max_length = limits.MAX_LABELLED_TEXT_CHARACTERS
    texts = []
    for path in paths:
        with prefix_errors_with_path(path):
            texts.append("".join(iter_text_blocks(path)))
            require(
                len(texts[-1]) <= max_length,
                f"it has over {max_length:,} characters, the limit for a text; split or remove it",
            )
    frame = pl.DataFrame({"text": texts})
    return Table(frame, "text", [], has_header=False, file_row_counts=(1,) * len(paths))


def _read_plain_lines(file: Path | InMemoryTable, options: ReadOptions) -> list[str]:
    """Return the lines of `file`, or none if `read_table` might read it in any other way."""
    if options.text_column is not None or options.header or options.needs_context:
        return []
    if not isinstance(file, Path) or file.suffix.lower() != ".txt" or not file.is_file():
        return []
    if not 0 < file.stat().st_size <= _MAX_FILE_BYTES:
        return []
    # A gzip file or a workbook may have this suffix, and `read_table` reports any decoding error.
    try:
        with prefix_errors_with_path(file):
            content = "".join(iter_text_blocks(file))
    except MaltuError:
        return []
    if _TABLE_SYNTAX_PATTERN.search(content) or detect_line_reader(content, may_be_prose=True):
        return []
    lines = content[:-1].split("\n")
    separated_count = sum(bool(_LABEL_SEPARATOR_PATTERN.search(line)) for line in lines)
    if separated_count > 1 or any(_has_column_name(line, options) for line in lines):
        return []
    return lines if content.strip() else []


def _has_column_name(line: str, options: ReadOptions) -> bool:
    """Return whether `line` could be a header, with any separator."""
    return count_named_roles(re.split(r'[,;|"]', line), options) > 0
