"""Writes an ensemble as a model directory, with its provenance and its model card."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maltu.files import remove_path, write_atomically
from maltu.metrics.confusions import SoftConfusion
from maltu.models.card import write_model_card
from maltu.models.directory import EXACT_DIRECTORY, save_context_column, save_label_map
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.estimators.ensemble import EnsembleEstimator


@dataclass
class ModelProvenance:
    """What a model was made from.

    Attributes:
        training_texts: The texts whose labels it has learned, which no score may count.
        parent_models: The pretrained encoders and the fine-tuned models that it contains.
        corpus_credits: The licence and attribution of each named corpus that it has used.
        label_map: The new name of each label that was renamed in its training data.
        context_column: The column that its training data had contexts in, if any.
    """

    training_texts: TrainingTextFilter
    parent_models: Sequence[str | Path]
    corpus_credits: list[dict[str, str]]
    label_map: dict[str, str]
    context_column: str | None


def save_ensemble(
    model_directory: Path,
    ensemble: EnsembleEstimator,
    provenance: ModelProvenance,
    confusion: SoftConfusion | None = None,
    card_metrics: dict[str, Any] | None = None,
    exact_confusion: SoftConfusion | None = None,
) -> None:
    """Write a model directory. Any earlier model there is kept until the new one is complete.

    Args:
        model_directory: The destination.
        ensemble: The fitted model.
        provenance: What it was made from.
        confusion: Its confusion on held-out rows, with which `summarise` corrects prevalence.
        card_metrics: Entries of `metrics.json` for the model card.
        exact_confusion: For a cascade, the confusion with every member on every row.
    """
    # All members get the same Bloom filter. Several different ones would together have too few
    # false positives to hide whether a text was trained on.
    bloom_filter = provenance.training_texts.to_bloom_filters()
    with write_atomically(model_directory) as temporary_directory:
        ensemble.save(temporary_directory)
        member_directories = ensemble.get_member_directories(temporary_directory).values()
        for directory in {temporary_directory, *member_directories}:
            bloom_filter.save(directory)
        if confusion:
            confusion.save(temporary_directory)
        if exact_confusion:
            exact_confusion.save(temporary_directory / EXACT_DIRECTORY)
        save_label_map(temporary_directory, provenance.label_map)
        save_context_column(temporary_directory, provenance.context_column)
        metrics = {"data": {"corpora": provenance.corpus_credits}, **(card_metrics or {})}
        write_model_card(temporary_directory, metrics, parents=provenance.parent_models)
        remove_path(model_directory)
