"""Reading of labelled files, whose labels are in a column, in their metadata or in their paths."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from maltu.errors import MaltuError, Message
from maltu.tables.class_labels import decode_class_labels, read_class_names
from maltu.tables.column_inference import NoLabelColumnError
from maltu.tables.column_names import format_names
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.in_memory import InMemoryTable
from maltu.tables.options import ReadOptions
from maltu.tables.path_labels import PATH_LABEL_COLUMN, infer_path_labels
from maltu.tables.plain_texts import is_file_per_text, iter_unlabelled_tables, read_documents
from maltu.tables.table import Table, read_table

logger = logging.getLogger("maltu")

type TableSource = Path | InMemoryTable


def iter_labelled_tables(
    files: Sequence[TableSource], options: ReadOptions, mapped_labels: Collection[str]
) -> Iterator[Table]:
    """Yield the tables of `files`, with label columns.

    Args:
        files: Files and in-memory tables.
        options: How to read them.
        mapped_labels: The old names of the label map, which may be class indices.
    """
    if not options.use_metadata:
        yield from (read_table(file, options, labelled=True) for file in files)
        return
    if options.label_column == PATH_LABEL_COLUMN:
        yield from _iter_path_labelled_tables(files, options, None)
        return
    known_labels = {*mapped_labels, *options.model_labels, *(options.model_label_map or {})}
    named_file = numbered_file = None
    for index, file in enumerate(files):
        class_names = read_class_names(file)
        try:
            table = _read_label_columns(file, options, class_names)
        except NoLabelColumnError as error:
            if index > 0 or len(files) == 1:
                raise
            yield from _iter_path_labelled_tables(files, options, error)
            return
        column = table.frame[table.label_columns[0]]
        names = class_names.get(column.name) if len(table.label_columns) == 1 else None
        if names:
            indices = list(map(str, range(len(names))))
            if options.label_names or (known_labels & set(indices)) - set(names):
                # The user's settings or model refer to the classes by their indices.
                names = indices
            elif not all(map(str.isdecimal, names)):
                named_file = named_file or file
            with prefix_errors_with_path(file):
                column = decode_class_labels(column, names)
            table = replace(table, frame=table.frame.with_columns(column))
        elif len(files) > 1 and len(table.label_columns) == 1 and _has_only_indices(column):
            numbered_file = numbered_file or file
        if named_file and numbered_file:
            raise MaltuError(
                Message(
                    f"the metadata of {named_file} names its labels, but {numbered_file} only "
                    "numbers them; if both have one order, list the names in a file for ",
                    options.get_flag("label_names"),
                )
            )
        yield table
        del table, column  # Frees the file's columns before the next file is read.


def _read_label_columns(
    file: TableSource, options: ReadOptions, class_names: dict[str, list[str]]
) -> Table:
    """Read `file` as labelled. Its only `ClassLabel` column is the label under any name."""
    try:
        return read_table(file, options, labelled=True)
    except NoLabelColumnError:
        if len(class_names) != 1:
            raise
    return read_table(file, replace(options, label_column=list(class_names)), labelled=True)


def _has_only_indices(column: pl.Series) -> bool:
    """Return whether `column` has values, and all are integers."""
    if column.dtype.is_nested():
        return column.explode().dtype.is_integer()
    values = column.unique().cast(pl.String).str.strip_chars()
    values = values.filter(values != "")
    return len(values) > 0 and values.str.contains(r"^-?\d+(?:\.0)?$").all()


def _iter_path_labelled_tables(
    files: Sequence[TableSource], options: ReadOptions, error: NoLabelColumnError | None
) -> Iterator[Table]:
    """Yield the tables of `files`, with the label that each path gives as a column.

    Args:
        files: Two or more files.
        options: How to read them.
        error: Why the first file has no label column, or None if the user asked for path labels.
    """
    paths = [file for file in files if isinstance(file, Path)]
    are_all_paths = len(paths) == len(files)
    request = Message(options.get_flag("label_column"), f" {PATH_LABEL_COLUMN}")
    labels = infer_path_labels(paths, is_requested=error is None) if are_all_paths else None
    if labels is None:
        if error is None:
            raise MaltuError(Message(request, " needs files or directories of two or more names"))
        if not are_all_paths:
            raise error
        advice = Message("; if the files' names are the labels, pass ", request)
        raise NoLabelColumnError(Message(error.message, advice))
    logger.info("Using the paths as the labels: %s.", format_names(sorted(set(labels))))
    are_documents = is_file_per_text(paths, len(set(labels)), options)
    if error is not None and not are_documents:
        # One file of each label and format is checked, since there may be many.
        samples = {(label, path.suffix): path for path, label in zip(paths, labels, strict=True)}
        path = next((path for path in samples.values() if _has_label_column(path, options)), None)
        if path is not None:
            advice = Message(f", whereas {path} has labels; to label all by path, pass ", request)
            raise NoLabelColumnError(Message(f"{paths[0]}: it has no labels", advice))
    tables = iter_unlabelled_tables(paths, options)
    if are_documents:
        # As separate rows, the lines of one text would be divided among the splits.
        logger.info("Reading each of the %d files as one text.", len(paths))
        tables = iter([read_documents(paths)])
    remaining_labels = iter(labels)
    for table in tables:
        row_counts = table.file_row_counts
        file_labels = pl.Series(PATH_LABEL_COLUMN, list(islice(remaining_labels, len(row_counts))))
        frame = table.frame.with_columns(file_labels.repeat_by(pl.Series(row_counts)).explode())
        yield replace(table, frame=frame, label_columns=[PATH_LABEL_COLUMN])


def _has_label_column(path: Path, options: ReadOptions) -> bool:
    try:
        read_table(path, options, labelled=True)
    except NoLabelColumnError:
        return False
    return True
