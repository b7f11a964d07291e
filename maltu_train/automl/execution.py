"""Starts or resumes an `auto` run: chooses its pipeline and its directory, and fixes its plan."""

import logging
from dataclasses import replace
from pathlib import Path

from maltu.errors import MaltuError, require
from maltu.files import lock_directory
from maltu.models import pretrained
from maltu.models.verification import verify_model_loads
from maltu_train import migrations
from maltu_train.automl.config import AUTO_CLASS_PATH, AutoConfig
from maltu_train.automl.partial_labels import PartiallyLabelledData
from maltu_train.automl.planner import StagePlanner
from maltu_train.automl.stage import Stage, StagePlan
from maltu_train.automl.stage_runner import STAGES_DIRECTORY
from maltu_train.automl.supervised import SupervisedPipeline
from maltu_train.automl.zero_shot import ZeroShotPipeline
from maltu_train.estimators.features import release_encoder
from maltu_train.runs.config import serialize_value
from maltu_train.runs.directory import RunDirectory, RunResult
from maltu_train.runs.identity import RunIdentity
from maltu_train.runs.parser import nest_flags

logger = logging.getLogger("maltu")

type Pipeline = SupervisedPipeline | ZeroShotPipeline


def execute_auto_run(config: AutoConfig) -> RunResult:
    """Start or resume the run that `config` describes. A finished run returns at once."""
    config = _resolve_encoder(config)
    run, pipeline, identity = _prepare_run(config)
    run.check_compatible(identity)
    for path in (run.path / STAGES_DIRECTORY, run.get_fold_directory(0).path.parent):
        require(run.is_started or not path.exists(), f"{path} exists; choose another --output_dir")
    with lock_directory(run.path):
        if run.is_finished:
            run.check_finished_models()
            logger.info("This run has already finished.")
            return RunResult(run.path)
        logger.info("Run directory: %s", run.path)
        run.delete_partial_files()
        planner = StagePlanner(pipeline.collect_texts(), len(pipeline.label_names), config.encoder)
        if config.public_labels is False:
            planner.exclude_public_labels()
        plan = _load_stored_plan(config, run) or pipeline.create_plan(planner)
        flags = config.to_flags()
        if not run.is_started:
            resolved_flags = run.get_frame_paths(flags) | {
                "output_dir": run.path,
                "plan": [stage.to_dict() for stage in plan.stages],
                "added_folds": plan.added_folds,
            }
            run.write_settings(identity, serialize_value(nest_flags(flags | resolved_flags)))
        run.save_frames(flags)
        logger.info("The plan: %s.", plan.describe(config.folds or plan.added_folds))
        try:
            pipeline.train(run, planner, plan)
        finally:
            release_encoder()
        _verify_saved_models(run)
    return RunResult(run.path)


def _verify_saved_models(run: RunDirectory) -> None:
    """Load the model and the student of `run`. If one does not open, mark the run as unfinished."""
    try:
        verify_model_loads(run.model)
        if run.student.is_dir():
            verify_model_loads(run.student)
    except MaltuError:
        run.metrics.unlink()
        raise


def _resolve_encoder(config: AutoConfig) -> AutoConfig:
    """Resolve the encoder's path and, if it comes from a run, keep that run's splits."""
    if not config.encoder:
        return config
    config = replace(config, encoder=pretrained.resolve_encoder(config.encoder))
    # A trained classifier's training rows would leak if they became test rows.
    parent_run = RunDirectory.from_model(config.encoder)
    if parent_run and parent_run.splits.is_dir() and not config.splits_from:
        return replace(config, splits_from=parent_run.path)
    return config


def _prepare_run(config: AutoConfig) -> tuple[RunDirectory, Pipeline, RunIdentity]:
    """Read the data, and find the directory of the run that has these settings and this data."""
    partial_labels = PartiallyLabelledData.read(
        config.train, config.read_options, config.label_descriptions, config.drop_labels or []
    )
    if partial_labels:
        option_values = config.read_option_values | partial_labels.sheet_options
        config = replace(config, read_option_values=option_values)

    def create_pipeline(run_path: Path | None) -> tuple[Pipeline, RunIdentity]:
        pipeline: Pipeline
        if partial_labels and not partial_labels.has_enough_labelled_rows:
            pipeline = ZeroShotPipeline(config, partial_labels)
        else:
            pipeline = SupervisedPipeline(config, partial_labels, run_path)
        input_hashes = pipeline.compute_fingerprints()
        if config.encoder:
            input_hashes |= pretrained.compute_encoder_fingerprints(config.encoder)
        return pipeline, RunIdentity(serialize_value(nest_flags(config.to_flags())), input_hashes)

    return RunDirectory.choose(config.output_dir, AUTO_CLASS_PATH, create_pipeline)


def _load_stored_plan(config: AutoConfig, run: RunDirectory) -> StagePlan | None:
    """Return the plan that `run` started with, or else the one in the config file, if any."""
    stored_stages, added_folds = config.stored_plan, config.added_folds
    if run.is_started:
        # A plan depends on a benchmark of the device, so planning again could change it.
        settings = run.read_settings()
        stored_stages = (
            settings.get("plan")
            or migrations.read_legacy_auto_plan(run.path / STAGES_DIRECTORY)
            or stored_stages
        )
        added_folds = settings.get("added_folds")
    if not stored_stages:
        return None
    stages = [Stage.from_dict(values) for values in stored_stages]
    for stage in stages:
        # The user's encoder may have moved since the plan was made.
        stage.override_encoder(config.encoder)
    return StagePlan(stages, added_folds or 0)
