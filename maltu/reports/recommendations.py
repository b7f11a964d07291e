"""Recommended next steps, derived from a run's metrics."""

from collections.abc import Iterator

from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT, Verdict
from maltu.metrics.scores import BASELINE_KEY
from maltu.reports.confused_pairs import Confusions
from maltu.reports.summary import describe_labelling_sheet
from maltu.reports.tables import (
    MetricsDict,
    format_difference_interval,
    get_primary_scores,
)
from maltu.reports.translation import translate_text

# A wider macro-F1 interval hides most differences of practical importance.
MAX_INTERVAL_WIDTH = 0.15
# Merging two labels is suggested if this fraction of their rows is classified as the other one.
MERGE_CONFUSION_RATE = 0.2
# A value of `--min_confidence` is suggested only if it reaches this coverage and this accuracy.
MIN_COVERAGE = 0.2
TARGET_ACCURACY = 0.85
# No advice about a label, or about a pair of labels, rests on fewer rows than this.
MIN_ADVICE_ROW_COUNT = 10


def list_recommendations(metrics: MetricsDict, confusions: Confusions) -> list[str]:
    """Return recommendations for a run's `metrics` and `confusions`, most useful first."""
    scores = get_primary_scores(metrics)
    return [
        *_recommend_cross_validation(metrics),
        *_recommend_auto(metrics),
        *_recommend_more_labelled_rows(metrics),
        *describe_labelling_sheet(metrics),
        *_recommend_label_merge(scores, confusions),
        *_recommend_weakest_label_review(scores),
        *_recommend_confidence_threshold(metrics),
        translate_text("The command maltu summarise gives each label's share of new texts."),
    ]


def find_weakest_label(scores: MetricsDict) -> str | None:
    """Return the label with the lowest F1, if at least two have `MIN_ADVICE_ROW_COUNT` rows."""
    f1_scores = {
        label: label_scores["f1"]
        for label, label_scores in scores["per_label"].items()
        if label_scores["support"] >= MIN_ADVICE_ROW_COUNT
    }
    if len(set(f1_scores.values())) < 2:
        return None
    return min(f1_scores, key=f1_scores.__getitem__)


def _recommend_cross_validation(metrics: MetricsDict) -> Iterator[str]:
    """If the macro-F1 interval is wide, recommend cross-validation or else more labelled rows."""
    low, high = get_primary_scores(metrics).get("intervals", {}).get("macro_f1", (0, 0))
    if high - low <= MAX_INTERVAL_WIDTH:
        return
    problem = translate_text(
        "The score is sure only to within {half_width:.2f}.", half_width=(high - low) / 2
    )
    if metrics["kind"] == "evaluate" or "cross_validation" in metrics:
        remedy = translate_text("More labelled rows would narrow that.")
    else:
        flag = "--folds" if metrics["kind"] == "auto" else "--data.folds"
        remedy = translate_text("To score every row, add {flag} 5.", flag=flag)
    yield f"{problem} {remedy}"


def _recommend_auto(metrics: MetricsDict) -> Iterator[str]:
    """Recommend `auto` if a trained network is not significantly better than the baseline."""
    baseline_scores = get_primary_scores(metrics)[BASELINE_KEY] or {}
    verdict = baseline_scores.get("difference", {}).get("verdict")
    if "steps" in metrics and verdict in (Verdict.WORSE, Verdict.WITHIN_NOISE):
        yield translate_text("It is not clearly better than TF-IDF, so try the command maltu auto.")


def _recommend_more_labelled_rows(metrics: MetricsDict) -> Iterator[str]:
    """Report the learning curve's slope. Its level is not projected, since it has other rows."""
    curve = metrics.get("learning_curve")
    if not curve or curve["gain_by_doubling"]["high"] < 0:
        return
    gain = curve["gain_by_doubling"]
    if curve["of"] == "model":
        message = "Each doubling of the labelled rows has added {value:+.3f} so far"
    else:
        message = "For TF-IDF, each doubling of the labelled rows has added {value:+.3f}"
    if gain["low"] > 0:
        conclusion = translate_text("Twice as many may add about as much again.")
    else:
        conclusion = translate_text("That is within noise, so the gain from more is uncertain.")
    yield f"{translate_text(message, **gain)} ({format_difference_interval(gain)}). {conclusion}"


def _recommend_label_merge(scores: MetricsDict, confusions: Confusions) -> Iterator[str]:
    """Recommend merging the most confused pair, if at least three labels have test rows."""
    if not confusions or not isinstance(confusions, list):
        return
    pair, matrix = confusions[0], scores["confusion"]
    label_names = list(scores["per_label"])
    true_index = label_names.index(pair.true_label)
    predicted_index = label_names.index(pair.predicted_label)
    confused_count = matrix[true_index][predicted_index] + matrix[predicted_index][true_index]
    confusion_rate = confused_count / (sum(matrix[true_index]) + sum(matrix[predicted_index]))
    is_frequent = confusion_rate >= MERGE_CONFUSION_RATE and confused_count >= MIN_ADVICE_ROW_COUNT
    if is_frequent and sum(map(any, matrix)) > 2:
        yield translate_text(
            "{given} and {predicted} are taken for each other in {share:.0%} of their rows. If "
            "you need not tell them apart, merge them with a label map.",
            given=pair.true_label,
            predicted=pair.predicted_label,
            share=confusion_rate,
        )


def _recommend_weakest_label_review(scores: MetricsDict) -> Iterator[str]:
    """Recommend work on the weakest label, if its F1 is below macro-F1."""
    label = find_weakest_label(scores)
    if label and scores["per_label"][label]["f1"] < scores["macro_f1"]:
        yield translate_text(
            "Label more texts of {label}, and check those that you have.", label=label
        )


def _recommend_confidence_threshold(metrics: MetricsDict) -> Iterator[str]:
    """Recommend the lowest `--min_confidence` that reaches `TARGET_ACCURACY`, unless that is 0."""
    min_coverage = max(MIN_COVERAGE, MIN_EVALUATION_ROW_COUNT / get_primary_scores(metrics)["rows"])
    acceptable_points = [
        point
        for point in metrics.get("reliability", {}).get("coverage", [])
        if point["coverage"] >= min_coverage and point["accuracy"] >= TARGET_ACCURACY
    ]
    if acceptable_points and acceptable_points[0]["min_confidence"]:
        yield translate_text(
            "With --min_confidence {min_confidence:g}, it labels {coverage:.0%} of the rows, and "
            "its likeliest label is right on {accuracy:.0%} of those.",
            **acceptable_points[0],
        )
