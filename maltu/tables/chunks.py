"""Storage of a table as chunks of rows, in memory or in a temporary file."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import polars as pl


class ChunkStore:
    """Chunks of rows that can be iterated repeatedly, each cast to the schema of the whole table.

    Args:
        frames: The chunks. Their columns and dtypes may differ.
        spool: An open temporary file to store the chunks in, so that only one is in memory at a
            time. Without it, all stay in memory.

    Attributes:
        height: The total number of rows.
        empty_frame: A frame with the table's schema and no rows.
        leading_row_count: The rows that a spreadsheet program shows above the first of these.
    """

    leading_row_count = 0

    def __init__(self, frames: Iterable[pl.DataFrame], spool: IO[bytes] | None = None) -> None:
        self.height = 0
        self._spool = spool
        self._frames: list[pl.DataFrame] = []
        # The offset and size in bytes of each chunk in the spool.
        self._spans: list[tuple[int, int]] = []
        column_dtypes: dict[str, set[pl.DataType]] = {}
        for frame in frames:
            self.height += frame.height
            for name, dtype in frame.schema.items():
                column_dtypes.setdefault(name, set()).add(dtype)
            if spool is None:
                self._frames.append(frame)
            else:
                offset = spool.seek(0, os.SEEK_END)
                self._spans.append((offset, spool.write(_serialize_frame(frame))))
        # JSON Lines may introduce a new key, or a wider dtype, in any chunk.
        schema = {name: _find_supertype(dtypes) for name, dtypes in column_dtypes.items()}
        self.empty_frame = pl.DataFrame(schema=schema)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        schema = self.empty_frame.schema
        for frame in self._iter_stored_chunks():
            yield frame if frame.schema == schema else cast_to_schema(frame, schema)

    def iter_original_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the chunks with every value as it was in the input, for writing them back."""
        return iter(self)

    def get_original_schema(self) -> dict[str, Any]:
        """Return the dtype of each column of `iter_original_chunks`."""
        return dict(next(self.iter_original_chunks(), self.empty_frame).schema)

    def _iter_stored_chunks(self) -> Iterator[pl.DataFrame]:
        yield from self._frames
        for offset, size in self._spans:
            assert self._spool
            self._spool.seek(offset)
            yield pl.read_ipc(self._spool.read(size))

    def sample_rows(self, max_row_count: int) -> pl.DataFrame:
        """Return up to `max_row_count` rows, evenly spaced because files are often sorted."""
        stride = self.height // max_row_count + 1
        row_offset = 0
        samples = []
        for frame in self:
            rows = frame.gather_every(stride, -row_offset % stride)
            # Copied, because a view of a few rows would keep its whole chunk's strings in memory.
            samples.append(pl.read_ipc(_serialize_frame(rows)) if self._spool else rows)
            row_offset += frame.height
        return pl.concat(samples) if samples else self.empty_frame


def _find_supertype(dtypes: set[Any]) -> Any:
    """Return a dtype to which all `dtypes` can be cast."""
    dtypes = dtypes - {pl.Null()}
    if len(dtypes) <= 1:
        return next(iter(dtypes), pl.Null())
    if any(dtype.is_nested() for dtype in dtypes):
        return pl.List(_find_supertype({getattr(dtype, "inner", dtype) for dtype in dtypes}))
    return pl.Float64() if all(dtype.is_numeric() for dtype in dtypes) else pl.String()


def cast_to_schema(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Cast `frame` to `schema`, filling missing columns with nulls."""
    columns = {column.name: column for column in frame}
    nulls = pl.repeat(None, frame.height, eager=True)
    return pl.DataFrame(
        {name: _cast_column(columns.get(name, nulls), dtype) for name, dtype in schema.items()}
    )


def _cast_column(column: pl.Series, dtype: Any) -> pl.Series:
    """Cast `column` to `dtype`. A scalar becomes a list of one item if `dtype` is a list."""
    if dtype.is_nested() and not column.dtype.is_nested():
        column = column.cast(dtype.inner).reshape((-1, 1)).arr.to_list().list.drop_nulls()
    return column.cast(dtype)


def _serialize_frame(frame: pl.DataFrame) -> bytes:
    """Return `frame` in the compressed Arrow IPC format."""
    buffer = io.BytesIO()
    frame.write_ipc(buffer, compression="lz4")
    return buffer.getvalue()
