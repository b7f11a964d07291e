"""The terminal summary of a run, from its `metrics.json`. The HTML report reuses its sentences."""

from collections.abc import Iterator

from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT, MIN_GROUP_COUNT
from maltu.metrics.scores import BASELINE_KEY, SUPERVISION_SOURCES_KEY
from maltu.reports.collapse import list_collapse_warnings
from maltu.reports.tables import (
    MetricsDict,
    build_detail_tables,
    build_label_table,
    format_comparison,
    format_score_with_interval,
    get_accuracy_name,
    get_primary_scores,
    is_led_by_cross_validation,
)
from maltu.reports.translation import (
    get_default_language,
    translate_message,
    translate_text,
    use_language,
)

MIN_REPORTED_UNKNOWN_TOKEN_RATE = 0.001


def format_run_summary(metrics: MetricsDict) -> str:
    """Format a run's `metrics` for a terminal: the findings, the tables and the data notes."""
    with use_language(get_default_language()):
        tables = [build_label_table(get_primary_scores(metrics)), *build_detail_tables(metrics)]
        table_blocks = [table.format_lines() for table in tables if table.rows]
        blocks = [list_findings(metrics), *table_blocks, list_data_notes(metrics)]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def list_findings(metrics: MetricsDict) -> list[str]:
    """Return one line for each result in `metrics`: training, scores and comparisons."""
    findings = [
        *_describe_training(metrics),
        *_describe_supervision_sources(metrics),
        *_describe_adaptation(metrics),
        *list_collapse_warnings(metrics),
        *_describe_validation_scores(metrics),
        *_describe_cross_validation(metrics),
        *describe_missing_test_split(metrics),
        *_describe_test_scores(metrics),
        *_describe_comparisons(metrics),
        *_describe_cascade(metrics),
        *_describe_student(metrics),
        *_describe_fold_ensemble(metrics),
        *describe_labelling_sheet(metrics),
    ]
    if "intervals" in (metrics["test"] or metrics.get("validation", {})):
        findings.append(translate_text("Ranges in brackets are 95% intervals."))
    return findings + list_group_notes(get_primary_scores(metrics))


def list_group_notes(scores: MetricsDict) -> list[str]:
    """Return a note on how many groups the intervals of `scores` resample, if there are any."""
    if "groups" not in scores:
        return []
    if scores["groups"] < MIN_GROUP_COUNT:
        message = (
            "The intervals resample whole groups, and {groups:,} are too few to tell how good the "
            "model is on other groups."
        )
    else:
        message = "The intervals resample whole groups, of which there are {groups:,}."
    return [translate_text(message, groups=scores["groups"])]


def list_data_notes(metrics: MetricsDict) -> list[str]:
    """Return the notes on skipped rows, truncated texts and unknown tokens in `metrics["data"]`."""
    data = metrics["data"]
    notes = [
        translate_text(
            "Skipped {count:,}: {reason}.", count=count, reason=translate_message(reason)
        )
        for reason, count in data["skipped"].items()
    ]
    if data.get("truncated_rows"):
        message = "{count:,} texts are over the length limit, so only their start was read."
        notes.append(translate_text(message, count=data["truncated_rows"]))
    unknown_token_rate = data.get("unknown_token_rate", 0)
    if unknown_token_rate >= MIN_REPORTED_UNKNOWN_TOKEN_RATE:
        message = "The tokenizer does not know {rate:.1%} of the training tokens."
        notes.append(translate_text(message, rate=unknown_token_rate))
    return [*notes, *map(translate_message, data.get("notes", []))]


def format_model_comparison(model_name: str, difference: MetricsDict) -> str:
    """Return a sentence that reports the macro-F1 `difference` from the model `model_name`."""
    return translate_text(
        "Against {model}: {verdict}.", model=model_name, verdict=format_comparison(difference)
    )


def describe_labelling_sheet(metrics: MetricsDict) -> Iterator[str]:
    """Point to the labelling sheet of a supervised run of `auto`, if it wrote one."""
    if metrics.get("rows_to_label") and SUPERVISION_SOURCES_KEY not in metrics:
        yield translate_text(
            "The run's to_label.xlsx starts with {count:,} rows that have no label yet. Fill in "
            "its label column from the top, and give that file to the command maltu auto.",
            count=metrics["rows_to_label"],
        )


