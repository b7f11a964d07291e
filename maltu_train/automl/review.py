"""The `review` command: finds likely label errors in a file, from out-of-fold predictions."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from datamodules.corpora.sources import list_source_files
from datamodules.labelled import list_labels
from datamodules.splits.deduplication import add_text_keys
from maltu.errors import require
from maltu.labels import SEPARATOR, LabelSet, find_unused_suffix
from maltu.metrics.collapse import detect_collapse
from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT
from maltu.outputs import lock_outputs, require_new_path
from maltu.reports.collapse import list_collapse_warnings
from maltu.reports.summary import list_data_notes
from maltu.reports.suspects import find_suspect_labels
from maltu.reports.tables import build_detail_tables
from maltu.tables import (
    ReadOptions,
    check_format_limits,
    check_writable,
    read_rows,
    read_table,
    write_table,
)
from maltu.tables.in_memory import FrameLike
from maltu.tables.workbook_writing import WorkbookLayout
from maltu.tables.writing import NESTED_FORMAT_SUFFIXES
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.cross_validation import FoldedDataset, assign_folds

MAX_PRINTED_ROW_COUNT = 10


@dataclass(frozen=True)
class ReviewResult:
    """The result of `review`. Printed, it is the command's output.

    Attributes:
        table: The file's original rows and columns, with `suggested` and `doubt` added.
        suspects: The rows whose label the ensemble disagrees with, most likely error first.
        notes: What was skipped or failed, and how to read the result.
        output: The file that `table` was written to, if any.
    """

    table: pl.DataFrame
    suspects: pl.DataFrame
    notes: list[str]
    output: Path | None

    def __repr__(self) -> str:
        lines = []
        top_suspects = self.suspects.head(MAX_PRINTED_ROW_COUNT).to_dicts()
        for table in build_detail_tables({"suspects": top_suspects}):
            lines += [*table.format_lines(), ""]
        lines += self.notes
        if self.output:
            score_column = self.table.columns[-1]
            lines.append(
                f"Sort {self.output} by `{score_column}`, correct its labels, and train on it."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class _OutOfFoldPredictions:
    """An ensemble's name, its decision rule, its probability for every row, and any notes."""

    model_name: str
    labels: LabelSet
    probabilities: np.ndarray
    notes: list[str]


@lock_outputs("output")
def review(
    file: str | Path | FrameLike,
    *,
    output: str | Path | None = None,
    minutes: float = 20.0,
    encoder: str | Path | None = None,
    **columns: Any,
) -> ReviewResult:
    """Find the labels that are most likely wrong, in every row of a labelled file.

    Args:
        file: One labelled file; from Python, a frame too.
        output: A new file for its rows with two more columns, `suggested` and `doubt`.
        minutes: The approximate time budget.
        encoder: A hub name or a directory, in place of the default encoders.
    """
    require(0 < minutes < math.inf, "--minutes must be above zero")
    output_path = require_new_path(output, "--output") if output else None
    if output_path:
        check_writable(output_path)
    files = list_source_files(file, ReadOptions(**columns))
    require(len(files) == 1, f"{file} holds several files; review one at a time")
    [(source, options)] = files
    parsed_rows = read_rows([source], options, labelled=True, add_row_numbers=True)
    original_frame, layout = _read_original_frame(source, options, output_path)
    frame = add_text_keys(parsed_rows.frame)
    label_names = list_labels(frame)
    require(
        len(label_names) > 1 and frame["key"].n_unique() >= MIN_EVALUATION_ROW_COUNT,
        f"{source} needs two or more labels and {MIN_EVALUATION_ROW_COUNT} distinct texts for a "
        "review",
    )
    rows = LabelledTexts.from_frame(frame, label_names, parsed_rows.multi_label, str(source))
    folds = assign_folds(frame, seed=0)
    require(folds.any(), "all the rows are in one group, so they cannot be cross-validated")
    predictions = _predict_all_rows(FoldedDataset.from_folds(rows, folds), minutes, encoder)
    table = _append_review_columns(original_frame, frame["row"], rows, predictions)
    if output_path:
        write_table(table, output_path, layout)
    suspects = find_suspect_labels(
        frame.select("row", "text", "sheet_row"),
        rows.targets,
        predictions.probabilities,
        predictions.labels,
    ).sort("given_probability", maintain_order=True)
    summary = (
        f"Out of fold, {predictions.model_name} disagrees with {len(suspects):,} of "
        f"{len(frame):,} rows. Most of those are usually its own mistakes, so read from the "
        "highest doubt until few are wrong."
    )
    collapse = detect_collapse(rows.targets, predictions.probabilities, predictions.labels)
    if collapse:
        suspects = suspects.clear()
        summary = " ".join(list_collapse_warnings({"kind": "review", "collapse": collapse}))
    data_metrics = {"skipped": parsed_rows.skipped, "notes": [*predictions.notes, summary]}
    return ReviewResult(table, suspects, list_data_notes({"data": data_metrics}), output_path)


