"""Reading model directories, exports and word vectors that earlier releases saved.

This is the only module in `maltu` that knows an older format. Every manifest passes through it, so
it imports anything slow inside the function that needs it.
"""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from maltu.files import read_json
from maltu.labels import LabelSet, encode_labels
from maltu.pairs import get_texts
from maltu.split_files import (
    SPLITS_DIRECTORY_NAME,
    get_split_path,
    read_split_assignments,
    read_split_file,
    to_label_lists,
)
from maltu.text import normalise_case_and_spacing

if TYPE_CHECKING:
    from maltu.metrics.confusions import SoftConfusion

# In a word-vector directory of 0.3.0: the hashes of its training texts.
TEXT_HASHES_FILE = "texts.npy"


def migrate_manifest(saved: dict[str, Any]) -> dict[str, Any]:
    """Return `saved`, the content of a `maltu.json`, with the keys that 0.1.0 did not write."""
    return saved | {"calibration": {"temperature": None} | saved["calibration"]}


def migrate_soft_confusion(saved: dict[str, np.ndarray], labels: LabelSet) -> dict[str, np.ndarray]:
    """Convert the `saved` tensors of a `confusion.safetensors` of 0.4.0, which has no lengths.

    Tensors in the current format are returned as they are. `labels` are the model's.
    """
    if "usual" not in saved:
        return saved
    from maltu.metrics.confusions import invert_confusion
    from maltu.scripts import infer_readable_scripts

    prevalence, correlation = saved["usual"], saved["correlation"]
    if labels.multi_label:
        inverse = invert_confusion(saved["slopes"], saved["residual"], prevalence, correlation)
    else:
        stds = np.sqrt(prevalence @ saved["variances"])
        noise_covariance = correlation * np.outer(stds, stds) + 1e-6 * np.eye(len(stds))
        inverse = invert_confusion(saved["slopes"], noise_covariance, prevalence, None)
    unknown_names = ("length_knots", "gains", "resolutions", "design_means", "inverse_gram")
    return dict.fromkeys(unknown_names, np.empty(0)) | {
        "held_out_rows": saved["rows"][0],
        "prevalence": prevalence,
        "exponent": saved.get("scale", np.ones(1))[0],
        "label_weights": np.exp(saved.get("bias", np.zeros(len(prevalence)))),
        "inverse": inverse,
        "offsets": prevalence - saved["centre"] @ inverse,
        "readable_scripts": infer_readable_scripts(labels.names),
    }


def recover_soft_confusion(run_directory: Path, labels: LabelSet) -> "SoftConfusion | None":
    """Fit a current soft confusion matrix for a model of 0.4.0 or earlier, from its run's files.

    Args:
        run_directory: The run that trained the model.
        labels: The model's labels.

    Returns:
        None if the run has no saved predictions, validation split or training split.
    """
    from maltu.metrics.confusions import fit_soft_confusion

    predictions_path = run_directory / "predictions.npz"
    validation_path = get_split_path(run_directory, "validation")
    train_path = get_split_path(run_directory, "train")
    if not all(path.is_file() for path in (predictions_path, validation_path, train_path)):
        return None
    with np.load(predictions_path) as predictions:
        return fit_soft_confusion(
            _read_targets(validation_path, labels),
            predictions["validation"],
            read_split_file(validation_path)["text"],
            _read_targets(train_path, labels),
        )


def _read_targets(split_path: Path, labels: LabelSet) -> np.ndarray:
    """Encode the `label` column of the saved split at `split_path` with `labels`."""
    label_lists = to_label_lists(read_split_file(split_path))
    return encode_labels(label_lists, labels.names, labels.multi_label, str(split_path))


def recover_training_texts(run_directory: Path) -> tuple[pl.Series, bool]:
    """Recover the training texts of a run of 0.3.0 or earlier, which saved no filter of them.

    Returns:
        The training texts of the splits saved in `run_directory`, and whether they are all the
        text that the run's model was trained on.
    """
    if not (run_directory / SPLITS_DIRECTORY_NAME).is_dir():
        return pl.Series("text", [], pl.String), False
    texts = read_split_assignments(run_directory).filter(split="train")["text"]
    other_inputs = {"model.encoder", "model.vectors", "data.teacher", "data.unlabelled"}
    return texts, other_inputs.isdisjoint(read_json(run_directory / "run.json")["inputs"])


def count_recorded_texts(vectors_directory: Path, texts: pl.Series) -> int:
    """Count the `texts` that the word vectors of 0.3.0 in `vectors_directory` were trained on.

    Their hashes are not comparable with today's training-text fingerprints. The count is 0 for a
    directory without such hashes.
    """
    from maltu.vectors.table import translate_load_errors

    path = vectors_directory / TEXT_HASHES_FILE
    if not path.is_file():
        return 0
    with translate_load_errors(vectors_directory):
        return int(np.isin(_hash_texts(get_texts(texts)), np.load(path)).sum())


def _hash_texts(texts: pl.Series) -> np.ndarray:
    """Hash `texts` as 0.3.0 did: with BLAKE2, since polars' hash may change between versions."""
    normalised = texts.to_frame("text").select(normalise_case_and_spacing()).to_series()
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in normalised)
    return np.frombuffer(b"".join(digests), "<u8")
