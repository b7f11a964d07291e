"""The texts, frozen encoders and public corpora that planning, training and the folds share."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import polars as pl

from maltu.errors import MaltuError, Translatable
from maltu.metrics.intervals import MIN_EVALUATION_ROW_COUNT
from maltu.text import compute_text_keys
from maltu_train.automl.messages import render_for_auto
from maltu_train.automl.stage import AuxiliaryStage, FrozenEncoderStage
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.priors import AuxiliaryClassifier, AuxiliaryDataset
from maltu_train.estimators.probe_search import TARGET_REFERENCE_TEXT_COUNT
from maltu_train.estimators.shipped_heads import load_shipped_head

_create_empty_texts = partial(pl.Series, dtype=pl.String)


@dataclass(frozen=True)
class SplitTexts:
    """The user's texts by split. Any of them may be empty."""

    train: pl.Series
    validation: pl.Series = field(default_factory=_create_empty_texts)
    test: pl.Series = field(default_factory=_create_empty_texts)
    unlabelled: pl.Series = field(default_factory=_create_empty_texts)


class StageResources:
    """Loads each frozen encoder and each auxiliary dataset once.

    Attributes:
        texts: The user's texts, which are removed from the auxiliary datasets.
        bundled_corpus: The corpus that every linear probe tries as an auxiliary dataset, if any.
        use_public_labels: Whether a probe may use anything that was fitted to other labels.
        notes: What could not be loaded or planned, and why, for the run's report.
    """

    def __init__(self, texts: SplitTexts, bundled_corpus: str | None) -> None:
        self.texts = texts
        self.bundled_corpus = bundled_corpus
        self.use_public_labels = True
        self.notes: list[str] = []
        self._auxiliary_datasets: dict[str, AuxiliaryDataset | None] = {}
        self._extractors: dict[str, FeatureExtractor] = {}
        self._shipped_corpus_names: set[str] = set()

    @cached_property
    def _user_texts(self) -> pl.Series:
        """The texts whose public labels would leak."""
        user_texts = [self.texts.train, self.texts.validation, self.texts.test]
        if len(self.texts.train) < MIN_EVALUATION_ROW_COUNT:
            # With almost no labelled rows, the unlabelled ones are the future test rows.
            user_texts.append(self.texts.unlabelled.head(TARGET_REFERENCE_TEXT_COUNT))
        return pl.concat(user_texts)

    def get_extractor(self, stage: FrozenEncoderStage) -> FeatureExtractor:
        """Return the extractor of `stage`'s encoder. It is shared, since it holds a tokenizer."""
        encoder = stage.encoder
        assert encoder, f"the stage {stage.name} has no encoder"
        if encoder not in self._extractors:
            # A pooling query has learned the bundled sample's labels.
            has_overlap = self.bundled_corpus and not self.load_bundled_dataset()
            attention_pooling = self.use_public_labels and not has_overlap
            self._extractors[encoder] = FeatureExtractor(encoder, stage.layers, attention_pooling)
        return self._extractors[encoder]

    def load_shipped_classifier(
        self, stage: AuxiliaryStage, extractor: FeatureExtractor
    ) -> AuxiliaryClassifier | None:
        """Return the shipped head of `stage`'s corpus for `extractor`, if there is one to use.

        A fitted head cannot drop rows as a dataset does, so any overlap with the user's texts
        excludes it, with a note.
        """
        classifier = load_shipped_head(stage.name, extractor) if stage.use_shipped_heads else None
        if not classifier:
            return None
        overlap_count = int(np.isin(compute_text_keys(self._user_texts), classifier.keys).sum())
        if overlap_count:
            self.notes.append(
                Translatable(
                    "The shipped head of {name} was not used: {count:,} of {total:,} input texts"
                    " overlap it.",
                    name=stage.name,
                    count=overlap_count,
                    total=len(self._user_texts),
                )
            )
            return None
        self._shipped_corpus_names.add(stage.name)
        return classifier

    def load_auxiliary_dataset(self, name: str, sources: list[str]) -> AuxiliaryDataset | None:
        """Return the dataset `name`, read from `sources`, or add a note and return None.

        It is None if it cannot be downloaded, or if it contains too many of the user's texts.
        """
        if name in self._auxiliary_datasets:
            return self._auxiliary_datasets[name]
        dataset = None
        try:
            dataset = AuxiliaryDataset.from_sources(name, sources, self._user_texts)
        except MaltuError as error:
            cause = render_for_auto(error.message)
            template = "The labels of {name} were not used: {cause}."
            if name in self._shipped_corpus_names:
                template = "The labels of {name} were used only through a shipped head: {cause}."
            self.notes.append(Translatable(template, name=name, cause=cause))
        self._auxiliary_datasets[name] = dataset
        return dataset

    def load_bundled_dataset(self) -> AuxiliaryDataset | None:
        """Return `bundled_corpus` as an auxiliary dataset, or None if it may not be used."""
        if not self.bundled_corpus:
            return None
        return self.load_auxiliary_dataset(self.bundled_corpus, [self.bundled_corpus])
