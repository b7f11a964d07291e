"""What a summary or report says about a collapsed model, from `collapse` in `metrics.json`."""

from maltu.reports.tables import MetricsDict
from maltu.reports.translation import translate_text


def describe_collapse(collapse: MetricsDict) -> str:
    """Return the sentence that reports `collapse`, a result of `detect_collapse`."""
    if "fold" in collapse:
        message = (
            "The model of fold {fold} has collapsed: it answers {answer} for {count:,} of {rows:,} "
            "held-out rows, whatever their labels."
        )
    else:
        message = (
            "The model has collapsed: it answers {answer} for {count:,} of {rows:,} held-out rows, "
            "whatever their labels."
        )
    answer = ", ".join(collapse["labels"]) or translate_text("no label")
    return translate_text(message, **collapse, answer=answer)


def format_collapse_remedy(metrics: MetricsDict) -> str:
    """Return what to change for the `collapse` in `metrics`."""
    kind = metrics["kind"]
    if kind == "evaluate":
        message = (
            "If these texts are like its training data, train it again with a lower "
            "--model.learning_rate. Otherwise, train it on texts like these."
        )
    elif kind in ("auto", "review"):
        message = (
            "Check that --text_column and --label_column select the right columns, and label more "
            "rows of the other labels."
        )
    else:
        message = (
            "Train again with a lower --{flag} or, if the training loss was still "
            "falling, a higher --trainer.max_epochs."
        )
    flag = metrics["collapse"].get("learning_rate_flag", "model.learning_rate")
    return translate_text(message, flag=flag)


def list_collapse_warnings(metrics: MetricsDict) -> list[str]:
    """Return the finding and its remedy if `metrics` has a `collapse`, and otherwise nothing."""
    if "collapse" not in metrics:
        return []
    return [describe_collapse(metrics["collapse"]), format_collapse_remedy(metrics)]
