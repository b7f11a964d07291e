"""The `inspect` command: statistics of a data source as Maltu reads it."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from datamodules.corpora.official_splits import group_sources_by_split
from datamodules.corpora.sources import (
    SingleSource,
    Source,
    concatenate_rows,
    read_source,
    to_source_list,
)
from datamodules.splits.saved_splits import SPLIT_NAMES
from maltu.errors import MaltuError, require
from maltu.pairs import get_contexts, get_texts
from maltu.tables import NoLabelColumnError, ReadOptions, TextRows
from maltu.tables.column_inference import MISSING_LABEL_ERRORS
from maltu.tables.directories import UNLABELLED_SPLIT
from maltu.tables.placeholders import find_placeholders, sample_rows
from maltu.text import to_canonical_forms
from maltu.tokenization.ids import get_max_content_length

logger = logging.getLogger("maltu")

_TEXTS_PER_ENCODING_CHUNK = 10_000
_ROWS_PER_HASHING_CHUNK = 100_000
_PREVIEW_ROW_COUNT = 5
_MAX_PREVIEW_CHARACTERS = 100


@dataclass(frozen=True)
class InspectionResult:
    """The statistics of a source. `facts` is what `inspect --json` prints."""

    facts: dict[str, Any]

    def __repr__(self) -> str:
        return "\n".join(_format_lines(self.facts))


def inspect(
    sources: Source, *, encoder: str | None = None, max_length: int = 128, **columns: Any
) -> InspectionResult:
    """Show how a file is read.

    Args:
        sources: Files, directories or corpus names.
        encoder: A hub name or directory. Adds its tokenizer's rates of [UNK] and of long texts.
        max_length: The maximum sequence length in tokens, special ones included.
    """
    require(max_length > 0, f"--max_length must be at least 1, not {max_length}")
    options = ReadOptions(**columns)
    sources_by_split = group_sources_by_split(to_source_list(sources), options)
    split_row_counts: dict[str, int] = {}
    try:
        rows, split_row_counts = _read_labelled_splits(sources_by_split, options)
    except NoLabelColumnError as error:
        if (
            options.label_column
            or options.label_separator
            or options.label_names
            or options.label_bins
            or options.label_map
        ):
            raise
        logger.info("Read as unlabelled text. %s.", error)
        rows = read_source(sources, options, labelled=False)
        _log_placeholders(rows, options)
    facts = _compute_row_statistics(rows)
    if len(split_row_counts) > 1:
        facts["splits"] = split_row_counts
    if encoder:
        facts["tokens"] = _compute_token_statistics(rows.frame["text"], encoder, max_length)
    return InspectionResult(facts)


def _read_labelled_splits(
    sources_by_split: dict[str, list[SingleSource]], options: ReadOptions
) -> tuple[TextRows, dict[str, int]]:
    """Read each split separately, as training does; return all rows and each split's row count."""
    parts: dict[str, TextRows] = {}
    hidden_label_count = 0
    for split in (*SPLIT_NAMES, UNLABELLED_SPLIT):
        if split not in sources_by_split:
            continue
        sources = sources_by_split[split]
        try:
            parts[split] = read_source(sources, options, labelled=True)
        except MISSING_LABEL_ERRORS as error:
            if not parts:
                raise
            logger.info("The %s split has no labels. %s.", split, error)
            hidden_label_count += len(read_source(sources, options, labelled=False).frame)
    require(parts, "the list of files is empty; name a file, a directory or a corpus")
    rows = concatenate_rows(list(parts.values()))
    skipped = Counter(rows.skipped) + Counter({"no label": hidden_label_count})
    row_counts = {
        split: len(parts[split].frame) if split in parts else 0
        for split in SPLIT_NAMES
        if split in sources_by_split
    }
    return replace(rows, skipped=dict(skipped)), row_counts


def _log_placeholders(rows: TextRows, options: ReadOptions) -> None:
    """Quote the placeholders among unlabelled `rows`, which the reader keeps."""
    try:
        for text in find_placeholders(sample_rows(rows.frame, len(rows.frame)), options):
            logger.info("%r is a placeholder for a missing text; `summarise` skips it.", text)
    except MaltuError as error:
        logger.info("For `summarise`: %s.", error)


