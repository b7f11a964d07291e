"""The training texts and labels of the models that a run starts from or is compared with."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.splits.deduplication import add_text_keys
from maltu import training_text_filter
from maltu.errors import Translatable
from maltu.hub import resolve_encoder_directory
from maltu.labels import LabelSet
from maltu.models.directory import (
    BERT_CLASSIFIER,
    FOLD_ENSEMBLE_DIRECTORY,
    FOLD_ENSEMBLE_FINGERPRINTS_DIRECTORY,
    MANIFEST_FILE,
    STUDENT_DIRECTORY,
    STUDENT_FINGERPRINTS_DIRECTORY,
    Manifest,
    find_enclosing_run,
    find_model_directory,
)
from maltu.models.migrations import recover_training_texts
from maltu.training_text_filter import TrainingTextFilter

# These models of a run were trained on other texts than its main model was.
FINGERPRINTS_DIRECTORY_BY_MODEL = {
    STUDENT_DIRECTORY: STUDENT_FINGERPRINTS_DIRECTORY,
    FOLD_ENSEMBLE_DIRECTORY: FOLD_ENSEMBLE_FINGERPRINTS_DIRECTORY,
}


def load_model_text_filter(model: str | Path) -> TrainingTextFilter:
    """Return a filter of the training texts of `model`, a directory, file or hub name.

    It is exact while the model is in its run directory, and a Bloom filter for a copied model.
    It is empty for an encoder that Maltu did not train.
    """
    model_directory = _resolve_model_directory(model)
    run_directory = find_enclosing_run(model_directory)
    if run_directory:
        for model_name, fingerprints_name in FINGERPRINTS_DIRECTORY_BY_MODEL.items():
            if model_directory.resolve().is_relative_to((run_directory / model_name).resolve()):
                return load_run_text_filter(run_directory / fingerprints_name)
        return load_run_text_filter(run_directory)
    if (model_directory / training_text_filter.FILE_NAME).is_file():
        return TrainingTextFilter.load(model_directory)
    is_maltu_model = (model_directory / MANIFEST_FILE).is_file()
    return TrainingTextFilter(complete=not is_maltu_model)


def load_run_text_filter(run_directory: Path) -> TrainingTextFilter:
    """Return a filter of the texts that the run in `run_directory` was trained on."""
    if (run_directory / training_text_filter.FILE_NAME).is_file():
        return TrainingTextFilter.load(run_directory)
    texts, complete = recover_training_texts(run_directory)
    keys = add_text_keys(texts.to_frame("text"))["key"]
    return TrainingTextFilter(keys.unique().sort().to_numpy(), complete=complete)


def format_unknown_leakage_note(model: str | Path) -> str:
    """Return the note for a `model` whose filter of training texts is incomplete."""
    return Translatable(
        "{model} has no full record of its training text, so Maltu "
        "cannot tell whether it was trained on any of the rows that are scored.",
        model=model,
    )


def read_head_labels(model: str | Path) -> LabelSet | None:
    """Return the labels of `model` if it is a BERT classifier, whose head training can reuse."""
    manifest = _load_manifest(model)
    return manifest.labels if manifest and manifest.kind == BERT_CLASSIFIER else None


def find_classifier_manifest(models: Sequence[str | Path], *, local_only: bool) -> Manifest | None:
    """Return the manifest of the first of `models` that is a Maltu classifier, if any is.

    With `local_only`, a hub name or a missing path is skipped.
    """
    models = [model for model in models if not local_only or find_model_directory(model).exists()]
    manifests = filter(None, map(_load_manifest, models))
    return next((manifest for manifest in manifests if manifest.labels), None)


def has_labels(model: str | Path) -> bool:
    """Return whether `model` is a Maltu classifier of any kind."""
    manifest = _load_manifest(model)
    return manifest is not None and manifest.labels is not None


def _load_manifest(model: str | Path) -> Manifest | None:
    model_directory = _resolve_model_directory(model)
    return Manifest.load(model_directory) if (model_directory / MANIFEST_FILE).is_file() else None


def _resolve_model_directory(model: str | Path) -> Path:
    """Return the local path of `model`. For a hub name, the weights are not downloaded."""
    path = find_model_directory(model)
    return path if path.exists() else resolve_encoder_directory(str(model), weights=False)
