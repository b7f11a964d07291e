"""Distills the ensemble into a faster student, using its pseudo-labels for unlabelled texts."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from datamodules.splits.deduplication import add_text_keys
from datamodules.style import select_closest_texts
from maltu.metrics.intervals import compute_paired_difference
from maltu.models.ensemble_selection import EnsembleCandidate
from maltu_train.automl.cascades import HeldOutRows, add_early_exits
from maltu_train.automl.members import MemberPool
from maltu_train.automl.saving import save_ensemble
from maltu_train.automl.scoring import SelectedEnsemble
from maltu_train.automl.stage import StudentStage
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.cross_validation import NO_FOLD, FoldedDataset, assign_folds

STUDENT_PROBE_NAME = "probe"


def distill_student(stage: StudentStage, teacher: SelectedEnsemble) -> dict[str, Any]:
    """Fit TF-IDF and a linear probe to the teacher's pseudo-labels, and save them as a cascade.

    Args:
        stage: Gives the probe's encoder and the number of texts.
        teacher: The run's model, after `evaluate` has saved its predictions.

    Returns:
        The `student` entry of `metrics.json`, with its test scores and their gap to the teacher's.
    """
    data, run, teacher_pool = teacher.data, teacher.run, teacher.runner.pool
    resources, labelled_rows = teacher_pool.resources, teacher_pool.dataset.rows
    texts = select_closest_texts(resources.texts.unlabelled, labelled_rows.texts, stage.row_count)
    pool = MemberPool(
        _build_pseudo_labelled_dataset(texts, teacher),
        resources,
        teacher_pool.label_descriptions,
        teacher_pool.reference_texts,
    )
    pool.add_tfidf()
    pool.add_stage(replace(stage, name=STUDENT_PROBE_NAME))
    student, _ = pool.select_ensemble()
    out_of_fold_logits = {name: member.logits for name, member in pool.candidates.items()}
    add_early_exits(student, texts, out_of_fold_logits)
    metrics: dict[str, Any] = {"model": student.name, "texts": len(texts)}
    confusion = exact_confusion = None
    if "test" in data.splits:
        test_texts, test_targets = data.get_texts("test"), data.get_targets("test")
        test_groups = data.get_groups("test")
        member_logits = {
            name: member.predict_logits(test_texts, exact=True)
            for name, member in student.members.items()
        }
        logits, _ = student.cascade.apply(test_texts, member_logits)
        candidate = EnsembleCandidate(logits, student.labels)
        with np.load(run.predictions) as predictions:
            teacher_decisions = teacher.ensemble.labels.apply_decision_rule(predictions["test"])
        difference = compute_paired_difference(
            test_targets,
            candidate.decisions[None],
            teacher_decisions[None],
            data.labels,
            texts=test_texts,
            groups=test_groups,
        )
        metrics["test"] = candidate.compute_scores(test_targets, test_texts, test_groups)
        metrics["difference"] = asdict(difference)
        # These are the only labelled rows that neither it nor its teacher was trained on.
        held_out = HeldOutRows(test_texts, member_logits, test_targets, labelled_rows.targets)
        confusion, exact_confusion = held_out.fit_confusions(student.cascade)
    provenance = replace(
        teacher.provenance,
        training_texts=teacher.provenance.training_texts | pool.build_training_text_filter(student),
        parent_models=[*pool.list_encoders(student), *teacher.provenance.parent_models],
    )
    provenance.training_texts.save(run.distillation_record)
    save_ensemble(run.student, student, provenance, confusion, metrics, exact_confusion)
    return metrics


def _build_pseudo_labelled_dataset(texts: pl.Series, teacher: SelectedEnsemble) -> FoldedDataset:
    """Return the teacher's own rows followed by `texts`, labelled with the teacher's decisions."""
    teacher_dataset, seed = teacher.runner.pool.dataset, teacher.runner.seed
    labelled_rows, labels = teacher_dataset.rows, teacher.ensemble.labels
    probabilities = labels.to_probabilities(teacher.ensemble.without_exits().predict_logits(texts))
    rows = LabelledTexts(
        pl.concat([labelled_rows.texts, texts]),
        np.concatenate([labelled_rows.targets, labels.apply_decision_rule(probabilities)]),
        labelled_rows.label_names,
    )
    # The labelled rows leak through the pseudo-labels, so only the pseudo-labelled ones are scored.
    text_folds = assign_folds(add_text_keys(texts.to_frame("text")), seed)
    return FoldedDataset(
        rows,
        folds=np.concatenate([np.full(len(labelled_rows), NO_FOLD), text_folds]),
        trainable_mask=np.concatenate([teacher_dataset.trainable_mask, np.ones(len(texts), bool)]),
        reference_targets=_sample_targets(probabilities, labels.multi_label, seed),
    )


def _sample_targets(probabilities: np.ndarray, multi_label: bool, seed: int) -> np.ndarray:
    """Sample labels from `probabilities`. Calibrating on their argmax would be overconfident."""
    generator = np.random.default_rng(seed)
    if multi_label:
        return (generator.random(probabilities.shape) < probabilities).astype(np.uint8)
    # The Gumbel-max trick, in its exponential form.
    return (probabilities / generator.standard_exponential(probabilities.shape)).argmax(axis=1)
