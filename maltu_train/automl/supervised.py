"""`auto` with enough labelled rows to split: its data, its plan, its training and its folds."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from datamodules.batching.token_cache import hash_texts
from datamodules.corpora.sources import collect_corpus_credits
from datamodules.drop_reasons import DropCause, serialize_test_drop_counts
from datamodules.emotion import EmotionDataModule
from datamodules.splits.deduplication import find_near_duplicates
from datamodules.style import select_closest_texts
from lightning_modules.optim.frozen_outputs import share_frozen_outputs
from maltu.errors import MaltuError, Translatable
from maltu.files import read_json, remove_path
from maltu.reports.translation import restore_message
from maltu_train import migrations
from maltu_train.automl.config import AutoConfig
from maltu_train.automl.distillation import distill_student
from maltu_train.automl.label_descriptions import format_choices
from maltu_train.automl.messages import render_for_auto
from maltu_train.automl.parallel import try_jobs_in_parallel
from maltu_train.automl.partial_labels import PartiallyLabelledData
from maltu_train.automl.planner import PLANNED_BUDGET_FRACTION, StagePlanner
from maltu_train.automl.resources import SplitTexts, StageResources
from maltu_train.automl.scoring import SelectedEnsemble
from maltu_train.automl.sheet import LabellingSheet
from maltu_train.automl.stage import (
    LightningRunStage,
    StagePlan,
    StudentStage,
)
from maltu_train.automl.stage_runner import STAGES_DIRECTORY, StageRunner
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.folds import FoldTrainer
from maltu_train.runs.results import KOREAN_TEXTS_KEY, finalize_run

# With fewer test rows, the confidence interval of macro-F1 is wider than most differences that
# matter, so `DEFAULT_FOLD_COUNT` folds are added if there is time.
MIN_RELIABLE_TEST_ROW_COUNT = 200
DEFAULT_FOLD_COUNT = 5
MAX_UNLABELLED_TEXT_COUNT = 300_000


class SupervisedPipeline:
    """Splits the labelled rows, trains the planned stages, and scores their ensemble.

    Args:
        config: The run's settings.
        partial_labels: The labelled and unlabelled rows, if the labels were declared by name.
        run_path: The directory of a run that may have started, whose splits must be reproduced.
    """

    def __init__(
        self,
        config: AutoConfig,
        partial_labels: PartiallyLabelledData | None,
        run_path: Path | None,
    ) -> None:
        self.config = config
        self.partial_labels = partial_labels
        self._run_path = run_path
        self.data = self._load_data(run_path)
        self.label_names = self.data.labels

    def compute_fingerprints(self) -> dict[str, str]:
        """Return a content hash of each input, by the name that `run.json` has for it."""
        fingerprints = self.data.get_fingerprints()
        if self.partial_labels:
            choices = format_choices(self.partial_labels.label_descriptions)
            fingerprints["blank rows"] = hash_texts(self.partial_labels.unlabelled_rows["text"])
            fingerprints["label names"] = hash_texts(pl.Series([choices]))
        return fingerprints

    def collect_texts(self) -> SplitTexts:
        """Return the texts of each split, and the unlabelled texts most like the training ones."""
        texts = {name: self.data.get_texts(name) for name in self.data.splits}
        unlabelled = self.data.get_unlabelled_texts()
        if self.partial_labels:
            rows = self.partial_labels.unlabelled_rows
            splits = [split.select("text", "key") for split in self.data.keyed_splits.values()]
            is_duplicate = find_near_duplicates(rows, pl.concat(splits))
            unlabelled = pl.concat([rows["text"].filter(~is_duplicate), unlabelled])
        unlabelled = select_closest_texts(
            unlabelled.unique(maintain_order=True), texts["train"], MAX_UNLABELLED_TEXT_COUNT
        )
        return SplitTexts(**texts, unlabelled=unlabelled)

    def create_plan(self, planner: StagePlanner) -> StagePlan:
        """Plan the stages with `planner`, adding folds if the test split is small and they fit."""
        plan_stages = partial(planner.plan_stages, self.config.minutes, with_learning_curve=True)
        stages = plan_stages(self.data.folds or 0)
        if self.config.folds is not None or "test" in self.data.sources:
            return StagePlan(stages)
        if self.data.keyed_splits["test"]["key"].n_unique() >= MIN_RELIABLE_TEST_ROW_COUNT:
            return StagePlan(stages)
        # Folds may displace the student, but no other stage.
        seconds = sum(
            stage.estimate_total_seconds(DEFAULT_FOLD_COUNT)
            for stage in stages
            if not isinstance(stage, StudentStage)
        )
        if (
            seconds > 60 * self.config.minutes * PLANNED_BUDGET_FRACTION
            or not self._can_add_folds()
        ):
            return StagePlan(stages)
        return StagePlan(plan_stages(DEFAULT_FOLD_COUNT), DEFAULT_FOLD_COUNT)

    def train(self, run: RunDirectory, planner: StagePlanner, plan: StagePlan) -> None:
        """Train the stages of `plan`, the folds and the student, and write the results to `run`.

        `planner` supplies the resources that the stages share, and its notes.
        """
        fold_count = self.data.folds or plan.added_folds
        with share_frozen_outputs() if fold_count else nullcontext():
            runner = self._create_runner(run, self.data, planner.resources, plan)
            runner.train_stages(on_progress=lambda: SelectedEnsemble(run, runner).save_model())
            selected = SelectedEnsemble(run, runner)
            selected.save_model()
            self.data.notes += planner.list_notes()
            metrics = selected.evaluate(exact=True)
            metrics["learning_curve"] = runner.pool.compute_learning_curve(selected.ensemble)
            self._train_folds(run, planner.resources, plan, fold_count)
        for stage in plan.get_stages(StudentStage):
            with runner.track_stage(stage):
                metrics["student"] = distill_student(stage, selected)
            if "student" in metrics:
                metrics["student"]["seconds"] = runner.stage_seconds[stage.name]
        self._write_labelling_sheet(run, selected, metrics)
        # The folds and the student may have added notes.
        metrics["data"]["notes"] = [render_for_auto(note) for note in self.data.notes]
        parent_models = selected.provenance.parent_models
        finalize_run(run, metrics, parent_models, fold_count, row_locations=self.data.row_locations)
        remove_path(runner.directory)

    def _load_data(self, run_path: Path | None = None, **overrides: Any) -> EmotionDataModule:
        """Read and split the data, with `overrides` as further arguments of the DataModule."""
        arguments = self.config.to_datamodule_arguments() | overrides
        labels_without_rows = []
        declared_labels = self.partial_labels.label_descriptions if self.partial_labels else {}
        if self.partial_labels:
            arguments["train"] = self.partial_labels.labelled_sources
            labels_without_rows = self.partial_labels.labels_without_rows
        data = EmotionDataModule(**arguments, keep_labels=labels_without_rows)
        # Under `auto`, the reader's flags have no `data.` prefix.
        data.read_options = replace(
            data.read_options, flag_prefix="--", model_labels=tuple(declared_labels)
        )
        # A fold has splits of its own, but must read the same rows as its run.
        migrations.migrate_read_options(data, self._run_path)
        migrations.migrate_leakage_check(data, self._run_path)
        migrations.migrate_data_module(data, run_path)
        parents = [self.config.encoder] if self.config.encoder else []
        data.inherit_read_options(parents)
        data.setup("fit")
        data.inherit_from_parents(parents)
        if labels_without_rows:
            names = ", ".join(labels_without_rows)
            data.add_note(
                Translatable(
                    "No row is labelled {labels}, so it is predicted from its name alone.",
                    labels=names,
                )
            )
        return data

    def _write_labelling_sheet(
        self, run: RunDirectory, selected: SelectedEnsemble, metrics: dict[str, Any]
    ) -> None:
        """Write the sheet if the user's files have unlabelled rows, and count them in `metrics`."""
        data = self.data
        # A named corpus is not offered for labelling.
        unlabelled_sources = [
            source for source in self.config.unlabelled or [] if not collect_corpus_credits(source)
        ]
        causes = {reason.cause for reason in data.drop_counts}
        if not (self.partial_labels or unlabelled_sources or DropCause.SKIPPED_BY_READER in causes):
            return
        sheet = LabellingSheet(
            self.config,
            data.read_options,
            self.config.train if self.partial_labels else data.sources["train"],
            data.sources["train"],
            unlabelled_sources,
            data.context_column,
            [data.keyed_splits[name] for name in data.sources if name != "train"],
        )
        descriptions = selected.runner.pool.label_descriptions
        try:
            row_count = sheet.write(run.labelling_sheet, selected.ensemble, descriptions)
        except MaltuError as error:
            data.add_note(
                Translatable("No labelling sheet was written: {cause}.", cause=error.message)
            )
        else:
            metrics["rows_to_label"] = row_count

    def _can_add_folds(self) -> bool:
        """False if a fold would be empty, or would lose test rows that a parent was trained on."""
        for fold_index in range(DEFAULT_FOLD_COUNT):
            try:
                data = self._load_data(folds=DEFAULT_FOLD_COUNT, fold=fold_index, unlabelled=None)
            except MaltuError:
                return False
            causes = {reason.cause for reason in data.drop_counts if reason.split == "test"}
            if causes - {DropCause.POSSIBLY_TRAINED_ON_BY_MODEL}:
                return False
        return True

    def _create_runner(
        self, run: RunDirectory, data: EmotionDataModule, resources: StageResources, plan: StagePlan
    ) -> StageRunner:
        """Save the splits of `data` to `run`, and return a runner for them."""
        data.save_splits(run.path)
        declared = self.partial_labels.label_descriptions if self.partial_labels else {}
        by_lowercase_name = {name.lower(): description for name, description in declared.items()}
        descriptions = {name: by_lowercase_name.get(name.lower(), "") for name in data.labels}
        return StageRunner(run.path, data, resources, plan, self.config.seed, descriptions)

    def _train_folds(
        self, run: RunDirectory, resources: StageResources, plan: StagePlan, fold_count: int
    ) -> None:
        """Repeat the plan in each unfinished fold, and note the stages that failed in any fold."""
        train_model = partial(self._train_fold_model, resources, plan, fold_count)
        fold_trainer = FoldTrainer(run, fold_count, train_model)
        if plan.get_stages(LightningRunStage):
            jobs = {
                f"fold-{fold_index + 1}": partial(fold_trainer.train_fold, fold_index)
                for fold_index in _list_unfinished_folds(run, fold_count)
            }
            try_jobs_in_parallel(jobs, (run.path / STAGES_DIRECTORY).resolve())
        fold_trainer.train_folds(_list_unfinished_folds(run, fold_count))
        for fold_index in range(fold_count):
            fold_metrics = read_json(run.get_fold_directory(fold_index).metrics)
            for note in migrations.migrate_fold_metrics(fold_metrics)["stage_failures"]:
                failure = restore_message(note, fold_metrics.get(KOREAN_TEXTS_KEY, {}))
                self.data.add_note(
                    Translatable("Fold {number}: {note}", number=fold_index + 1, note=failure)
                )

    def _train_fold_model(
        self,
        resources: StageResources,
        plan: StagePlan,
        fold_count: int,
        fold_index: int,
        fold_run: RunDirectory,
    ) -> None:
        """Train and score the stages of `plan` for one fold, in the directory `fold_run`."""
        data = self._load_data(folds=fold_count, fold=fold_index)
        runner = self._create_runner(fold_run, data, resources, plan)
        runner.train_stages()
        selected = SelectedEnsemble(fold_run, runner)
        selected.save_labels_only()
        metrics = selected.evaluate(exact=False) | {
            "stage_failures": runner.failure_notes,
            "dropped_test_rows": serialize_test_drop_counts(data.drop_counts),
        }
        finalize_run(fold_run, metrics, selected.provenance.parent_models, 0)
        remove_path(runner.directory)


def _list_unfinished_folds(run: RunDirectory, fold_count: int) -> list[int]:
    return [
        fold_index
        for fold_index in range(fold_count)
        if not run.get_fold_directory(fold_index).metrics.is_file()
    ]
