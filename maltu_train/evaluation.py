"""The `evaluate` command: score a trained model on labelled rows, optionally against another."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from datamodules.corpora.official_splits import select_split_sources
from datamodules.corpora.sources import (
    FileGroup,
    SingleSource,
    Source,
    list_source_files,
    read_source,
    to_source_list,
)
from datamodules.splits.deduplication import add_text_keys, find_near_duplicates
from datamodules.splits.groups import GROUP_COLUMN, get_row_groups, read_with_optional_groups
from datamodules.splits.provenance import format_unknown_leakage_note, load_model_text_filter
from datamodules.splits.saved_splits import load_splits
from maltu.errors import MaltuError, Translatable, require
from maltu.labels import LabelSet, encode_labels
from maltu.metrics.collapse import detect_collapse
from maltu.metrics.comparison import compare_models
from maltu.metrics.reliability import compute_reliability_curves, score_probabilities
from maltu.models.classifier import Classifier
from maltu.models.directory import (
    TRANSFORMERS_CLASSIFIER,
    Manifest,
    get_model_name,
    is_builtin_name,
    load_label_set,
    resolve_model_directory,
)
from maltu.outputs import lock_outputs, require_new_table_and_report
from maltu.pairs import get_texts
from maltu.reports.confused_pairs import find_confusions
from maltu.reports.page import write_report
from maltu.reports.summary import format_run_summary
from maltu.reports.suspects import MAX_REPORTED_SUSPECTS, find_suspect_labels
from maltu.tables import ReadOptions, TextRows, write_table
from maltu.tables.column_inference import MISSING_LABEL_ERRORS, NoGroupColumnError
from maltu.tables.column_names import TEXT_NAME_TIERS, normalise_name_stem
from maltu.tables.row_locations import select_locations
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.runs.directory import RunDirectory
from maltu_train.settings import flatten_settings

logger = logging.getLogger("maltu")

# The fields of `ReadOptions` that may be inherited from the run that trained the model.
TEXT_OPTION_NAMES = ("text_column", "sheet", "header", "skip_placeholders")
LABEL_OPTION_NAMES = (
    "label_column",
    "label_separator",
    "label_names",
    "label_bins",
    "blank_labels",
)
# A file may hold texts of one label only, of which up to this fraction are mislabelled.
MIN_COLLAPSE_ERROR_RATE = 0.2


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. Its `repr` is the command's output.

    Attributes:
        metrics: The results, in the format of a run's `metrics.json`.
        suspects: The rows whose label disagrees with the prediction, largest margin first.
    """

    metrics: dict[str, Any]
    suspects: pl.DataFrame

    @property
    def scores(self) -> dict[str, Any]:
        """The object that `evaluate --json` prints."""
        test_scores, comparison = self.metrics["test"], self.metrics.get("against")
        return {"test": test_scores, "against": comparison} if comparison else test_scores

    @property
    def worse(self) -> bool:
        """Whether macro-F1 is significantly lower than that of the model given as `against`."""
        return self.metrics.get("against", {}).get("worse", False)

    @property
    def passed(self) -> bool:
        """Whether `--fail_if_worse` passes: the model is not `worse`, on enough rows to tell."""
        return self.metrics.get("against", {}).get("passed", True)

    def __repr__(self) -> str:
        return format_run_summary(self.metrics)


