"""`export`: convert a model to ONNX, and keep the result only if it agrees with the original."""

import logging
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from maltu import training_text_filter
from maltu.errors import require
from maltu.extras import require_extra
from maltu.files import packaged_configs, write_text
from maltu.models import card
from maltu.models.classifier import Classifier
from maltu.models.confusion_record import load_model_confusion
from maltu.models.directory import EXPORT_KINDS, GRAPH_FILE, Manifest, resolve_model_directory
from maltu.outputs import create_directory_atomically, lock_outputs, require_empty_directory
from maltu.pairs import flatten_pairs, join_pair, join_pairs
from maltu.tables import ReadOptions, read_rows
from maltu.tables.in_memory import FrameLike, to_table_source

logger = logging.getLogger("maltu")

# The number of int8 calibration texts, and also of the held-out texts that verify an export.
SAMPLE_TEXT_COUNT = 400
# A text's error is the largest absolute difference between its original and exported
# probabilities. An fp32 export is limited by the maximum over texts, and an int8 one by the mean.
MAX_FP32_ERROR = 0.001
MAX_MEAN_INT8_ERROR = 0.04


@dataclass(frozen=True)
class ExportAgreement:
    """How closely an export's predictions match the original model's.

    Attributes:
        text_count: The number of texts that were compared.
        agreement_rate: The fraction of label decisions that are identical.
        mean_error: The mean over texts of the largest absolute difference in a probability.
        max_error: The maximum over texts of that difference.
    """

    text_count: int
    agreement_rate: float
    mean_error: float
    max_error: float

    def __str__(self) -> str:
        return (
            f"On {self.text_count:,} texts, {self.agreement_rate:.1%} of its decisions are the"
            f" original's, and probabilities differ by {self.mean_error:.4f} on average"
            f" and {self.max_error:.4f} at most."
        )


@lock_outputs("output_dir")
def export(
    model: str | Path,
    *,
    output_dir: str | Path,
    int8: bool = False,
    texts: str | Path | FrameLike | None = None,
    **columns: Any,
) -> ExportAgreement:
    """Convert a trained model to ONNX, which needs no torch.

    Args:
        model: A model or run directory, builtin:emotions, builtin:kote, or the hub name of a
            transformers classifier.
        output_dir: A new or empty directory to write.
        int8: Quantize to 8-bit integers: smaller, faster and slightly less exact.
        texts: A file of representative texts, to calibrate int8 and to verify the export; by
            default, the sample.
    """
    model_directory, output_directory = check_export_paths(model, output_dir)
    context_column = Manifest.load(model_directory).context_column
    user_texts = []
    if texts is not None:
        options = ReadOptions(**columns, model_context_column=context_column)
        rows = read_rows([to_table_source(texts)], options, labelled=False).frame
        user_texts = rows["text"].unique().sort().shuffle(0).head(2 * SAMPLE_TEXT_COUNT).to_list()

    # It imports torch and onnx, which the checks above do not need.
    from maltu.export.conversion import convert_model

    # Every member is verified on every text, which a cascade's exits would prevent.
    original = Classifier.load(model_directory, "cpu", exact=True)
    calibration_texts, held_out_texts = _select_texts(
        user_texts, original.max_length, bool(context_column)
    )
    expected, _ = original.predict_probabilities(held_out_texts, show_progress=True)
    del original  # Frees its memory before the conversion loads the network again.
    with create_directory_atomically(output_directory) as staging_directory:
        is_quantized = convert_model(
            model_directory, staging_directory, calibration_texts if int8 else None
        )
        if int8 and not is_quantized:
            logger.info("No part of this model runs in int8, so it keeps its full precision.")
        agreement = _verify_export(staging_directory, held_out_texts, expected, is_quantized)
        _copy_training_records(model_directory, staging_directory)
        _copy_model_card(model_directory, staging_directory, is_quantized, agreement)
    return agreement


def check_export_paths(model: str | Path, output_dir: str | Path) -> tuple[Path, Path]:
    """Return the directories `model` and `output_dir`, or raise if one cannot become the other."""
    require_extra("export")
    model_directory = resolve_model_directory(model)
    output_directory = require_empty_directory(output_dir)
    require(
        not output_directory.resolve().is_relative_to(model_directory.resolve()),
        f"{output_directory} is inside the model directory; choose another --output_dir",
    )
    require(
        not any(model_directory.rglob(GRAPH_FILE))
        or Manifest.load(model_directory).kind in EXPORT_KINDS,
        f"{model_directory} is an export already; export the model that it was made from",
    )
    return model_directory, output_directory


