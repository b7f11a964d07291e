"""The dialect of a delimited text file: its detection, and the splitting of text into rows.

Polars' CSV reader takes every quote as CSV quoting or none, and review dumps mix the two. So
fields are split by one regular expression, in which a quote opens a quoted field only if a
matching one closes it, just before a separator or a line end.
"""

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from maltu.tables.column_names import EMOTION_LABEL_PATTERN
from maltu.tables.header import (
    SAMPLE_ROW_COUNT,
    Grid,
    compute_mode,
    count_filled_cells,
    find_named_header,
)
from maltu.tables.options import ReadOptions
from maltu.text import normalise_texts

LabelPosition = Literal["first", "last"]

_QUOTED_FIELD = r' *"(?:[^"]|"")*" *'
_LABEL_WORD = r"([a-zA-Z가-힣][\w/-]{0,19}|-?\d{1,3})"


@dataclass(frozen=True)
class Dialect:
    """The rules that split a delimited file into fields.

    Attributes:
        separator: The field separator. A newline means that each row is one field.
        quoting: Whether a field may be enclosed in double quotes.
        width: The expected number of fields in a row.
        label_position: For `label;text` or `text;label` lines, the label's position. A line is
            then split once, so that the text may contain the separator.
    """

    separator: str = "\n"
    quoting: bool = True
    width: int = 2
    label_position: LabelPosition | None = None

    def split_fields(self, text: str) -> pl.Series:
        """Return the raw fields of `text`, each with the separator or newline that follows it."""
        return pl.Series([text]).str.extract_all(self._build_field_pattern())[0]

    def _build_field_pattern(self) -> str:
        """Return the regular expression for one field and its terminator."""
        separator = self.separator
        unquoted = rf"[^{separator}\n]*"
        if self.label_position == "first":
            return rf"(?m:^){unquoted}[{separator}]|[^\n]*\n"
        if self.label_position == "last":
            return rf"[^\n]*[{separator}]|{unquoted}\n"
        quoted = _QUOTED_FIELD
        if separator == "\t":
            # Stray quotes on two lines must not join them, so a field that spans lines has
            # fewer tabs than a row.
            segment = r'(?:[^"\t]|"")*'
            max_tabs = min(max(self.width - 2, 0), 20)
            quoted = rf' *"(?:(?:[^"\n]|"")*|{segment}(?:\t{segment}){{0,{max_tabs}}})" *'
        field = f"(?:{quoted}|{unquoted})" if self.quoting else unquoted
        return rf"{field}[{separator}\n]"

    def group_into_rows(self, fields: pl.Series) -> pl.Series:
        """Return the unquoted values of `fields` (from `split_fields`) as one list per row."""
        values = fields.str.head(-1)
        if self.quoting:
            quoted_indices = values.str.contains(f"^{_QUOTED_FIELD}$").arg_true()
            quoted_values = values.gather(quoted_indices).str.strip_chars(" ")
            values.scatter(quoted_indices, strip_quotes(quoted_values))
        row_indices = fields.str.ends_with("\n").shift(fill_value=False).cum_sum().set_sorted()
        frame = pl.DataFrame({"row": row_indices, "values": values})
        return frame.group_by("row", maintain_order=True).agg("values")["values"]

    def parse_sample(self, text: str) -> Grid:
        """Return the first `SAMPLE_ROW_COUNT` rows of `text`."""
        return self.group_into_rows(self.split_fields(text)).head(SAMPLE_ROW_COUNT).to_list()


def strip_quotes(values: pl.Series) -> pl.Series:
    """Remove the enclosing quotes of each of `values`, and unescape its doubled quotes."""
    return values.str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)


