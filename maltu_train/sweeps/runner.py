"""Turns a sweep's trials into scheduler jobs, and records their results in `sweep.json`."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from maltu.errors import MaltuError, require
from maltu.files import read_json, remove_path, write_json
from maltu_train import migrations
from maltu_train.runs.directory import RunDirectory
from maltu_train.scheduler import Job
from maltu_train.sweeps.config import SweepConfig
from maltu_train.sweeps.search import HyperparameterSearch, SweepTrial, TrialStatus

logger = logging.getLogger("maltu")

FORMAT_VERSION = 1
# If this many trials fail with the same error and none succeeds, the cause is not their parameters.
MAX_IDENTICAL_FAILURES = 3


class SweepRunner:
    """Starts a sweep, or resumes the one in `output_directory`.

    Args:
        config: The sweep file, with the settings for every trial.
        output_directory: Holds `sweep.json` and a run directory for each trial.
        seed: Seeds the search.
        keep_models: If false, only the best trial keeps its model and checkpoints.

    Raises:
        MaltuError: If `output_directory` holds a sweep with another config or seed.
    """

    def __init__(
        self, config: SweepConfig, output_directory: Path, seed: int, keep_models: bool
    ) -> None:
        self.config = config
        self.output_directory = output_directory
        self.keep_models = keep_models
        self._record_path = output_directory / "sweep.json"
        self._identity = {"format_version": FORMAT_VERSION, **config.get_identity(), "seed": seed}
        self._pruned_numbers: set[int] = set()
        self.search = HyperparameterSearch(config, self._load_trials(), seed)

    def get_run_directory(self, trial: SweepTrial) -> RunDirectory:
        """Return the directory of the training run of `trial`."""
        return RunDirectory(self.output_directory / f"trial-{trial.number:03}")

    def generate_jobs(self, trial_count: int | None) -> Iterator[Job]:
        """Yield a job for each unfinished trial, then for new ones up to `trial_count` in all."""
        from maltu_train.runs.training import execute_run

        # Failed trials are retried too, since the cause may have been transient.
        retried_trials = [
            trial
            for trial in self.search.trials
            if trial.status in (TrialStatus.RUNNING, TrialStatus.FAILED)
        ]
        for trial in retried_trials:
            trial.status, trial.error = TrialStatus.RUNNING, None
        for trial in chain(retried_trials, self.search.generate_trials(trial_count)):
            self._save_trials()
            path = self.get_run_directory(trial).path
            path.mkdir(exist_ok=True)
            try:
                run_config = self.config.build_run_config(trial.parameters, path)
            except MaltuError as error:
                self._record_result(trial, str(error))
                continue
            yield Job(
                function=partial(execute_run, run_config),
                log_path=path / "log.txt",
                on_finish=partial(self._record_result, trial),
                should_stop=partial(self._update_pruning, trial),
            )

    def _update_pruning(self, trial: SweepTrial) -> bool:
        """Pass the new validations of `trial` to the pruner; return whether it has been pruned."""
        run = self.get_run_directory(trial)
        history = {}
        # The trial's process writes and removes these files concurrently.
        with suppress(OSError):
            if run.is_finished:
                history = read_json(run.metrics)["history"]
            else:
                history = read_json(run.history)
        # An adaptation also validates at step 0, where all trials have the same value.
        values = [value for step, value in history.get(self.config.metric, []) if step]
        for value in values[len(trial.metric_history) :]:
            trial.metric_history.append(value)
            if self.search.should_prune(trial):
                self._pruned_numbers.add(trial.number)
        return trial.number in self._pruned_numbers

    def _record_result(self, trial: SweepTrial, error: str | None) -> None:
        """Set and save the status and score of `trial`, whose job ended with `error` or None."""
        run, metric = self.get_run_directory(trial), self.config.metric
        # Read before the update, which may prune a trial that has already failed.
        was_pruned = trial.number in self._pruned_numbers
        self._update_pruning(trial)
        self._check_same_validation_rows(run)
        select_best = max if self.config.direction == "maximize" else min
        best_value = select_best(trial.metric_history, default=None)
        if run.is_finished and (was_pruned or not error):
            scores = read_json(run.metrics)["validation"]
            trial.status = TrialStatus.FINISHED
            # A classifier's final scores have no loss.
            trial.score = scores.get(metric.removeprefix("validation_"), best_value)
        elif was_pruned:
            trial.status = TrialStatus.PRUNED
            trial.score = best_value
        if trial.score is None:
            trial.status = TrialStatus.FAILED
            trial.error = error or f"the run has no {metric}"
        outcome = trial.error or f"{metric} {trial.score:.4f}"
        logger.info("Trial %d %s: %s", trial.number, trial.status, outcome)
        self._save_trials()
        if not self.keep_models:
            self._delete_outranked_weights()
        self._check_repeated_failure()

    def _delete_outranked_weights(self) -> None:
        """Delete the model and checkpoints of every scored trial but the best."""
        for trial in self.search.rank_trials()[1:]:
            if trial.score is not None:
                run = self.get_run_directory(trial)
                remove_path(run.model)
                remove_path(run.checkpoints)

    def _check_repeated_failure(self) -> None:
        """Raise if enough trials have ended and all of them failed with the same error."""
        errors = [
            trial.error for trial in self.search.trials if trial.status != TrialStatus.RUNNING
        ]
        if len(errors) >= MAX_IDENTICAL_FAILURES and errors[0] and len(set(errors)) == 1:
            raise MaltuError(f"every trial fails: {errors[0]}")

    def _check_same_validation_rows(self, run: RunDirectory) -> None:
        """Raise unless `run` and all scored trials have the same validation split."""
        scored_runs = [
            self.get_run_directory(trial) for trial in self.search.trials if trial.score is not None
        ]
        validation_hashes = set()
        for trial_run in [*scored_runs, run]:
            if trial_run.is_started:
                hashes = trial_run.read_input_hashes()
                validation_hashes.add(
                    tuple(hashes[flag] for flag in hashes if "validation" in flag)
                )
        require(
            len(validation_hashes) <= 1,
            f"{run.path} has other validation rows than earlier trials, so they cannot be ranked "
            "together; if the data has changed, choose another --output_dir",
        )

    def _load_trials(self) -> list[SweepTrial]:
        """Return the trials in `sweep.json`, if it exists, after checking that it is this sweep."""
        if not self._record_path.is_file():
            return []
        record = migrations.migrate_sweep_record(read_json(self._record_path))
        directory = self.output_directory
        require(record["format_version"] <= FORMAT_VERSION, f"{directory} needs a newer Maltu")
        for key, value in self._identity.items():
            require(
                record[key] == value,
                f"{directory} holds a sweep with other {key}; choose another --output_dir",
            )
        return [SweepTrial.from_record(trial) for trial in record.get("trials", [])]

    def _save_trials(self) -> None:
        trials = [trial.to_record() for trial in self.search.trials]
        write_json(self._record_path, self._identity | {"trials": trials})