@lock_outputs("suspects", "report")
def evaluate(
    model: str | Path,
    file: Source,
    *,
    report: str | Path | None = None,
    suspects: str | Path | None = None,
    against: str | Path | None = None,
    keep_overlap: bool = False,
    device: str | None = None,
    exact: bool = False,
    **columns: Any,
) -> Evaluation:
    """Score a trained model on a labelled file.

    Args:
        model: A model or run directory, builtin:emotions, builtin:kote, or the hub name of a
            transformers classifier.
        file: Labelled files, directories or corpus names. They are read with the run's column
            settings, if they have its columns. Of a directory with splits, the test split is read.
        report: Also write an HTML report to this new file.
        suspects: Write all rows whose label disagrees with the prediction to this new file.
        against: An older model, to compare with on the same rows.
        keep_overlap: Also score the rows that a model was or may have been trained on, for
            comparing with published figures.
        device: Such as cpu or cuda:1; by default a GPU, if there is one.
        exact: Run every member of an ensemble on every text, in fp32. It is slower.
        columns: Fields of `ReadOptions`, such as `text_column`.
    """
    suspects_path, report_path = require_new_table_and_report(suspects, "--suspects", report)
    labels = load_label_set(model)
    require(
        not against or load_label_set(against).multi_label == labels.multi_label,
        f"of {model} and {against}, only one gives a text several labels: they cannot be compared",
    )
    models = [model, against] if against else [model]
    manifests = [Manifest.load(resolve_model_directory(name)) for name in models]
    context_column = next(filter(None, (manifest.context_column for manifest in manifests)), None)
    options = ReadOptions(**columns, model_context_column=context_column)
    require(
        not options.context_column or any(manifest.takes_contexts for manifest in manifests),
        f"{model} was trained without contexts; omit --context_column",
    )
    sources, rows = _read_held_out_rows(to_source_list(file), options, model, labels)
    source_names = ", ".join(map(str, sources))
    if any(isinstance(source, FileGroup) for source in sources):
        logger.info("Scoring %s.", source_names)
    targets = encode_labels(rows.frame["labels"], labels.names, labels.multi_label, source_names)

    is_held_out, skipped_counts, notes = _exclude_leaked_rows(rows, models, keep_overlap)
    scored_rows = rows.frame.filter(is_held_out)
    texts, groups = scored_rows["text"], get_row_groups(scored_rows)
    targets = targets[is_held_out.to_numpy()]
    # Each model gets the inputs that it would get alone, whichever model it is compared with.
    inputs = [
        texts
        if manifest.context_column or (manifest.optional_contexts and options.context_column)
        else get_texts(texts)
        for manifest in manifests
    ]
    load_classifier = partial(Classifier.load, device=device, exact=exact, use_cache=True)
    probabilities, is_truncated = load_classifier(model).predict_probabilities(
        inputs[0], show_progress=True
    )

    # With several files, a row number is ambiguous, so it is null.
    row_number = pl.when(len(list_source_files(sources, options)) == 1).then("row")
    locations = select_locations(scored_rows, rows.frame["file"])
    numbered_texts = scored_rows.select(row_number, "text").hstack(locations)
    suspect_rows = find_suspect_labels(numbered_texts, targets, probabilities, labels).select(
        pl.exclude(locations.columns), *locations.columns
    )
    collapse = detect_collapse(targets, probabilities, labels, MIN_COLLAPSE_ERROR_RATE)
    if collapse:
        suspect_rows = suspect_rows.clear()
    metrics: dict[str, Any] = {
        "kind": "evaluate",
        "model": get_model_name(model),
        "test": score_probabilities(targets, probabilities, labels, texts, groups),
        "reliability": compute_reliability_curves(targets, probabilities, labels),
        "suspects": suspect_rows.head(MAX_REPORTED_SUSPECTS).to_dicts(),
        "data": {
            "skipped": skipped_counts,
            "truncated_rows": int(is_truncated.sum()),
            "notes": notes,
        },
    }
    if collapse:
        metrics["collapse"] = collapse
    if against:
        old_classifier = load_classifier(against)
        old_probabilities, _ = old_classifier.predict_probabilities(inputs[1], show_progress=True)
        old_labels = old_classifier.label_set
        decisions = labels.apply_decision_rule(probabilities)
        old_decisions = old_labels.apply_decision_rule(old_probabilities)
        comparison = compare_models(
            targets, labels, decisions, old_labels, old_decisions, texts, groups
        )
        metrics["against"] = {"model": get_model_name(against), **comparison}
    if suspects_path:
        write_table(suspect_rows, suspects_path)
    if report_path:
        confusions = find_confusions(texts, targets, probabilities, labels)
        write_report(report_path, metrics, confusions, f"{model}: {source_names}")
    return Evaluation(metrics, suspect_rows)


