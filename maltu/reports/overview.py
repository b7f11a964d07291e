"""The overview at the top of a report: questions and answers for a non-specialist reader."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT
from maltu.metrics.scores import BASELINE_KEY
from maltu.reports.collapse import describe_collapse, format_collapse_remedy
from maltu.reports.confused_pairs import Confusions, MultiLabelErrors, truncate_text
from maltu.reports.recommendations import (
    MIN_ADVICE_ROW_COUNT,
    find_weakest_label,
    list_recommendations,
)
from maltu.reports.summary import (
    describe_missing_test_split,
    format_model_comparison,
    list_findings,
    list_group_notes,
)
from maltu.reports.tables import (
    MetricsDict,
    format_comparison,
    format_score_with_interval,
    get_primary_scores,
    is_single_label,
)
from maltu.reports.translation import translate_text

MAX_BULLET_COUNT = 3
MAX_QUOTED_TEXT_LENGTH = 60


@dataclass
class OverviewSection:
    """A `question`, answered by a `headline` number, `bullets` and `paragraphs`, in that order."""

    question: str
    headline: str = ""
    bullets: list[str] = field(default_factory=list)
    paragraphs: list[str] = field(default_factory=list)


def build_overview(metrics: MetricsDict, confusions: Confusions) -> list[OverviewSection]:
    """Build the overview sections for a run's `metrics` and `confusions`."""
    if metrics["kind"] == "adapt":
        return _build_adaptation_overview(metrics["validation"])
    scores = get_primary_scores(metrics)
    caveats = list(describe_missing_test_split(metrics))
    if caveats:
        score = format_score_with_interval(metrics["validation"], "macro_f1")
        headline = f"{translate_text('Validation macro-F1')} {score}"
        if "collapse" in metrics:
            caveats.insert(0, describe_collapse(metrics["collapse"]))
        return [OverviewSection(translate_text("How good is it?"), headline, paragraphs=caveats)]
    if "macro_f1" not in scores:
        # A zero-shot model without test rows has two findings: its basis, and how to label rows.
        basis, instructions, *_ = list_findings(metrics)
        return [
            OverviewSection(translate_text("How good is it?"), paragraphs=[basis]),
            OverviewSection(translate_text("What should I do next?"), paragraphs=[instructions]),
        ]
    recommendations = list_recommendations(metrics, confusions)[:MAX_BULLET_COUNT]
    score_section = _build_score_section(scores)
    suspect_section = _build_suspect_section(metrics.get("suspects", []), scores)
    if "collapse" in metrics:
        score_section.paragraphs.insert(0, describe_collapse(metrics["collapse"]))
        suspect_section.paragraphs = [translate_text("A collapsed model cannot tell.")]
        recommendations = [format_collapse_remedy(metrics)]
    return [
        score_section,
        _build_baseline_section(metrics),
        _build_confusion_section(scores, confusions),
        suspect_section,
        OverviewSection(translate_text("What should I do next?"), bullets=recommendations),
    ]


def explain_macro_f1() -> str:
    """Return a non-technical definition of macro-F1, in the active language."""
    return translate_text(
        "Macro-F1 runs from 0 to 1. It scores each label by how few of its rows are missed and how "
        "few others are taken for it, and counts a rare label as much as a common one."
    )


def _build_score_section(scores: MetricsDict) -> OverviewSection:
    """Report macro-F1, with accuracy or (multi-label) macro recall and precision."""
    if is_single_label(scores):
        message = "It gives the right label to {accuracy:.0%} of {rows:,} unseen rows."
    else:
        message = (
            "On {rows:,} unseen rows, it finds {macro_recall:.0%} of a label's rows on average, "
            "and is right {macro_precision:.0%} of the times that it gives the label."
        )
    description = translate_text(message, **scores)
    if "folds" in scores:
        sentence = translate_text("This is a {folds}-fold cross-validation.", folds=scores["folds"])
        description = f"{sentence} {description}"
    if (scores.get("distinct_texts") or scores["rows"]) < MIN_EVALUATION_ROW_COUNT:
        description += " " + translate_text("These are too few to tell how good the model is.")
    interval_note = translate_text("Ranges in brackets are 95% intervals.")
    return OverviewSection(
        translate_text("How good is it?"),
        headline=f"macro-F1 {format_score_with_interval(scores, 'macro_f1')}",
        paragraphs=[
            description,
            *_describe_weakest_label(scores),
            f"{explain_macro_f1()} {interval_note}",
            *list_group_notes(scores),
        ],
    )


