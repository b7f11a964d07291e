"""Reads files whose labels are declared by name, and whose rows need not have a label yet."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import polars as pl

from datamodules.corpora.sources import SingleSource, list_source_files, read_source
from datamodules.labelled import list_labels
from datamodules.splits.deduplication import add_text_keys, select_new_rows
from maltu.errors import MaltuError, require
from maltu.labels import OTHER_LABEL, SEPARATOR
from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT
from maltu.tables import NoLabelColumnError, ReadOptions, Table, read_rows, read_table
from maltu.tables.column_inference import read_groups
from maltu.tables.column_names import format_names
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.label_map import read_label_map
from maltu.tables.path_labels import PATH_LABEL_COLUMN, infer_path_labels
from maltu.tables.prediction_columns import SHEET_SETTING_COLUMNS, read_sheet_setting
from maltu.tables.values import to_csv_column
from maltu.text import normalise_texts
from maltu_train.automl.label_descriptions import (
    CHOICES_COLUMN,
    OTHER_LABEL_DESCRIPTION,
    read_choices,
)

logger = logging.getLogger("maltu")

# The prefixes of columns that Maltu wrote. They hold label names, but are not annotations.
GENERATED_COLUMN_PREFIXES = (CHOICES_COLUMN, "suggested", "predicted")


@dataclass
class PartiallyLabelledData:
    """The rows of the user's files, divided by whether they have one of the declared labels.

    Attributes:
        label_descriptions: Each declared label's description, which may be empty, by its name.
        labelled_sources: The sources, or those of their files, in which some row has a label.
        labelled_rows: The rows that have a label, with `text`, `labels` and `key` columns.
        unlabelled_rows: The other distinct texts, with `text` and `key` columns.
        context_column: The name of the column that the rows' contexts are from, if any.
        sheet_options: The read options that were taken from a labelling sheet, by name.
    """

    label_descriptions: dict[str, str]
    labelled_sources: list[SingleSource]
    labelled_rows: pl.DataFrame
    unlabelled_rows: pl.DataFrame
    context_column: str | None
    sheet_options: dict[str, Any] = field(default_factory=dict)

    @property
    def has_enough_labelled_rows(self) -> bool:
        """Whether there are enough distinct labelled texts to split and score."""
        return self.labelled_rows["key"].n_unique() >= MIN_EVALUATION_ROW_COUNT

    @property
    def labels_without_rows(self) -> list[str]:
        used_names = {name.lower() for name in list_labels(self.labelled_rows)}
        return [name for name in self.label_descriptions if name.lower() not in used_names]

    @classmethod
    def read(
        cls,
        sources: list[SingleSource],
        options: ReadOptions,
        label_descriptions: dict[str, str] | None,
        drop_labels: list[str],
    ) -> "PartiallyLabelledData | None":
        """Read `sources`, or return None if no labels are declared, so that the files' own apply.

        Args:
            sources: Files, directories, corpus names or frames.
            options: How to read them.
            label_descriptions: The labels from `--labels`. By default, a labelling sheet's choices.
            drop_labels: Labels that rows may have, but that the model will not.
        """
        options = replace(options, model_labels=tuple(label_descriptions or ()))
        # The files are read again for training, which logs how they were read.
        with disable_logging():
            files_by_source = [
                SourceFile.read_all(list_source_files(source, options)) for source in sources
            ]
            files = [file for source_files in files_by_source for file in source_files]
            declared = label_descriptions or _collect_sheet_choices(files)
            if not declared:
                return None
            sheet_options = _collect_sheet_options(files, options)
            if sheet_options:
                options = replace(options, **sheet_options)
                data = cls.read(sources, options, label_descriptions, drop_labels)
                return data and replace(data, sheet_options=sheet_options)
            dropped_names = {name.strip().lower() for name in drop_labels}
            declared = _map_labels(declared, read_label_map(options), dropped_names)
            allowed_names = {name.lower() for name in declared} | dropped_names
            labelled_sources: list[SingleSource] = []
            has_path_labels = _has_path_labels(files, options, allowed_names)
            for source, source_files in zip(sources, files_by_source, strict=True):
                paths = [
                    file.path
                    for file in source_files
                    if has_path_labels or file.has_labels(allowed_names)
                ]
                labelled_sources += [source] if len(paths) == len(source_files) else paths
            labelled = (
                read_source(labelled_sources, options, labelled=True) if labelled_sources else None
            )
        for file in files:
            if file.ignored_labels:
                ignored_names = format_names(file.ignored_labels)
                logger.info("%s: ignored its own labels, %s.", file.path, ignored_names)
        all_rows = add_text_keys(pl.concat(file.read_texts() for file in files))
        require(len(all_rows), "the file has no texts")
        if labelled:
            labelled_rows = add_text_keys(labelled.frame)
            if labelled.multi_label and options.blank_labels is None:
                _reject_rows_without_labels(labelled_rows)
            if OTHER_LABEL in list_labels(labelled_rows) and OTHER_LABEL not in allowed_names:
                declared[OTHER_LABEL] = OTHER_LABEL_DESCRIPTION
            _validate_labels(labelled_rows, allowed_names | {OTHER_LABEL}, list(declared))
        else:
            labelled_rows = all_rows.clear().with_columns(labels=pl.lit(None, pl.List(pl.String)))
        unlabelled_rows = select_new_rows(all_rows, labelled_rows)
        context_column = next(filter(None, (file.table.context_column for file in files)), None)
        return cls(declared, labelled_sources, labelled_rows, unlabelled_rows, context_column)


@dataclass
class SourceFile:
    """One file or frame. `ignored_labels` are those of a label column with no declared label."""

    path: Any
    options: ReadOptions
    table: Table
    ignored_labels: list[str] = field(default_factory=list)

    @classmethod
    def read_all(
        cls, locations: list[tuple[Any, ReadOptions]], labelled: bool = True
    ) -> "list[SourceFile]":
        """Read `locations`, as `labelled` if possible: label options can change the parsing."""
        files = []
        for path, options in locations:
            try:
                table = read_table(path, options, labelled=labelled)
            except MaltuError:
                table = read_table(path, options)
            files.append(cls(path, options, table))
        return files

    def read_texts(self) -> pl.DataFrame:
        """Return the non-empty normalised texts, with their groups if there is a group column."""
        frame = self.table.read_texts().to_frame("text")
        if self.options.group_column is not None:
            with prefix_errors_with_path(self.path):
                frame = frame.with_columns(group=read_groups(self.table.frame, self.options))
        return frame.filter(pl.col("text") != "")

    def has_labels(self, allowed_names: set[str]) -> bool:
        """Whether some row is labelled with one of the lowercase `allowed_names`.

        The reader may have inferred another column, such as one of ratings, to be the labels. If
        so, this sets `ignored_labels`.

        Raises:
            MaltuError: If a column has those names but is not read as the labels.
        """
        matching_columns = [
            column_name
            for column_name in self.table.frame.columns
            if self._is_label_column(column_name, allowed_names)
        ]
        is_column_explicit = self.options.label_column or read_choices(self.table.frame)
        try:
            file_labels = list_labels(read_rows([self.path], self.options, labelled=True).frame)
        except NoLabelColumnError:
            file_labels = []
        except MaltuError:
            if matching_columns or is_column_explicit:
                raise
            file_labels = []
        has_declared_label = any(name.lower() in allowed_names for name in file_labels)
        if file_labels and (is_column_explicit or has_declared_label):
            return True
        require(
            not matching_columns,
            f"{self.path}: the column {format_names(matching_columns)} has the labels' names; "
            "choose it with --label_column, or remove it",
        )
        self.ignored_labels = file_labels
        return False

    def _is_label_column(self, column_name: str, allowed_names: set[str]) -> bool:
        """Whether over half of the column's non-empty cells consist of `allowed_names`."""
        if column_name in (self.table.text_column, self.table.context_column):
            return False
        if column_name.startswith(GENERATED_COLUMN_PREFIXES):
            return False
        column = to_csv_column(self.table.frame[column_name]).cast(pl.String)
        cells = normalise_texts(column).str.to_lowercase()
        cells = cells.filter(cells != "")
        # A cell may join several labels, and a number may have been stored as 1.0.
        words = cells.str.strip_suffix(".0").str.extract_all(r"[\w.]+")
        has_only_names = words.list.eval(pl.element().is_in(allowed_names)).list.all()
        is_match = (cells.is_in(allowed_names) | has_only_names) & (words.list.len() > 0)
        return is_match.sum() > len(cells) / 2