def _are_saved_splits(sources: list[SingleSource], run: RunDirectory) -> bool:
    return all(Path(str(source)).resolve().parent == run.splits.resolve() for source in sources)


def _find_run_group_column(sources: list[SingleSource], model: str | Path) -> str | None:
    """Return the column of `sources` that would hold the groups of the run that trained `model`."""
    run = RunDirectory.from_model(model)
    group_column = flatten_settings(run.read_settings()).get("data.group_column") if run else None
    if run is None or group_column is None:
        return None
    if _are_saved_splits(sources, run):
        return GROUP_COLUMN
    # A column number is valid in any file, where it may select the labels.
    return None if str(group_column).isdecimal() else group_column


def _read_held_out_rows(
    sources: list[SingleSource], options: ReadOptions, model: str | Path, labels: LabelSet
) -> tuple[list[SingleSource], TextRows]:
    """Read `sources`, taking only the test split of a data set's directory.

    Its validation split is read instead if the test split is absent or has no labels.

    Returns:
        The sources that were read, and their rows.
    """
    test_sources = select_split_sources(sources, options, ["test", "validation"])
    try:
        return test_sources, _read_for_model(test_sources, options, model, labels)
    except MISSING_LABEL_ERRORS:
        validation_sources = select_split_sources(sources, options, ["validation", "test"])
        if validation_sources == test_sources:
            raise
    return validation_sources, _read_for_model(validation_sources, options, model, labels)


def _read_for_model(
    sources: list[SingleSource], options: ReadOptions, model: str | Path, labels: LabelSet
) -> TextRows:
    """Read `sources`, with the label map of `model` and its run's settings as defaults."""
    run = RunDirectory.from_model(model)
    options = replace(options, model_labels=tuple(labels.names))
    are_saved_splits = run is not None and _are_saved_splits(sources, run)
    if options.label_map is None and not are_saved_splits:
        label_map = Manifest.load(resolve_model_directory(model)).label_map
        options = replace(options, model_label_map=label_map)
    read_rows = partial(_read_with_run_options, sources, run=run, labels=labels)
    if options.group_column is not None:
        return read_rows(replace(options, group_column=options.group_column or None))
    options = replace(options, group_column=_find_run_group_column(sources, model))
    return read_with_optional_groups(read_rows, options)


def _read_with_run_options(
    sources: list[SingleSource], options: ReadOptions, run: RunDirectory | None, labels: LabelSet
) -> TextRows:
    """Read `sources`, filling unset `options` from the settings of `run` where the file allows.

    It tries all the run's options, only its label options, only its text options, and then none.
    """
    run_settings = flatten_settings(run.read_settings()) if run else {}
    run_options = {
        name: run_settings[f"data.{name}"]
        for name in (*TEXT_OPTION_NAMES, *LABEL_OPTION_NAMES)
        if getattr(options, name) is None and run_settings.get(f"data.{name}") is not None
    }
    tried_options = [options]
    for names in (list(run_options), LABEL_OPTION_NAMES, TEXT_OPTION_NAMES):
        inherited = {name: run_options[name] for name in names if name in run_options}
        candidate = replace(options, **inherited)
        if candidate in tried_options:
            continue
        tried_options.append(candidate)
        try:
            rows = read_source(sources, candidate, labelled=True, numbered=True)
            # A column number is valid in any file, so only the labels can confirm it.
            if not any(map(str.isalpha, str(candidate.label_column or ""))):
                encode_labels(rows.frame["labels"], labels.names, labels.multi_label, "")
        except NoGroupColumnError:
            raise
        except MaltuError:
            continue
        if str(inherited.get("text_column")).isdecimal():
            _check_text_column_number(sources, candidate, rows.text_column)
        flags = " ".join(f"--{name} {value}" for name, value in inherited.items())
        logger.info("Read with the run's %s.", flags)
        return rows
    return read_source(sources, options, labelled=True, numbered=True)


