"""Combines the models of a run's cross-validation folds into one ensemble."""

import shutil
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from maltu.files import write_atomically
from maltu.labels import LabelSet
from maltu.metrics.confusions import fit_soft_confusion
from maltu.metrics.reliability import score_probabilities
from maltu.models.card import MODEL_CARD_FILE, write_model_card
from maltu.models.directory import ENSEMBLE, MEMBERS_DIRECTORY, Manifest, load_label_set
from maltu.models.ensemble import EnsembleWeights
from maltu.models.scorer import load_scorer
from maltu.protocols import LabelledDataProtocol
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.results import HeldOutPredictions


def finalize_fold_ensemble(
    run: RunDirectory, fold_count: int, data: LabelledDataProtocol, parents: list[str]
) -> dict[str, Any]:
    """Move the models of the folds of `run` into `run.ensemble`, and score it.

    Args:
        run: A run whose folds have finished and kept their models.
        fold_count: The number of folds.
        data: The run's data. Only a test source can score the ensemble, since no other row is
            held out from all members.
        parents: The models that the members derive from, for the model card.

    Returns:
        The entry `fold_ensemble` of `metrics.json`.
    """
    folds = [run.get_fold_directory(fold_index) for fold_index in range(fold_count)]
    # An earlier attempt may have written it, and then deleted the folds' weights.
    if not run.ensemble.is_dir():
        text_filter = reduce(or_, [TrainingTextFilter.load(fold.path) for fold in folds])
        text_filter.save(run.ensemble_fingerprints)
        with write_atomically(run.ensemble) as staging_directory:
            _write_ensemble(staging_directory, folds, text_filter)
    for fold in folds:
        fold.delete_weights()
    metrics: dict[str, Any] = {"members": fold_count}
    if "test" in data.splits:
        texts, labels = data.get_texts("test"), load_label_set(run.ensemble)
        probabilities = labels.to_probabilities(load_scorer(run.ensemble).compute_logits(texts)[0])
        metrics["test"] = score_probabilities(
            data.get_targets("test"), probabilities, labels, texts, data.get_groups("test")
        )
    card_metrics = metrics | {"data": {"corpora": data.get_corpus_credits()}}
    write_model_card(run.ensemble, card_metrics, parents=parents)
    return metrics


def _write_ensemble(
    directory: Path, folds: list[RunDirectory], text_filter: TrainingTextFilter
) -> None:
    """Write a model to `directory` whose logits are the mean of the calibrated ones of `folds`."""
    members = {f"fold-{fold_index}": fold for fold_index, fold in enumerate(folds)}
    # One Bloom filter for all: different ones would together reveal which texts were trained on.
    bloom_filter = text_filter.to_bloom_filters()
    for name, fold in members.items():
        member_directory = directory / MEMBERS_DIRECTORY / name
        shutil.copytree(
            fold.model, member_directory, ignore=shutil.ignore_patterns(MODEL_CARD_FILE)
        )
        bloom_filter.save(member_directory)
    bloom_filter.save(directory)
    labels = _average_label_sets([load_label_set(fold.model) for fold in folds])
    weights = dict.fromkeys(members, 1 / len(members))
    EnsembleWeights(weights, [0.0] * len(labels.names)).save(directory, labels)
    # The members' manifest also has the label map and the context column.
    manifest = Manifest.load(folds[0].model)
    replace(manifest, kind=ENSEMBLE, labels=labels, temperature=None).save(directory)
    out_of_fold = HeldOutPredictions.from_runs(folds)
    fit_soft_confusion(
        out_of_fold.targets, out_of_fold.probabilities, out_of_fold.rows["text"]
    ).save(directory)


def _average_label_sets(label_sets: list[LabelSet]) -> LabelSet:
    """Return the shared labels of `label_sets`, with any thresholds averaged as the logits are."""
    if not label_sets[0].multi_label:
        return label_sets[0]
    threshold_logits = logit(np.array([labels.thresholds for labels in label_sets]))
    return LabelSet(label_sets[0].names, expit(threshold_logits.mean(axis=0)).tolist())