def _has_path_labels(
    files: list[SourceFile], options: ReadOptions, allowed_names: set[str]
) -> bool:
    """Whether the paths of `files` are their labels, one of which is in `allowed_names`."""
    if options.label_column == PATH_LABEL_COLUMN:
        return True
    if any(file.table.label_columns or not isinstance(file.path, Path) for file in files):
        return False
    labels = infer_path_labels([file.path for file in files], is_requested=False) or []
    return any(label.lower() in allowed_names for label in labels)


def _collect_sheet_choices(files: list[SourceFile]) -> dict[str, str]:
    """Return the label descriptions of all of `files` that are labelling sheets."""
    choices: dict[str, str] = {}
    for file in files:
        choices |= read_choices(file.table.frame)
    return choices


def _collect_sheet_options(files: list[SourceFile], options: ReadOptions) -> dict[str, Any]:
    """Return the read options that sheets among `files` record, and that are unset in `options`."""
    return {
        name: value
        for name in SHEET_SETTING_COLUMNS
        # The table reader applies a sheet's `text_column` to that file alone.
        if name != "text_column" and getattr(options, name) is None
        for file in files
        if (value := read_sheet_setting(file.table.frame, name))
    }


def _map_labels(
    label_descriptions: dict[str, str], label_map: dict[str, str], dropped_names: set[str]
) -> dict[str, str]:
    """Rename the labels by `label_map`, and remove those that it or `dropped_names` drops."""
    renamed = {
        label_map.get(name.lower(), name): description
        for name, description in label_descriptions.items()
    }
    return {
        name: description
        for name, description in renamed.items()
        if name and name.lower() not in dropped_names
    }