def _describe_training(metrics: MetricsDict) -> Iterator[str]:
    """Report the step count, duration and throughput of a gradient-descent run."""
    if "steps" in metrics:
        yield translate_text(
            "{model}: {steps:,} steps on {rows:,} rows in {train_seconds:,.0f} s "
            "({tokens_per_second:,} tokens a second, {device}, {precision}).",
            **metrics,
            rows=metrics["data"]["rows"]["train"],
        )


def _describe_supervision_sources(metrics: MetricsDict) -> Iterator[str]:
    """Report what a zero-shot model is based on, and then how to label rows for it."""
    if not metrics.get(SUPERVISION_SOURCES_KEY):
        return
    basis = translate_text(" and ").join(map(translate_message, metrics[SUPERVISION_SOURCES_KEY]))
    sentence = translate_text("This model is based only on {basis}.", basis=basis)
    if metrics["test"]:
        caveat = "Its probabilities are not calibrated."
    else:
        caveat = (
            "Its probabilities are not calibrated, and its score is unknown until some rows are "
            "labelled."
        )
    yield f"{sentence} {translate_text(caveat)}"
    if not metrics.get("rows_to_label", True):
        yield translate_text(
            "Label {rows} rows or better 200, and run the command maltu auto on them.",
            rows=MIN_EVALUATION_ROW_COUNT,
        )
        return
    yield translate_text(
        "The run's to_label.xlsx has texts in a random order, each with a suggestion. Fill in "
        "its label column from the top, for {rows} rows or better 200, and give that file to the "
        "command maltu auto. A row with an empty label counts as unlabelled. This model gives "
        "every text one of its labels, so choose 기타 (other) for a text that fits none.",
        rows=MIN_EVALUATION_ROW_COUNT,
    )


def _describe_adaptation(metrics: MetricsDict) -> Iterator[str]:
    """Report the MLM loss before and after training, and after weight interpolation."""
    validation_scores = metrics.get("validation", {})
    if "loss_before" not in validation_scores:
        return
    yield translate_text(
        "Held-out MLM loss: {loss_before:.3f} before, {loss_trained:.3f} after "
        "({masked_tokens:,} masked tokens, softmax over {size:,}).",
        **validation_scores,
        size=metrics["softmax_size"],
    )
    if metrics["keep_original"]:
        yield translate_text(
            "The saved encoder keeps {share:.0%} of the original weights, to limit forgetting; "
            "its loss is {loss:.3f}.",
            share=metrics["keep_original"],
            loss=validation_scores["loss"],
        )


def _describe_validation_scores(metrics: MetricsDict) -> Iterator[str]:
    """Report the validation macro-F1, and the step of the best checkpoint if there is one."""
    validation_scores = metrics.get("validation", {})
    if "macro_f1" not in validation_scores:
        return
    best_step = metrics.get("best_step")
    if best_step is None:
        prefix = translate_text("Validation")
    else:
        prefix = translate_text("Kept step {step:,}, the best on validation", step=best_step)
    yield translate_text(
        "{prefix}: macro-F1 {score} on {rows:,} rows.",
        prefix=prefix,
        score=format_score_with_interval(validation_scores, "macro_f1"),
        rows=validation_scores["rows"],
    )


def _describe_cross_validation(metrics: MetricsDict) -> Iterator[str]:
    """Report the out-of-fold scores of the model and of the TF-IDF baseline."""
    scores = metrics.get("cross_validation")
    if not scores:
        return
    yield translate_text(
        "Over {folds} folds, by models that had not seen the rows they scored: {scores}.",
        folds=scores["folds"],
        scores=_format_overall_scores(scores),
    )
    if is_led_by_cross_validation(metrics):
        yield from _describe_baseline(scores[BASELINE_KEY], is_out_of_fold=True)


def describe_missing_test_split(metrics: MetricsDict) -> Iterator[str]:
    """Warn that a classifier which was trained with `test_size` 0 has no unbiased score."""
    if "steps" in metrics and "temperature" in metrics and not metrics["test"]:
        yield translate_text(
            "No rows were held out for a test. The validation rows were used to select and "
            "calibrate the model, so its score on them is optimistic."
        )


