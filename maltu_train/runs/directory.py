"""The layout of a run's directory, the checks on an existing one, and a finished run's result."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from maltu.errors import MaltuError, require
from maltu.files import read_json, read_yaml, remove_path, write_atomically, write_json, write_yaml
from maltu.models.directory import (
    FOLD_ENSEMBLE_DIRECTORY,
    FOLD_ENSEMBLE_FINGERPRINTS_DIRECTORY,
    MANIFEST_FILE,
    STUDENT_DIRECTORY,
    STUDENT_FINGERPRINTS_DIRECTORY,
    Manifest,
    find_enclosing_run,
    find_model_directory,
)
from maltu.models.verification import check_model_files
from maltu.reports.summary import format_run_summary
from maltu.split_files import SPLITS_DIRECTORY_NAME
from maltu.tables.in_memory import InMemoryTable
from maltu.temporary import remove_stale_temporaries
from maltu_train import migrations
from maltu_train.runs.identity import RunIdentity
from maltu_train.runs.versions import collect_library_versions
from maltu_train.settings import Settings, flatten_settings

FORMAT_VERSION = 4
# The key under which a checkpoint that is outside its run's directory names that run.
RUN_LINK_KEY = "maltu_run"


class RunDirectory:
    """The paths of the files in the run directory `path`, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.identity_file = path / "run.json"
        # Inputs that were passed as DataFrames, saved so that config.yaml can refer to them.
        self.frames = path / "frames"
        self.splits = path / SPLITS_DIRECTORY_NAME
        self.earlier_splits = path / "earlier_splits.jsonl"
        self.checkpoints = path / "checkpoints"
        self.last_checkpoint = self.checkpoints / "last.ckpt"
        self.best_checkpoint = self.checkpoints / "best.ckpt"
        # The default directory of a user's `ModelCheckpoint`, whose names could equal the above.
        self.callback_checkpoints = self.checkpoints / "model_checkpoint"
        self.training_text_filter = path / "seen.safetensors"
        self.out_of_fold = path / "out_of_fold.csv"
        self.model = path / "model"
        # From `--fold_ensemble`: the folds' models as one, and its training-text fingerprints.
        self.ensemble = path / FOLD_ENSEMBLE_DIRECTORY
        self.ensemble_fingerprints = path / FOLD_ENSEMBLE_FINGERPRINTS_DIRECTORY
        # From `auto`: the distilled model, its training-text fingerprints, and texts to label.
        self.student = path / STUDENT_DIRECTORY
        self.distillation_record = path / STUDENT_FINGERPRINTS_DIRECTORY
        self.labelling_sheet = path / "to_label.xlsx"
        self.report = path / "report.html"
        self.predictions = path / "predictions.npz"
        # The curves so far, for monitoring an unfinished run.
        self.history = path / "history.json"
        # Written last, so it marks a finished run.
        self.metrics = path / "metrics.json"

    @property
    def name(self) -> str:
        """The name of the directory, even if `path` is `.`."""
        return self.path.resolve().name

    @classmethod
    def choose(
        cls,
        output_dir: str | Path | None,
        kind: str,
        prepare: Callable[[Path | None], tuple[Any, RunIdentity]],
    ) -> tuple["RunDirectory", Any, RunIdentity]:
        """Select a run's directory, and load its data.

        Args:
            output_dir: The requested directory. With None, use the directory under `runs/` that
                holds this same run, or else a new one.
            kind: The prefix of directory names under `runs/`.
            prepare: Returns the data and the identity. It receives the directory of an existing
                run whose splits it must reproduce, or None.

        Returns:
            The directory, and what `prepare` returned for it.
        """
        if output_dir:
            directory = cls(Path(output_dir).expanduser())
            return directory, *prepare(directory.path)
        paths = sorted(Path("runs").glob(f"{kind}-{'[0-9a-f]' * 8}"))
        try:
            data, identity = prepare(None)
        except MaltuError:
            # An earlier release may have started a run on data that is now rejected, or on another
            # encoder than the default one, which cannot be fetched.
            for candidate in map(cls, filter(migrations.uses_legacy_defaults, paths)):
                with suppress(MaltuError):
                    if candidate.is_started and not candidate.is_finished:
                        data, identity = prepare(candidate.path)
                        if not candidate.list_differences(identity):
                            return candidate, data, identity
            raise
        for path in paths:
            candidate = cls(path)
            with suppress(MaltuError):
                if not candidate.is_started and migrations.uses_legacy_defaults(path):
                    # Only its folds have started, so only the directory's name identifies it.
                    run_data, run_identity = prepare(path)
                    if path.name.endswith(run_identity.key[:8]):
                        return candidate, run_data, run_identity
                if not (candidate.is_started and candidate._has_same_settings(identity)):
                    continue
                needs_reload = migrations.find_legacy_split_run(path) or (
                    # A finished run is not this run if its data or defaults would differ today.
                    not candidate.is_finished and migrations.uses_legacy_defaults(path)
                )
                run_data, run_identity = prepare(path) if needs_reload else (data, identity)
                if not candidate.list_differences(run_identity):
                    return candidate, run_data, run_identity
        return cls(Path("runs", f"{kind}-{identity.key[:8]}")), data, identity

    def _has_same_settings(self, identity: RunIdentity) -> bool:
        """Return whether this run matches `identity`, ignoring what a reload could change."""
        settings = flatten_settings(identity.settings)
        # `least_steps` derives these from the number of rows.
        for flag in ("trainer.max_epochs", "trainer.check_val_every_n_epoch"):
            settings.pop(flag, None)
        if migrations.uses_legacy_defaults(self.path):
            settings = {
                flag: value
                for flag, value in settings.items()
                if flag not in migrations.LEGACY_DEFAULTS
            }
        inputs = self.read_input_hashes()
        return not self.list_differences(replace(identity, settings=settings, inputs=inputs))

    @classmethod
    def from_checkpoint(cls, path: str | Path | None) -> "RunDirectory | None":
        """Return the run that contains or wrote the checkpoint at `path`, if there is one."""
        if not path:
            return None
        path = Path(path).expanduser()
        run_path = find_enclosing_run(path.parent)
        if run_path or not path.is_file():
            return cls(run_path) if run_path else None
        enclosing_runs = filter(lambda run: run.is_started, map(cls, path.resolve().parents))
        return cls._find_linked_run(path) or next(enclosing_runs, None)

    def create_link(self) -> dict[str, Any]:
        """Return this run's absolute path, and hashes that tell it from a later run there."""
        return {"path": str(self.path.resolve()), "inputs": self.read_input_hashes()}

    @classmethod
    def _find_linked_run(cls, checkpoint_path: Path) -> "RunDirectory | None":
        """Return the run whose `create_link` is in the checkpoint, if that run still exists."""
        import torch

        # A damaged file raises errors of many types. Loading it for use reports them.
        with suppress(Exception):
            link = torch.load(checkpoint_path, "cpu", weights_only=True, mmap=True)[RUN_LINK_KEY]
            run = cls(Path(link["path"]))
            if run.read_input_hashes() == link["inputs"]:
                return run
        return None

    @classmethod
    def from_model(cls, path: str | Path | None) -> "RunDirectory | None":
        """Return the run that contains the model at `path`, if there is one."""
        if not path:
            return None
        model_directory = find_model_directory(path)
        run_path = model_directory.is_dir() and find_enclosing_run(model_directory)
        return cls(run_path) if run_path else None

    @property
    def prediction_table(self) -> Path:
        """The output of `fit --data.predict`, and by default of `predict`."""
        return self.path / "predictions.csv"

    @property
    def is_started(self) -> bool:
        """Whether the run has written its settings."""
        return self.identity_file.is_file() and self.config.is_file()

    @property
    def is_finished(self) -> bool:
        """Whether the run has written its results."""
        return self.is_started and self.metrics.is_file()

    def get_fold_directory(self, fold_index: int) -> "RunDirectory":
        """Return the directory of the cross-validation run for `fold_index`."""
        return RunDirectory(self.path / "folds" / str(fold_index))

    def delete_weights(self) -> None:
        """Delete the checkpoints, and every file of the model except its manifest."""
        for path in [self.checkpoints, *self.model.glob("*")]:
            if path.name != MANIFEST_FILE:
                remove_path(path)

    def delete_partial_files(self) -> None:
        """Delete the temporary files that a killed process left behind."""
        checkpoint_directories = self.checkpoints, self.callback_checkpoints
        for directory in (self.path, *checkpoint_directories, self.splits, self.frames, self.model):
            # The caller holds the run's lock, and a requeued job may have been on another host.
            remove_stale_temporaries(directory, trust_remote_locks=True)

    def check_finished_models(self) -> None:
        """Raise `MaltuError` if a file of this finished run's model or student is damaged."""
        try:
            check_model_files(self.model)
            check_model_files(self.student)
            check_model_files(self.ensemble)
        except MaltuError as error:
            raise MaltuError(f"{error}; delete {self.metrics} to train this run again") from error

    def read_settings(self) -> Settings:
        """Return the settings in `config.yaml`, in which the budget and precision are resolved."""
        settings = migrations.migrate_settings(read_yaml(self.config))
        # The directory may have been moved or copied since it recorded its own paths.
        recorded_frames = Path(settings.get("output_dir") or "", self.frames.name)

        def relocate_frame(source: str) -> str:
            path = Path(source)
            return str(self.frames / path.name) if path.parent == recorded_frames else source

        data_arguments = settings["data"]["init_args"]
        for name, sources in data_arguments.items():
            if isinstance(sources, list):
                data_arguments[name] = [relocate_frame(str(source)) for source in sources]
        return settings | {"output_dir": str(self.path)}

    def read_identifying_flags(self) -> Settings:
        """Return the flags in `config.yaml` that affect the result, input paths included."""
        return RunIdentity(self.read_settings(), {}).identifying_flags

    def read_input_hashes(self) -> dict[str, str]:
        """Return the content hash of each of the run's inputs, by flag name."""
        return read_json(self.identity_file)["inputs"]

    def write_settings(self, identity: RunIdentity, settings: Settings) -> None:
        """Write `identity` to `run.json` and the resolved `settings` to `config.yaml`."""
        record = {
            "format_version": FORMAT_VERSION,
            "settings": identity.settings,
            "inputs": identity.inputs,
            "versions": collect_library_versions(),
        }
        write_json(self.identity_file, record)
        write_yaml(self.config, settings)

    def get_frame_paths(self, flags: Settings) -> Settings:
        """Return the entries of `flags` that hold frames, with each frame's path in its place."""
        paths_by_flag = {}
        for flag, sources in flags.items():
            if not isinstance(sources, list):
                continue
            if any(isinstance(source, InMemoryTable) for source in sources):
                paths_by_flag[flag] = [
                    str(self.frames / f"{flag}-{index}.parquet")
                    if isinstance(source, InMemoryTable)
                    else source
                    for index, source in enumerate(sources)
                ]
        return paths_by_flag

    def save_frames(self, flags: Settings) -> None:
        """Write each frame in `flags` to the Parquet file that `get_frame_paths` names."""
        for flag, paths in self.get_frame_paths(flags).items():
            for source, path in zip(flags[flag], paths, strict=True):
                if isinstance(source, InMemoryTable):
                    with write_atomically(Path(path)) as temporary_path:
                        source.frame.write_parquet(temporary_path)

    def save_predictions(
        self, logits: dict[str, np.ndarray], tfidf_decisions: np.ndarray | None
    ) -> None:
        """Write `predictions.npz`, with rows in the order of the saved splits.

        Args:
            logits: The saved model's logits by split.
            tfidf_decisions: The TF-IDF baseline's decisions on the test split, if it was fitted.
        """
        labels = Manifest.load(self.model).labels
        assert labels
        arrays: dict[str, Any] = {}
        for split, split_logits in logits.items():
            arrays[split] = labels.to_probabilities(split_logits)
            arrays[f"{split}_logits"] = split_logits
        if tfidf_decisions is not None:
            arrays["test_tfidf"] = tfidf_decisions
        with write_atomically(self.predictions) as temporary_path:
            np.savez(temporary_path, **arrays)

    def list_differences(self, identity: RunIdentity) -> list[str]:
        """Describe how `identity` differs from the run stored here; empty if it is the same run."""
        try:
            record = read_json(self.identity_file)
            require(record["format_version"] <= FORMAT_VERSION, f"{self.path} needs a newer Maltu")
            requested = RunIdentity(
                migrations.migrate_settings(record["settings"]), record["inputs"]
            )
            resolved = RunIdentity(self.read_settings(), record["inputs"])
            # The original command and the run's own config.yaml both identify this run.
            return identity.list_differences(resolved) and identity.list_differences(requested)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MaltuError(f"the record of the run in {self.path} is damaged") from error

    def check_compatible(self, identity: RunIdentity) -> None:
        """Raise `MaltuError` if running `identity` here would overwrite another run or file."""
        advice = "choose another --output_dir"
        require(not self.path.is_file(), f"{self.path} is a file; {advice}")
        if self.is_started:
            state = "a finished" if self.is_finished else "an unfinished"
            differences = "; ".join(self.list_differences(identity))
            require(
                not differences,
                f"{self.path} holds {state} run that differs: {differences}; {advice}",
            )
            return
        encoder = flatten_settings(identity.settings).get("model.encoder")
        # Once the directory exists, a hub name would refer to it, and the run could not resume.
        require(
            not encoder or Path(encoder).resolve() != self.path.resolve(),
            f"{self.path} also names the encoder; {advice}",
        )
        reserved_paths = {*vars(self).values(), self.path / MANIFEST_FILE} - {self.path}
        # A run that was killed as it started may have written only its run.json.
        if self.identity_file.is_file() and b'"inputs"' in self.identity_file.read_bytes():
            reserved_paths.remove(self.identity_file)
        for path in sorted(reserved_paths):
            require(not path.exists(), f"{path} is not from a resumable run; {advice}")


