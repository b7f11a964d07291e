"""Writes a study's report: an HTML page, Markdown and LaTeX tables, SVG figures and CSV files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from maltu.files import remove_path, write_text
from maltu.reports.charts import to_standalone_svg
from maltu.reports.overview import explain_macro_f1
from maltu.reports.tables import format_comparison, format_score_with_interval
from maltu.reports.templates import get_template, write_page
from maltu.reports.translation import translate_text
from maltu.tables import write_table
from maltu_train.studies.analysis import StudyAnalysis
from maltu_train.studies.directory import StudyDirectory
from maltu_train.studies.figures import FIGURE_NAMES, render_figures
from maltu_train.studies.plan import StudyPlan
from maltu_train.studies.tables import (
    ReportSection,
    build_comparison_sections,
    build_corpus_section,
    build_label_sections,
    build_progress_section,
    build_score_section,
)

CSV_NAMES = ("cells", "scores", "labels", "differences", "confusion", "mistakes", "corpora")


@dataclass(repr=False)
class StudyResult:
    """The outcome of `study`. Its `repr` is `summary`, which the command prints last.

    Attributes:
        summary: The main tables and findings, or the plan with `plan=True`.
        output_dir: The study's directory.
        report: The HTML report.
        markdown: The Markdown report.
        scores: The content of `tables/scores.csv`.
        differences: The content of `tables/differences.csv`.
        failures: The error message of each failed run, by the run's name.
        error: The message that the command exits with if any run failed.
    """

    summary: str
    output_dir: Path
    report: Path | None = None
    markdown: Path | None = None
    scores: pl.DataFrame = field(default_factory=pl.DataFrame)
    differences: pl.DataFrame = field(default_factory=pl.DataFrame)
    failures: dict[str, str] = field(default_factory=dict)
    error: str = ""

    def __repr__(self) -> str:
        return self.summary


def format_plan(plan: StudyPlan, directory: StudyDirectory) -> str:
    """Describe `plan`, and how much of it remains to run in `directory`, for the terminal."""
    unfinished_count = len(directory.list_unfinished_runs(plan))
    return _join_paragraphs(
        [plan.title, _describe_data(plan), *plan.notes],
        *(section.table.format_lines() for section in _build_setup_sections(plan, directory)),
        [f"{unfinished_count} of {len(plan.runs)} runs are pending, in {directory.path}."],
    )


def write_study_report(plan: StudyPlan, directory: StudyDirectory) -> StudyResult:
    """Write every report file to `directory`, from the runs of `plan` that have finished."""
    with FileLock(directory.lock):
        analysis = StudyAnalysis(plan, directory)
        unfinished_runs = directory.list_unfinished_runs(plan)
        failures = {}
        for run in unfinished_runs:
            message = directory.read_failure(run, plan)
            if message:
                failures[run.name] = message

        def build_context() -> dict[str, Any]:
            """Return the templates' variables, in the active language."""
            warnings = _format_warnings(plan, len(unfinished_runs), failures)
            results = _build_result_context(analysis)
            return results | {
                "plan": plan,
                "setup": _build_setup_sections(plan, directory),
                "warnings": warnings,
                "findings": [_describe_data(plan), *results["headline"]],
                "notes": [*warnings, *map(plan.translate_message, plan.notes)],
            }

        write_page(directory.report, "study.html", plan.title, build_context)
        context = build_context()
        write_text(directory.markdown, get_template("study.md").render(context))
        write_text(directory.latex, get_template("study.tex").render(context))
        _write_figures(context["figures"], directory.figures)
        frames = _build_csv_frames(analysis)
        _write_csv_files(frames, directory.tables)

    summary = _join_paragraphs(
        *(section.table.format_lines() for section in context["overall"]),
        context["headline"],
        context["warnings"],
        [f"Report: {directory.report}", f"Tables: {directory.markdown}, {directory.tables}"],
    )
    return StudyResult(
        summary=summary,
        output_dir=directory.path,
        report=directory.report,
        markdown=directory.markdown,
        scores=frames["scores"],
        differences=frames["differences"],
        failures=failures,
    )


def _build_setup_sections(plan: StudyPlan, directory: StudyDirectory) -> list[ReportSection]:
    """Return the tables of the corpora, if there are any, and of the arms."""
    sections = [build_corpus_section(plan, directory), build_progress_section(plan, directory)]
    return _drop_empty_sections(sections)


def _build_result_context(analysis: StudyAnalysis) -> dict[str, Any]:
    """Return the templates' variables that show results. They are empty until a run finishes."""
    if not analysis.runs:
        list_names = ("headline", "overall", "by_label", "matrices", "confused_pairs")
        return {name: [] for name in list_names} | {"figures": {}}
    comparisons = build_comparison_sections(analysis)
    return {
        "headline": _format_headline(analysis),
        "macro_f1_explained": explain_macro_f1(),
        "figures": render_figures(analysis, comparisons),
        "overall": _drop_empty_sections([build_score_section(analysis), *comparisons.values()]),
        "by_label": _drop_empty_sections(build_label_sections(analysis)),
        "matrices": analysis.confusion_matrices,
        "confused_pairs": analysis.confused_pairs,
        "best_arm": analysis.best_entry.arm,
    }


