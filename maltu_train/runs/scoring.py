"""The `validate`, `test` and `predict` commands, which run a checkpoint on held-out rows."""

import logging
from contextlib import nullcontext
from pathlib import Path

from lightning import seed_everything

from datamodules.splits.provenance import load_run_text_filter
from maltu.errors import MaltuError, require
from maltu.files import lock_output_file
from maltu.metrics.scores import Scores
from maltu.reports.summary import list_data_notes
from maltu.tables import check_writable, write_table
from maltu_train import migrations
from maltu_train.runs.callbacks.user_callbacks import remove_training_callbacks
from maltu_train.runs.config import RunConfig
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.parser import load_config
from maltu_train.runs.trainer import build_trainer, translate_lightning_errors
from maltu_train.runs.training import inherit_parent_splits, resolve_run

logger = logging.getLogger("maltu")


class CheckpointEvaluator:
    """Scores or predicts with a run's checkpoint, with the run's own splits restored.

    Args:
        config: The run's settings. `ckpt_path` is a path, `best` (the default) or `last`.
    """

    def __init__(self, config: RunConfig) -> None:
        seed_everything(config.seed_everything, workers=True, verbose=False)
        self.data = config.data.instantiate()
        with translate_lightning_errors():
            self.trainer = build_trainer(config)
        remove_training_callbacks(self.trainer)
        self.checkpoint_path = _resolve_checkpoint_path(config)
        run_directory = RunDirectory.from_checkpoint(self.checkpoint_path)
        if run_directory is None:
            raise MaltuError(
                f"{self.checkpoint_path} must be in its run's directory; or use `maltu evaluate`"
            )
        self.run_directory = run_directory
        config = migrations.migrate_run_defaults(config, run_directory.path)
        self.module = config.model.instantiate()
        migrations.migrate_lightning_module(self.module, run_directory.path)
        migrations.migrate_data_module(self.data, run_directory.path)
        if self.data.is_labelled:
            # Only a finished run has a model.
            models = [str(run_directory.model), *self.module.get_parent_models()]
            self.data.inherit_read_options(models)
            self.data.restore_run_splits(run_directory.path)
        else:
            self._recompute_unlabelled_splits()

    def _recompute_unlabelled_splits(self) -> None:
        """Rebuild the splits, which an adaptation run does not save, from its original settings."""
        run = self.run_directory
        original_data = load_config([run.config]).data.instantiate()
        migrations.migrate_data_module(original_data, run.path)
        original_data.setup("fit")
        original_data.inherit_from_parents(self.module.get_parent_models())
        require(
            original_data.get_fingerprints().items() <= run.read_input_hashes().items(),
            f"the text that {run.path} was trained on has changed since",
        )
        self.data.restore_splits(original_data.splits)

    def score(self, split: str) -> Scores:
        """Return the scores on `split`, which is `validation` or `test`."""
        if split in self.data.sources:
            # These rows were read anew, so they need not equal those of an earlier release.
            self.data.drop_all_bloom_matches = True
            training_text_filter = load_run_text_filter(self.run_directory.path)
            self.data.drop_leaked_rows(training_text_filter, "the model", [split])
        run_loop = self.trainer.test if split == "test" else self.trainer.validate
        with translate_lightning_errors():
            run_loop(
                self.module, datamodule=self.data, ckpt_path=self.checkpoint_path, verbose=False
            )
        if self.trainer.is_global_zero:
            data_summary = {"skipped": self.data.skipped, "notes": self.data.notes}
            for note in list_data_notes({"data": data_summary}):
                logger.info(note)
        return self.module.scores

    def predict(self, output: str | Path | None = None) -> tuple[Path, int]:
        """Label `data.predict`, or else the test split.

        Args:
            output: The table to write; by default, `predictions.csv` in the run's directory.

        Returns:
            The table's path and its row count.
        """
        require(self.data.is_labelled, "an adapted encoder predicts no labels; fine-tune it")
        output = Path(output or self.run_directory.prediction_table).expanduser()
        check_writable(output)
        with lock_output_file(output) if self.trainer.is_global_zero else nullcontext():
            return output, self._write_predictions(output)

    def _write_predictions(self, output: Path) -> int:
        """Predict, write the table to the new file `output`, and return its row count."""
        require(not output.exists(), f"{output} exists; remove it or choose another --output")
        table, texts, layout = self.data.prediction_inputs
        with translate_lightning_errors():
            self.trainer.predict(
                self.module,
                datamodule=self.data,
                ckpt_path=self.checkpoint_path,
                return_predictions=False,
            )
        if self.trainer.is_global_zero:
            is_truncated = self.data.get_prediction_truncation_mask()
            predictions = self.module.label_set.append_predictions(
                table, texts, self.module.probabilities, truncated=is_truncated
            )
            write_table(predictions, output, layout)
        return len(table)


def _resolve_checkpoint_path(config: RunConfig) -> Path:
    """Return the existing file that `config.ckpt_path` names."""
    if config.ckpt_path in (None, "best"):
        path = _find_run_directory(config).best_checkpoint
    elif config.ckpt_path == "last":
        run = _find_run_directory(config)
        path = run.last_checkpoint
        # A finished run has deleted its own, but `ModelCheckpoint(save_last=True)` keeps one.
        if run.is_finished and (run.callback_checkpoints / path.name).is_file():
            path = run.callback_checkpoints / path.name
    else:
        path = Path(str(config.ckpt_path)).expanduser()
    require(path.is_file(), f"there is no checkpoint {path}; give --ckpt_path or --output_dir")
    return path


def _find_run_directory(config: RunConfig) -> RunDirectory:
    """Return the run that a bare `best` or `last` refers to.

    That is the run around the working directory, or else the one that `fit` would use.
    """
    enclosing_run = RunDirectory.from_checkpoint(config.ckpt_path)
    if enclosing_run:
        return enclosing_run
    if config.output_dir:
        return RunDirectory(Path(config.output_dir).expanduser())
    return resolve_run(inherit_parent_splits(config))[0]
