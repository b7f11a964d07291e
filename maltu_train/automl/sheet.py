"""The labelling sheet of a run of `auto`: rows to label, followed by the labelled ones."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from datamodules.corpora.sources import SingleSource, list_source_files, read_source
from datamodules.splits.deduplication import add_text_keys, find_near_duplicates, select_new_rows
from maltu.labels import OTHER_LABEL, SEPARATOR
from maltu.pairs import get_contexts, get_texts
from maltu.tables import ReadOptions, Table
from maltu.tables.labelling_sheet import write_labelling_sheet
from maltu.tables.limits import XLSX_MAX_CELL_CHARACTERS
from maltu.tables.prediction_columns import (
    SHEET_LABEL_COLUMN,
    SHEET_SETTING_COLUMNS,
    drop_prediction_columns,
    read_sheet_setting,
)
from maltu.tables.rows import number_rows
from maltu.tables.values import to_csv_column
from maltu_train.automl.config import AutoConfig
from maltu_train.automl.label_descriptions import (
    CHOICES_COLUMN,
    format_choices,
    is_valid_choice_name,
    read_choices,
)
from maltu_train.automl.partial_labels import SourceFile, disable_logging
from maltu_train.estimators.ensemble import EnsembleEstimator

MAX_UNLABELLED_ROW_COUNT = 2000
# This many are checked for duplicates, which bounds the time for a large corpus.
MAX_CANDIDATE_ROW_COUNT = 50_000
# These identify a row. Two in-memory tables may have the same `file`.
_ROW_KEY = ["file", "row", "text"]
_GENERATED_COLUMNS = (CHOICES_COLUMN, "suggested", "doubt", *SHEET_SETTING_COLUMNS)
_RESERVED_COLUMNS = (SHEET_LABEL_COLUMN, *_GENERATED_COLUMNS)
# A multi-label row that has none of the labels. A blank cell would mean that it is unlabelled.
_EMPTY_LABEL_LIST = "[]"


@dataclass
class LabellingSheet:
    """Reads the user's files again, with all their columns, and writes the sheet.

    Attributes:
        config: The run's settings.
        options: How the run read `sources`.
        sources: The training sources.
        labelled_sources: Those of them, or of their files, whose labels the run used.
        unlabelled_sources: The sources of `--unlabelled` to take rows from.
        context_column: The column that the run read contexts from, if any.
        held_out_splits: Rows with `text` and `key`, which are not offered for labelling.
    """

    config: AutoConfig
    options: ReadOptions
    sources: list[SingleSource]
    labelled_sources: list[SingleSource]
    unlabelled_sources: list[SingleSource]
    context_column: str | None
    held_out_splits: Sequence[pl.DataFrame]

    def write(
        self, path: Path, ensemble: EnsembleEstimator, label_descriptions: dict[str, str]
    ) -> int:
        """Write the sheet to `path` if it has rows to label, and return how many.

        Args:
            path: The workbook. It is kept if it exists: the user may have begun to fill it in.
            ensemble: The model that suggests labels.
            label_descriptions: The description of each of its labels, which may be empty.
        """
        unlabelled_options = self.config.read_options.for_unlabelled(
            self.config.unlabelled_text_column, self.context_column
        )
        with disable_logging():
            files = SourceFile.read_all(list_source_files(self.sources, self.options))
            extra_files = SourceFile.read_all(
                list_source_files(self.unlabelled_sources, unlabelled_options), labelled=False
            )
            labelled = self._read_labelled_rows()
        unlabelled = self._sample_unlabelled_rows([files, extra_files], labelled)
        if unlabelled.is_empty() or path.exists():
            return len(unlabelled)

        labels = ensemble.labels
        is_model_label = pl.element().str.to_lowercase().is_in([n.lower() for n in labels.names])
        label_cells = pl.col("labels").list.filter(is_model_label).list.join(SEPARATOR)
        label_cells = label_cells.replace("", _EMPTY_LABEL_LIST if labels.multi_label else None)
        # Suggestions stay out of `label`, so that none is ever trained on.
        probabilities = labels.to_probabilities(ensemble.predict_logits(unlabelled["text"]))
        confidence = np.nan_to_num(labels.compute_confidence(probabilities)).astype(np.float64)
        suggestions = [SEPARATOR.join(names) for names in labels.rank_labels(probabilities)]
        rows = pl.concat(
            [
                unlabelled.select(
                    _ROW_KEY, suggested=pl.Series(suggestions), doubt=(1 - confidence).round(3)
                ),
                labelled.select(_ROW_KEY, label=label_cells),
                *self._list_dropped_rows(files, labelled),
            ],
            how="diagonal",
        )
        text_column = self._choose_text_column(files[0].table)
        sheet = self._add_user_columns(rows, [*files, *extra_files], text_column)
        if all(map(is_valid_choice_name, label_descriptions)):
            choices = pl.lit(format_choices(label_descriptions))
            sheet = sheet.with_columns(choices.alias(CHOICES_COLUMN))
        settings = self._collect_settings(files[0], text_column, labels.multi_label)
        write_labelling_sheet(
            sheet.with_columns(rows["suggested"], rows["doubt"], **settings),
            path,
            text_column=text_column,
            label_column=SHEET_LABEL_COLUMN,
            label_names=list(dict.fromkeys([*labels.names, OTHER_LABEL])),
            multi_label=labels.multi_label,
        )
        return len(unlabelled)

    @property
    def _changes_labels(self) -> bool:
        """Whether the run's labels may differ from those in the user's label columns."""
        return bool(self.options.label_map or self.options.label_bins or self.config.drop_labels)

    @property
    def _sheet_context_column(self) -> str | None:
        return self.context_column and _find_free_name(self.context_column, _RESERVED_COLUMNS)

    def _list_dropped_rows(
        self, files: list[SourceFile], labelled: pl.DataFrame
    ) -> list[pl.DataFrame]:
        """Return the `_ROW_KEY` of each file's rows whose label the label map dropped."""
        if not self.options.label_map:
            return []
        labelled_files = set(labelled["file"].unique())
        return [
            _identify_rows(file)
            .filter(~_find_unlabelled_rows(file, labelled_files), pl.col("text") != "")
            .join(labelled, _ROW_KEY, "anti")
            for file in files
        ]

    def _read_labelled_rows(self) -> pl.DataFrame:
        """Return the labelled rows, with `_ROW_KEY`, `labels` and `key`."""
        if self.labelled_sources:
            rows = read_source(self.labelled_sources, self.options, labelled=True, numbered=True)
            return add_text_keys(rows.frame)
        schema = {"file": pl.String, "row": pl.UInt32, "text": pl.String}
        return add_text_keys(pl.DataFrame(schema=schema | {"labels": pl.List(pl.String)}))

    def _sample_unlabelled_rows(
        self, file_groups: list[list[SourceFile]], labelled: pl.DataFrame
    ) -> pl.DataFrame:
        """Return distinct rows without a label, shuffled within each of `file_groups`."""
        labelled_files = set(labelled["file"].unique())
        has_valid_length = pl.col("text").str.len_chars().is_between(1, XLSX_MAX_CELL_CHARACTERS)
        frames = []
        for files in filter(None, file_groups):
            rows = pl.concat(
                _identify_rows(file).filter(_find_unlabelled_rows(file, labelled_files))
                for file in files
            )
            # Shuffled, so that the rows that the user labels first are an unbiased test set.
            rows = rows.sample(fraction=1, shuffle=True, seed=self.config.seed)
            frames.append(rows.filter(has_valid_length).head(MAX_CANDIDATE_ROW_COUNT))
        rows = select_new_rows(add_text_keys(pl.concat(frames)), labelled)
        for split in self.held_out_splits:
            rows = rows.filter(~find_near_duplicates(rows, split))
        return rows.head(MAX_UNLABELLED_ROW_COUNT)

    def _choose_text_column(self, table: Table) -> str:
        """Return the name that `table` has for its texts, unless the sheet cannot use it."""
        is_usable = table.has_header and table.text_column not in _RESERVED_COLUMNS
        name = table.text_column if is_usable else "text"
        return _find_free_name(name, [self._sheet_context_column])

    def _add_user_columns(
        self, rows: pl.DataFrame, files: list[SourceFile], text_column: str
    ) -> pl.DataFrame:
        """Return `rows` with the columns of `files`, in their order, and with `label`."""
        values = {text_column: get_texts(rows["text"]), SHEET_LABEL_COLUMN: rows["label"]}
        context_column = self._sheet_context_column
        if context_column:
            values[context_column] = get_contexts(rows["text"])
        labelled_files = set(rows.filter(pl.col("label").is_not_null())["file"])
        numbered_rows = rows.select(_ROW_KEY).with_row_index()
        frames, indices = [], []
        for file in files:
            table = file.table
            new_names = {table.context_column: context_column, table.text_column: text_column}
            frame = drop_prediction_columns(table.frame)
            is_sheet = bool(read_choices(table.frame))
            if is_sheet:
                frame = frame.drop(_GENERATED_COLUMNS, strict=False)
            if (is_sheet or str(file.path) in labelled_files) and not self._changes_labels:
                new_names |= dict.fromkeys(table.label_columns[:1], SHEET_LABEL_COLUMN)
                frame = frame.drop(table.label_columns[1:], strict=False)
            reserved_names = {*values, *_GENERATED_COLUMNS}
            for name in reserved_names.intersection(frame.columns).difference(new_names):
                taken_names = {*reserved_names, *frame.columns, *new_names.values()}
                new_names[name] = _find_free_name(name, taken_names)
            frame = frame.rename({name: new_names.get(name) or name for name in frame.columns})
            matches = numbered_rows.join(_identify_rows(file), _ROW_KEY, "semi")
            frames.append(pl.DataFrame(map(to_csv_column, frame[matches["row"] - 1])))
            indices.append(matches["index"])
        positions = pl.concat(indices).rename("index").to_frame().with_row_index("position")
        order = numbered_rows.join(
            positions.unique("index"), "index", "left", maintain_order="left"
        )
        columns = pl.DataFrame(map(_parse_integers, pl.concat(frames, how="diagonal_relaxed")))
        return columns.select(pl.all().gather(order["position"])).with_columns(**values)

    def _collect_settings(
        self, file: SourceFile, text_column: str, multi_label: bool
    ) -> dict[str, pl.Expr]:
        """Return a constant column for each flag that the next run would otherwise need."""
        settings = {"context_column": self._sheet_context_column}
        if multi_label:
            settings |= {"label_separator": SEPARATOR, "blank_labels": "skip"}
        if file.options.text_column or read_sheet_setting(file.table.frame, "text_column"):
            settings["text_column"] = text_column
        return {name: pl.lit(value) for name, value in settings.items() if value}


