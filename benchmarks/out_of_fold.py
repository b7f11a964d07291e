"""Out-of-fold predictions of an encoder, frozen or fine-tuned, for the adaptation benchmarks."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from datamodules.splits.deduplication import add_text_keys
from maltu.metrics.intervals import compute_paired_differences
from maltu.metrics.scores import compute_scores
from maltu.models.directory import load_label_set
from maltu.reports.tables import format_difference_interval
from maltu.tables import ReadOptions, read_rows
from maltu_train.estimators.cross_validation import assign_folds, cross_validate
from maltu_train.estimators.linear_probe import fit_probe_weights
from maltu_train.estimators.priors import compute_std, standardize_columns
from maltu_train.runs.estimator import ensure_run_finished
from maltu_train.settings import Settings

# Of a fold's training rows, every tenth selects the best epoch and calibrates the model.
VALIDATION_STRIDE = 10


def read_labelled_rows(*paths: Path) -> pl.DataFrame:
    """Return the rows of `paths`, with a deduplication `key`, a `label` and its index, `target`."""
    rows = add_text_keys(read_rows(paths, ReadOptions(), labelled=True).frame)
    label = pl.col("labels").list.first()
    return rows.with_columns(label=label, target=label.rank("dense").cast(pl.Int64) - 1)


def predict_with_probe(
    train_features: np.ndarray, train_targets: np.ndarray, test_features: np.ndarray
) -> np.ndarray:
    """Fit a linear probe to `train_features`, and return its label indices for `test_features`."""
    weights, bias = fit_probe_weights(
        standardize_columns(train_features), train_targets, train_targets.max() + 1
    )
    standardized = (test_features - train_features.mean(axis=0)) / compute_std(train_features)
    return (standardized @ weights + bias).argmax(axis=1)


def predict_with_fine_tuning(
    train: pl.DataFrame, validation: pl.DataFrame, test: pl.DataFrame, settings: Settings
) -> np.ndarray:
    """Run `finetune.yaml` with `settings`, and return its label indices for `test`."""
    splits = {"train": train, "validation": validation, "test": test}
    settings = settings | {"model.floor": False, "trainer.enable_progress_bar": False}
    settings |= {f"data.{name}": rows.select("text", "label") for name, rows in splits.items()}
    with tempfile.TemporaryDirectory() as directory:
        run = ensure_run_finished(Path(directory, "run"), ["finetune.yaml"], settings)
        label_set = load_label_set(run.model_dir)
        assert label_set.names == sorted(train["label"].unique())
        return label_set.apply_decision_rule(label_set.to_probabilities(run.logits("test")))


def cross_validate_probe(rows: pl.DataFrame, features: np.ndarray, seed: int) -> np.ndarray:
    """Return a linear probe's out-of-fold label indices for `rows`, in the folds of `seed`."""
    targets = rows["target"].to_numpy()
    return _collect_folds(
        assign_folds(rows, seed),
        lambda mask: predict_with_probe(features[~mask], targets[~mask], features[mask]),
    )


def cross_validate_fine_tuning(rows: pl.DataFrame, settings: Settings, seed: int) -> np.ndarray:
    """Return `finetune.yaml`'s out-of-fold label indices for `rows`, in the folds of `seed`."""

    def predict_fold(fold_mask: np.ndarray) -> np.ndarray:
        train = rows.filter(~fold_mask)
        is_validation = np.arange(len(train)) % VALIDATION_STRIDE == 0
        return predict_with_fine_tuning(
            train.filter(~is_validation),
            train.filter(is_validation),
            rows.filter(fold_mask),
            settings | {"seed_everything": seed},
        )

    return _collect_folds(assign_folds(rows, seed), predict_fold)


def _collect_folds(
    folds: np.ndarray, predict_fold: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Call `predict_fold` with the mask of each fold, and return its results in row order."""
    predictions = np.empty(len(folds), np.int8)
    results = cross_validate(lambda index: predict_fold(folds == index), np.unique(folds))
    for fold_index, fold_predictions in results.items():
        predictions[folds == fold_index] = fold_predictions
    return predictions


def format_mean_score(targets: np.ndarray, predictions: np.ndarray) -> str:
    """Format the mean macro-F1 of `predictions`, of shape `[seeds, rows]`."""
    label_names = [*map(str, np.unique(targets))]
    scores = [compute_scores(targets, row, label_names)["macro_f1"] for row in predictions]
    return f"{np.mean(scores):.3f}"


def format_gain(targets: np.ndarray, predictions: np.ndarray, baseline: np.ndarray) -> str:
    """Format the macro-F1 gain over `baseline`, with its interval over rows and seeds."""
    label_names = [*map(str, np.unique(targets))]
    gain = compute_paired_differences(targets, predictions, baseline, label_names)["macro_f1"]
    return f"{gain.value:+.3f} ({format_difference_interval(vars(gain))})"