def _format_headline(analysis: StudyAnalysis) -> list[str]:
    """Return a sentence on the best arm's test score, and one on each arm it is compared with."""
    arm, row_count = analysis.best_entry
    scores = {
        "macro_f1": analysis.scores.filter(model=arm, rows=row_count)["macro_f1"].item(),
        "intervals": {"macro_f1": analysis.compute_macro_f1_interval(analysis.best_entry)},
    }
    sentences = [
        translate_text(
            "The best on validation is {model}, with {rows:,} rows: test macro-F1 {score}, "
            "where the range is its 95% interval.",
            model=arm,
            rows=row_count,
            score=format_score_with_interval(scores, "macro_f1"),
        )
    ]
    if analysis.differences.is_empty():
        return sentences
    differences = analysis.differences.filter(
        model=arm, rows=row_count, its_rows=row_count, metric="macro_f1"
    )
    for difference in differences.to_dicts():
        reference, verdict = difference["against"], format_comparison(difference)
        sentences.append(
            translate_text("Against {model}: {verdict}.", model=reference, verdict=verdict)
        )
    return sentences


def _format_warnings(plan: StudyPlan, unfinished_count: int, failures: dict[str, str]) -> list[str]:
    """Return a sentence if the study is partial, and one for each of its `failures`."""
    warnings = []
    if unfinished_count:
        warnings.append(
            translate_text(
                "This study is partial: {unfinished} of {total} runs have not finished.",
                unfinished=unfinished_count,
                total=len(plan.runs),
            )
        )
    for name, reason in failures.items():
        warnings.append(translate_text("Failed: {name}: {reason}", name=name, reason=reason))
    return warnings


def _describe_data(plan: StudyPlan) -> str:
    """Return a sentence with the label count, the split sizes and the seeds."""
    return translate_text(
        "{labels} labels; {rows} rows for training, validation and test; seeds {seeds}.",
        labels=len(plan.labels),
        rows=" / ".join(f"{count:,}" for count in plan.row_counts.values()),
        seeds=", ".join(map(str, plan.seeds)),
    )


def _build_csv_frames(analysis: StudyAnalysis) -> dict[str, pl.DataFrame]:
    """Return a DataFrame, which may be empty, for each of `CSV_NAMES`."""
    frames = dict.fromkeys(CSV_NAMES, pl.DataFrame())
    frames["corpora"] = pl.DataFrame(
        corpus.model_dump(exclude={"run_key", "removed"})
        | {f"removed: {reason}": count for reason, count in corpus.removed.items()}
        for corpus in analysis.plan.corpora
    )
    if not analysis.runs:
        return frames
    labels = analysis.plan.labels
    frames["confusion"] = pl.DataFrame(
        {
            "model": matrix.arm,
            "rows": matrix.row_count,
            "given": true_label,
            "predicted": predicted_label,
            "count": count,
        }
        for matrix in analysis.confusion_matrices
        for true_label, row in zip(labels, matrix.counts, strict=True)
        for predicted_label, count in zip(labels, row, strict=True)
    )
    has_contexts = any(example[0] for pair in analysis.confused_pairs for example in pair.examples)
    frames["mistakes"] = pl.DataFrame(
        {
            "model": analysis.best_entry.arm,
            "given": pair.true_label,
            "predicted": pair.predicted_label,
            "share_of_seeds": round(seed_fraction, 2),
            **({"context": context} if has_contexts else {}),
            "text": text,
        }
        for pair in analysis.confused_pairs
        for context, text, seed_fraction in pair.examples
    )
    return frames | {
        "cells": analysis.run_scores,
        "scores": analysis.scores,
        "labels": analysis.label_scores,
        "differences": analysis.differences,
    }


def _write_figures(figures: dict[str, str], output_directory: Path) -> None:
    """Write `figures` as SVG files, and remove any other figure that an earlier plan left."""
    for name in FIGURE_NAMES:
        path = output_directory / f"{name}.svg"
        remove_path(path)
        if name in figures:
            write_text(path, to_standalone_svg(figures[name]))


def _write_csv_files(frames: dict[str, pl.DataFrame], output_directory: Path) -> None:
    """Write each of `frames` as a CSV file, or remove its file if it is empty."""
    for name, frame in frames.items():
        path = output_directory / f"{name}.csv"
        if frame.is_empty():
            remove_path(path)
        else:
            write_table(frame.with_columns(pl.col(pl.Float64).round(6)), path)


def _drop_empty_sections(sections: Iterable[ReportSection]) -> list[ReportSection]:
    return [section for section in sections if section.table.rows]


def _join_paragraphs(*paragraphs: list[str]) -> str:
    """Join lists of lines with a blank line between them, skipping empty lists."""
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
