"""The last step of a `fit` or `auto` run: its test scores, its model card and its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from datamodules.splits import saved_splits
from datamodules.splits.groups import GROUP_COLUMN
from maltu.errors import Translatable
from maltu.files import read_json, write_json
from maltu.labels import SEPARATOR, LabelSet, encode_labels
from maltu.metrics.collapse import detect_collapse
from maltu.metrics.confusions import CONFUSION_FILE_NAME, fit_soft_confusion
from maltu.metrics.intervals import compute_paired_difference, compute_scores_with_intervals
from maltu.metrics.reliability import compute_calibration_error, compute_reliability_curves
from maltu.metrics.scores import BASELINE_KEY, Scores, compute_scores
from maltu.models.card import write_model_card
from maltu.models.directory import load_label_set
from maltu.reports.confused_pairs import (
    Confusions,
    find_confusions,
)
from maltu.reports.page import write_report
from maltu.reports.suspects import MAX_REPORTED_SUSPECTS, find_suspect_labels
from maltu.reports.tables import is_led_by_cross_validation
from maltu.reports.translation import collect_korean_texts, restore_message
from maltu.split_files import get_split_path
from maltu.tables import write_table
from maltu.tables.contexts import split_pair_column
from maltu.tables.row_locations import locate_rows
from maltu_train import migrations
from maltu_train.runs.directory import RunDirectory
from maltu_train.settings import get_learning_rate_flag

# In a fold's `metrics.json`: the Korean for the messages that the report of its run repeats.
KOREAN_TEXTS_KEY = "korean"


@dataclass
class HeldOutPredictions:
    """The predictions of one or more runs on their test splits, concatenated.

    Attributes:
        rows: The text, label, fold index and prediction of each row.
        groups: The group of each row, which is null without a group column.
        targets: The true labels, as indices or multi-hot rows.
        probabilities: The models' probabilities.
        decisions: The models' predicted labels, encoded like `targets`.
        tfidf_decisions: The TF-IDF baseline's predicted labels, if it was fitted.
    """

    rows: pl.DataFrame
    groups: pl.Series
    targets: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray
    tfidf_decisions: np.ndarray | None

    @classmethod
    def from_runs(cls, runs: Sequence[RunDirectory]) -> "HeldOutPredictions":
        """Load and concatenate the test predictions of `runs`, numbering the runs as folds."""
        parts = [cls._load_run(run, fold_index) for fold_index, run in enumerate(runs)]
        baselines = [part.tfidf_decisions for part in parts if part.tfidf_decisions is not None]
        return cls(
            pl.concat(part.rows for part in parts),
            pl.concat(part.groups for part in parts),
            np.concatenate([part.targets for part in parts]),
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.decisions for part in parts]),
            np.concatenate(baselines) if baselines else None,
        )

    @classmethod
    def _load_run(cls, run: RunDirectory, fold_index: int) -> "HeldOutPredictions":
        labels = load_label_set(run.model)
        test = saved_splits.load_splits(run.path)[0]["test"]
        with np.load(run.predictions) as arrays:
            probabilities, tfidf_decisions = arrays["test"], arrays.get("test_tfidf")
        table = test.select("text", label=pl.col("labels").list.join(SEPARATOR), fold=fold_index)
        return cls(
            labels.append_predictions(table, table["text"], probabilities),
            test.get_column(GROUP_COLUMN, default=test["text"].clear(len(test))),
            encode_labels(test["labels"], labels.names, labels.multi_label, str(run.path)),
            probabilities,
            labels.apply_decision_rule(probabilities),
            tfidf_decisions,
        )

    def compute_scores(self, labels: LabelSet) -> tuple[Scores, Scores | None]:
        """Score the predictions over `labels`, with confidence intervals.

        Returns:
            The models' scores, and the TF-IDF baseline's with the paired `difference` from them.
        """
        texts, groups = self.rows["text"], self.groups
        scores = compute_scores_with_intervals(
            self.targets, self.decisions, labels.names, texts, groups
        )
        scores |= compute_calibration_error(self.targets, self.probabilities)
        baseline = self.tfidf_decisions
        if baseline is None:
            return scores, None
        difference = compute_paired_difference(
            self.targets,
            self.decisions[None],
            baseline[None],
            labels.names,
            texts=texts,
            groups=groups,
        )
        baseline_scores = compute_scores_with_intervals(
            self.targets, baseline, labels.names, texts, groups
        )
        return scores, baseline_scores | {"difference": asdict(difference)}

    def compute_macro_f1_by_fold(self, labels: LabelSet) -> list[float]:
        """Return each fold's macro-F1 over `labels`."""
        fold_indices = self.rows["fold"].to_numpy()
        macro_f1_by_fold = []
        for fold_index in np.unique(fold_indices):
            in_fold = fold_indices == fold_index
            scores = compute_scores(self.targets[in_fold], self.decisions[in_fold], labels.names)
            macro_f1_by_fold.append(scores["macro_f1"])
        return macro_f1_by_fold


