"""The result of `summarise`, and its conversion to JSON, workbook sheets and terminal text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from maltu.outputs import replace_unprintable
from maltu.prevalence import formatting
from maltu.prevalence.estimates import Method
from maltu.prevalence.findings import Finding
from maltu.prevalence.strata import GROUP_SEPARATOR
from maltu.reports.tables import TextTable
from maltu.reports.translation import get_default_language, translate_text, use_language

# Display limits for the HTML report and the terminal. The workbook and the JSON are complete.
MAX_TABLE_LABELS = 7
MAX_TABLE_ROWS = 60
MAX_LISTED_CHANGES = 6
MAX_PRINTED_EXAMPLES = 2

_NO_KEYS = pl.DataFrame(schema={"group": pl.String, "period": pl.Date})
_NO_SHARES = _NO_KEYS.hstack(
    pl.DataFrame(schema={"rows": int, "label": str, "share": float, "low": float, "high": float})
)
_NO_CHANGES = _NO_KEYS.hstack(
    pl.DataFrame(
        schema={"against": str, "label": str, "before": float, "after": float, "adjusted_p": float}
    )
)
_NO_EXAMPLES = pl.DataFrame(
    schema={"group": str, "label": str, "probability": float, "date": pl.Date, "text": str}
)


@dataclass(repr=False, kw_only=True)
class PrevalenceSummary:
    """The findings, and each label's share by group and period. `repr` is the command's output.

    The defaults describe a file with no rows.

    Attributes:
        group_columns: The names of the columns of `--by`.
        over: The name of the date column, if any.
        every: The length of a period.
        findings: The highest groups and the largest rises, strongest first.
        shares: The estimates by group and period, as `group`, `period`, `rows`, `label`, `share`,
            and the 95% interval `low` and `high`, which are null where there is none.
        pooled_shares: The same with thin periods pooled, up to `last_period`.
        totals: The same by group alone.
        overall: The same for all rows.
        changes: The significant changes in either direction, strongest first, as `group`,
            `period`, `against`, `label`, `before`, `after` and `adjusted_p`.
        examples: The most confident texts, as `group`, `label`, `probability`, `date` and `text`.
        method: How the shares are corrected for the model's errors.
        held_out_rows: The number of rows behind the correction.
        labelled_rows: The number of rows that `--labelled` gave a label.
        other_rows: The number of those that have none of the model's labels.
        sample_path: The file that `--sample` wrote, if any.
        blank_texts: The number of rows that were skipped because they have no text.
        placeholder_counts: The number of rows that were skipped for each placeholder text.
        unreadable_rows: The number of rows that were set aside because the model cannot read them.
        unreadable_example: The text of one such row.
        repeated_rows: The number of rows that repeat another row's text.
        undated_rows: The number of rows without a date, which count only in the totals.
        truncated_rows: The number of texts that exceeded the model's length limit.
    """

    group_columns: list[str]
    over: str | None
    every: str
    findings: list[Finding] = field(default_factory=list)
    shares: pl.DataFrame = field(default_factory=_NO_SHARES.clone)
    pooled_shares: pl.DataFrame = field(default_factory=_NO_SHARES.clone)
    totals: pl.DataFrame = field(default_factory=_NO_SHARES.clone)
    overall: pl.DataFrame = field(default_factory=_NO_SHARES.clone)
    changes: pl.DataFrame = field(default_factory=_NO_CHANGES.clone)
    examples: pl.DataFrame = field(default_factory=_NO_EXAMPLES.clone)
    method: Method = Method.COUNTS
    held_out_rows: int = 0
    labelled_rows: int = 0
    other_rows: int = 0
    sample_path: Path | None = None
    blank_texts: int = 0
    placeholder_counts: dict[str, int] = field(default_factory=dict)
    unreadable_rows: int = 0
    unreadable_example: str = ""
    repeated_rows: int = 0
    undated_rows: int = 0
    truncated_rows: int = 0

    @property
    def by(self) -> str | None:
        """The names of the group columns, joined like their values; None if there are none."""
        return GROUP_SEPARATOR.join(self.group_columns) or None

    @property
    def row_count(self) -> int:
        """The number of rows that count in the shares."""
        return self.overall["rows"][0] if len(self.overall) else 0

    @property
    def labels(self) -> list[str]:
        """The label names, most prevalent first."""
        return self.overall.sort("share", descending=True, maintain_order=True)["label"].to_list()

    @property
    def is_stratified(self) -> bool:
        """Whether the rows were split by group or by period."""
        return bool(self.by or self.over)

    def select_labels(self, max_count: int) -> list[str]:
        """Return up to `max_count` labels: those of the findings, then the most prevalent."""
        labels = [finding.label for finding in self.findings] + self.labels
        return list(dict.fromkeys(labels))[:max_count]

    def select_groups(self, max_count: int, label: str | None = None) -> list[str | None]:
        """Return up to `max_count` groups: those of findings, `label`'s first, then the largest."""
        findings = sorted(self.findings, key=lambda finding: finding.label != label)
        groups = [finding.group for finding in findings]
        sizes = self.totals.gather_every(max(1, len(self.overall)))
        largest = sizes.sort("rows", descending=True, maintain_order=True).head(max_count)
        return list(dict.fromkeys(groups + largest["group"].to_list()))[:max_count]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `summarise --json` prints."""
        empty_overall: dict[str, Any] = {"group": None, "period": None, "rows": 0, "shares": {}}
        return {
            "highlights": [finding.to_highlight() for finding in self.findings],
            "highlight_details": [finding.to_details() for finding in self.findings],
            "groups": _nest_by_stratum(self.shares),
            "overall": next(iter(_nest_by_stratum(self.overall)), empty_overall),
            "changes": self.changes.cast({"period": pl.String}).to_dicts(),
            "corrected": bool(self.held_out_rows or self.labelled_rows),
            "labelled_rows": self.labelled_rows,
            "unreadable_rows": self.unreadable_rows,
        }

    def to_sheets(self) -> dict[str, pl.DataFrame]:
        """Return the frames of `--output` by sheet name, without redundant sheets and columns."""
        sheets = {"shares": self.shares}
        if self.by and self.over:
            sheets["totals"] = self.totals
        if self.is_stratified:
            sheets["overall"] = self.overall
        sheets |= {"changes": self.changes, "examples": self.examples}
        if self.findings:
            sheets["findings"] = pl.DataFrame([finding.to_row() for finding in self.findings])
        key_columns = {"group": self.by, "period": self.over, "date": self.over}
        unused_columns = [name for name, source in key_columns.items() if not source]
        return {
            name: self._split_groups(frame).drop(unused_columns, strict=False)
            for name, frame in sheets.items()
        }

    def build_tables(self) -> list[TextTable]:
        """Format the shares by group and by pooled period, within the display limits."""
        labels = self.select_labels(MAX_TABLE_LABELS)
        groups = pl.Series("group", self.select_groups(MAX_TABLE_ROWS), pl.String)
        group_ranks = groups.to_frame().with_row_index("rank")
        frames = {translate_text("By group"): self.totals} if self.by else {}
        frames[translate_text("By period")] = self.pooled_shares
        tables = []
        for title, shares in frames.items():
            # Every displayed group gets its latest period before any gets an earlier one.
            age = pl.col("period").rank("dense", descending=True).over("group")
            displayed = (
                shares.filter(pl.col("label").is_in(labels))
                .with_row_index()
                .join(group_ranks, "group", nulls_equal=True)
                .sort(age, "rank")
                .head(MAX_TABLE_ROWS * len(labels))
                .sort("index")
            )
            if len(displayed):
                tables.append(formatting.build_share_table(title, displayed, labels, self.every))
        return tables

    def list_changes(self) -> list[str]:
        """Return a sentence for each of the strongest significant changes that is no finding."""
        reported = {(finding.group, finding.period, finding.label) for finding in self.findings}
        changes = self.changes.head(MAX_LISTED_CHANGES + len(reported)).to_dicts()
        others = [c for c in changes if (c["group"], c["period"], c["label"]) not in reported]
        lines = [formatting.describe_change(change) for change in others[:MAX_LISTED_CHANGES]]
        listed_count = len(lines) + sum(finding.significant for finding in self.findings)
        if len(self.changes) > listed_count:
            message = "Weaker ones: {count:,}. A workbook or --json has them."
            lines.append(translate_text(message, count=len(self.changes) - listed_count))
        return lines

    def list_notes(self) -> list[str]:
        """Return notes on the correction, on skipped or truncated rows, and on display limits."""
        if not self.row_count:
            return [translate_text("There are no rows to summarise.")]
        notes = self._describe_method()
        if self.is_stratified and not self.findings and not len(self.changes):
            notes.append(
                translate_text("There is only one group or period, so nothing is compared.")
            )
        count_by_message = {
            "Labelled rows with none of the model's labels: {count:,}. Such texts are in no "
            "label's share.": self.other_rows,
            "Rows with no text, which are skipped: {count:,}.": self.blank_texts,
            "Rows that the model cannot read, such as “{text}”, which are set aside: {count:,}. "
            "--skip_unreadable false counts them.": self.unreadable_rows,
            "Rows that repeat another row's text: {count:,}. They count in the shares, but do not "
            "make them more certain.": self.repeated_rows,
            "Rows with no date, which count in the totals only: {count:,}.": self.undated_rows,
            "{count:,} texts are over the length limit, so only their start was read.": (
                self.truncated_rows
            ),
        }
        for message, count in count_by_message.items():
            if count:
                notes.append(translate_text(message, count=count, text=self.unreadable_example))
        for text, count in self.placeholder_counts.items():
            message = (
                "Rows that hold only the placeholder “{text}”, which are skipped: {count:,}. "
                "--skip_placeholders false counts them."
            )
            notes.append(translate_text(message, text=text, count=count))
        notes += self._describe_tables()
        if self.sample_path:
            message = "Rows to label: {path}. Fill in true_label, and pass the file as --labelled."
            notes.append(translate_text(message, path=self.sample_path))
        return notes

    def __repr__(self) -> str:
        with use_language(get_default_language()):
            blocks = [self._format_finding(finding) for finding in self.findings]
            changes = self.list_changes()
            if changes:
                blocks.append([translate_text("Other differences beyond noise"), *changes])
            if self.row_count:
                title = translate_text("All rows: {count:,}", count=self.row_count)
                tables = [formatting.build_label_table(title, self.overall), *self.build_tables()]
                blocks += [table.format_lines() for table in tables]
            blocks.append(self.list_notes())
        return "\n\n".join("\n".join(map(replace_unprintable, lines)) for lines in blocks)

    def _format_finding(self, finding: Finding) -> list[str]:
        title = formatting.format_finding_title(finding)
        examples = formatting.format_examples(finding.examples.head(MAX_PRINTED_EXAMPLES))
        return [
            f"[{title}] {formatting.describe_change(vars(finding))}",
            f"  {formatting.describe_certainty(finding)}",
            f"  {formatting.describe_keywords(finding)}",
            *("  " + f"{day} “{text}”".lstrip() for day, text in examples),
        ]

    def _describe_method(self) -> list[str]:
        """Return what the shares and their intervals rest on."""
        if self.method is Method.ADJUSTED:
            message = (
                "Shares are corrected for the mistakes that the model made on {rows:,} held-out "
                "rows. Ranges are 95% intervals, which cover the number of rows and those "
                "mistakes."
            )
            advice = (
                "They assume that your texts read like the training texts of the same label and "
                "length; --labelled FILE needs no such assumption."
            )
        elif self.method is Method.MEAN_PROBABILITIES:
            message = (
                "The model was not trained on your texts, so the shares are its mean "
                "probabilities, with no correction. Ranges are approximate 95% intervals, which "
                "allow for its bias on other kinds of text."
            )
            advice = "--sample FILE writes rows to label, and --labelled FILE then corrects them."
        elif self.method is Method.ADJUSTED_WITHOUT_LENGTHS:
            message = (
                "This model's record of its mistakes has no text lengths, so the corrected shares "
                "may be biased, and have no interval."
            )
            advice = "Train it again, or use --sample FILE and --labelled FILE."
        else:
            message = (
                "Too little is known of this model's mistakes, so the shares are plain counts of "
                "its answers. They may be far off, and have no interval."
            )
            advice = "--sample FILE writes rows to label, and --labelled FILE then corrects them."
        method = translate_text(message, rows=self.held_out_rows)
        if not self.labelled_rows:
            return [f"{method} {translate_text(advice)}"]
        message = (
            "{count:,} labelled rows anchor the shares of every group or period that has 20 of "
            "them, if they are a random sample. For any others:"
        )
        return [translate_text(message, count=self.labelled_rows), method]

    def _describe_tables(self) -> list[str]:
        """Return notes on what the tables pool, hide or omit."""
        notes = []
        if self.over and len(self.pooled_shares) < len(self.shares):
            message = (
                "Tables and charts pool periods with few rows. --output and --json have each one."
            )
            notes.append(translate_text(message))
        shown_frames = (self.overall, self.totals, self.pooled_shares)
        max_width = formatting.MAX_SHOWN_INTERVAL_WIDTH
        if any((frame["high"] - frame["low"] > max_width).any() for frame in shown_frames):
            message = "? stands for a share whose interval is over {width:.0f} points wide."
            notes.append(translate_text(message, width=100 * max_width))
        label_count = len(self.overall)
        row_count = max(map(len, shown_frames)) // label_count
        if self.is_stratified and (label_count > MAX_TABLE_LABELS or row_count > MAX_TABLE_ROWS):
            message = (
                "Tables show only {labels} labels and {rows} sets of rows: those of the findings, "
                "then the largest and latest. --output writes them all."
            )
            notes.append(translate_text(message, rows=MAX_TABLE_ROWS, labels=MAX_TABLE_LABELS))
        return notes

    def _split_groups(self, frame: pl.DataFrame) -> pl.DataFrame:
        """With several group columns, append each to `frame`, unless it has a column so named."""
        if len(self.group_columns) < 2:
            return frame
        values = pl.col("group").str.split(GROUP_SEPARATOR)
        return frame.with_columns(
            values.list.get(index).alias(name)
            for index, name in enumerate(self.group_columns)
            if name not in frame.columns
        )


def _nest_by_stratum(shares: pl.DataFrame) -> list[dict[str, Any]]:
    """Convert one row per stratum and label to one dict per stratum, with `shares` by label."""
    strata: dict[Any, dict[str, Any]] = {}
    for group, period, row_count, label, value, low, high in shares.iter_rows():
        if (group, period) not in strata:
            strata[group, period] = {
                "group": group,
                "period": period.isoformat() if period else None,
                "rows": row_count,
                "shares": {},
            }
        strata[group, period]["shares"][label] = {"value": value, "low": low, "high": high}
    return list(strata.values())
