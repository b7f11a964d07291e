"""`export --cascade`: a run's network behind its TF-IDF baseline, which answers the easy texts."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.splits.provenance import load_run_text_filter
from datamodules.splits.saved_splits import load_splits
from maltu import training_text_filter
from maltu.errors import MaltuError, require
from maltu.export.folder import ExportAgreement, check_export_paths, export
from maltu.models.cascade_fitting import MIN_ROW_COUNT
from maltu.models.directory import (
    BERT_CLASSIFIER,
    WORD_VECTOR_CLASSIFIER,
    Manifest,
    load_label_set,
)
from maltu.models.ensemble_selection import EnsembleCandidate, fit_ensemble_weights
from maltu.reports.tables import format_score_with_interval
from maltu.tables.in_memory import FrameLike
from maltu.temporary import create_temporary_directory
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.automl.cascades import HeldOutRows, add_early_exits, describe_stages
from maltu_train.automl.members import TFIDF_MEMBER, TFIDF_PRIOR_WEIGHT
from maltu_train.automl.saving import ModelProvenance, save_ensemble
from maltu_train.estimators.base import Estimator, LabelledTexts
from maltu_train.estimators.ensemble import EnsembleEstimator
from maltu_train.estimators.tfidf import TfidfEstimator
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.estimator import LightningRunEstimator

logger = logging.getLogger("maltu")

NETWORK_MEMBER = "network"


def export_cascade(
    model: str | Path,
    *,
    output_dir: str | Path,
    int8: bool = False,
    texts: str | Path | FrameLike | None = None,
    **columns: Any,
) -> ExportAgreement:
    """Export a run's model with TF-IDF in front, so that only uncertain texts reach the network.

    TF-IDF is fitted to the run's training rows, and the threshold to its validation rows. The
    arguments are those of `maltu.export.folder.export`.

    Returns:
        The agreement of the exported members, together, with the original ones.
    """
    model_directory, output_directory = check_export_paths(model, output_dir)
    manifest = Manifest.load(model_directory)
    require(
        manifest.kind in (BERT_CLASSIFIER, WORD_VECTOR_CLASSIFIER),
        f"--cascade is for one network that `fit` has trained, which {model} is not; the export of"
        " an ensemble keeps its own cascade without it",
    )
    run = RunDirectory.from_model(model_directory)
    if not run or not run.is_finished or run.model.resolve() != model_directory.resolve():
        raise MaltuError(f"--cascade needs the rows that {model} was trained on; name its run")
    labels = load_label_set(model_directory)
    splits = {
        name: LabelledTexts.from_frame(frame, labels.names, labels.multi_label, str(run.path))
        for name, frame in load_splits(run.path)[0].items()
    }
    require(
        len(splits["validation"]) >= MIN_ROW_COUNT,
        f"--cascade needs {MIN_ROW_COUNT} validation rows to fit its threshold, and {model} has"
        f" {len(splits['validation'])}; train with a larger --data.validation_size",
    )
    ensemble, held_out = _fit_ensemble(run, splits["train"], splits["validation"])
    metrics = _score_ensemble(ensemble, splits)
    # The model's own Bloom filter is kept: a second one would reveal more about the training texts.
    has_filter = (model_directory / training_text_filter.FILE_NAME).is_file()
    provenance = ModelProvenance(
        TrainingTextFilter.load(model_directory) if has_filter else load_run_text_filter(run.path),
        [model_directory],
        [],
        manifest.label_map or {},
        manifest.context_column,
    )
    confusion, exact_confusion = held_out.fit_confusions(ensemble.cascade)
    with create_temporary_directory(output_directory.parent) as temporary_directory:
        ensemble_directory = temporary_directory / "model"
        save_ensemble(ensemble_directory, ensemble, provenance, confusion, metrics, exact_confusion)
        return export(ensemble_directory, output_dir=output_dir, int8=int8, texts=texts, **columns)


def _fit_ensemble(
    run: RunDirectory, train: LabelledTexts, validation: LabelledTexts
) -> tuple[EnsembleEstimator, HeldOutRows]:
    """Return the cascade of TF-IDF and the model of `run`, and the rows that it was fitted to."""
    tfidf, network = TfidfEstimator(), LightningRunEstimator(run.path)
    tfidf.fit(train)
    members: dict[str, Estimator] = {TFIDF_MEMBER: tfidf, NETWORK_MEMBER: network}
    logits = {name: member.predict_logits(validation.texts) for name, member in members.items()}
    weights, labels = fit_ensemble_weights(
        logits,
        validation.targets,
        train.targets,
        train.label_names,
        np.array([TFIDF_PRIOR_WEIGHT, 1]),
    )
    ensemble = EnsembleEstimator.from_fitted(members, weights, labels)
    network_decisions = EnsembleCandidate(logits[NETWORK_MEMBER], network.labels).decisions
    add_early_exits(ensemble, validation.texts, logits, network_decisions)
    return ensemble, HeldOutRows(validation.texts, logits, validation.targets, train.targets)


def _score_ensemble(
    ensemble: EnsembleEstimator, splits: dict[str, LabelledTexts]
) -> dict[str, Any]:
    """Log the cascade's score beside its network's, and return the metrics for its model card."""
    split = "test" if "test" in splits else "validation"
    rows, cascade = splits[split], ensemble.cascade
    logits = {name: member.predict_logits(rows.texts) for name, member in ensemble.members.items()}
    candidates = [
        EnsembleCandidate(cascade.apply(rows.texts, logits)[0], cascade.labels),
        EnsembleCandidate(cascade.weights.apply(logits), cascade.labels),
        EnsembleCandidate(logits[NETWORK_MEMBER], ensemble.members[NETWORK_MEMBER].labels),
    ]
    scores, exact_scores, network_scores = (
        candidate.compute_scores(rows.targets, rows.texts, rows.groups) for candidate in candidates
    )
    logger.info(
        "Of the run's %s rows, %.0f%% reach the network. Macro-F1 is %s, against %s for the"
        " network alone.",
        split,
        100 * describe_stages(cascade, rows.texts, logits)[-1]["share"],
        format_score_with_interval(scores, "macro_f1"),
        format_score_with_interval(network_scores, "macro_f1"),
    )
    return {
        "data": {"rows": {name: len(split_rows) for name, split_rows in splits.items()}},
        "test": {},
        split: scores,
        "cascade": {"split": split, "exact": exact_scores} if cascade.exits else None,
    }
