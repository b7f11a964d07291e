"""The findings of a summary: which group is highest, what rose since when, and about what."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Any

import numpy as np
import polars as pl

from maltu.prevalence.changes import MIN_TESTED_ROW_COUNT, ChangeBaseline
from maltu.prevalence.estimates import PrevalenceEstimator
from maltu.prevalence.keywords import Keyword, extract_keywords
from maltu.prevalence.texts import EXAMPLES_PER_LABEL, TextSample, TextStore, shorten_examples

MAX_FINDING_COUNT = 10
# A group's further findings yield to those of other groups.
PRIORITY_FINDINGS_PER_GROUP = 3


class FindingKind(StrEnum):
    """What a finding reports. The values appear as `kind` in `--json`."""

    HIGHEST = "highest"
    RISE = "rise"


@dataclass
class Finding:
    """A group whose share of a label is above that of the other groups, or its own earlier share.

    Attributes:
        group: The group's name; None without `--by`.
        label: The label's name.
        kind: Whether the group is compared with the others, or with its past.
        period: For a rise, the first period after the step.
        before: The share in the other groups, or before the step.
        after: The share in the group, or since the step.
        adjusted_p: The p-value, adjusted for all the tests; None if there were too few rows.
        significant: Whether the difference is beyond noise.
        is_highest: Whether no other group has a higher share. False for a rise.
        keywords: The terms that distinguish the label's texts here from those elsewhere.
        examples: Typical texts, as `date`, `context` and `text`, with their PII masked.
    """

    group: str | None
    label: str
    kind: FindingKind
    period: date | None
    before: float
    after: float
    adjusted_p: float | None
    significant: bool
    is_highest: bool
    keywords: list[Keyword]
    examples: pl.DataFrame

    def to_highlight(self) -> dict[str, Any]:
        """Return this finding's entry in the `highlights` of `--json`."""
        return {
            "group": self.group,
            "label": self.label,
            "kind": self.kind.value,
            "significant": self.significant,
            "keywords": [keyword.term for keyword in self.keywords],
        }

    def to_details(self) -> dict[str, Any]:
        """Return this finding's entry in the `highlight_details` of `--json`."""
        return {
            "period": self.period and self.period.isoformat(),
            "before": self.before,
            "after": self.after,
            "adjusted_p": self.adjusted_p,
            "keyword_shares": {keyword.term: keyword.text_share for keyword in self.keywords},
            "examples": self.examples.cast({"date": pl.String}).to_dicts(),
        }

    def to_row(self) -> dict[str, Any]:
        """Return this finding's row in a workbook."""
        row = self.to_highlight()
        row["keywords"] = ", ".join(row["keywords"])
        names = ("period", "before", "after", "adjusted_p")
        return row | {name: getattr(self, name) for name in names}


def build_findings(
    changes: pl.DataFrame, totals: pl.DataFrame, estimator: PrevalenceEstimator, store: TextStore
) -> list[Finding]:
    """Select the findings among `changes`, and describe each by its texts.

    They are the significant increases, and the strongest one of each kind even if it is not
    significant.

    Args:
        changes: The result of `find_changes`, whose order the findings keep.
        totals: The shares of each group.
        estimator: The estimator of both.
        store: The classified rows.
    """
    has_enough_rows = pl.col("rows") >= pl.col("rows").max().clip(0, MIN_TESTED_ROW_COUNT)
    top_shares = totals.filter(has_enough_rows).group_by("label").agg(top=pl.col("share").max())
    is_rise = pl.col("against") == ChangeBaseline.EARLIER_PERIODS.value
    is_increase = pl.col("after") > pl.col("before")
    is_required = pl.int_range(pl.len()).over("against") == 0
    is_surplus = pl.int_range(pl.len()).over("group") >= PRIORITY_FINDINGS_PER_GROUP
    selected = (
        changes.with_row_index()
        .filter(is_increase | ~pl.col("significant"))
        .join(top_shares, on="label")
        .with_columns(is_highest=~is_rise & (pl.col("after") >= pl.col("top")))
        .sort(~(is_increase & (is_rise | pl.col("is_highest"))), "index")
        .with_columns(is_required=is_required)
        .filter(pl.col("is_required") | pl.col("significant"))
        .sort("index")
        .sort(~pl.col("is_required"), is_surplus, "index")
        .head(MAX_FINDING_COUNT)
        .sort("index")
        .drop("index", "is_required", "top")
        .to_dicts()
    )
    scopes = [
        (_select_strata(estimator.keys, change), estimator.label_names.index(change["label"]))
        for change in selected
    ]
    findings = []
    for change, sample in zip(selected, store.sample_texts(scopes), strict=True):
        del change["against"]
        keywords = _find_keywords(sample)
        findings.append(
            Finding(
                kind=FindingKind.RISE if change["period"] else FindingKind.HIGHEST,
                keywords=keywords,
                examples=_choose_examples(sample, keywords),
                **change,
            )
        )
    return findings


def _select_strata(keys: pl.DataFrame, change: dict[str, Any]) -> np.ndarray:
    """Return the mask of the strata in `keys` whose rows are the `after` side of `change`."""
    is_inside = keys["group"].eq_missing(change["group"])
    if change["period"]:
        is_inside &= (keys["period"] >= change["period"]).fill_null(False)
    return is_inside.to_numpy()


def _find_keywords(sample: TextSample) -> list[Keyword]:
    """Compare the label's texts with the texts outside that have it, and with those that do not."""
    backgrounds = [sample.outside_without_label["text"]]
    # Against a few texts, no term would score highly.
    if len(sample.outside_with_label) >= MIN_TESTED_ROW_COUNT:
        backgrounds.append(sample.outside_with_label["text"])
    return extract_keywords(
        sample.inside_with_label["text"], backgrounds, sample.inside_without_label["text"]
    )


def _choose_examples(sample: TextSample, keywords: list[Keyword]) -> pl.DataFrame:
    """Return the most confident texts, preferring those that contain the first of `keywords`."""
    rows = sample.inside_with_label
    if rows.is_empty():
        rows = sample.inside_without_label
    word = keywords[0].term.split()[0] if keywords else ""
    has_word = pl.col("text").str.to_lowercase().str.contains(word, literal=True)
    rows = rows.sort(has_word, "probability", "text", descending=True).head(EXAMPLES_PER_LABEL)
    return shorten_examples(rows.drop("probability"), word)