def _compute_row_statistics(rows: TextRows) -> dict[str, Any]:
    """Return the columns, label counts, text lengths and duplicate counts of `rows`."""
    frame = rows.frame
    lengths = get_texts(frame["text"]).str.len_chars()
    # Hashed in chunks, so that a large corpus is not in memory twice.
    text_hash = pl.col("text").map_batches(to_canonical_forms, pl.String).hash()
    if rows.context_column:
        # Copies of a text in different contexts are neither duplicates nor in conflict.
        contexts = get_contexts(pl.col("text"))
        text_hash ^= contexts.map_batches(to_canonical_forms, pl.String).hash(seed=1)
    hash_expressions = [text_hash, pl.selectors.list().list.sort().hash()]
    hashes = pl.concat(
        chunk.select(hash_expressions) for chunk in frame.iter_slices(_ROWS_PER_HASHING_CHUNK)
    )
    label_counts = {}
    conflict_count = 0
    if "labels" in frame.columns:
        counts = frame["labels"].explode().drop_nulls().value_counts()
        label_counts = dict(counts.sort(["count", "labels"], descending=[True, False]).rows())
        # A text occurs here once for each distinct label set that it has.
        text_hashes = hashes.unique()["text"]
        conflict_count = text_hashes.filter(text_hashes.is_duplicated()).n_unique()
    preview = frame["text"].head(_PREVIEW_ROW_COUNT)
    facts = {
        "rows": frame.height,
        "skipped": rows.skipped,
        "text_column": rows.text_column,
        "label_column": rows.label_column,
        "multi_label": rows.multi_label,
        "labels": label_counts,
        "lengths": {
            "min": lengths.min(),
            "median": lengths.median(),
            "mean": round(lengths.sum() / len(lengths), 1),
            "max": lengths.max(),
        },
        "duplicates": frame.height - hashes["text"].n_unique(),
        "conflicting_labels": conflict_count,
        "preview": get_texts(preview).to_list(),
    }
    if rows.context_column:
        facts |= {
            "context_column": rows.context_column,
            "rows_with_context": int((get_contexts(frame["text"]) != "").sum()),
            "context_preview": get_contexts(preview).to_list(),
        }
    return facts


def _compute_token_statistics(texts: pl.Series, encoder: str, max_length: int) -> dict[str, Any]:
    """Return the rates of unknown tokens, and of texts over `max_length`, for `encoder`."""
    from maltu.tokenization.encoders import load_tokenizer

    tokenizer = load_tokenizer(encoder)
    max_content_length = get_max_content_length(tokenizer, max_length)
    token_count = unknown_token_count = unknown_row_count = long_row_count = 0
    for start in range(0, len(texts), _TEXTS_PER_ENCODING_CHUNK):
        tokens = tokenizer.encode(texts.slice(start, _TEXTS_PER_ENCODING_CHUNK).to_list())
        unknown_indices = np.flatnonzero(tokens.ids == tokenizer.unknown_id)
        unknown_rows = np.searchsorted(tokens.offsets, unknown_indices, side="right")
        token_count += len(tokens.ids)
        unknown_token_count += len(unknown_indices)
        unknown_row_count += len(np.unique(unknown_rows))
        long_row_count += int((tokens.lengths > max_content_length).sum())
    return {
        "encoder": encoder,
        "mean_length": round(token_count / len(texts), 1),
        "unknown_token_rate": unknown_token_count / max(token_count, 1),
        "unknown_row_rate": unknown_row_count / len(texts),
        "max_length": max_length,
        "truncation_rate": long_row_count / len(texts),
    }


def _format_lines(facts: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that `inspect` prints for `facts`."""
    skipped = ", ".join(f"{count:,} ({reason})" for reason, count in facts["skipped"].items())
    label_column = facts["label_column"] or "none"
    lengths = "{min:,} to {max:,}, median {median:g}, mean {mean:g}".format(**facts["lengths"])
    yield f"rows          {facts['rows']:,}"
    if "splits" in facts:
        splits = ", ".join(f"{split} {count:,}" for split, count in facts["splits"].items())
        yield f"splits        {splits}"
    yield f"skipped       {skipped or 0}"
    yield f"text column   {_escape_for_terminal(facts['text_column'])}"
    if "context_column" in facts:
        name = _escape_for_terminal(facts["context_column"])
        yield f"context       {name}, filled in {facts['rows_with_context']:,} rows"
    yield f"label column  {_escape_for_terminal(str(label_column))}"
    yield f"characters    {lengths}"
    yield f"duplicates    {facts['duplicates']:,} (rows that repeat an earlier text)"
    if "tokens" in facts:
        unknown_rates = "{unknown_token_rate:.2%} of tokens, in {unknown_row_rate:.2%} of rows"
        long_text_rate = "{truncation_rate:.2%} of rows, over {max_length} tokens"
        yield f"[UNK]         {unknown_rates.format(**facts['tokens'])}"
        yield f"segmented     {long_text_rate.format(**facts['tokens'])}"
    if facts["labels"]:
        yield f"conflicts     {facts['conflicting_labels']:,} (texts whose copies differ in label)"
        suffix = ", several a text" if facts["multi_label"] else ""
        yield f"\n{len(facts['labels'])} labels{suffix}"
        for label, count in facts["labels"].items():
            yield f"  {count:>9,}  {count / facts['rows']:>6.1%}  {_escape_for_terminal(label)}"
    yield "\nfirst texts"
    for text, context in zip_longest(facts["preview"], facts.get("context_preview", [])):
        suffix = f"  (context: {_escape_for_terminal(context)})" if context else ""
        yield f"  {_escape_for_terminal(text)}{suffix}"


def _escape_for_terminal(text: str) -> str:
    """Truncate `text` to one short line, and escape its control characters."""
    line = "".join(
        character if character.isprintable() else repr(character)[1:-1]
        for character in text[:_MAX_PREVIEW_CHARACTERS]
    )
    return line + "…" if len(text) > _MAX_PREVIEW_CHARACTERS else line