def _describe_weakest_label(scores: MetricsDict) -> Iterator[str]:
    """Name the label with the lowest F1, and say so if rarer labels were left out."""
    label = find_weakest_label(scores)
    if label is None:
        return
    f1 = scores["per_label"][label]["f1"]
    if any(other["support"] and other["f1"] < f1 for other in scores["per_label"].values()):
        message = (
            "Of the labels with {rows} rows or more, the weakest is {label}, with F1 {f1:.2f}."
        )
    else:
        message = "The weakest label is {label}, with F1 {f1:.2f}."
    yield translate_text(message, label=label, f1=f1, rows=MIN_ADVICE_ROW_COUNT)


def _describe_winning_stage(metrics: MetricsDict) -> Iterator[str]:
    """Name the stage of `auto` that has the largest weight in the saved model."""
    if metrics.get("blend"):
        name, member = max(metrics["blend"].items(), key=lambda entry: entry[1]["weight"])
        yield translate_text(
            "The stage {name} won: it has {weight:.0%} of the weight in an ensemble of {count}.",
            name=name,
            weight=member["weight"],
            count=len(metrics["blend"]),
        )
    elif metrics.get("stages"):
        yield translate_text("The stage {name} won, and is the whole model.", name=metrics["model"])


def _build_baseline_section(metrics: MetricsDict) -> OverviewSection:
    """Compare the model with the old model, the TF-IDF baseline and a constant classifier."""
    bullets = []
    if metrics.get("against"):
        difference = metrics["against"]["differences"]["macro_f1"]
        bullets.append(format_model_comparison(translate_text("the old model"), difference))
    scores = get_primary_scores(metrics)
    baseline_scores = scores[BASELINE_KEY] or {}
    if "difference" in baseline_scores:
        bullets.append(
            translate_text(
                "TF-IDF, which only counts letters and takes seconds, scores {score:.3f}. This "
                "model: {verdict}.",
                score=baseline_scores["macro_f1"],
                verdict=format_comparison(baseline_scores["difference"]),
            )
        )
    bullets += [_describe_constant_baseline(scores), *_describe_winning_stage(metrics)]
    return OverviewSection(translate_text("Against what?"), bullets=bullets)


def _describe_constant_baseline(scores: MetricsDict) -> str:
    """Give the macro-F1 of always predicting the majority label or (multi-label) every label."""
    prevalence = {
        label: label_scores["support"] / scores["rows"]
        for label, label_scores in scores["per_label"].items()
    }
    # A label that is always predicted has a recall of 1 and a precision equal to its prevalence.
    f1_scores = {label: 2 * fraction / (1 + fraction) for label, fraction in prevalence.items()}
    if not is_single_label(scores):
        return translate_text(
            "Giving every label to every text would score {score:.3f}.",
            score=sum(f1_scores.values()) / len(f1_scores),
        )
    majority_label = max(prevalence, key=prevalence.__getitem__)
    # Macro-F1 excludes labels that are neither in the targets nor predicted.
    present_label_count = sum(fraction > 0 for fraction in prevalence.values())
    return translate_text(
        "Always answering {label} would be right on {share:.0%}, and score {score:.3f}.",
        label=majority_label,
        share=prevalence[majority_label],
        score=f1_scores[majority_label] / present_label_count,
    )


def _build_confusion_section(scores: MetricsDict, confusions: Confusions) -> OverviewSection:
    """List the most frequently confused pairs of labels, or a multi-label model's errors."""
    question = translate_text("What does it confuse?")
    if isinstance(confusions, MultiLabelErrors):
        return OverviewSection(question, bullets=list(_describe_multi_label_errors(confusions)))
    bullets = [
        translate_text(
            "{given} is taken for {predicted} in {count:,} of its {rows:,} rows.",
            given=pair.true_label,
            predicted=pair.predicted_label,
            count=pair.count,
            rows=scores["per_label"][pair.true_label]["support"],
        )
        for pair in confusions[:MAX_BULLET_COUNT]
    ]
    section = OverviewSection(question, bullets=bullets)
    if not bullets:
        section.paragraphs.append(translate_text("It takes no label for another on these rows."))
    return section