def _reject_rows_without_labels(rows: pl.DataFrame) -> None:
    """Raise `MaltuError` if any of the multi-label `rows` has no label, which is ambiguous."""
    label_counts = rows["labels"].list.len()
    if (label_counts == 0).any():
        example = SEPARATOR.join(rows["labels"][label_counts.arg_max() or 0])
        raise MaltuError(
            f"a text may have several labels here, as in {example!r}, so the rows without one "
            "would count as having none; give each text one, or pass --blank_labels skip or keep"
        )


def _validate_labels(
    rows: pl.DataFrame, allowed_names: set[str], declared_names: list[str]
) -> None:
    """Raise `MaltuError` if one of `rows` has a label that is not in `allowed_names`."""
    undeclared_names = [name for name in list_labels(rows) if name.lower() not in allowed_names]
    if undeclared_names:
        close_matches = get_close_matches(undeclared_names[0], declared_names, n=1, cutoff=0.5)
        suggestion = f"; did you mean {format_names(close_matches)}" if close_matches else ""
        raise MaltuError(
            f"rows have {format_names(undeclared_names)}, which the labels "
            f"({format_names(declared_names)}) lack{suggestion}; correct or empty those cells, "
            "name every label with --labels, or remove the column if it is not a label column"
        )


@contextmanager
def disable_logging() -> Iterator[None]:
    """Silence Maltu's logger within the block, for a file that is read more than once."""
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled
