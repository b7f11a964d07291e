"""The `summarise` command: label prevalence in a file, by group and over time."""

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

import numpy as np

from maltu.errors import require
from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT
from maltu.models.classifier import Classifier
from maltu.models.confusion_record import load_model_confusion
from maltu.models.directory import Manifest, load_label_set, resolve_model_directory
from maltu.models.scorer import Precision
from maltu.outputs import (
    lock_outputs,
    require_new_path,
    require_new_table_and_report,
    require_not_input,
)
from maltu.prevalence.accumulator import accumulate_statistics
from maltu.prevalence.changes import find_changes
from maltu.prevalence.estimates import Method, PrevalenceEstimator
from maltu.prevalence.findings import build_findings
from maltu.prevalence.labelled import LabelledSample, write_sample_sheet
from maltu.prevalence.periods import build_pooled_table
from maltu.prevalence.report import write_prevalence_report
from maltu.prevalence.strata import PeriodUnit, StratifiedTable
from maltu.prevalence.summary import PrevalenceSummary
from maltu.prevalence.texts import TextStore
from maltu.scripts import infer_readable_scripts
from maltu.tables import ChunkedTable, ReadOptions, TableInput, check_writable, stream_tables
from maltu.tables.dates import DateOrder
from maltu.tables.error_handling import prefix_errors_with_path
from maltu.tables.in_memory import FrameLike
from maltu.tables.writing import write_tables

# The limit on groups x periods x labels. Each estimate is a row, and an Excel sheet holds no more.
MAX_ESTIMATE_COUNT = 1_000_000


