"""Assignment of each row of a table to a stratum: a (group, period) pair."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from typing import IO, Literal

import numpy as np
import polars as pl

from maltu.errors import MaltuError, require
from maltu.pairs import get_texts, split_pair
from maltu.scripts import detect_scripts
from maltu.tables import ChunkedTable, ReadOptions
from maltu.tables.chunks import ChunkStore
from maltu.tables.column_inference import require_column
from maltu.tables.dates import DateOrder, normalise_dates, parse_dates
from maltu.tables.placeholders import find_placeholders, sample_rows
from maltu.text import compute_text_keys, normalise_texts

PeriodUnit = Literal["day", "week", "month"]
POLARS_DURATIONS = {"day": "1d", "week": "1w", "month": "1mo"}
MAX_EXAMPLE_LENGTH = 40
MAX_GROUP_COLUMN_COUNT = 2
# Joins the values of several group columns into one group name.
GROUP_SEPARATOR = " / "


class StratifiedTable:
    """The readable texts of a table, without placeholders, each with the index of its stratum.

    The constructor reads and validates the whole table once, so that bad input fails before the
    model runs. Iterating yields the rows again, in chunks.

    Args:
        table: The table to read.
        options: How it was read, and whether to skip placeholders.
        spool_file: A temporary file that holds the rows between the two passes.
        group_columns: The columns of `--by`, or comma-separated lists of them. If there are none,
            every group is null.
        date_column: The column of `--over`. If None, every period is null.
        period_unit: The length of a period.
        date_order: The order of year, month and day in ambiguous dates.
        max_stratum_count: More strata than this raise a `MaltuError`.
        readable_scripts: A mask of the scripts whose rows are kept. If None, all are.

    Attributes:
        strata: The columns `stratum` (the index), `group` and `period`, sorted by the last two.
            The period of rows without a date is null.
        row_count: The number of rows with a text.
        blank_row_count: The number of rows that were skipped because their text is blank.
        placeholder_counts: The number of rows that were skipped for each placeholder text.
        unreadable_row_count: The number of rows that were skipped because of their script.
        unreadable_example: The start of the first such row's text.
    """

    def __init__(
        self,
        table: ChunkedTable,
        options: ReadOptions,
        spool_file: IO[bytes],
        *,
        group_columns: list[str],
        date_column: str | None,
        period_unit: PeriodUnit,
        date_order: DateOrder | None,
        max_stratum_count: int,
        readable_scripts: np.ndarray | None,
    ) -> None:
        self.group_columns = _resolve_group_columns(group_columns, table.columns)
        self.date_column = date_column and require_column(date_column, table.columns, "--over")
        self._read_texts = table.read_texts
        self._period_unit = period_unit
        self._date_order = date_order
        self._max_stratum_count = max_stratum_count
        self._readable_scripts = readable_scripts

        # `_read_chunk` updates these. The dict serves as an insertion-ordered set.
        self.blank_row_count = self.unreadable_row_count = self._row_offset = 0
        self.unreadable_example = ""
        self._group_spelling_counts = Counter[str]()
        self._date_strings: dict[str, None] = {}
        self._samples: list[pl.DataFrame] = []
        self._total_row_count = table.height
        self._chunks = ChunkStore(map(self._read_chunk, table), spool_file)
        require(
            self._chunks.height or not self.unreadable_row_count,
            f"the model cannot read any of its texts, such as {self.unreadable_example!r}; "
            "--skip_unreadable false counts them regardless",
        )
        self.placeholder_counts = self._count_placeholders(options)
        self.row_count = self._chunks.height - sum(self.placeholder_counts.values())
        require(self.row_count, "it has no texts")

        self._date_by_string = self._parse_date_strings()
        self._group_by_spelling = _choose_group_names(
            self._group_spelling_counts, len(self.group_columns)
        )
        self.strata = self._collect_strata()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in chunks.

        The columns are `row` (the index in the table), the normalised `text`, its near-duplicate
        `key`, those of `read_stratum_cells`, the parsed `day` and the `stratum` index.
        """
        for chunk in self._iter_chunks():
            strata = self._compute_keys(chunk).join(
                self.strata, on=["group", "period"], nulls_equal=True, maintain_order="left"
            )
            yield chunk.hstack(strata.select("day", "stratum"))

    def collect_text_keys(self) -> np.ndarray:
        """Return the `key` of every row."""
        keys = [chunk["key"].to_numpy() for chunk in self._iter_chunks()]
        return np.concatenate([np.empty(0, np.uint64), *keys])

    def read_stratum_cells(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the normalised `group` and `date` strings of `frame`; "" for an absent column."""
        groups = dates = pl.repeat("", len(frame), eager=True)
        if self.group_columns and set(self.group_columns) <= set(frame.columns):
            values = [normalise_texts(frame[name].cast(pl.String)) for name in self.group_columns]
            groups = values[0] if len(values) == 1 else _join_group_values(values)
        if self.date_column and self.date_column in frame:
            dates = normalise_dates(frame[self.date_column])
        return pl.DataFrame({"group": groups, "date": dates})

    def _iter_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the stored chunks without the rows of placeholders."""
        placeholders = list(self.placeholder_counts)
        for chunk in self._chunks:
            yield (
                chunk.filter(~get_texts(chunk["text"]).is_in(placeholders))
                if placeholders
                else chunk
            )

    def _count_placeholders(self, options: ReadOptions) -> dict[str, int]:
        """Find the placeholders in the sampled texts, and return the row count of each."""
        counts = dict.fromkeys(find_placeholders(pl.concat(self._samples), options), 0)
        for chunk in self._chunks if counts else ():
            for text in counts:
                counts[text] += int((get_texts(chunk["text"]) == text).sum())
        return counts

    def _read_chunk(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Return the `row`, `text`, `key`, `group` and `date` of the readable rows."""
        for name in filter(None, [*self.group_columns, self.date_column]):
            require(not chunk[name].dtype.is_nested(), f"the column {name!r} holds lists")
        rows = self.read_stratum_cells(chunk).with_columns(text=self._read_texts(chunk))
        rows = rows.with_row_index("row", self._row_offset).filter(pl.col("text") != "")
        self._row_offset += len(chunk)
        self.blank_row_count += len(chunk) - len(rows)
        if self._readable_scripts is not None:
            is_readable = self._readable_scripts[detect_scripts(rows["text"])]
            self.unreadable_row_count += int((~is_readable).sum())
            if not self.unreadable_example and not is_readable.all():
                _, text = split_pair(rows["text"][int(is_readable.argmin())])
                self.unreadable_example = text[:MAX_EXAMPLE_LENGTH]
            rows = rows.filter(is_readable)
        rows = rows.with_columns(key=compute_text_keys(rows["text"]))

        self._samples.append(sample_rows(rows.select("text"), self._total_row_count))
        self._group_spelling_counts.update(dict(rows["group"].value_counts().iter_rows()))
        self._date_strings |= dict.fromkeys(rows["date"].unique(maintain_order=True))
        self._check_stratum_count(len(self._group_spelling_counts))
        # Reject a column that holds no dates before its distinct values exhaust the memory.
        if len(self._date_strings) > self._max_stratum_count:
            self._parse_date_strings()
        return rows

    def _collect_strata(self) -> pl.DataFrame:
        """Return the distinct (group, period) pairs, sorted and indexed."""
        strata = pl.DataFrame(schema={"group": pl.String, "period": pl.Date})
        for chunk in self._iter_chunks():
            strata = pl.concat([strata, self._compute_keys(chunk).drop("day")]).unique()
            self._check_stratum_count(len(strata))
        return strata.sort("group", "period", nulls_last=True).with_row_index("stratum")

    def _compute_keys(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Return each row's canonical `group` name, the start of its `period`, and its `day`."""
        if self.group_columns:
            group = pl.col("group").replace_strict(self._group_by_spelling)
        else:
            group = pl.lit(None, pl.String)
        day = pl.col("date").replace_strict(
            self._date_by_string, default=None, return_dtype=pl.Date
        )
        period = day.dt.truncate(POLARS_DURATIONS[self._period_unit])
        return chunk.select(group=group, period=period, day=day)

    def _parse_date_strings(self) -> dict[str, date]:
        """Parse the distinct date strings that have been read so far."""
        allow_missing_day = self._period_unit == "month"
        try:
            dates = parse_dates(list(self._date_strings), self._date_order, allow_missing_day)
        except MaltuError as error:
            raise MaltuError(f"in the column {self.date_column!r}, {error}") from None
        require(dates or not self.date_column, f"the column {self.date_column!r} has no dates")
        return dates

    def _check_stratum_count(self, stratum_count: int) -> None:
        require(
            stratum_count <= self._max_stratum_count,
            f"it has more groups and periods than the limit of {self._max_stratum_count:,} for "
            "this model; give --by a column with fewer values, or a longer --every",
        )


def _resolve_group_columns(names: list[str], columns: list[str]) -> list[str]:
    """Return the distinct `columns` that `names` refer to, alone or separated by commas."""
    parts = [part for name in names for part in ([name] if name in columns else name.split(","))]
    resolved = list(dict.fromkeys(require_column(part, columns, "--by") for part in parts))
    require(
        len(resolved) <= MAX_GROUP_COLUMN_COUNT,
        f"--by takes at most {MAX_GROUP_COLUMN_COUNT} columns, not {len(resolved)}",
    )
    return resolved


def _join_group_values(columns: list[pl.Series]) -> pl.Series:
    """Join the values of `columns`. Their slashes lose any spaces, so the join is reversible."""
    values = [column.str.replace_all(r"\s*/\s*", "/") for column in columns]
    return pl.select(pl.concat_str(values, separator=GROUP_SEPARATOR)).to_series()


def _choose_group_names(spelling_counts: Counter[str], column_count: int) -> dict[str, str]:
    """Respell each column's value as its most frequent variant in case and spacing."""
    values_by_spelling = {
        spelling: list(enumerate(spelling.split(GROUP_SEPARATOR, column_count - 1)))
        for spelling in spelling_counts
    }
    value_counts = Counter[tuple[int, str]]()
    for spelling, values in values_by_spelling.items():
        value_counts.update(dict.fromkeys(values, spelling_counts[spelling]))
    name_by_key: dict[tuple[int, str], str] = {}
    for index, value in sorted(value_counts, key=lambda key: (-value_counts[key], key)):
        name_by_key.setdefault((index, _normalise_group_name(value)), value)
    return {
        spelling: GROUP_SEPARATOR.join(
            name_by_key[index, _normalise_group_name(value)] for index, value in values
        )
        for spelling, values in values_by_spelling.items()
    }


def _normalise_group_name(name: str) -> str:
    return " ".join(name.lower().split())
