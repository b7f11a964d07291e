"""Reading of Parquet and Arrow files."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from maltu.errors import require
from maltu.tables import limits
from maltu.tables.decoding import read_first_bytes

# Arrow's file format begins with the first, and its streaming format with the second.
ARROW_FILE_MAGIC = b"ARROW1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"


def read_columnar(path: Path, suffix: str, chunk_row_count: int | None) -> Iterator[pl.DataFrame]:
    """Yield the rows of `path` in chunks of `chunk_row_count`, or as one chunk if that is None.

    `suffix` is `.parquet` or `.arrow`. Both formats can store a repeated text once, so a small file
    can expand enormously. Reading stops with an error when its long texts exceed a budget that is
    proportional to the file's size.
    """
    scan = pl.scan_parquet(path, glob=False) if suffix == ".parquet" else _scan_arrow(path)
    height = scan.select(pl.len()).collect().item()
    remaining_bytes = (
        limits.REPEATED_TEXT_ALLOWANCE_BYTES + limits.MAX_COMPRESSION_RATIO * path.stat().st_size
    )
    for offset in range(0, height or 1, chunk_row_count or height + 1):
        frame = scan.slice(offset, chunk_row_count).collect()
        for column in frame:
            if column.dtype == pl.String:
                sizes = column.str.len_bytes().cast(pl.Int64)
                remaining_bytes -= int(sizes.filter(sizes > limits.LONG_TEXT_BYTES).sum())
        require(
            remaining_bytes >= 0, "it repeats long texts too often for its size; drop the repeats"
        )
        yield frame


def _scan_arrow(path: Path) -> pl.LazyFrame:
    """Scan an Arrow file. One in the streaming format, which `datasets` writes, is read whole."""
    if read_first_bytes(path, len(ARROW_FILE_MAGIC)) == ARROW_FILE_MAGIC:
        scan = pl.scan_ipc(path, glob=False)
    else:
        with path.open("rb") as stream:
            try:
                scan = pl.read_ipc_stream(stream).lazy()
            except OSError as error:
                # Polars raises this for a stream that ends inside a message.
                raise EOFError from error
    return scan.cast({pl.Categorical: pl.String, pl.Enum: pl.String})
