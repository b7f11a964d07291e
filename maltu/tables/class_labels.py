"""The class names that the `datasets` library stores in the metadata of Parquet and Arrow files."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from maltu.errors import require
from maltu.tables.decoding import decompress_if_gzipped, read_first_bytes
from maltu.tables.formats import get_format_suffix
from maltu.tables.in_memory import InMemoryTable

# The index of a label that is hidden or missing.
HIDDEN_LABEL_INDEX = -1
# An Arrow file begins with its schema, which is far smaller than this.
_MAX_ARROW_SCHEMA_BYTES = 1 << 22


def read_class_names(source: Path | InMemoryTable) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` column of the file `source`, by its dotted path."""
    suffix = get_format_suffix(source)
    if not isinstance(source, Path) or suffix not in (".parquet", ".arrow"):
        return {}
    # Metadata is optional, and the reader of the rows reports a damaged file.
    with suppress(ValueError, KeyError, TypeError, OSError, pl.exceptions.PolarsError):
        with decompress_if_gzipped(source) as path:
            info = _read_parquet_info(path) if suffix == ".parquet" else _read_arrow_info(path)
        info = info or json.loads(source.with_name("dataset_info.json").read_bytes())
        return dict(_iter_class_names(info["features"], ()))
    return {}


def _read_parquet_info(path: Path) -> Any:
    with path.open("rb") as stream:
        metadata = pl.read_parquet_metadata(stream).get("huggingface")
    return metadata and json.loads(metadata)["info"]


def _read_arrow_info(path: Path) -> Any:
    # Polars does not expose a schema's metadata, in which the JSON is stored verbatim.
    schema = read_first_bytes(path, _MAX_ARROW_SCHEMA_BYTES)
    offset = schema.find(b'{"info":')
    if offset < 0 or b"huggingface" not in schema:
        return None
    return json.JSONDecoder().raw_decode(schema[offset:].decode(errors="replace"))[0]["info"]


def _iter_class_names(feature: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Yield the dotted path and names of each `ClassLabel` in the `feature` at the path `keys`."""
    if isinstance(feature, list):
        for item in feature:
            yield from _iter_class_names(item, keys)
    elif not isinstance(feature, dict):
        return
    elif feature.get("_type") == "ClassLabel":
        if feature.get("names"):
            yield ".".join(keys), list(map(str, feature["names"]))
    elif "_type" in feature:
        yield from _iter_class_names(feature.get("feature"), keys)
    else:
        for key, child in feature.items():
            yield from _iter_class_names(child, (*keys, key))


def decode_class_labels(indices: pl.Series, names: list[str]) -> pl.Series:
    """Replace `indices`, which may be lists, with their `names`, and a hidden label with null."""
    values = indices.explode() if indices.dtype.is_nested() else indices
    # A program that rewrote the column may have kept the metadata.
    if not values.dtype.is_numeric():
        return indices
    invalid_values = values.filter(~values.is_between(HIDDEN_LABEL_INDEX, len(names) - 1))
    require(
        invalid_values.is_empty(),
        f"the column {indices.name!r} holds the index {invalid_values.first()!r}, but the file's "
        f"metadata names only the classes 0 to {len(names) - 1}",
    )
    decode = (
        pl.element()
        .cast(pl.Int64)
        .replace_strict(dict(enumerate(names)), default=None, return_dtype=pl.String)
    )
    if indices.dtype.is_nested():
        return indices.cast(pl.List(pl.Int64)).list.eval(decode.drop_nulls())
    return indices.implode().list.eval(decode).explode()
