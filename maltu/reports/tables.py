"""Tables and score formats that the terminal summary and the HTML report share."""

from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from maltu.metrics.intervals import Verdict
from maltu.metrics.scores import BASELINE_KEY
from maltu.outputs import replace_unprintable
from maltu.reports.confused_pairs import truncate_text
from maltu.reports.translation import translate_message, translate_text

# The content of `metrics.json`, or of one of its sections.
MetricsDict = dict[str, Any]

MAX_SUSPECT_TEXT_LENGTH = 120


@dataclass
class TextTable:
    """A table of formatted cells, which can be printed or rendered by a template.

    Attributes:
        title: The caption, which may be empty.
        columns: The alignment for each heading: `<` (left) for text, `>` (right) for numbers.
        rows: The cells of each row.
    """

    title: str
    columns: dict[str, str]
    rows: list[list[str]]

    def format_lines(self) -> list[str]:
        """Return the title, the headings and the rows as aligned lines for a terminal."""
        rows = [[replace_unprintable(cell) for cell in row] for row in [self.columns, *self.rows]]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = [self.title] if self.title else []
        for row in rows:
            padded_cells = map(_pad_cell, row, widths, self.columns.values())
            lines.append("  ".join(padded_cells).rstrip())
        return lines


def translate_columns(alignments: str, *headings: str) -> dict[str, str]:
    """Return `TextTable.columns`: the translated `headings`, with one of `alignments` each."""
    return dict(zip(map(translate_text, headings), alignments, strict=True))


def is_led_by_cross_validation(metrics: MetricsDict) -> bool:
    """Return whether `metrics` has a cross-validation of at least as many rows as its test."""
    scores = metrics.get("cross_validation")
    return scores is not None and scores["rows"] >= metrics["test"]["rows"]


def get_primary_scores(metrics: MetricsDict) -> MetricsDict:
    """Return the scores that all verdicts and advice rest on, with TF-IDF's as `BASELINE_KEY`."""
    if is_led_by_cross_validation(metrics):
        return metrics["cross_validation"]
    return metrics["test"] | {BASELINE_KEY: metrics.get(BASELINE_KEY)}


def is_single_label(scores: MetricsDict) -> bool:
    """Return whether a split's `scores` are single-label: only those have a confusion matrix."""
    return "confusion" in scores


def get_accuracy_name(scores: MetricsDict) -> str:
    """Return the display name of accuracy, which is exact match for multi-label `scores`."""
    return translate_text("accuracy" if is_single_label(scores) else "all labels right")


def format_score_with_interval(scores: MetricsDict, metric: str) -> str:
    """Format `scores[metric]`, followed by its interval in parentheses if `scores` has one."""
    bounds = scores.get("intervals", {}).get(metric)
    return f"{scores[metric]:.3f}{_format_interval_suffix(bounds)}"


def format_comparison(difference: MetricsDict) -> str:
    """Format the verdict, value and interval of a macro-F1 `difference` (a `ScoreDifference`)."""
    if difference["verdict"] == Verdict.TOO_FEW_ROWS:
        return translate_text(Verdict.TOO_FEW_ROWS)
    return translate_text(
        "{verdict}, with macro-F1 {value:+.3f} (95% interval {interval})",
        verdict=translate_text(difference["verdict"]),
        value=difference["value"],
        interval=format_difference_interval(difference),
    )


def format_difference_interval(difference: dict[str, float]) -> str:
    """Format the `low` and `high` bounds of `difference`, with their signs."""
    return _format_interval([difference["low"], difference["high"]], "+.3f")


def build_label_table(scores: MetricsDict, baseline_scores: MetricsDict | None = None) -> TextTable:
    """Tabulate the per-label `scores`, and the F1 of the TF-IDF `baseline_scores` if given."""
    columns = translate_columns(
        "<>>>>>", "label", "precision", "recall", "F1", "rows", "F1's 95% interval"
    )
    if baseline_scores:
        columns |= translate_columns(">", "TF-IDF's F1")
    rows = []
    for label, label_scores in scores.get("per_label", {}).items():
        row = [
            label,
            *(f"{label_scores[metric]:.3f}" for metric in ("precision", "recall", "f1")),
            str(label_scores["support"]),
            _format_interval(label_scores.get("f1_interval")),
        ]
        if baseline_scores:
            row.append(f"{baseline_scores['per_label'][label]['f1']:.3f}")
        rows.append(row)
    return TextTable("", columns, rows)


def build_ensemble_table(metrics: MetricsDict) -> TextTable:
    """Tabulate each ensemble member's weight, from the `metrics` of `auto`.

    Its ablation gain is included if the test split, on which that is measured, gives the verdicts.
    """
    stage_notes = {
        stage["name"]: translate_message(stage.get("note") or "") for stage in metrics["stages"]
    }
    if is_led_by_cross_validation(metrics):
        rows = [
            [name, f"{member['weight']:.0%}", stage_notes.get(name, "")]
            for name, member in metrics["blend"].items()
        ]
        return TextTable("", translate_columns("<><", "member", "weight", "made from"), rows)
    verdict_names = {Verdict.BETTER: "helped", Verdict.WORSE: "hurt"}
    rows = []
    for name, member in metrics["blend"].items():
        gain = member.get("gain")
        gain_text = verdict = ""
        if gain:
            gain_text = f"{gain['value']:+.3f} ({format_difference_interval(gain)})"
            verdict = translate_text(verdict_names.get(gain["verdict"], gain["verdict"]))
        weight = f"{member['weight']:.0%}"
        rows.append([name, weight, gain_text, verdict, stage_notes.get(name, "")])
    columns = translate_columns(
        "<>><<", "member", "weight", "gain in macro-F1", "verdict", "made from"
    )
    return TextTable("", columns, rows)


