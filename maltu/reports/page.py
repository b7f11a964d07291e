"""The HTML report of a training run or of `evaluate`."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

from maltu.metrics.scores import BASELINE_KEY
from maltu.reports.charts import Axis, LineSeries, render_line_chart
from maltu.reports.confused_pairs import Confusions, MultiLabelErrors
from maltu.reports.overview import build_overview
from maltu.reports.summary import list_data_notes, list_findings
from maltu.reports.tables import (
    MetricsDict,
    TextTable,
    build_detail_tables,
    build_ensemble_table,
    build_label_table,
    get_primary_scores,
    is_led_by_cross_validation,
    translate_columns,
)
from maltu.reports.templates import write_page
from maltu.reports.translation import translate_text

# Chart titles, by key in the `history` of `metrics.json`.
HISTORY_CHART_TITLES = {
    "train_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_macro_f1": "Validation macro-F1",
}
# A larger matrix is unreadable on a page, so it is only in `metrics.json`.
MAX_CONFUSION_MATRIX_LABELS = 60
TABULATED_CONFIDENCE_THRESHOLDS = (0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def write_report(path: Path, metrics: MetricsDict, confusions: Confusions, name: str) -> None:
    """Write the HTML report to `path`.

    Args:
        path: The file to write.
        metrics: A run's metrics. `suspects` and `reliability` are of `get_primary_scores`' rows.
        confusions: The errors on those rows.
        name: The name of the run, or of what was evaluated.
    """
    scores = get_primary_scores(metrics)
    label_scores = scores.get("per_label", {})
    confusion_matrix = scores.get("confusion", [])
    if len(confusion_matrix) > MAX_CONFUSION_MATRIX_LABELS:
        confusion_matrix = []
    reliability = metrics.get("reliability")
    written_at = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M")

    def build_context() -> dict[str, Any]:
        title = "Adaptation report" if metrics["kind"] == "adapt" else "Classifier report"
        return {
            "title": translate_text(title),
            "name": name,
            "written_at": written_at,
            "is_cross_validated": is_led_by_cross_validation(metrics),
            "overview": build_overview(metrics, confusions),
            "ensemble_table": build_ensemble_table(metrics) if metrics.get("blend") else None,
            "findings": list_findings(metrics),
            "notes": list_data_notes(metrics),
            "label_table": build_label_table(scores, scores[BASELINE_KEY]),
            "label_f1_scores": [entry["f1"] for entry in label_scores.values()],
            "detail_tables": build_detail_tables(metrics),
            "label_names": list(label_scores),
            "confusion_matrix": confusion_matrix,
            "confused_pairs": confusions if isinstance(confusions, list) else [],
            "label_errors": confusions if isinstance(confusions, MultiLabelErrors) else None,
            "reliability_charts": _render_reliability_charts(reliability) if reliability else [],
            "coverage_table": _build_coverage_table(reliability) if reliability else None,
            "training_charts": _render_training_charts(metrics),
        }

    write_page(path, "report.html", name, build_context)


def create_log_axis(row_counts: list[int]) -> Axis:
    """Return an axis with a tick for each of `row_counts`. Plot `log(row_count)` on it."""
    ticks = {math.log(row_count): f"{row_count:,}" for row_count in row_counts}
    return Axis(translate_text("labelled rows (log scale)"), ticks=ticks)


def _render_training_charts(metrics: MetricsDict) -> list[str]:
    """Render the learning curve, and each logged metric against the training step."""
    charts: list[str] = []
    curve = metrics.get("learning_curve")
    if curve:
        title = "Learning curve" if curve["of"] == "model" else "TF-IDF's learning curve"
        series = LineSeries("", [math.log(count) for count in curve["rows"]], curve["macro_f1"])
        x_axis = create_log_axis(curve["rows"])
        charts.append(render_line_chart(translate_text(title), [series], x_axis, Axis("macro-F1")))
    for key, title in HISTORY_CHART_TITLES.items():
        points = metrics.get("history", {}).get(key)
        if not points:
            continue
        steps, values = zip(*points, strict=True)
        series = LineSeries("", steps, values)
        last_step = max(5, metrics["steps"])
        x_axis = Axis(translate_text("step"), "{:,.0f}", minimum=0, maximum=last_step)
        charts.append(render_line_chart(translate_text(title), [series], x_axis, Axis("")))
    return charts


def _render_reliability_charts(reliability: MetricsDict) -> list[str]:
    """Render the reliability curve and the accuracy-coverage curve."""
    reliability_series = [
        _create_accuracy_series(translate_text("the model"), reliability["bins"], "probability"),
        LineSeries(translate_text("ideal"), [0, 1], [0, 1]),
    ]
    return [
        render_line_chart(
            translate_text("Reliability curve"),
            reliability_series,
            _create_unit_axis("probability"),
            _create_unit_axis("share right"),
        ),
        render_line_chart(
            translate_text("Accuracy against coverage"),
            [_create_accuracy_series("", reliability["coverage"], "coverage")],
            _create_unit_axis("coverage"),
            _create_unit_axis("accuracy"),
        ),
    ]


def _create_accuracy_series(name: str, points: list[MetricsDict], x_key: str) -> LineSeries:
    """Return the series of each point's `accuracy` against its `x_key`."""
    x_values = [point[x_key] for point in points]
    return LineSeries(name, x_values, [point["accuracy"] for point in points])


def _create_unit_axis(english_title: str) -> Axis:
    return Axis(translate_text(english_title), minimum=0, maximum=1)


def _build_coverage_table(reliability: MetricsDict) -> TextTable:
    """Tabulate coverage and accuracy at each of `TABULATED_CONFIDENCE_THRESHOLDS`."""
    rows = [
        [f"{point['min_confidence']:.2f}", f"{point['coverage']:.0%}", f"{point['accuracy']:.0%}"]
        for point in reliability["coverage"]
        if point["min_confidence"] in TABULATED_CONFIDENCE_THRESHOLDS
    ]
    return TextTable("", translate_columns(">>>", "min_confidence", "coverage", "accuracy"), rows)
