"""Estimates the wall time of each kind of stage, and sizes the stages that can be scaled."""

import math
from dataclasses import dataclass

import polars as pl

from datamodules.splits.provenance import has_labels
from maltu.metrics.learning_curve import TRAIN_FRACTIONS, should_compute_learning_curve
from maltu.networks.module_paths import has_bert_layers
from maltu_train.automl.parallel import count_rounds
from maltu_train.automl.resources import StageResources
from maltu_train.automl.stage import (
    ENCODER_FLAG,
    AuxiliaryStage,
    EstimatorStage,
    LightningRunStage,
    LinearProbeStage,
    RowLimitedStage,
    Stage,
    StudentStage,
)
from maltu_train.estimators.cross_validation import FOLD_COUNT
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.probe_search import TARGET_REFERENCE_TEXT_COUNT
from maltu_train.estimators.throughput import load_encoder_config
from maltu_train.runs.duration import (
    LOAD_AND_SAVE_SECONDS,
    WORD_VECTOR_SECONDS_PER_CHARACTER,
    estimate_inference_seconds,
    estimate_run_seconds,
)
from maltu_train.runs.estimator import load_packaged_config

BATCH_SIZE = 32
# A small data set gets more epochs to reach this many steps, and a shorter adaptation is useless.
MIN_STEP_COUNT = 100
MAX_EPOCH_COUNT = 8
# For one fit.
TFIDF_SECONDS_PER_CHARACTER = 4e-6
# For one fit of a linear probe, per row, feature and label.
PROBE_SECONDS_PER_PRODUCT = 4e-9
# With few labels a probe's fit is limited by memory bandwidth, which costs as much as this many.
PROBE_OVERHEAD_LABEL_COUNT = 8