def build_detail_tables(metrics: MetricsDict) -> list[TextTable]:
    """Tabulate the stages, the model comparison and the suspect labels, if `metrics` has them."""
    builders = {
        "stages": _build_stage_table,
        "against": _build_comparison_table,
        "suspects": _build_suspect_table,
    }
    return [build_table(metrics) for key, build_table in builders.items() if metrics.get(key)]


def _build_stage_table(metrics: MetricsDict) -> TextTable:
    """Tabulate the scores and the duration of each stage of `auto`."""
    headings = {"validation": "validation F1", "test": "test F1"}
    title = "Each stage alone, in macro-F1"
    # A test split that is too small for a verdict could rank the stages differently by chance.
    if is_led_by_cross_validation(metrics) and "selection_macro_f1" in metrics["stages"][0]:
        headings = {"selection": "macro-F1"}
        title = "Each stage alone, on the held-out rows that chose the ensemble"
    rows = []
    for stage in metrics["stages"]:
        split_scores = [
            _format_optional_number(stage.get(f"{split}_macro_f1"), ".3f")
            + _format_interval_suffix(stage.get(f"{split}_interval"))
            for split in headings
        ]
        seconds = _format_optional_number(stage.get("seconds"), ",.0f")
        kept = translate_text("yes" if stage.get("kept") else "no")
        note = translate_message(stage.get("note") or "")
        rows.append([stage["name"], *split_scores, seconds, kept, note])
    columns = translate_columns("<", "stage")
    columns |= translate_columns(">" * len(headings), *headings.values())
    columns |= translate_columns("><<", "seconds", "kept", "")
    return TextTable(translate_text(title), columns, rows)


def _build_comparison_table(metrics: MetricsDict) -> TextTable:
    """Tabulate the new and the old model's scores, and their differences."""
    new_scores, old_scores = metrics["test"], metrics["against"]["test"]
    differences = metrics["against"]["differences"]
    overall_names = {"macro_f1": "macro-F1", "accuracy": get_accuracy_name(new_scores)}
    rows = [
        _format_comparison_row(name, new_scores[metric], old_scores[metric], differences[metric])
        for metric, name in overall_names.items()
    ]
    for label, difference in differences["per_label"].items():
        name = translate_text("F1 of {label}", label=label)
        new_f1, old_f1 = new_scores["per_label"][label]["f1"], old_scores["per_label"][label]["f1"]
        rows.append(_format_comparison_row(name, new_f1, old_f1, difference))
    columns = translate_columns("<>>>><", "score", "new", "old", "difference", "95% interval", "")
    return TextTable(translate_text("Against the old model"), columns, rows)


def _format_comparison_row(
    name: str, new_score: float, old_score: float, difference: MetricsDict
) -> list[str]:
    return [
        name,
        f"{new_score:.3f}",
        f"{old_score:.3f}",
        f"{difference['value']:+.3f}",
        format_difference_interval(difference),
        translate_text(difference["verdict"]),
    ]


def _build_suspect_table(metrics: MetricsDict) -> TextTable:
    """Tabulate the rows that are most likely mislabelled."""
    suspects = metrics["suspects"]

    def select_filled_keys(*keys: str) -> list[str]:
        return [key for key in keys if any(suspect.get(key) for suspect in suspects)]

    location_keys = select_filled_keys("file", "sheet_row")
    text_keys = select_filled_keys("context", "text")
    columns = translate_columns("<", "file") if "file" in location_keys else {}
    columns |= translate_columns(">", "row") if "sheet_row" in location_keys else {}
    columns |= translate_columns("<<", "given", "predicted")
    columns |= translate_columns("<" * len(text_keys), *text_keys)
    rows = []
    for suspect in suspects:
        row = [str(suspect[key] or "") for key in location_keys]
        for key, other_key in (("given", "predicted"), ("predicted", "given")):
            name = suspect[key]
            if name == f"not {suspect[other_key]}":
                name = translate_text("not {label}", label=suspect[other_key])
            row.append(f"{name} {suspect[f'{key}_probability']:.2f}")
        row += [truncate_text(suspect[key], MAX_SUSPECT_TEXT_LENGTH) for key in text_keys]
        rows.append(row)
    return TextTable(translate_text("Rows whose given label is most likely wrong"), columns, rows)


def _format_interval(bounds: list[float] | None, number_format: str = ".3f") -> str:
    """Format `bounds` as `low to high`, or as an empty string if there are none."""
    if not bounds:
        return ""
    low, high = (format(bound, number_format) for bound in bounds)
    return translate_text("{low} to {high}", low=low, high=high)


def _format_interval_suffix(bounds: list[float] | None) -> str:
    return f" ({_format_interval(bounds)})" if bounds else ""


def _format_optional_number(value: float | None, number_format: str) -> str:
    return "" if value is None else format(value, number_format)


def _pad_cell(cell: str, width: int, alignment: str) -> str:
    """Pad `cell` to `width` terminal columns, in which a Hangul syllable takes two."""
    padding = " " * (width - cell_len(cell))
    return cell + padding if alignment == "<" else padding + cell
