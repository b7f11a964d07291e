"""Reading of files and directories into normalised rows for training and evaluation."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from maltu.errors import MaltuError, Message, Translatable
from maltu.pairs import get_texts
from maltu.tables.blank_labels import find_unlabelled_rows
from maltu.tables.class_labels import HIDDEN_LABEL_INDEX
from maltu.tables.column_inference import MISSING_LABEL_ERRORS, NoLabelColumnError, read_groups
from maltu.tables.column_names import format_names
from maltu.tables.contexts import attach_contexts
from maltu.tables.directories import list_files
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.in_memory import InMemoryTable
from maltu.tables.label_map import (
    apply_label_map,
    compose_label_maps,
    read_label_map,
    select_label_map,
)
from maltu.tables.label_parsing import read_labels
from maltu.tables.label_validation import split_joined_labels, validate_and_merge_labels
from maltu.tables.labelled_tables import iter_labelled_tables
from maltu.tables.options import ReadOptions
from maltu.tables.placeholders import find_placeholders, sample_rows
from maltu.tables.plain_texts import iter_unlabelled_tables
from maltu.tables.table import Table
from maltu.text import normalise_texts

logger = logging.getLogger("maltu")

_NORMALISATION_CHUNK_ROW_COUNT = 100_000


@dataclass(frozen=True)
class TextRows:
    """The usable rows of one or more files.

    Attributes:
        frame: A normalised `text` column, of pairs if there is a context column, and for labelled
            data a `labels` column of lists.
        multi_label: Whether a row may have any number of labels.
        skipped: The number of unusable rows, by reason.
        text_column: The name of the text column in the first file.
        label_column: The name of its label column, or the names of its 0/1 label columns.
        notes: What a report should say about how the files were read.
        context_column: The name of the context column in the first file that has one.
    """

    frame: pl.DataFrame
    multi_label: bool
    skipped: dict[str, int]
    text_column: str
    label_column: str | list[str] | None
    notes: tuple[str, ...] = ()
    context_column: str | None = None


@contextmanager
def _suggest_classify() -> Iterator[None]:
    """Extend an error about missing labels: the user may mean to predict them."""
    try:
        yield
    except MISSING_LABEL_ERRORS as error:
        advice = (
            "; to predict the labels of a file that has none, use `maltu classify`, whose"
            " --columns id,predicted:label writes a submission"
        )
        raise type(error)(Message(error.message, advice)) from None


@_suggest_classify()
def read_rows(
    paths: Sequence[Path | InMemoryTable],
    options: ReadOptions,
    *,
    labelled: bool,
    add_row_numbers: bool = False,
) -> TextRows:
    """Read several tables as one set of rows.

    Args:
        paths: Files, directories of files, and in-memory tables.
        options: How to read each table. With `group_column`, the frame gets a `group` column.
        labelled: Whether to read labels.
        add_row_numbers: Whether to add each row's `file` and its two numbers there: `row` counts
            from 1 below the header, and `sheet_row` is what a spreadsheet program shows.
    """
    files = [file for path in paths for file in list_files(path, options)]
    if not files:
        raise MaltuError("no file was given")
    label_map = read_label_map(options) if labelled else {}
    frames = []
    column_names = []
    notes = []
    multi_label = False
    context_column = None
    tables = iter_unlabelled_tables(files, options)
    if labelled:
        tables = iter_labelled_tables(files, options, label_map)
    file_index = 0
    for table in tables:
        row_counts = table.file_row_counts
        column_names.append((table.text_column, table.label_columns))
        context_column = context_column or table.context_column
        if table.unused_columns_note:
            notes.append(table.unused_columns_note)
        frame = _extract_texts(table)
        if add_row_numbers:
            frame = number_rows(table, files[file_index : file_index + len(row_counts)]).hstack(
                frame
            )
        with prefix_errors_with_path(files[file_index]):
            if labelled:
                label_lists, is_multi_label_file, is_blank = read_labels(table, options)
                frame = frame.with_columns(
                    labels=label_lists, is_blank=is_blank, file_index=file_index
                )
                multi_label = multi_label or is_multi_label_file
            if options.group_column is not None:
                frame = frame.with_columns(group=read_groups(table.frame, options))
        frames.append(frame)
        file_index += len(row_counts)
        del table  # Frees its other columns before the next file is read.

    frame = pl.concat(frames)
    text_column, label_columns = column_names[0]
    skipped: dict[str, int] = {}
    description = str(paths[0]) + (" and the other files" if len(paths) > 1 else "")
    with prefix_errors_with_path(description):
        if labelled and not _has_labels(frame["labels"], label_map, options):
            raise NoLabelColumnError(f"no row has a label in {format_names(label_columns)}")
        frame = _drop_rows(frame, frame["text"] == "", Translatable("empty text"), skipped)
        frame = _drop_rows(frame, frame["repeats_header"], Translatable("repeated header"), skipped)
        if labelled:
            frame, multi_label = _filter_labelled_rows(
                frame, multi_label, label_map, options, skipped
            )
        # Unlabelled corpora are deduplicated or only counted for their words, so they keep these.
        if labelled or options.skip_placeholders:
            frame = _drop_placeholders(frame, options, skipped)
        if frame.is_empty():
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
            raise MaltuError(f"it has no usable rows ({reasons})")
        if labelled:
            label_lists = validate_and_merge_labels(frame["labels"], label_columns[0], options)
            frame = frame.with_columns(labels=label_lists)
    label_column = label_columns[0] if len(label_columns) == 1 else (label_columns or None)
    frame = frame.drop("repeats_header")
    return TextRows(
        frame, multi_label, skipped, text_column, label_column, tuple(notes), context_column
    )


def number_rows(table: Table, files: Sequence[Path | InMemoryTable]) -> pl.DataFrame:
    """Return the `row`, `file` and `sheet_row` of each row of `table`, read from `files`."""
    row_counts = pl.Series(table.file_row_counts)
    row_numbers = pl.int_ranges(1, row_counts + 1, dtype=pl.UInt32, eager=True)
    frame = pl.DataFrame({"row": row_numbers, "file": list(map(str, files))}).explode("row")
    return frame.with_columns(sheet_row=pl.col("row") + table.leading_row_count)


def _has_labels(label_lists: pl.Series, label_map: dict[str, str], options: ReadOptions) -> bool:
    """Return whether some row has a label. If all rows have -1, their labels are hidden."""
    if not label_lists.list.len().max():
        return False
    hidden_label = str(HIDDEN_LABEL_INDEX)
    known_labels = {*label_map, *options.model_labels, *(options.model_label_map or {})}
    if not options.use_metadata or hidden_label in known_labels:
        return True
    return bool((label_lists.explode() != hidden_label).any())


def _filter_labelled_rows(
    frame: pl.DataFrame,
    multi_label: bool,
    label_map: dict[str, str],
    options: ReadOptions,
    skipped: dict[str, int],
) -> tuple[pl.DataFrame, bool]:
    """Split joined labels, apply `label_map`, and drop unlabelled rows, counted in `skipped`.

    Returns:
        The remaining rows, and whether they are multi-label. Such data keeps negative examples.
    """
    frame = _drop_rows(frame, frame["labels"].is_null(), Translatable("no annotation"), skipped)
    if not multi_label:
        known_names = compose_label_maps(options.model_label_map or {}, label_map)
        label_lists, multi_label = split_joined_labels(frame["labels"], known_names, options)
        frame = frame.with_columns(labels=label_lists)
    is_unlabelled = (
        find_unlabelled_rows(frame, options) if multi_label else frame["labels"].list.len() == 0
    )
    frame = _drop_rows(
        frame.drop("is_blank", "file_index"), is_unlabelled, Translatable("no label"), skipped
    )
    label_map = select_label_map(frame["labels"], label_map, options)
    if label_map:
        frame = frame.with_columns(labels=apply_label_map(frame["labels"], label_map))
        if not multi_label:
            is_dropped = frame["labels"].list.len() == 0
            frame = _drop_rows(frame, is_dropped, Translatable("row of a dropped label"), skipped)
    return frame, multi_label


def _extract_texts(table: Table) -> pl.DataFrame:
    """Return the normalised `text`, and `repeats_header`, which occurs in concatenated files."""
    column = table.frame[table.text_column]
    texts = pl.concat(
        _normalise_changed_texts(column.slice(offset, _NORMALISATION_CHUNK_ROW_COUNT))
        for offset in range(0, len(column), _NORMALISATION_CHUNK_ROW_COUNT)
    )
    may_repeat_header = table.has_header and table.frame.width > 1
    repeats_header = pl.Series([may_repeat_header]) & (texts == column.name)
    for name in table.label_columns:
        if table.frame[name].dtype == pl.String:
            repeats_header &= table.frame[name].eq_missing(name)
    texts = attach_contexts(texts, table.frame, table.context_column)
    return pl.DataFrame({"text": texts, "repeats_header": repeats_header})


def _normalise_changed_texts(texts: pl.Series) -> pl.Series:
    """Normalise `texts`. Most need no change, and share their memory with the table."""
    changed_indices = normalise_texts(texts).ne_missing(texts).arg_true()
    return texts.scatter(changed_indices, normalise_texts(texts.gather(changed_indices)))


def _drop_placeholders(
    frame: pl.DataFrame, options: ReadOptions, skipped: dict[str, int]
) -> pl.DataFrame:
    """Remove the rows whose text is a placeholder, and count them in `skipped` by that text."""
    for text in find_placeholders(sample_rows(frame, len(frame)), options):
        logger.info(
            "Skipped the rows that say %r, a placeholder for a missing text; %s false keeps them.",
            text,
            options.format_flag("skip_placeholders"),
        )
        reason = Translatable("placeholder {text!r}", text=text)
        frame = _drop_rows(frame, get_texts(frame["text"]) == text, reason, skipped)
    return frame


def _drop_rows(
    frame: pl.DataFrame, mask: pl.Series, reason: str, skipped: dict[str, int]
) -> pl.DataFrame:
    """Remove the rows where `mask` is true, and store their count in `skipped[reason]`."""
    count = int(mask.sum())
    if not count:
        return frame
    skipped[reason] = count
    return frame.filter(~mask)