def collect_report_examples(
    rows: pl.DataFrame,
    targets: np.ndarray,
    probabilities: np.ndarray,
    labels: LabelSet,
    is_collapsed: bool,
) -> tuple[Confusions, dict[str, Any]]:
    """Collect the parts of a report that quote held-out texts, and so stay out of `metrics.json`.

    Args:
        rows: The `text` of each held-out row, and its location if that is known.
        targets: Their true labels.
        probabilities: The model's probabilities for them.
        labels: The model's labels.
        is_collapsed: Whether the model has collapsed, so that its disagreement means nothing.

    Returns:
        The most frequent errors, and a `suspects` entry of probably mislabelled rows.
    """
    confusions = find_confusions(rows["text"], targets, probabilities, labels)
    if is_collapsed:
        return confusions, {}
    suspects = find_suspect_labels(rows, targets, probabilities, labels)
    return confusions, {"suspects": suspects.head(MAX_REPORTED_SUSPECTS).to_dicts()}


def finalize_run(
    run: RunDirectory,
    metrics: dict[str, Any],
    parents: Sequence[str | Path],
    fold_count: int,
    settings: dict[str, Any] | None = None,
    row_locations: Mapping[str, pl.DataFrame] | None = None,
) -> None:
    """Score a run's predictions, and write its model card, its report and `metrics.json`.

    Args:
        run: A run whose model, splits and predictions are saved, and whose folds have finished.
        metrics: The entries of `metrics.json` so far. The scores are added in place.
        parents: The models that this one derives from, for the model card.
        fold_count: The number of cross-validation folds, or 0.
        settings: The flags to list in the model card.
        row_locations: The DataModule's attribute of that name, for row numbers in the report.
    """
    confusions: Confusions = []
    examples: dict[str, Any] = {}
    if run.predictions.is_file():
        labels = load_label_set(run.model)
        folds = [run.get_fold_directory(fold_index) for fold_index in range(fold_count)]
        has_test_split = get_split_path(run.path, "test").is_file()
        collapse = _detect_run_collapse(run, [] if has_test_split else folds, labels)
        if collapse:
            rate_flag = get_learning_rate_flag(settings or {})
            metrics["collapse"] = collapse | {"learning_rate_flag": rate_flag}
        # This stays empty if `test_size` is 0.
        metrics["test"] = {}
        if has_test_split or folds:
            predictions = HeldOutPredictions.from_runs([run] if has_test_split else folds)
            targets, probabilities = predictions.targets, predictions.probabilities
            metrics["test"], baseline_scores = predictions.compute_scores(labels)
            metrics["reliability"] = compute_reliability_curves(targets, probabilities, labels)
            if baseline_scores:
                metrics[BASELINE_KEY] = baseline_scores
        _save_confusion_record(run, labels)
        if folds:
            out_of_fold = _add_cross_validation_results(run, folds, labels, metrics)
            if is_led_by_cross_validation(metrics):
                predictions = out_of_fold
            if not has_test_split:
                metrics["test"]["out_of_fold"] = True
        if metrics["test"]:
            confusions, examples = _analyse_errors(
                predictions, labels, bool(collapse), row_locations
            )
    if "dropped_test_rows" in metrics:
        messages = [*metrics["dropped_test_rows"], *metrics.get("stage_failures", [])]
        metrics[KOREAN_TEXTS_KEY] = collect_korean_texts(messages)
    write_model_card(run.model, metrics, settings, parents)
    write_report(run.report, metrics | examples, confusions, run.name)
    write_json(run.metrics, metrics)