def detect_dialect(
    sample: str, separators: str, may_be_prose: bool, options: ReadOptions
) -> Dialect:
    """Return the dialect that reveals a header or, failing that, splits the most rows.

    Args:
        sample: Whole lines from the start of the file.
        separators: The candidate separators, in order of priority.
        may_be_prose: Whether the file's suffix allows plain text, with one text per line.
        options: Supplies the requested column names.
    """
    headerless_separators = separators
    names_column = options.label_column or options.text_column or options.context_column
    if may_be_prose and not (names_column or options.header):
        # Sentences contain commas, so only a header shows that those are separators.
        headerless_separators = "\t"
    split_fractions: dict[Dialect, float] = {}
    for separator in separators:
        rows = Dialect(separator).parse_sample(sample)
        header_index = find_named_header(rows, options)
        body_start = 0 if header_index is None else header_index + 1
        header_width = 0 if header_index is None else len(rows[header_index])
        body = [row for row in rows[body_start:] if count_filled_cells(row)]
        width = compute_mode([len(row) for row in body])
        # Only filled fields count, because prose is often indented with a tab.
        split_fraction = sum(count_filled_cells(row) > 1 for row in body) / max(len(body), 1)
        is_tabular = not may_be_prose or (split_fraction > 0.7 and len(body) > 1)
        if header_width > 1:
            if not may_be_prose or separator == "\t" or width == header_width:
                return Dialect(separator, width=header_width)
        elif separator in headerless_separators and width > 1 and is_tabular:
            split_fractions[Dialect(separator, width=width)] = split_fraction

    single_column = Dialect(quoting=not may_be_prose)
    first_rows = single_column.parse_sample(sample)[:2]
    # A lone column name heads one column, unless a blank line shows it to be a title.
    starts_with_name = find_named_header(first_rows[:1], options) is not None
    if starts_with_name and count_filled_cells(first_rows[-1]):
        return single_column
    best = max(split_fractions, key=split_fractions.__getitem__, default=single_column)
    if best.separator == "\t" or (not may_be_prose and best.separator == ","):
        return best
    return _detect_labelled_lines(sample, ";|," if may_be_prose else ";|") or best


def _detect_labelled_lines(sample: str, separators: str) -> Dialect | None:
    """Return the dialect of lines that end, or start, with a separator and one of a few labels."""
    sample_lines = pl.Series(sample.split("\n", SAMPLE_ROW_COUNT)[:SAMPLE_ROW_COUNT])
    sample_lines = normalise_texts(sample_lines).str.replace_all('"', "")
    for separator in separators:
        if separator not in sample:
            continue
        lines = sample_lines.str.strip_chars(f" {separator}")
        position = _find_label_position(lines.filter(lines != ""), separator)
        if position is None:
            continue
        widths = [len(row) for row in Dialect(separator).parse_sample(sample) if len(row) > 1]
        width = min(widths, default=2)
        is_quoted = max(widths, default=2) == 2 and re.search(r'(?m)^"|"$', sample)
        if width > 2 or is_quoted:
            return Dialect(separator, width=width)
        return Dialect(separator, width=width, label_position=position)
    return None


def _find_label_position(lines: pl.Series, separator: str) -> LabelPosition | None:
    """Return the side on which most `lines` have a recurring word or an emotion, or None."""
    # A comma followed by a space is punctuation, not a separator.
    padding = "" if separator == "," else " *"
    trailing_label = rf"[{separator}]{padding}{_LABEL_WORD}"
    patterns: list[tuple[LabelPosition, str]] = [
        ("last", trailing_label + "$"),
        ("first", rf"^{_LABEL_WORD}{padding}[{separator}]{padding}\S"),
        ("last", rf"{trailing_label}[{separator}][^{separator}]*$"),  # Followed by a comment.
    ]
    for position, pattern in patterns:
        words = lines.str.extract(pattern).drop_nulls()
        is_categorical = 2 * words.n_unique() <= len(words) and words.n_unique() > 1
        are_emotions = 2 * words.str.contains(EMOTION_LABEL_PATTERN).sum() > len(words) > 1
        min_fraction = 0.75 if are_emotions else 0.9
        if len(words) >= min_fraction * len(lines) and (is_categorical or are_emotions):
            return position
    return None