@lock_outputs("output", "report", "sample")
def summarise(
    model: str | Path,
    file: TableInput,
    *,
    by: Collection[str] | None = None,
    over: str | None = None,
    every: PeriodUnit = "week",
    date_order: DateOrder | None = None,
    labelled: str | Path | FrameLike | None = None,
    sample: str | Path | None = None,
    sample_size: int = 100,
    skip_unreadable: bool = True,
    output: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: Precision | None = None,
    exact: bool = False,
    **columns: Any,
) -> PrevalenceSummary:
    """Estimate each label's share (prevalence) in a file, corrected for the model's errors.

    Args:
        model: A model or run directory, builtin:emotions, builtin:kote, or the hub name of a
            transformers classifier.
        file: Files or directories of texts. From Python, a DataFrame is accepted too.
        by: One or two columns to group by, such as the product. Each value, or pair of values, gets
            its own shares.
        over: A date column. Each period gets its own shares.
        every: The length of a period. A week starts on Monday.
        date_order: The order of year, month and day in ambiguous dates such as 01/02/2024.
        labelled: A random sample of the rows, with their true labels. It anchors the shares and
            their intervals, whatever the model's errors on these texts.
        sample: Write a random sample of the rows to this new file, to fill in for --labelled.
        sample_size: The number of rows of each group in that sample.
        skip_unreadable: Set aside the rows in a script that the model was not trained on, and
            those with only codes or punctuation.
        output: Also write the shares to this new file. A workbook also gets the findings, the
            changes and the example texts.
        report: Also write an HTML report, with charts, to this new file.
        overwrite: Replace an existing output and report, unless they are inputs.
        device: Such as cpu or cuda:1; by default a GPU, if there is one.
        precision: Of an encoder's linear layers; by default, the one that the model was fitted in.
        exact: Run every member of an ensemble on every text, in fp32. It is slower.
        columns: Fields of `ReadOptions`, such as `text_column`.
    """
    period_units = get_args(PeriodUnit)
    require(every in period_units, f"--every must be one of {', '.join(period_units)}")
    require(date_order in (None, *get_args(DateOrder)), "--date_order must be ymd, mdy or dmy")
    require(not columns.get("group_column"), "--group_column is for training; give --by instead")
    output_path, report_path = require_new_table_and_report(output, "--output", report, overwrite)
    require(sample_size > 0, f"--sample_size must be at least 1, not {sample_size}")
    # --overwrite does not apply to the sample, which may have been filled in.
    sample_path = require_new_path(sample, "--sample") if sample else None
    if sample_path:
        check_writable(sample_path)
        other_paths = [path.resolve() for path in (output_path, report_path) if path]
        require(sample_path.resolve() not in other_paths, "--sample needs a file of its own")
    model_directory = resolve_model_directory(model)
    labels = load_label_set(model_directory)
    confusion = load_model_confusion(model_directory, exact)
    scripts = confusion.readable_scripts if confusion else infer_readable_scripts(labels.names)
    if confusion and confusion.held_out_rows < MIN_EVALUATION_ROW_COUNT:
        # A correction from so few rows would add more error than it removes.
        confusion = None

    manifest = Manifest.load(model_directory)
    options = ReadOptions(
        **columns, model_context_column=manifest.context_column, model_label_map=manifest.label_map
    )
    by_names = [name for name in ([by] if isinstance(by, str) else by or []) if name]
    key_columns = [*by_names, *",".join(by_names).split(","), over]
    with (
        stream_tables(
            file, options, reserved_columns=list(filter(None, key_columns))
        ) as source_table,
        tempfile.TemporaryFile() as spool_file,
        tempfile.TemporaryFile() as prediction_spool_file,
    ):
        require_not_input(
            [output_path, report_path], [*source_table.sources, labelled], model_directory
        )
        if not source_table.height:
            summary = PrevalenceSummary(group_columns=by_names, over=over, every=every)
            _write_outputs(summary, source_table, output_path, report_path)
            return summary
        with prefix_errors_with_path(source_table.name):
            table = StratifiedTable(
                source_table,
                options,
                spool_file,
                group_columns=by_names,
                date_column=over,
                period_unit=every,
                date_order=date_order,
                max_stratum_count=MAX_ESTIMATE_COUNT // len(labels.names),
                readable_scripts=scripts if skip_unreadable else None,
            )
        labelled_sample = None
        if labelled is not None:
            labelled_sample = LabelledSample.read(labelled, options, source_table, table, labels)
        classifier = Classifier.load(
            model_directory, device, precision, exact=exact, use_cache=True
        )
        store = TextStore(labels, table.strata, prediction_spool_file)
        strata, distinct_text_count, truncated_row_count = accumulate_statistics(
            classifier, confusion, table, store.add_chunk
        )
        if sample_path:
            write_sample_sheet(sample_path, source_table, table, labels, sample_size)

        keys = table.strata.drop("stratum")
        if labelled_sample:
            strata = labelled_sample.add_to_statistics(strata, keys, classifier, model_directory)
        estimator = PrevalenceEstimator(confusion, keys, strata, labels)
        totals = estimator.build_table(estimator.group_keys, estimator.groups)
        changes = find_changes(estimator)
        findings = build_findings(changes, totals, estimator, store)

    correction_row_count = 0
    if confusion and estimator.method is not Method.MEAN_PROBABILITIES:
        correction_row_count = int(confusion.held_out_rows)
    dated_indices = np.flatnonzero(keys["period"].is_not_null())
    periods = strata[dated_indices]
    parents = estimator.group_indices[dated_indices]
    summary = PrevalenceSummary(
        group_columns=table.group_columns,
        over=table.date_column,
        every=every,
        findings=findings,
        shares=estimator.build_table(keys[dated_indices], periods, parents) if over else totals,
        pooled_shares=build_pooled_table(estimator, findings),
        totals=totals,
        overall=estimator.build_table(keys.clear(1), estimator.overall),
        changes=changes.filter("significant").drop("significant"),
        examples=store.collect_examples(),
        method=estimator.method,
        labelled_rows=int(strata.labelled_counts.sum()),
        other_rows=labelled_sample.other_row_count if labelled_sample else 0,
        sample_path=sample_path,
        held_out_rows=correction_row_count,
        blank_texts=table.blank_row_count,
        placeholder_counts=table.placeholder_counts,
        unreadable_rows=table.unreadable_row_count,
        unreadable_example=table.unreadable_example,
        repeated_rows=table.row_count - distinct_text_count,
        undated_rows=table.row_count - int(periods.row_counts.sum()) if over else 0,
        truncated_rows=truncated_row_count,
    )
    _write_outputs(summary, source_table, output_path, report_path)
    return summary


def _write_outputs(
    summary: PrevalenceSummary,
    source_table: ChunkedTable,
    output_path: Path | None,
    report_path: Path | None,
) -> None:
    if output_path:
        write_tables(summary.to_sheets(), output_path)
    if report_path:
        file_names = [path.name for path in source_table.sources if isinstance(path, Path)]
        source_name = " … ".join(file_names[:1] + file_names[1:][-1:])
        write_prevalence_report(report_path, summary, source_name)
