"""Chooses among the stages of `auto.yaml`: in their order, as many as the time budget allows."""

import math

import torch

from maltu.errors import MaltuError, Translatable
from maltu.extras import describe_missing_extra
from maltu_train.automl.cost_model import StageCostModel
from maltu_train.automl.messages import render_for_auto
from maltu_train.automl.parallel import count_rounds
from maltu_train.automl.resources import SplitTexts, StageResources
from maltu_train.automl.stage import (
    LightningRunStage,
    Stage,
    StageCatalogue,
    StageKind,
)

# The rest of the budget is for errors in the estimates, for TF-IDF and for the final scoring.
PLANNED_BUDGET_FRACTION = 0.8


class StagePlanner:
    """Plans the stages for one data set on this machine.

    Args:
        texts: The user's texts.
        label_count: The number of labels.
        encoder: The user's encoder, which replaces the default ones.
    """

    def __init__(self, texts: SplitTexts, label_count: int, encoder: str | None) -> None:
        catalogue = StageCatalogue.load()
        self.label_count = label_count
        self.encoder = encoder
        self.definitions = catalogue.stages
        has_many_rows = len(texts.train) >= catalogue.many_rows
        conditions = {
            "own_encoder": bool(encoder),
            "unlabelled": len(texts.unlabelled) > 0,
            "some_rows": len(texts.train) >= catalogue.some_rows,
            "many_rows": has_many_rows,
            "large_gpu": _get_min_gpu_gigabytes() >= catalogue.large_gpu,
        }
        # The names that hold in a definition's `when` and `unless` before any stage is planned.
        self.conditions = {name for name, holds in conditions.items() if holds}
        self.resources = StageResources(texts, None if has_many_rows else catalogue.bundled_start)

    def exclude_kinds(self, *kinds: StageKind) -> None:
        """Plan no stage of `kinds`. Excluding `AUXILIARY` also excludes the bundled corpus."""
        self.definitions = [entry for entry in self.definitions if entry.kind not in kinds]
        if StageKind.AUXILIARY in kinds:
            self.resources.bundled_corpus = None

    def exclude_public_labels(self) -> None:
        """Use no auxiliary classifier and no pooling query, which have learned public labels."""
        self.exclude_kinds(StageKind.AUXILIARY)
        self.resources.use_public_labels = False

    def plan_stages(
        self, minutes: float, fold_count: int = 0, with_learning_curve: bool = False
    ) -> list[Stage]:
        """Return the applicable stages that fit the budget, with their time estimates.

        Args:
            minutes: The time budget.
            fold_count: The number of cross-validation folds that will repeat the stages.
            with_learning_curve: Allow time for the learning curve too.

        Raises:
            MaltuError: If the first stage cannot be estimated. For a later one a note is added.
        """
        cost_model = StageCostModel(
            self.resources, self.label_count, fold_count, with_learning_curve
        )
        remaining_seconds = 60 * minutes * PLANNED_BUDGET_FRACTION
        conditions = set(self.conditions)
        stages: list[Stage] = []
        for definition in self.definitions:
            if not definition.is_applicable(conditions):
                continue
            if definition.extra and describe_missing_extra(definition.extra):
                continue
            stage = definition.create_stage()
            stage.override_encoder(self.encoder)
            try:
                cost_model.estimate_stage(stage, stages, remaining_seconds, definition.adapt_first)
            except MaltuError as error:
                if not stages:
                    raise
                cause = render_for_auto(error.message)
                self.resources.notes.append(
                    Translatable(
                        "The stage {name} was not tried: {cause}.", name=stage.name, cause=cause
                    )
                )
                continue
            if stage.estimate_total_seconds(fold_count) > remaining_seconds:
                if not definition.required:
                    continue
                _limit_run_time(stage, remaining_seconds / (count_rounds(fold_count) + 1))
            remaining_seconds -= stage.estimate_total_seconds(fold_count)
            remaining_seconds = max(remaining_seconds, 1e-3)
            conditions |= {stage.name, stage.kind.value}
            stages.append(stage)
        return stages

    def list_notes(self) -> list[str]:
        """Return a note for each stage or corpus that was skipped for a reason other than time."""
        notes = list(dict.fromkeys(self.resources.notes))
        for definition in self.definitions:
            if definition.extra and definition.is_applicable(self.conditions):
                cause = describe_missing_extra(definition.extra)
                if cause:
                    notes.append(
                        Translatable(
                            "The stage {name} was not tried, since {cause}",
                            name=definition.name,
                            cause=cause,
                        )
                    )
        return notes


def _limit_run_time(stage: Stage, seconds: float) -> None:
    """Shorten a Lightning run to `seconds`. With `minutes`, even a short schedule is completed."""
    stage.seconds = math.nextafter(seconds, 0)
    if isinstance(stage, LightningRunStage):
        stage.set_time_budget(seconds / 60)


def _get_min_gpu_gigabytes() -> float:
    """Return the memory of the smallest GPU, since a stage may run on any of them, or else 0."""
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return min((device.total_memory / 1e9 for device in devices), default=0)