def _describe_test_scores(metrics: MetricsDict) -> Iterator[str]:
    """Report the test scores, a warning if there are few test texts, and the calibration error."""
    test_scores, primary_scores = metrics["test"], get_primary_scores(metrics)
    if "macro_f1" in test_scores:
        if not test_scores.get("out_of_fold"):
            yield translate_text("Test: {scores}.", scores=_format_overall_scores(test_scores))
        distinct_count = primary_scores.get("distinct_texts") or primary_scores["rows"]
        if distinct_count < MIN_EVALUATION_ROW_COUNT:
            yield translate_text(
                "{count} distinct test texts are too few to tell how good the model is.",
                count=distinct_count,
            )
    if "calibration_error" in test_scores:
        yield translate_text(
            "Expected calibration error on them: {calibration_error:.3f} ({calibration_bins} bins "
            "of equal width).",
            **test_scores,
        )
    if is_led_by_cross_validation(metrics) and not test_scores.get("out_of_fold"):
        yield translate_text("The test rows are fewer, so go by the folds.")


def _describe_comparisons(metrics: MetricsDict) -> Iterator[str]:
    """Compare the model with the one given as `--against`, and with the TF-IDF baseline."""
    comparison = metrics.get("against")
    if comparison:
        yield format_model_comparison(comparison["model"], comparison["differences"]["macro_f1"])
    if not is_led_by_cross_validation(metrics):
        yield from _describe_baseline(metrics.get(BASELINE_KEY), is_out_of_fold=False)


def _describe_cascade(metrics: MetricsDict) -> Iterator[str]:
    """Report how many rows each stage of a cascade answers, and the score with every member."""
    cascade = metrics.get("cascade")
    if not cascade:
        return
    stages = ", ".join(
        f"{' + '.join(stage['members'])} {stage['share']:.0%}" for stage in cascade["stages"]
    )
    yield translate_text(
        "The model is a cascade, whose stages answer these shares of the rows: {stages}.",
        stages=stages,
    )
    yield translate_text(
        "With every member on every row: {scores}.",
        scores=_format_overall_scores(cascade["exact"]),
    )


def _describe_student(metrics: MetricsDict) -> Iterator[str]:
    """Report the distilled student model, and its difference in score from its teacher."""
    student = metrics.get("student")
    if not student:
        return
    description = translate_text(
        "A faster student ({model}) was distilled from it on {texts:,} texts, and is in the "
        "run's student directory.",
        **student,
    )
    if "test" in student:
        comparison = format_model_comparison(translate_text("the model"), student["difference"])
    else:
        comparison = translate_text("It has no test rows, so its cost in score is unknown.")
    yield f"{description} {comparison}"


def _describe_fold_ensemble(metrics: MetricsDict) -> Iterator[str]:
    """Report the ensemble of the folds' models, and its score if the run has a test source."""
    ensemble = metrics.get("fold_ensemble")
    if not ensemble:
        return
    description = translate_text(
        "The {members} folds' models are in the run's ensemble directory, as one model.", **ensemble
    )
    if "test" in ensemble:
        score = translate_text("Test: {scores}.", scores=_format_overall_scores(ensemble["test"]))
    else:
        score = translate_text("No row is held out from all of them, so its own score is unknown.")
    yield f"{description} {score}"


def _describe_baseline(baseline_scores: MetricsDict | None, is_out_of_fold: bool) -> Iterator[str]:
    """Report the TF-IDF baseline's scores, and the trained model's difference from them."""
    if not baseline_scores:
        return
    if is_out_of_fold:
        message = "TF-IDF on the same folds: {scores}."
    else:
        message = "TF-IDF on the same split: {scores}."
    yield translate_text(message, scores=_format_overall_scores(baseline_scores))
    if "difference" in baseline_scores:
        verdict = format_comparison(baseline_scores["difference"])
        yield translate_text("The trained model against TF-IDF: {verdict}.", verdict=verdict)


def _format_overall_scores(scores: MetricsDict) -> str:
    """Format macro-F1 and accuracy, with their intervals and the row count."""
    return translate_text(
        "macro-F1 {macro_f1}, {name} {accuracy} on {rows:,} rows",
        macro_f1=format_score_with_interval(scores, "macro_f1"),
        name=get_accuracy_name(scores),
        accuracy=format_score_with_interval(scores, "accuracy"),
        rows=scores["rows"],
    )