def _check_text_column_number(
    sources: list[SingleSource], options: ReadOptions, selected_column: str
) -> None:
    """Reject an inherited text column number if another column has a standard text column name."""
    inferred_column = selected_column
    with suppress(MaltuError):
        inferred_rows = read_source(sources, replace(options, text_column=None), labelled=False)
        inferred_column = inferred_rows.text_column
    stem = normalise_name_stem(inferred_column)
    has_standard_name = any(stem in names for names in TEXT_NAME_TIERS)
    require(
        inferred_column == selected_column or not has_standard_name,
        f"the run read its texts from column {options.text_column}, which here is "
        f"{selected_column!r} and not {inferred_column!r}; choose with --text_column",
    )


def _exclude_leaked_rows(
    rows: TextRows, models: list[str | Path], keep_overlap: bool
) -> tuple[pl.Series, dict[str, int], list[str]]:
    """Find the `rows` that none of `models` was trained on; with `keep_overlap`, all of them.

    Returns:
        A boolean mask of those rows; the counts of skipped rows by reason, including
        `rows.skipped`; and notes on inexact filters and on the overlap that is kept.
    """
    keyed_rows = add_text_keys(rows.frame)
    skipped_counts, notes = dict(rows.skipped), []
    is_held_out = pl.repeat(True, len(keyed_rows), eager=True)
    has_bloom_matches = False
    for model in models:
        text_filter = load_model_text_filter(model)
        kind = Manifest.load(resolve_model_directory(model)).kind
        if not text_filter.complete or kind == TRANSFORMERS_CLASSIFIER:
            notes.append(format_unknown_leakage_note(model))
        is_leaked = _mark_leaked_rows(keyed_rows, model, text_filter)
        leaked_count = int((is_leaked & is_held_out).sum())
        if not leaked_count:
            continue
        if keep_overlap:
            if text_filter.bloom_filters:
                template = (
                    "--keep_overlap scored {count:,} rows that {model} may have been trained on."
                )
            else:
                template = "--keep_overlap scored {count:,} rows that {model} was trained on."
            notes.append(Translatable(template, count=leaked_count, model=model))
            continue
        reason = Translatable("row that {model} was trained on", model=model)
        if text_filter.bloom_filters:
            has_bloom_matches = True
            reason = Translatable("{reason} or that matches its filter by chance", reason=reason)
            note = text_filter.format_false_positive_note(model)
            notes.append(Translatable("{note} --keep_overlap scores every row.", note=note))
        skipped_counts[reason] = leaked_count
        is_held_out &= ~is_leaked
    verb = "may have been" if has_bloom_matches else "were"
    example = "" if all(map(is_builtin_name, models)) else ", such as the run's splits/test.jsonl"
    require(
        is_held_out.any(),
        f"all {len(keyed_rows):,} rows {verb} used in training "
        f"{' or '.join(map(str, models))}, so no score could be trusted; give other rows"
        f"{example}, or --keep_overlap",
    )
    return is_held_out, skipped_counts, notes


def _mark_leaked_rows(
    keyed_rows: pl.DataFrame, model: str | Path, text_filter: TrainingTextFilter
) -> pl.Series:
    """Mark the rows that match `text_filter`, or nearly duplicate a training row of `model`."""
    is_leaked = pl.Series(text_filter.match_keys(keyed_rows["key"].to_numpy()))
    run = RunDirectory.from_model(model)
    if run is None or not run.splits.is_dir():
        return is_leaked
    splits = load_splits(run.path)[0]
    # `auto` also trains on its validation rows, whose keys are then in the filter.
    is_in_filter = pl.col("key").is_in(pl.Series(text_filter.keys).implode())
    trained_validation_rows = add_text_keys(splits["validation"]).filter(is_in_filter)
    training_rows = pl.concat(
        [add_text_keys(splits["train"]), trained_validation_rows], how="diagonal"
    )
    return is_leaked | find_near_duplicates(keyed_rows, training_rows)
