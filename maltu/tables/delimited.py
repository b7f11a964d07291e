"""Block-wise reading of CSV, TSV and plain text files."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from maltu.errors import MaltuError
from maltu.tables import limits
from maltu.tables.decoding import iter_text_blocks
from maltu.tables.dialect import Dialect, detect_dialect, strip_quotes
from maltu.tables.header import (
    build_column_names,
    compute_mode,
    count_filled_cells,
    find_header_rows,
)
from maltu.tables.line_formats import detect_line_reader
from maltu.tables.options import ReadOptions

_SAMPLE_CHARACTERS = 200_000


def read_delimited(
    path: Path, suffix: str, options: ReadOptions
) -> tuple[Iterator[pl.DataFrame], bool, int]:
    """Read a delimited or plain text file lazily.

    Args:
        path: The decompressed file.
        suffix: Its format. With any but `.csv` and `.tsv`, it may be one text per line.
        options: Supplies the requested column names and `header`.

    Returns:
        Chunks of the rows below the header, with string columns; whether there is a header; and
        the number of rows that a spreadsheet program shows above them.
    """
    blocks = iter_text_blocks(path)
    first_block = next(blocks, "\n")
    preamble_line_count = 0
    # The table may have been pasted with its Markdown code fence.
    opening_fence = re.match(r"```\w*\n(?=.)", first_block)
    if opening_fence:
        first_block = _strip_closing_fence(first_block[opening_fence.end() :])
        blocks = map(_strip_closing_fence, blocks)
        preamble_line_count += 1
    separators = "\t,;|"
    # A line that declares the separator to Excel.
    separator_hint = re.match(r'"?sep=([\t,;|])"?\n(?=.)', first_block)
    if separator_hint:
        first_block = first_block[separator_hint.end() :]
        separators = separator_hint[1]
        preamble_line_count += 1
    sample = first_block[: first_block.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    blocks = chain([first_block], blocks)

    may_be_prose = suffix not in (".csv", ".tsv")
    line_reader = detect_line_reader(sample, may_be_prose, options.chat_line_pattern)
    if line_reader:
        return line_reader(blocks), True, 0

    dialect = detect_dialect(sample, separators, may_be_prose, options)
    sample_rows = dialect.parse_sample(sample)
    # In prose, a lone word such as 내용 below the first line is a heading, not a column name.
    header_rows = find_header_rows(sample_rows if dialect.quoting else sample_rows[:1], options)
    body_start = header_rows.stop
    header = sample_rows[header_rows.start] if header_rows else []
    field_counts = [len(row) for row in sample_rows[body_start:] if count_filled_cells(row)]
    if not header and dialect.separator != "\t":
        # With no header to give the field count, any longer row may contain an unquoted comma.
        body_width = min(field_counts, default=0)
    else:
        body_width = compute_mode(field_counts)
    width = max(len(header), body_width, 1)
    if width > limits.MAX_COLUMN_COUNT:
        raise MaltuError(f"it has {width:,} columns, over the limit of {limits.MAX_COLUMN_COUNT:,}")
    names = build_column_names(header, width) if header or width > 1 else ["text"]

    def iter_frames() -> Iterator[pl.DataFrame]:
        parsed_row_count = 0
        for rows in _iter_row_chunks(blocks, dialect):
            body = rows.slice(max(body_start - parsed_row_count, 0))
            parsed_row_count += len(rows)
            row_offset = preamble_line_count + parsed_row_count - len(body)
            _reject_extra_fields(body, row_offset, len(header) or width, width, dialect)
            columns = {
                name: body.list.get(index, null_on_oob=True) for index, name in enumerate(names)
            }
            yield pl.DataFrame(columns).fill_null("")

    # Excel does not show the separator hint.
    return iter_frames(), bool(header_rows), body_start + bool(opening_fence)


def _strip_closing_fence(block: str) -> str:
    """Remove a Markdown code fence from the end of `block`."""
    return re.sub(r"(?m)^``` *\n\s*\Z", "", block) or "\n"


def _iter_row_chunks(blocks: Iterable[str], dialect: Dialect) -> Iterator[pl.Series]:
    """Yield the rows of each of `blocks`, deferring those that the next block could change."""
    pending_text = ""
    for block in blocks:
        if pending_text:
            fields = dialect.split_fields(pending_text)
            complete_fields = fields[: _find_first_incomplete_field(fields, dialect)]
            row_end_indices = complete_fields.str.ends_with("\n").arg_true()
            if len(row_end_indices):
                split_index = row_end_indices[-1] + 1
                yield dialect.group_into_rows(fields[:split_index])
                pending_text = fields[split_index:].str.join().item()
        pending_text += block
    # Newlines after the last row of a table are not rows; in a single column they are.
    if dialect.separator != "\n":
        pending_text = pending_text.rstrip("\n") + "\n"
    yield dialect.group_into_rows(dialect.split_fields(pending_text))


def _find_first_incomplete_field(fields: pl.Series, dialect: Dialect) -> int:
    """Return the index of the field with an unclosed quote, or else of the last non-empty one."""
    indices = (fields != "\n").arg_true().tail(1)
    if dialect.quoting:
        # Any later quote that is not doubled would have closed an open one, or shown it to be text.
        last_quote_index = fields.str.contains(r'(?:^|[^"])(?:"")*"[^"]').arg_true().tail(1)
        if fields.gather(last_quote_index).str.contains(r'^ *"(?:[^"]|"")*$').any():
            indices = last_quote_index
    remaining_characters = fields.str.len_chars().cum_sum(reverse=True)
    lookahead_start = int((remaining_characters > limits.MAX_LOOKAHEAD_CHARACTERS).sum()) - 1
    return max(indices[0] if len(indices) else 0, lookahead_start)


def _reject_extra_fields(
    rows: pl.Series, row_offset: int, header_width: int, width: int, dialect: Dialect
) -> None:
    """Raise for a row with too many fields, since it is unknown which separator is part of a text.

    Args:
        rows: One list of fields per row.
        row_offset: The number of rows in the file before `rows`, for the message.
        header_width: The number of named columns, or `width` if there is no header.
        width: The number of columns in the table.
        dialect: Supplies the separator.
    """
    long_indices = (rows.list.len() > header_width).arg_true()
    long_rows = rows.gather(long_indices)
    # An empty last field hides a shifted row, but people leave tabs at line ends and not in texts.
    may_be_shifted = (long_rows.list.len() > width) & (dialect.separator != "\t")
    has_extra_content = _has_content(long_rows.list.slice(header_width))
    is_invalid = has_extra_content | (may_be_shifted & _has_content(long_rows))
    if is_invalid.any():
        index = long_indices.filter(is_invalid)[0]
        raise MaltuError(
            f"row {row_offset + index + 1:,} ({dialect.separator.join(rows[index])[:40]!r}) has"
            f" {len(rows[index])} fields where the table has {header_width}; put double quotes"
            f" around a text that contains {dialect.separator!r}"
        )


def _has_content(rows: pl.Series) -> pl.Series:
    """Return, for each list of fields in `rows`, whether any is not blank."""
    return rows.list.join("").str.contains(r"\S")


def is_quoted_twice(text_chunks: Iterable[pl.Series]) -> bool:
    """Return whether the texts in `text_chunks` are still CSV-quoted after parsing.

    NSMC was saved as CSV twice, which shows in every one of its texts that contains a quote.
    """
    has_quotes = False
    for texts in text_chunks:
        quoted_texts = texts.filter(texts.str.contains('"', literal=True))
        is_csv_quoted = quoted_texts.str.contains(r'^"(?:[^"]*"")+[^"]*"$')
        if not (is_csv_quoted & quoted_texts.str.contains(r"\w")).all():
            return False
        has_quotes |= len(quoted_texts) > 0
    return has_quotes


def strip_second_quoting(texts: pl.Series) -> pl.Series:
    """Return `texts`, for which `is_quoted_twice` is true, without their remaining CSV quoting."""
    quoted_indices = texts.str.contains('"', literal=True).arg_true()
    return texts.clone().scatter(quoted_indices, strip_quotes(texts.gather(quoted_indices)))