def _describe_multi_label_errors(errors: MultiLabelErrors) -> Iterator[str]:
    """Compare the number of labels a text with the truth, and name the worst labels."""
    yield translate_text(
        "It gives a text {predicted:.1f} labels on average, against a true {true:.1f}.",
        predicted=errors.predicted_labels_per_text,
        true=errors.true_labels_per_text,
    )
    if errors.over_predicted:
        message = "{label} ({predicted_count:,} rows against a true {true_count:,})"
        parts = [translate_text(message, **vars(entry)) for entry in errors.over_predicted]
        yield translate_text("Most over-predicted: {labels}.", labels=", ".join(parts))
    if errors.missed:
        message = "{label} ({count:,} of its {true_count:,} rows)"
        parts = [translate_text(message, **vars(entry)) for entry in errors.missed]
        yield translate_text("Most missed: {labels}.", labels=", ".join(parts))


def _build_suspect_section(suspects: list[MetricsDict], scores: MetricsDict) -> OverviewSection:
    """Quote the held-out rows that are most likely mislabelled."""
    bullets = []
    for suspect in suspects[:MAX_BULLET_COUNT]:
        if is_single_label(scores):
            message = (
                "“{text}” is labelled {given}, but looks like {predicted} ({probability:.0%})."
            )
        elif suspect["predicted"] == f"not {suspect['given']}":
            message = "“{text}” is labelled {given}, but does not look it ({probability:.0%})."
        else:
            message = "“{text}” is not labelled {predicted}, but looks it ({probability:.0%})."
        bullet = translate_text(
            message,
            text=truncate_text(suspect["text"], MAX_QUOTED_TEXT_LENGTH),
            given=suspect["given"],
            predicted=suspect["predicted"],
            probability=suspect["predicted_probability"],
        )
        if suspect.get("context"):
            context = truncate_text(suspect["context"], MAX_QUOTED_TEXT_LENGTH)
            bullet += f" ({translate_text('context')}: “{context}”)"
        if suspect.get("sheet_row"):
            if "file" in suspect:
                bullet = translate_text("{file}, row {sheet_row}: ", **suspect) + bullet
            else:
                bullet = translate_text("Row {sheet_row}: ", **suspect) + bullet
        bullets.append(bullet)
    if not bullets:
        note = "The model agrees with the label of every test row."
    elif "folds" in scores:
        note = "The command maltu review FILE writes a suggestion beside every row."
    else:
        note = "These are test rows. The command maltu review FILE checks every row."
    return OverviewSection(
        translate_text("Which rows may be mislabelled?"),
        bullets=bullets,
        paragraphs=[translate_text(note)],
    )


def _build_adaptation_overview(validation_scores: MetricsDict) -> list[OverviewSection]:
    """Build the overview of a masked language modelling run, which has no classifier scores."""
    loss_section = OverviewSection(
        translate_text("What did it learn?"),
        paragraphs=[translate_text("The encoder practised filling in hidden words of your text.")],
    )
    if "loss_before" in validation_scores:
        loss_before, loss_after = validation_scores["loss_before"], validation_scores["loss"]
        loss_section.headline = f"{loss_before:.2f} → {loss_after:.2f}"
        loss_section.paragraphs.append(
            translate_text("This is its loss on unseen text, before and after. Lower is better.")
        )
    caveat = translate_text(
        "That is not known yet. A lower loss does not always give a better classifier."
    )
    recommendation = translate_text(
        "Fine-tune it by giving this run's directory to finetune.yaml as --model.encoder, and "
        "compare that with the plain encoder. The command maltu study does so over several seeds."
    )
    return [
        loss_section,
        OverviewSection(translate_text("Does it help?"), paragraphs=[caveat]),
        OverviewSection(translate_text("What should I do next?"), paragraphs=[recommendation]),
    ]