class RunResult:
    """The finished run in `output_dir`. Printing it gives the summary that `maltu fit` prints."""

    def __init__(self, output_dir: str | Path) -> None:
        self.directory = RunDirectory(Path(output_dir).expanduser())
        self.output_dir = self.directory.path
        self.model_dir = self.directory.model
        self.report = self.directory.report
        # These two are None unless the run has them.
        ensemble, table = self.directory.ensemble, self.directory.prediction_table
        self.ensemble_dir = ensemble if ensemble.is_dir() else None
        self.predictions = table if table.is_file() else None

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        return read_json(self.directory.metrics)

    def logits(self, split: str) -> np.ndarray:
        """Return a classifier's logits on `split`, `validation` or `test`, in saved row order."""
        labels = Manifest.load(self.model_dir).labels
        if labels is None:
            raise MaltuError(f"{self.model_dir} is an adapted encoder, not a classifier")
        return migrations.load_logits(self.directory.predictions, split, labels.multi_label)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints: the run's paths, followed by the entries of `metrics`."""
        names = ("output_dir", "model_dir", "ensemble_dir", "report", "predictions")
        paths = {name: str(getattr(self, name)) for name in names if getattr(self, name)}
        return paths | self.metrics

    def __repr__(self) -> str:
        paths = {
            "Model: ": self.model_dir,
            "Report:": self.report,
            "Ensemble:": self.ensemble_dir,
            "Predictions:": self.predictions,
        }
        path_lines = [f"{title} {path}" for title, path in paths.items() if path]
        return "\n".join([format_run_summary(self.metrics), "", *path_lines])
