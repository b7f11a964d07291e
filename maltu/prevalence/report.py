"""The HTML report of `summarise`: findings with their charts and examples, then all the shares."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from maltu.prevalence import formatting
from maltu.prevalence.findings import Finding
from maltu.prevalence.strata import POLARS_DURATIONS
from maltu.prevalence.summary import PrevalenceSummary
from maltu.reports.charts import (
    Axis,
    LineSeries,
    PointRange,
    render_line_chart,
    render_range_chart,
)
from maltu.reports.templates import write_page

# Charts show the groups and labels of the findings, and then the largest up to these limits.
MAX_TREND_GROUPS = 5
MAX_GROUPS = 12
MAX_LABELS = 48
MAX_DATE_TICKS = 4
# A wider band would hide the lines behind it.
MAX_BAND_WIDTH = 0.4


def write_prevalence_report(path: Path, summary: PrevalenceSummary, source_name: str) -> None:
    """Write `summary` as an HTML page to `path`, with `source_name` (a file name) as its title."""

    def build_context() -> dict[str, Any]:
        context = {"summary": summary, "source_name": source_name, "formatting": formatting}
        return context | (_build_chart_context(summary) if summary.row_count else {})

    write_page(path, "shares.html", source_name or "summarise", build_context)


def _build_chart_context(summary: PrevalenceSummary) -> dict[str, Any]:
    """Return the template's charts and examples, in the active language."""
    charts = _ShareCharts(summary)
    labels = charts.labels
    examples = [
        (group, _format_examples_by_label(summary.examples, group, labels))
        for group in summary.select_groups(MAX_GROUPS)
    ]
    return {
        "findings": [
            (finding, formatting.describe_change(vars(finding)), charts.render_finding(finding))
            for finding in summary.findings
        ],
        "overall_chart": charts.render_overall(),
        "trend_charts": [charts.render_trend(label) for label in labels if charts.has_periods],
        "ranking_charts": [charts.render_ranking(label) for label in labels if summary.by],
        "group_count": len(summary.totals) // len(summary.overall),
        "max_trend_groups": MAX_TREND_GROUPS,
        "max_groups": MAX_GROUPS,
        "examples": examples,
    }


class _ShareCharts:
    """Renders the charts of `summary`, all with the same share axis and the same date axis."""

    def __init__(self, summary: PrevalenceSummary) -> None:
        self._summary = summary
        self.labels = summary.select_labels(MAX_LABELS)
        self._groups = summary.select_groups(MAX_GROUPS + len(summary.findings))
        group_frame = pl.Series("group", self._groups, pl.String).to_frame()
        self._totals, pooled_shares = (
            shares.filter(pl.col("label").is_in(self.labels)).join(
                group_frame, "group", "semi", nulls_equal=True, maintain_order="left"
            )
            for shares in (summary.totals, summary.pooled_shares)
        )
        period_end = pl.col("last_period").dt.offset_by(POLARS_DURATIONS[summary.every])
        self._periods = pooled_shares.with_columns(end=period_end)
        self.has_periods = len(self._periods) > 0

        has_band = pl.col("high") - pl.col("low") <= MAX_BAND_WIDTH
        max_shown = pl.when(has_band).then("high").otherwise("share").max().fill_null(0)
        shown_frames = (summary.overall, self._totals, self._periods)
        maximum = max(frame.select(max_shown).item() for frame in shown_frames)
        ticks = Axis("", "{:.0%}").fit_scale([0, maximum], 0, 1).ticks
        self._share_axis, self._max_share = Axis("", ticks=ticks), max(ticks)

    def render_finding(self, finding: Finding) -> str:
        """Render a rise over time, or a high group beside the largest others."""
        if finding.period:
            return self.render_trend(finding.label, finding)
        return self.render_ranking(finding.label, finding)

    def render_overall(self) -> str:
        """Render the share of each label in all rows."""
        overall = self._summary.overall.filter(pl.col("label").is_in(self.labels))
        return self._render_ranges("", overall.with_columns(name="label"))

    def render_ranking(self, label: str, finding: Finding | None = None) -> str:
        """Render the share of `label` in each group; with `finding`, in its group and a few."""
        groups = self._select_groups(label, MAX_TREND_GROUPS if finding else MAX_GROUPS, finding)
        shares = self._totals.filter(pl.col("group").is_in(groups), label=label)
        names = pl.Series([formatting.format_group_name(group) for group in shares["group"]])
        return self._render_ranges(label, shares.with_columns(name=names))

    def render_trend(self, label: str, finding: Finding | None = None) -> str:
        """Render the share of `label` over time. The group of `finding` is emphasised."""
        groups = self._select_groups(label, MAX_TREND_GROUPS, finding)
        lines = []
        for group in groups:
            shares = self._periods.filter(pl.col("group").eq_missing(group), label=label)
            if shares.is_empty():
                continue
            # A share is drawn as a step, level from the start of its periods to their end.
            x = [day.toordinal() for span in shares.select("period", "end").rows() for day in span]
            y, low, high = shares.select("share", "low", "high").to_numpy().repeat(2, axis=0).T
            name = formatting.format_group_name(group) if self._summary.by else ""
            is_focus = group == finding.group if finding else len(groups) == 1
            line = LineSeries(name, x, y.tolist(), is_faint=bool(finding) and not is_focus)
            line.style_index = self._groups.index(group)
            has_band = high - low <= MAX_BAND_WIDTH
            if is_focus and has_band.any():
                line.low, line.high = np.where(has_band, [low, high], y).tolist()
            lines.append(line)
        if not lines:
            return ""
        return render_line_chart(
            label, lines, self._build_date_axis(), self._share_axis, steps=True
        )

    def _select_groups(self, label: str, count: int, finding: Finding | None) -> list[str | None]:
        """Return the group of `finding` and the next `count - 1`, or all in findings on `label`."""
        if finding:
            groups = [finding.group, *self._summary.select_groups(count, label)]
            return list(dict.fromkeys(groups))[:count]
        named = {finding.group for finding in self._summary.findings if finding.label == label}
        return self._summary.select_groups(max(count, len(named)), label)

    def _render_ranges(self, title: str, shares: pl.DataFrame) -> str:
        """Render a range chart of `shares`, which has the column `name`, largest first."""
        ranges = []
        for row in shares.sort("share", descending=True, maintain_order=True).to_dicts():
            low, high = (row["share"] if row[key] is None else row[key] for key in ("low", "high"))
            # An interval that leaves the shared axis is cut at its end; the caption has its bounds.
            high = min(high, self._max_share)
            ranges.append(
                PointRange(row["name"], row["share"], low, high, formatting.format_share(row))
            )
        return render_range_chart(title, ranges, self._share_axis)

    def _build_date_axis(self) -> Axis:
        """Return an axis over all periods, with ticks at evenly spaced dates."""
        start, end = self._periods.select(pl.col("period").min(), pl.col("end").max()).row(0)
        day_count = (end - start).days
        offsets = np.linspace(0, day_count, MAX_DATE_TICKS).round().tolist()
        days: list[date] = [start + timedelta(offset) for offset in offsets]
        return Axis("", ticks={day.toordinal(): f"{day:%y-%m-%d}" for day in days})


def _format_examples_by_label(
    examples: pl.DataFrame, group: str | None, labels: list[str]
) -> dict[str, list[tuple[str, str]]]:
    """Return the dates and texts of the examples of `group`, for each of `labels` that has any."""
    group_examples = examples.filter(pl.col("group").eq_missing(group))
    frames = {label: group_examples.filter(label=label) for label in labels}
    return {label: formatting.format_examples(rows) for label, rows in frames.items() if len(rows)}