def _find_free_name(name: str, taken_names: Container[str | None]) -> str:
    """Prefix the column `name` with `original_` until it is not in `taken_names`."""
    while name in taken_names:
        name = f"original_{name}"
    return name


def _identify_rows(file: SourceFile) -> pl.DataFrame:
    """Return the `_ROW_KEY` of every row of `file`."""
    rows = number_rows(file.table, [file.path]).with_columns(text=file.table.read_texts())
    return rows.select(_ROW_KEY)


def _parse_integers(column: pl.Series) -> pl.Series:
    """Return a string `column` as integers if that changes no cell, so that Excel can sort it."""
    if column.dtype != pl.String:
        return column
    integers = column.cast(pl.Int64, strict=False)
    is_lossless = (integers.cast(pl.String).fill_null("") == column.fill_null("")).all()
    return integers if is_lossless else column


def _find_unlabelled_rows(file: SourceFile, labelled_files: set[str]) -> pl.Series:
    """Return a mask of the rows of `file` that have no label. Only `labelled_files` have any."""
    table = file.table
    is_blank = pl.repeat(True, len(table.frame), eager=True)
    if str(file.path) not in labelled_files:
        return is_blank
    if isinstance(file.path, Path) and not table.label_columns:
        # Its path is the label of all its rows.
        return ~is_blank
    for name in table.label_columns:
        cells = to_csv_column(table.frame[name]).cast(pl.String).fill_null("")
        is_blank &= cells.str.strip_chars().is_in(["", _EMPTY_LABEL_LIST])
    return is_blank