def _read_original_frame(
    source: Any, options: ReadOptions, output_path: Path | None
) -> tuple[pl.DataFrame, WorkbookLayout | None]:
    """Return the unmodified rows and the layout of `source`; check that `output_path` fits them."""
    table = read_table(source, options, labelled=True, keep_original=True)
    frame = table.original_frame
    assert frame is not None
    if output_path:
        check_format_limits([frame], output_path)
        supports_nesting = output_path.suffix.lower() in NESTED_FORMAT_SUFFIXES
        require(
            supports_nesting or {table.text_column, table.context_column} <= {*frame.columns, None},
            f"the texts of {source} are nested, so write one of "
            f"{', '.join(NESTED_FORMAT_SUFFIXES)}",
        )
    return frame, table.workbook_layout


def _predict_all_rows(
    dataset: FoldedDataset, minutes: float, encoder: str | Path | None
) -> _OutOfFoldPredictions:
    """Cross-validate TF-IDF and the linear probes that fit in `minutes`, and ensemble them."""
    # Imported here so that errors in the file do not wait for the encoders' libraries.
    from maltu.models.pretrained import resolve_encoder
    from maltu_train.automl.members import MemberPool
    from maltu_train.automl.messages import handle_stage_failure
    from maltu_train.automl.planner import StagePlanner
    from maltu_train.automl.resources import SplitTexts
    from maltu_train.automl.stage import StageKind
    from maltu_train.estimators.features import release_encoder

    rows = dataset.rows
    resolved_encoder = resolve_encoder(str(encoder)) if encoder else None
    planner = StagePlanner(SplitTexts(rows.texts), len(rows.label_names), resolved_encoder)
    # Public labels would bias the suggestions towards their own definition of a label's name.
    planner.exclude_kinds(StageKind.LIGHTNING_RUN, StageKind.AUXILIARY)
    stages = planner.plan_stages(minutes)
    notes = []
    if not any(stage.kind is StageKind.LINEAR_PROBE for stage in stages):
        require(not encoder, f"{resolved_encoder} cannot be used frozen, or not within --minutes")
        notes.append("No encoder could read these rows in time; more --minutes would find more.")
    label_descriptions = dict.fromkeys(rows.label_names, "")
    pool = MemberPool(dataset, planner.resources, label_descriptions, rows.texts.clear())
    pool.add_tfidf()
    for stage in stages:
        with handle_stage_failure(stage.name, stage is stages[0], notes.append):
            pool.add_stage(stage)
    notes += planner.list_notes()
    release_encoder()
    ensemble, out_of_fold = pool.select_ensemble()
    probabilities = ensemble.labels.to_probabilities(out_of_fold.logits)
    return _OutOfFoldPredictions(ensemble.name, ensemble.labels, probabilities, notes)


def _append_review_columns(
    original_frame: pl.DataFrame,
    row_numbers: pl.Series,
    rows: LabelledTexts,
    predictions: _OutOfFoldPredictions,
) -> pl.DataFrame:
    """Add `suggested` and `doubt` at `row_numbers`, counted from 1. Skipped rows get nulls."""
    probabilities = predictions.probabilities
    if rows.multi_label:
        error_scores = np.abs(probabilities - rows.targets).max(axis=1)
    else:
        error_scores = 1 - probabilities[np.arange(len(rows)), rows.targets]
    suggestions = [SEPARATOR.join(names) for names in predictions.labels.rank_labels(probabilities)]
    scored_rows = row_numbers.to_frame("row").with_columns(
        suggested=pl.Series(suggestions), doubt=error_scores.astype(np.float64).round(6)
    )
    all_rows = pl.select(row=pl.int_range(1, len(original_frame) + 1, dtype=pl.UInt32))
    new_columns = all_rows.join(scored_rows, "row", "left", maintain_order="left").drop("row")
    suffix = find_unused_suffix(new_columns.columns, original_frame)
    return original_frame.hstack(new_columns.select(pl.all().name.suffix(suffix)))
