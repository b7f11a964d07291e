"""Formats a study's plan and results as text tables, for the terminal, HTML, Markdown and LaTeX."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from maltu.metrics.intervals import Verdict, get_label_metric_name
from maltu.reports.tables import TextTable, format_difference_interval, translate_columns
from maltu.reports.translation import translate_text
from maltu_train.studies.analysis import StudyAnalysis
from maltu_train.studies.config import TFIDF_ARM_NAME
from maltu_train.studies.directory import StudyDirectory
from maltu_train.studies.plan import StudyPlan

# With more labels than this, a per-label table has a row for each label instead of a column.
MAX_LABEL_COLUMNS = 10
# The title and the note of each comparison table, by the name of its figure.
COMPARISON_CAPTIONS = {
    "differences": (
        "Differences in test macro-F1",
        "Each 95% interval is a paired bootstrap over the test rows and the seeds. One that holds "
        "zero is within noise. Of many intervals, about one in twenty misses by chance.",
    ),
    "against_tfidf": ("Against TF-IDF", ""),
    "label_savings": (
        "Does it save labels?",
        "A model with fewer labelled rows, against its plain form with the most. Within noise does "
        "not mean equal: the interval says how much worse it could be.",
    ),
}


@dataclass
class ReportSection:
    """A table of the report.

    Attributes:
        table: The title, headings and formatted cells.
        note: A paragraph that explains the table.
        differences: For a comparison, the row of `StudyAnalysis.differences` behind each table row.
    """

    table: TextTable
    note: str = ""
    differences: list[dict[str, Any]] = field(default_factory=list)


def build_progress_section(plan: StudyPlan, directory: StudyDirectory) -> ReportSection:
    """List each arm of `plan` with its budgets and its finished runs in `directory`."""
    rows = []
    for arm in plan.arms:
        run_keys = {key for keys in arm.run_keys.values() for key in keys}
        finished_count = sum(directory.get_run_directory(key).is_finished for key in run_keys)
        progress = translate_text(
            "{finished} of {total}", finished=finished_count, total=len(run_keys)
        )
        budgets = ", ".join(map(str, sorted(arm.run_keys)))
        rows.append([arm.name, budgets, progress, plan.translate_message(arm.description)])
    columns = translate_columns("<<><", "model", "labelled rows", "runs finished", "made from")
    return ReportSection(TextTable(translate_text("Models"), columns, rows))


def build_corpus_section(plan: StudyPlan, directory: StudyDirectory) -> ReportSection:
    """List each adaptation of `plan`, with its MLM loss if it has finished in `directory`."""
    rows = []
    for corpus in plan.corpora:
        run_directory = directory.get_run_directory(corpus.run_key)
        result = run_directory.read_result() if run_directory.is_finished else {}
        validation = result.get("validation", {})
        loss_change = ""
        if "loss_before" in validation:
            loss_change = f"{validation['loss_before']:.2f} → {validation['loss']:.2f}"
        counts = (corpus.texts, corpus.tokens, corpus.passes, result.get("steps", corpus.steps))
        rows.append(
            [
                f"{corpus.model} + {corpus.corpus}",
                translate_text("yes" if corpus.matched else "no"),
                *(f"{count:,}" for count in counts),
                loss_change,
                ", ".join(
                    f"{plan.translate_message(reason)}: {count:,}"
                    for reason, count in corpus.removed.items()
                ),
            ]
        )
    columns = translate_columns("<<", "adaptation", "matched")
    columns |= translate_columns(">>>>>", "texts", "tokens", "passes", "steps", "MLM loss")
    columns |= translate_columns("<", "removed from the source")
    note = translate_text(
        "Matched corpora have as many tokens, passes and steps as each other, and no text twice. "
        "The loss is on held-out text of the same corpus, before and after. Each adaptation ran "
        "once, so the intervals leave out its own variance."
    )
    return ReportSection(TextTable(translate_text("Adaptation corpora"), columns, rows), note)


def build_score_section(analysis: StudyAnalysis) -> ReportSection:
    """List the scores in `analysis` of each arm and budget, as means over the seeds."""
    headings_by_metric = {
        "macro_f1": "macro-F1",
        "macro_precision": "precision",
        "macro_recall": "recall",
        "accuracy": "all labels right" if analysis.test.multi_label else "accuracy",
        "validation_macro_f1": "validation macro-F1",
    }
    rows = []
    for scores in analysis.scores.to_dicts():
        cells = [format_mean_and_deviation(scores, metric) for metric in headings_by_metric]
        rows.append([scores["model"], f"{scores['rows']:,}", str(scores["seeds"]), *cells])
    columns = translate_columns("<>>>>>>>", "model", "rows", "seeds", *headings_by_metric.values())
    note = translate_text(
        "The mean over seeds ± their standard deviation. Rows are labelled training rows; "
        "precision and recall are means over the labels."
    )
    return ReportSection(TextTable(translate_text("Test scores"), columns, rows), note)


def build_comparison_sections(analysis: StudyAnalysis) -> dict[str, ReportSection]:
    """Group the macro-F1 differences in `analysis` under the keys of `COMPARISON_CAPTIONS`."""
    columns = translate_columns(
        "<><>><", "model", "rows", "against", "difference", "95% interval", "verdict"
    )
    sections = {
        name: ReportSection(TextTable(translate_text(title), columns, []), translate_text(note))
        for name, (title, note) in COMPARISON_CAPTIONS.items()
    }
    for difference in analysis.differences.to_dicts():
        if difference["metric"] != "macro_f1":
            continue
        reference = difference["against"]
        if difference["its_rows"] != difference["rows"]:
            section = sections["label_savings"]
            reference = format_arm_budget(reference, difference["its_rows"])
        elif reference == TFIDF_ARM_NAME:
            section = sections["against_tfidf"]
        else:
            section = sections["differences"]
        verdict = translate_text(difference["verdict"])
        if difference["seeds"] == 1:
            verdict += f" ({translate_text('one seed')})"
        section.table.rows.append(
            [
                difference["model"],
                f"{difference['rows']:,}",
                reference,
                f"{difference['value']:+.3f}",
                format_difference_interval(difference),
                verdict,
            ]
        )
        section.differences.append(difference)
    return sections


def build_label_sections(analysis: StudyAnalysis) -> Iterator[ReportSection]:
    """For each budget in `analysis`, yield each label's F1 and then its gain over the base arm."""
    labels = analysis.plan.labels
    for (row_count,), scores in analysis.label_scores.group_by("rows", maintain_order=True):
        f1_cells = {
            (row["model"], row["label"]): format_mean_and_deviation(row, "f1")
            for row in scores.to_dicts()
        }
        title = translate_text("F1 by label, with {rows:,} rows", rows=row_count)
        yield ReportSection(_build_label_table(title, f1_cells, labels))

        gain_cells = _format_label_gains(analysis, row_count)
        title = translate_text(
            "Gain in F1 over the plain model, with {rows:,} rows", rows=row_count
        )
        note = translate_text(
            "With its 95% interval. A gain that is not called better or worse is within noise."
        )
        yield ReportSection(_build_label_table(title, gain_cells, labels), note)