@dataclass
class StageCostModel:
    """Fills in the time estimates of stages.

    Attributes:
        resources: The user's texts, and the encoders and corpora that the stages load.
        label_count: The number of labels.
        fold_count: The number of cross-validation folds that will repeat the stages.
        with_learning_curve: Include the time of the learning curve.
    """

    resources: StageResources
    label_count: int
    fold_count: int
    with_learning_curve: bool

    def __post_init__(self) -> None:
        self.texts = self.resources.texts
        # The texts that the cross-validated members are fitted to.
        self.labelled_texts = pl.concat([self.texts.train, self.texts.validation])

    def estimate_stage(
        self, stage: Stage, earlier_stages: list[Stage], remaining_seconds: float, adapt_first: bool
    ) -> None:
        """Set the times of `stage`, and its number of rows, epochs or steps where that can vary.

        Args:
            stage: Modified in place. If it cannot run at all, its time is infinite.
            earlier_stages: The stages that have been planned so far.
            remaining_seconds: The part of the budget that they leave.
            adapt_first: Adapt the encoder before a Lightning run fine-tunes it.
        """
        probes = [other for other in earlier_stages if isinstance(other, LinearProbeStage)]
        match stage:
            case LightningRunStage():
                self._estimate_lightning_run(stage)
                if adapt_first:
                    run_count = count_rounds(self.fold_count) + 1
                    self._add_adaptation(stage, remaining_seconds / run_count)
            case LinearProbeStage():
                self._estimate_linear_probe(stage)
                if not probes:
                    # Once there is a probe, TF-IDF is fitted to every fold too.
                    self._add_cross_validation(stage, _estimate_folds_seconds(self.texts.train))
            case AuxiliaryStage():
                self._estimate_auxiliary(stage, probes, remaining_seconds)
            case StudentStage():
                self._estimate_student(stage, earlier_stages, remaining_seconds)
            case EstimatorStage():
                rate = stage.seconds_per_character
                if rate is None:
                    rate = TFIDF_SECONDS_PER_CHARACTER
                self._add_cross_validation(
                    stage, _estimate_folds_seconds(self.labelled_texts, rate)
                )

    def _estimate_lightning_run(self, stage: LightningRunStage) -> None:
        settings = stage.flags
        if stage.encoder:
            steps_per_epoch = math.ceil(len(self.texts.train) / BATCH_SIZE)
            min_epochs = min(MAX_EPOCH_COUNT, math.ceil(MIN_STEP_COUNT / steps_per_epoch))
            epochs = max(settings["trainer.max_epochs"], min_epochs)
            # Selecting an epoch on validation would bias the ensemble weights, which are fitted
            # to the same rows, towards this model.
            settings |= {"trainer.max_epochs": epochs, "trainer.check_val_every_n_epoch": epochs}
        config = load_packaged_config(stage.config_names, settings)
        held_out_row_count = len(self.texts.validation) + len(self.texts.test)
        stage.seconds = estimate_run_seconds(config, self.texts.train, held_out_row_count)
        if not stage.encoder:
            character_count = _count_characters(self.texts.unlabelled)
            stage.seconds += WORD_VECTOR_SECONDS_PER_CHARACTER * character_count

    def _add_adaptation(self, stage: LightningRunStage, run_budget_seconds: float) -> None:
        """Precede the run with up to one epoch of adaptation, as `run_budget_seconds` allows."""
        texts = pl.concat([self.texts.train, self.texts.unlabelled])
        settings = {ENCODER_FLAG: stage.encoder}
        steps_per_epoch = math.ceil(len(texts) / BATCH_SIZE)
        run_seconds = estimate_run_seconds(load_packaged_config(["adapt.yaml"], settings), texts, 0)
        step_seconds = (run_seconds - LOAD_AND_SAVE_SECONDS) / steps_per_epoch
        stage.seconds += 3 * LOAD_AND_SAVE_SECONDS
        affordable_steps = int((run_budget_seconds - stage.seconds) / step_seconds)
        step_count = min(steps_per_epoch, max(MIN_STEP_COUNT, affordable_steps))
        stage.seconds += step_count * step_seconds
        stage.adaptation_flags = settings | {"trainer.max_steps": step_count}

    def _estimate_linear_probe(self, stage: LinearProbeStage) -> None:
        encoder = str(stage.encoder)
        # A classifier's vectors have been fitted to the labels, so they would leak across folds.
        if not has_bert_layers(load_encoder_config(encoder)) or has_labels(encoder):
            stage.seconds = math.inf
            return
        reference_count = max(0, TARGET_REFERENCE_TEXT_COUNT - len(self.labelled_texts))
        texts = [self.labelled_texts, self.texts.unlabelled.head(reference_count)]
        bundled_dataset = self.resources.load_bundled_dataset()
        if bundled_dataset:
            texts.append(bundled_dataset.rows["text"])
        extractor = self.resources.get_extractor(stage)
        stage.one_time_seconds = (
            extractor.estimate_seconds(pl.concat(texts))
            + extractor.estimate_seconds(self.texts.test, exact=True)
            + LOAD_AND_SAVE_SECONDS
        )
        trial_seconds = self._estimate_trial_seconds(extractor)
        stage.seconds = stage.one_time_seconds + (trial_seconds if bundled_dataset else 0)
        self._add_cross_validation(stage, trial_seconds)

    def _estimate_auxiliary(
        self, stage: AuxiliaryStage, probes: list[LinearProbeStage], remaining_seconds: float
    ) -> None:
        extractors = [self.resources.get_extractor(probe) for probe in probes]
        shipped = [
            extractor
            for extractor in extractors
            if self.resources.load_shipped_classifier(stage, extractor)
        ]
        others = [extractor for extractor in extractors if extractor not in shipped]
        stage.seconds = math.inf
        if others and (dataset := self.resources.load_auxiliary_dataset(stage.name, stage.sources)):
            texts = dataset.rows["text"].head(stage.max_row_count)
            stage.seconds = sum(map(self._estimate_trial_seconds, extractors))
            encoding_seconds = sum(extractor.estimate_seconds(texts) for extractor in others)
            self._set_row_count(stage, len(texts), encoding_seconds, remaining_seconds)
        if shipped and math.isinf(stage.seconds):
            # The shipped heads need neither the corpus nor the time to encode it.
            stage.row_count, stage.one_time_seconds = 0, 0.0
            stage.seconds = sum(map(self._estimate_trial_seconds, shipped))

    def _estimate_student(
        self, stage: StudentStage, teachers: list[Stage], remaining_seconds: float
    ) -> None:
        if len(self.texts.unlabelled) < stage.min_row_count:
            stage.seconds = math.inf
            return
        texts = self.texts.unlabelled.head(stage.max_row_count)
        extractor = self.resources.get_extractor(stage)
        stage.seconds = self._estimate_trial_seconds(extractor, len(texts))
        stage.seconds += _estimate_folds_seconds(texts)
        # The teachers have to encode the student's rows too, and one may share its features.
        probes = [teacher for teacher in teachers if isinstance(teacher, LinearProbeStage)]
        extractors = {each.cache_key: each for each in map(self.resources.get_extractor, probes)}
        if extractor.cache_key not in extractors:
            extractors[extractor.cache_key] = extractor
            stage.seconds += extractor.estimate_seconds(self.labelled_texts)
            stage.seconds += extractor.estimate_seconds(self.texts.test, exact=True)
        encoding_seconds = sum(each.estimate_seconds(texts) for each in extractors.values())
        for teacher in teachers:
            if isinstance(teacher, LightningRunStage) and teacher.encoder:
                encoding_seconds += estimate_inference_seconds(teacher.encoder, texts)
        self._set_row_count(stage, len(texts), encoding_seconds, remaining_seconds)

    def _set_row_count(
        self,
        stage: RowLimitedStage,
        row_count: int,
        encoding_seconds: float,
        remaining_seconds: float,
    ) -> None:
        """Take as many of `row_count` rows, which need `encoding_seconds`, as there is time for."""
        fixed_seconds = stage.estimate_total_seconds(self.fold_count) + LOAD_AND_SAVE_SECONDS
        available_seconds = math.floor(remaining_seconds - fixed_seconds) - 1
        fraction = min(1, available_seconds / max(encoding_seconds, 1e-9))
        stage.row_count = int(fraction * row_count)
        stage.one_time_seconds = fraction * encoding_seconds + LOAD_AND_SAVE_SECONDS
        has_enough_rows = stage.row_count >= stage.min_row_count
        stage.seconds += stage.one_time_seconds if has_enough_rows else math.inf

    def _add_cross_validation(self, stage: Stage, seconds: float) -> None:
        """Add a cross-validation of `seconds`, and its repeats for the learning curve."""
        stage.seconds += seconds
        if self.with_learning_curve and should_compute_learning_curve(len(self.labelled_texts)):
            curve_seconds = sum(TRAIN_FRACTIONS[:-1]) * seconds
            stage.seconds += curve_seconds
            stage.one_time_seconds += curve_seconds

    def _estimate_trial_seconds(
        self, extractor: FeatureExtractor, extra_row_count: int = 0
    ) -> float:
        """Estimate the time to fit a probe once per fold and once more to all the rows."""
        row_count = len(self.labelled_texts) + extra_row_count
        label_count = self.label_count + PROBE_OVERHEAD_LABEL_COUNT
        fit_seconds = PROBE_SECONDS_PER_PRODUCT * row_count * extractor.hidden_size * label_count
        return (FOLD_COUNT + 1) * fit_seconds


def _estimate_folds_seconds(
    texts: pl.Series, seconds_per_character: float = TFIDF_SECONDS_PER_CHARACTER
) -> float:
    """Estimate the time to cross-validate TF-IDF, or an estimator of another speed, on `texts`."""
    return FOLD_COUNT * _count_characters(texts) * seconds_per_character


def _count_characters(texts: pl.Series) -> int:
    return int(texts.str.len_chars().sum())
