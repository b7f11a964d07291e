"""The sentences and tables of `summarise`, in the active language, for the terminal and page."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from maltu.prevalence.findings import Finding, FindingKind
from maltu.prevalence.strata import GROUP_SEPARATOR, POLARS_DURATIONS
from maltu.reports.tables import TextTable
from maltu.reports.translation import translate_text

# A share whose interval is wider than this says too little, and is shown as `UNCERTAIN_CELL`.
MAX_SHOWN_INTERVAL_WIDTH = 0.6
UNCERTAIN_CELL = "?"
MIN_SHOWN_P_VALUE = 0.001


def format_share(row: Mapping[str, Any]) -> str:
    """Format the `share`, `low` and `high` of `row` as percentages, such as `42% (38–46)`."""
    if row["low"] is None:
        return f"{row['share']:.0%}"
    if row["high"] - row["low"] > MAX_SHOWN_INTERVAL_WIDTH:
        return UNCERTAIN_CELL
    return f"{row['share']:.0%} ({100 * row['low']:.0f}–{100 * row['high']:.0f})"


def format_group_name(group: str | None) -> str:
    """Return `group`, with a translated placeholder for each column's value that is blank."""
    values = (group or "").split(GROUP_SEPARATOR)
    return GROUP_SEPARATOR.join(value or translate_text("(blank)") for value in values)


def describe_change(change: Mapping[str, Any]) -> str:
    """Return a sentence for `change`: a row of `changes`, or the attributes of a `Finding`."""
    if f"{change['before']:.0%}" == f"{change['after']:.0%}":
        message = "{label} is {after:.0%}, and differs by less than a point."
    elif change["period"] is None:
        message = "{label} is {after:.0%}, against {before:.0%} in the others."
    else:
        message = "{label} was {before:.0%} before {period}, and has been {after:.0%} since."
    sentence = translate_text(message, **change)
    if change["group"] is None:
        return sentence
    return f"{format_group_name(change['group'])}: {sentence}"


def format_finding_title(finding: Finding) -> str:
    """Return the kind of `finding`, as a heading."""
    if finding.kind is FindingKind.RISE:
        return translate_text("Rise")
    return translate_text("Highest group" if finding.is_highest else "High group")


def describe_certainty(finding: Finding) -> str:
    """Return a sentence on how sure `finding` is."""
    if finding.adjusted_p is None:
        return translate_text("There are too few rows to tell it from chance.")
    if finding.significant:
        message = "This is beyond noise (adjusted p {p_value})."
    else:
        message = "This may be chance (adjusted p {p_value})."
    is_tiny = finding.adjusted_p < MIN_SHOWN_P_VALUE
    p_value = f"< {MIN_SHOWN_P_VALUE}" if is_tiny else f"= {finding.adjusted_p:.2g}"
    return translate_text(message, p_value=p_value)


def describe_keywords(finding: Finding) -> str:
    """Return a sentence with the keywords of `finding`, each with its share of the texts."""
    if not finding.keywords:
        return translate_text("No word sets these texts apart.")
    terms = ", ".join(f"{keyword.term} {keyword.text_share:.0%}" for keyword in finding.keywords)
    return translate_text("Words in its {label} texts: {terms}", label=finding.label, terms=terms)


def format_examples(examples: pl.DataFrame) -> list[tuple[str, str]]:
    """Return the date (or an empty string) and the text, after its context, of each example."""
    return [
        (str(row["date"] or ""), " → ".join(filter(None, [row.get("context"), row["text"]])))
        for row in examples.to_dicts()
    ]


def build_label_table(title: str, overall: pl.DataFrame) -> TextTable:
    """Tabulate the shares of all rows, `overall`, with a row for each label, largest first."""
    ranked = overall.sort("share", descending=True, maintain_order=True).to_dicts()
    columns = {translate_text("label"): "<", translate_text("share"): ">"}
    return TextTable(title, columns, [[row["label"], format_share(row)] for row in ranked])


def build_share_table(title: str, shares: pl.DataFrame, labels: list[str], unit: str) -> TextTable:
    """Tabulate `shares`, with a row for each group or run of periods.

    Args:
        title: The table's title.
        shares: The estimates by group, or by pooled period with the column `last_period`.
        labels: The labels that get a column.
        unit: The length of a period.
    """
    # The trailing spaces prevent a collision with a label that has the same name.
    columns = {}
    has_groups, has_periods = shares["group"][0] is not None, "last_period" in shares.columns
    if has_groups:
        columns[translate_text("group") + " "] = "<"
    if has_periods:
        columns[translate_text("period") + " "] = "<"
        next_period = pl.col("last_period").dt.offset_by(POLARS_DURATIONS[unit])
        shares = shares.with_columns(last_day=next_period.dt.offset_by("-1d"))
    columns[translate_text("rows") + " "] = ">"

    rows = []
    for stratum in shares.partition_by("group", "period"):
        row_by_label = {row["label"]: row for row in stratum.to_dicts()}
        first = row_by_label[labels[0]]
        cells = [format_group_name(first["group"])] if has_groups else []
        if has_periods:
            is_pooled = first["last_period"] != first["period"]
            cells.append(f"{first['period']}{f' – {first["last_day"]}' if is_pooled else ''}")
        cells.append(f"{first['rows']:,}")
        rows.append(cells + [format_share(row_by_label[label]) for label in labels])
    return TextTable(title, columns | dict.fromkeys(labels, ">"), rows)