def _select_texts(
    user_texts: list[str], max_length: int, with_contexts: bool
) -> tuple[list[str], pl.Series]:
    """Return int8 calibration texts and held-out texts: `user_texts`, then the bundled sample.

    If `with_contexts`, each text of the sample has the second text before it as its context.
    """
    sample_paths = sorted((packaged_configs() / "sample").glob("*.t*"))
    sample_rows = read_rows(sample_paths, ReadOptions(), labelled=False).frame
    sample = sample_rows["text"].shuffle(0)
    if with_contexts:
        sample = join_pairs(sample.shift(2, fill_value=""), sample)
    sample_texts = sample.to_list()
    calibration_texts = (user_texts[1::2] + sample_texts[::2])[:SAMPLE_TEXT_COUNT]
    held_out_texts = (user_texts[::2] + sample_texts[1::2])[:SAMPLE_TEXT_COUNT]

    def build_long_text(texts: list[str]) -> str:
        long_text = " ".join(flatten_pairs(pl.Series(texts[:max_length], dtype=pl.String)))
        return join_pair(long_text if with_contexts else "", long_text)

    # Both sets get two edge cases: an empty text, and one of more than `max_length` tokens.
    calibration_texts += ["", build_long_text(calibration_texts)]
    held_out_texts = ["", build_long_text(held_out_texts), *held_out_texts[:-2]]
    return calibration_texts, pl.Series(held_out_texts)


def _verify_export(
    export_directory: Path, texts: pl.Series, expected: np.ndarray, is_quantized: bool
) -> ExportAgreement:
    """Compare the export's probabilities on `texts` with `expected`; raise if out of tolerance."""
    exported = Classifier.load(export_directory, exact=True)
    actual, _ = exported.predict_probabilities(texts, show_progress=True)
    errors = np.abs(actual - expected).max(axis=1)
    actual_decisions = exported.label_set.apply_decision_rule(actual)
    expected_decisions = exported.label_set.apply_decision_rule(expected)
    agreement = ExportAgreement(
        text_count=len(texts),
        agreement_rate=float((actual_decisions == expected_decisions).mean()),
        mean_error=float(errors.mean()),
        max_error=float(errors.max()),
    )
    if is_quantized:
        is_within_tolerance = agreement.mean_error <= MAX_MEAN_INT8_ERROR
        remedy = "Export it without --int8"
    else:
        is_within_tolerance = agreement.max_error <= MAX_FP32_ERROR
        remedy = "Use the model directory as it is"
    require(
        is_within_tolerance,
        f"the export differs too much from the original to be kept. {agreement} {remedy}",
    )
    return agreement


def _copy_training_records(model_directory: Path, export_directory: Path) -> None:
    """Copy the Bloom filter of training texts and the soft confusion matrix, if they exist."""
    # The filter is copied, not rebuilt: a second one would reveal more about the training texts.
    filter_path = model_directory / training_text_filter.FILE_NAME
    if filter_path.is_file():
        shutil.copy(filter_path, export_directory)
    confusion = load_model_confusion(model_directory)
    if confusion is not None:
        confusion.save(export_directory)


def _copy_model_card(
    model_directory: Path, export_directory: Path, is_quantized: bool, agreement: ExportAgreement
) -> None:
    """Copy the original's model card, with a note on `agreement` after its front matter."""
    card_path = model_directory / card.MODEL_CARD_FILE
    original_card = card_path.read_text(encoding="utf-8") if card_path.exists() else ""
    description = "an export"
    if any(export_directory.rglob(GRAPH_FILE)):
        description = "an ONNX export in int8" if is_quantized else "an ONNX export"
    note = f"> This is {description}, which Maltu runs without torch. {agreement}"
    if original_card:
        note += " What follows describes the original."

    match = re.match(r"(?s)---\n.*?\n---\n+", original_card)
    front_matter = match[0] if match else ""
    body = original_card.removeprefix(front_matter)
    front_matter = front_matter.replace("library_name: transformers", "library_name: onnx")
    write_text(export_directory / card.MODEL_CARD_FILE, f"{front_matter}{note}\n\n{body}")
