"""The soft confusion matrix of a saved model, with which prevalence estimates are corrected."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file

from maltu.errors import MaltuError
from maltu.metrics.confusions import CONFUSION_FILE_NAME, SoftConfusion
from maltu.models.directory import EXACT_DIRECTORY, find_enclosing_run, load_label_set
from maltu.models.migrations import migrate_soft_confusion, recover_soft_confusion


def load_model_confusion(model_directory: Path, exact: bool = False) -> SoftConfusion | None:
    """Return the soft confusion matrix saved in `model_directory`, or None if there is none.

    One that is absent or has no lengths is recovered from the enclosing run, if possible. With
    `exact`, it is that of an ensemble which runs every member on every text.
    """
    labels = load_label_set(model_directory)
    confusion = None
    exact_path = model_directory / EXACT_DIRECTORY / CONFUSION_FILE_NAME
    path = exact_path if exact and exact_path.is_file() else model_directory / CONFUSION_FILE_NAME
    if path.is_file():
        try:
            confusion = SoftConfusion(**migrate_soft_confusion(load_file(path), labels))
        except (SafetensorError, TypeError, KeyError) as error:
            raise MaltuError(f"{path} is damaged: {error}") from error
        if confusion.has_lengths:
            return confusion
    run_directory = find_enclosing_run(model_directory)
    # A run's predictions are those of its main model, not of a student or an ensemble member.
    if run_directory is None or model_directory.resolve() != (run_directory / "model").resolve():
        return confusion
    return recover_soft_confusion(run_directory, labels) or confusion