def _analyse_errors(
    predictions: HeldOutPredictions,
    labels: LabelSet,
    is_collapsed: bool,
    row_locations: Mapping[str, pl.DataFrame] | None,
) -> tuple[Confusions, dict[str, Any]]:
    """Return `collect_report_examples` for `predictions`, with their `reliability` curves."""
    targets, probabilities = predictions.targets, predictions.probabilities
    rows = predictions.rows.select("text")
    if row_locations:
        # Held-out files come first: their rows were removed from the training files.
        indices = [row_locations[split] for split in sorted(row_locations, key="train".__eq__)]
        rows = rows.hstack(locate_rows(predictions.rows, indices))
    confusions, examples = collect_report_examples(
        rows, targets, probabilities, labels, is_collapsed
    )
    reliability = compute_reliability_curves(targets, probabilities, labels)
    return confusions, examples | {"reliability": reliability}


def _detect_run_collapse(
    run: RunDirectory, folds: list[RunDirectory], labels: LabelSet
) -> dict[str, Any] | None:
    """Return the `collapse` of the run's model on all held-out rows, or else of one of `folds`."""
    splits, _ = saved_splits.load_splits(run.path)
    del splits["train"]
    label_lists = pl.concat(split["labels"] for split in splits.values())
    targets = encode_labels(label_lists, labels.names, labels.multi_label, str(run.path))
    with np.load(run.predictions) as arrays:
        probabilities = np.concatenate([arrays[name] for name in splits])
    collapse = detect_collapse(targets, probabilities, labels)
    if collapse:
        return collapse
    for fold_number, fold in enumerate(folds, start=1):
        collapse = read_json(fold.metrics).get("collapse")
        if collapse:
            return collapse | {"fold": fold_number}
    return None


def _save_confusion_record(run: RunDirectory, labels: LabelSet) -> None:
    """Save the model's soft confusion on validation, for prevalence estimates, if it has none."""
    if (run.model / CONFUSION_FILE_NAME).is_file():
        return
    splits, _ = saved_splits.load_splits(run.path)
    validation_targets, train_targets = (
        encode_labels(splits[name]["labels"], labels.names, labels.multi_label, str(run.path))
        for name in ("validation", "train")
    )
    with np.load(run.predictions) as arrays:
        probabilities = arrays["validation"]
    texts = splits["validation"]["text"]
    fit_soft_confusion(validation_targets, probabilities, texts, train_targets).save(run.model)


def _add_cross_validation_results(
    run: RunDirectory, folds: list[RunDirectory], labels: LabelSet, metrics: dict[str, Any]
) -> HeldOutPredictions:
    """Write and return the out-of-fold predictions, and add their results to `metrics`."""
    drop_counts: Counter[str] = Counter()
    for fold in folds:
        fold_metrics = migrations.migrate_fold_metrics(read_json(fold.metrics))
        for key, count in fold_metrics["dropped_test_rows"].items():
            reason = restore_message(key, fold_metrics.get(KOREAN_TEXTS_KEY, {}))
            drop_counts[Translatable("in the folds, {reason}", reason=reason)] += count
    metrics["data"]["skipped"].update(drop_counts)
    predictions = HeldOutPredictions.from_runs(folds)
    write_table(split_pair_column(predictions.rows), run.out_of_fold)
    scores, baseline_scores = predictions.compute_scores(labels)
    metrics["cross_validation"] = scores | {
        "folds": len(folds),
        "macro_f1_by_fold": predictions.compute_macro_f1_by_fold(labels),
        BASELINE_KEY: baseline_scores,
    }
    return predictions
