"""Trains the stages of `auto` that are Lightning runs. Each resumes in a directory of its own."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from datamodules.emotion import EmotionDataModule
from datamodules.style import select_closest_texts
from maltu.errors import Translatable
from maltu.models.directory import BERT_CLASSIFIER, Manifest
from maltu.models.ensemble_selection import EnsembleCandidate
from maltu.networks.compact import convert_weights_to_fp16
from maltu.pairs import get_texts
from maltu_train.automl.cost_model import BATCH_SIZE
from maltu_train.automl.stage import (
    ENCODER_FLAG,
    LightningRunStage,
)
from maltu_train.estimators.base import LabelledTexts
from maltu_train.runs.estimator import LightningRunEstimator, ensure_run_finished


@dataclass
class FineTunedMember:
    """A finished run's `estimator`, its logits on the validation split, and its `description`."""

    estimator: LightningRunEstimator
    candidate: EnsembleCandidate
    description: str


@dataclass
class FineTuner:
    """Trains Lightning runs on one set of splits. It is pickled for worker processes.

    Attributes:
        directory: The parent of the runs' directories.
        data: The splits. The runs are given only the training and validation rows.
        unlabelled_texts: Text for adaptation and for training word vectors.
        seed: The seed of every run.
    """

    directory: Path
    data: EmotionDataModule
    unlabelled_texts: pl.Series
    seed: int

    def train_stage(self, stage: LightningRunStage) -> FineTunedMember:
        """Start or resume the run of `stage`, after its adaptation if it has one."""
        settings = stage.flags | self.data.verbatim_label_settings
        settings["seed_everything"] = self.seed
        description = stage.encoder or Translatable("Bi-LSTM+CNN on FastText")
        if stage.adaptation_flags:
            settings[ENCODER_FLAG] = self._adapt_encoder(stage)
            description = Translatable(
                "{model}, adapted for {steps:,} steps",
                model=description,
                steps=stage.adaptation_flags["trainer.max_steps"],
            )
        elif not stage.encoder and len(self.unlabelled_texts):
            settings["data.unlabelled"] = get_texts(self.unlabelled_texts)
            description = Translatable(
                "{model} of {count:,} unlabelled texts",
                model=description,
                count=len(self.unlabelled_texts),
            )
        estimator = LightningRunEstimator(
            self.directory / stage.name, stage.config_names, settings, bool(self.data.drop_labels)
        )
        validation = self._get_split("validation")
        estimator.fit(self._get_split("train"), validation)
        if Manifest.load(estimator.model_directory).kind == BERT_CLASSIFIER:
            convert_weights_to_fp16(estimator.model_directory)
        candidate = EnsembleCandidate(estimator.predict_logits(validation.texts), estimator.labels)
        return FineTunedMember(estimator, candidate, description)

    def _get_split(self, split: str) -> LabelledTexts:
        frame = self.data.splits[split]
        targets = self.data.get_targets(split)
        return LabelledTexts(frame["text"], targets, self.data.labels, frame["labels"])

    def _adapt_encoder(self, stage: LightningRunStage) -> Path:
        """Adapt on the training texts and the most similar unlabelled ones. Return the model."""
        train_texts = self.data.get_texts("train")
        text_capacity = stage.adaptation_flags["trainer.max_steps"] * BATCH_SIZE
        extra_count = max(text_capacity - len(train_texts), text_capacity // 2)
        extra_texts = select_closest_texts(self.unlabelled_texts, train_texts, extra_count)
        settings = stage.adaptation_flags | {
            # Without contexts, which in a dialogue may be the texts of held-out rows.
            "data.train": get_texts(pl.concat([train_texts, extra_texts])),
            "data.test_size": 1,
            "seed_everything": self.seed,
        }
        return ensure_run_finished(
            self.directory / "adaptation", ["adapt.yaml"], settings
        ).model_dir