def format_mean_and_deviation(scores: dict[str, Any], metric: str) -> str:
    """Format `metric` in a row of `scores` as `0.812 ± 0.004`, omitting a deviation of zero."""
    # Seeds that share one run, as TF-IDF's do on the whole training split, have no deviation.
    deviation = scores[f"{metric}_sd"] or 0
    mean = f"{scores[metric]:.3f}"
    return f"{mean} ± {deviation:.3f}" if round(deviation, 3) else mean


def format_arm_budget(arm: str, row_count: int) -> str:
    """Name `arm` at a budget of `row_count` rows, in the active language."""
    return translate_text("{model}, {rows:,} rows", model=arm, rows=row_count)


def _format_label_gains(analysis: StudyAnalysis, row_count: int) -> dict[tuple[str, str], str]:
    """Format each arm's F1 gain over its base arm at `row_count` rows, by arm and label."""
    labels_by_metric = {get_label_metric_name(label): label for label in analysis.plan.labels}
    cells = {}
    for difference in analysis.differences.to_dicts():
        arm, label = difference["model"], labels_by_metric.get(difference["metric"])
        is_against_base = difference["against"] == analysis.arms[arm].base_arm
        if label and is_against_base and difference["rows"] == difference["its_rows"] == row_count:
            gain = f"{difference['value']:+.3f}"
            if difference["verdict"] in (Verdict.BETTER, Verdict.WORSE):
                gain += f" {translate_text(difference['verdict'])}"
            cells[arm, label] = f"{gain} ({format_difference_interval(difference)})"
    return cells


def _build_label_table(
    title: str, cells: dict[tuple[str, str], str], labels: list[str]
) -> TextTable:
    """Arrange `cells`, keyed by arm and label, with the labels as columns unless there are many."""
    arms = list(dict.fromkeys(arm for arm, _ in cells))
    if len(labels) > MAX_LABEL_COLUMNS and arms:
        headings = arms
        rows = [[label, *(cells[arm, label] for arm in arms)] for label in labels]
    else:
        headings = labels
        rows = [[arm, *(cells[arm, label] for label in labels)] for arm in arms]
    # The first heading is empty, so it cannot collide with the name of a label or an arm.
    return TextTable(title, {"": "<"} | dict.fromkeys(headings, ">"), rows)
