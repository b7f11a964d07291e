"""Trains the stages of a plan on one set of splits. No stage is given the test split."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from datamodules.emotion import EmotionDataModule
from datamodules.splits.deduplication import find_group_overlap, find_near_duplicates
from datamodules.splits.groups import get_row_groups
from maltu.files import read_json, write_json
from maltu.models.ensemble_selection import (
    LOSS_PENALTY_PER_WEIGHT,
    EnsembleCandidate,
    EnsembleSelector,
)
from maltu_train.automl.fine_tuning import FineTunedMember, FineTuner
from maltu_train.automl.members import TFIDF_MEMBER, CrossValidatedMember, MemberPool
from maltu_train.automl.messages import handle_stage_failure
from maltu_train.automl.parallel import try_jobs_in_parallel
from maltu_train.automl.resources import StageResources
from maltu_train.automl.stage import (
    EstimatorStage,
    LightningRunStage,
    LinearProbeStage,
    Stage,
    StagePlan,
    StudentStage,
)
from maltu_train.estimators.base import Estimator, LabelledTexts
from maltu_train.estimators.cross_validation import FOLD_COUNT, NO_FOLD, FoldedDataset, assign_folds
from maltu_train.estimators.ensemble import EnsembleEstimator

# Inside a run's directory. It holds what the stages need to resume, and is removed at the end.
STAGES_DIRECTORY = "stages"
# The name under which the pool's ensemble competes with the fine-tuned members.
POOL_CANDIDATE = "cross-validated members"


class StageRunner:
    """Holds the members that have been trained so far, and selects an ensemble of them.

    Args:
        run_path: The directory of the run or of the fold.
        data: The splits. Notes about failed stages are added to it.
        resources: The unlabelled texts, and the source of encoders and auxiliary datasets.
        plan: The stages.
        seed: The seed of training and of the inner folds.
        label_descriptions: Each label's description, which may be empty, in the labels' order.
    """

    def __init__(
        self,
        run_path: Path,
        data: EmotionDataModule,
        resources: StageResources,
        plan: StagePlan,
        seed: int,
        label_descriptions: dict[str, str],
    ) -> None:
        self.directory = (run_path / STAGES_DIRECTORY).resolve()
        self.data = data
        self.plan = plan
        self.seed = seed
        unlabelled_texts = resources.texts.unlabelled
        self.pool = MemberPool(
            self._build_dataset(), resources, label_descriptions, unlabelled_texts
        )
        self.fine_tuned_members: dict[str, FineTunedMember] = {}
        self._fine_tuner = FineTuner(self.directory, data, unlabelled_texts, seed)
        # The wall time of each stage that has finished, and a note for each that has failed.
        self.stage_seconds: dict[str, float] = {}
        self.failure_notes: list[str] = []

    @property
    def members(self) -> dict[str, CrossValidatedMember | FineTunedMember]:
        return self.pool.members | self.fine_tuned_members

    @property
    def estimators(self) -> dict[str, Estimator]:
        return {name: member.estimator for name, member in self.members.items()}

    @property
    def validation_candidates(self) -> dict[str, EnsembleCandidate]:
        """Each member's logits on the validation split, from a fit that excluded those rows."""
        return {
            name: self._slice_validation_rows(member.candidate)
            for name, member in self.members.items()
        }

    def train_stages(self, on_progress: Callable[[], None] | None = None) -> None:
        """Train TF-IDF and then every stage but the student.

        Args:
            on_progress: Called before each stage, so that the model so far can be saved. A resumed
                run skips the calls that would replace its saved model with a smaller one.
        """
        stages = [stage for stage in self.plan.stages if not isinstance(stage, StudentStage)]
        was_finished = [self._get_timing_path(stage.name).is_file() for stage in stages]
        run_stages = self.plan.get_stages(LightningRunStage)
        with self._record_duration(TFIDF_MEMBER):
            self.pool.add_tfidf()
        for index, stage in enumerate(stages):
            if on_progress and not any(was_finished[index:]):
                on_progress()
            if run_stages and stage is run_stages[0]:
                self._try_runs_in_parallel(run_stages)
            with self.track_stage(stage):
                if isinstance(stage, LightningRunStage):
                    self.fine_tuned_members[stage.name] = self._fine_tuner.train_stage(stage)
                else:
                    self.pool.add_stage(stage)

    @contextmanager
    def track_stage(self, stage: Stage) -> Iterator[None]:
        """Time `stage`. Unless it is the plan's first, turn its failure into a note."""
        is_required = stage is self.plan.stages[0]
        with (
            handle_stage_failure(stage.name, is_required, self._record_failure),
            self._record_duration(stage.name),
        ):
            yield

    def select_ensemble(self) -> EnsembleEstimator:
        """Return the best ensemble so far.

        The pool's members are weighted on all their folds. That ensemble is then weighted against
        the fine-tuned members on the validation split, which is all that they have predicted.
        """
        pool_ensemble, out_of_fold = self.pool.select_ensemble()
        pool_candidate = replace(
            self._slice_validation_rows(out_of_fold), prior_weight=len(pool_ensemble.members)
        )
        if not self.fine_tuned_members:
            return pool_ensemble
        data = self.data
        selector = EnsembleSelector(
            data.get_targets("validation"),
            data.get_targets("train"),
            data.labels,
            data.get_groups("validation"),
        )
        candidates = {POOL_CANDIDATE: pool_candidate}
        candidates |= {name: member.candidate for name, member in self.fine_tuned_members.items()}
        weights, candidate = selector.select(candidates)
        if len(self.pool.members) > 1:
            # Weights that were fitted to every row are replaced only for a gain beyond overfitting.
            pool_loss = selector.compute_weighted_loss(pool_candidate)
            gain = pool_loss - selector.compute_weighted_loss(candidate)
            if gain < LOSS_PENALTY_PER_WEIGHT * (len(self.fine_tuned_members) + 2):
                return pool_ensemble
        weights = weights.expand_member(POOL_CANDIDATE, pool_ensemble.weights)
        return EnsembleEstimator.from_fitted(self.estimators, weights, candidate.labels)

    def _build_dataset(self) -> FoldedDataset:
        """Return the training rows followed by the validation rows, with their inner folds."""
        data = self.data
        train, validation = data.keyed_splits["train"], data.keyed_splits["validation"]
        # The validation split is a fold of its own, so that all stages are scored on it alike.
        folds = np.repeat([NO_FOLD, FOLD_COUNT], [len(train), len(validation)])
        if self.plan.get_stages(LinearProbeStage, EstimatorStage):
            folds[: len(train)] = assign_folds(train, self.seed)
        trainable_mask = np.ones(len(folds), bool)
        test = data.keyed_splits.get("test")
        if test is not None:
            # Only the training split was deduplicated against the test split, so these would leak.
            leaks = find_near_duplicates(validation, test) | find_group_overlap(validation, test)
            trainable_mask[len(train) :] = ~leaks.to_numpy()
        frame = pl.concat([train, validation], how="diagonal")
        rows = LabelledTexts(
            frame["text"],
            np.concatenate([data.get_targets("train"), data.get_targets("validation")]),
            data.labels,
            groups=get_row_groups(frame),
        )
        return FoldedDataset(rows, folds, trainable_mask)

    def _slice_validation_rows(self, candidate: EnsembleCandidate) -> EnsembleCandidate:
        """Keep only the logits of the validation rows, which come last."""
        validation_count = len(self.data.get_texts("validation"))
        return replace(candidate, logits=candidate.logits[-validation_count:])

    def _try_runs_in_parallel(self, stages: list[LightningRunStage]) -> None:
        jobs = {
            stage.name: partial(self._fine_tuner.train_stage, stage)
            for stage in stages
            if not self._get_timing_path(stage.name).is_file()
        }
        try_jobs_in_parallel(jobs, self.directory, self._save_first_duration)

    def _record_failure(self, note: str) -> None:
        self.failure_notes.append(note)
        self.data.add_note(note)

    @contextmanager
    def _record_duration(self, stage_name: str) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self._save_first_duration(stage_name, time.monotonic() - start_time)
        self.stage_seconds[stage_name] = read_json(self._get_timing_path(stage_name))

    def _save_first_duration(self, stage_name: str, seconds: float) -> None:
        """Save `seconds` unless the stage has finished before, since a repeat hits the caches."""
        path = self._get_timing_path(stage_name)
        if not path.is_file():
            write_json(path, round(seconds, 1))

    def _get_timing_path(self, stage_name: str) -> Path:
        """Return the file that holds a stage's wall time, and marks it as finished."""
        return self.directory / f"{stage_name}.seconds.json"
