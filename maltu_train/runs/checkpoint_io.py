"""The Lightning plugin that writes and reads a run's checkpoints."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_modules.checkpoint_io import verify_checkpoint_file
from maltu.errors import MaltuError, require
from maltu.files import write_atomically
from maltu_train import migrations
from maltu_train.runs.directory import RUN_LINK_KEY, RunDirectory


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a temporary file and renames it, so a failed write keeps the previous checkpoint.

    Args:
        run: The run that is training. A checkpoint outside its directory gets a link to it.
    """

    def __init__(self, run: RunDirectory | None = None) -> None:
        super().__init__()
        self.run = run

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        """Write `checkpoint` to `path` atomically, and flush it to disk."""
        if self.run and not Path(path).resolve().is_relative_to(self.run.path.resolve()):
            checkpoint = checkpoint | {RUN_LINK_KEY: self.run.create_link()}
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        try:
            with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
                torch.save(checkpoint, file)
                file.flush()
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:
            # torch wraps the file system's error in a RuntimeError about its zip archive.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise MaltuError(
                f"cannot write {path} ({cause}); the last good checkpoint is kept"
            ) from error

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Read the checkpoint at `path` without running pickled code, in the current format."""
        advice = ""
        run_directory = RunDirectory.from_checkpoint(path)
        if run_directory and Path(path).resolve() == run_directory.last_checkpoint.resolve():
            advice = "; restore it from a backup, or delete it to train its run from step 0"
        verify_checkpoint_file(path, advice)
        message = f"{path} is damaged, or is not a Maltu checkpoint{advice}"
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, KeyError, EOFError, pickle.UnpicklingError) as error:
            raise MaltuError(message) from error
        require(isinstance(checkpoint, dict) and "state_dict" in checkpoint, message)
        return migrations.migrate_checkpoint(checkpoint)
