"""The ensemble members that are fast to refit, and so are weighted on out-of-fold predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl

from datamodules.corpora.sources import collect_corpus_credits
from maltu.errors import Translatable, join_messages
from maltu.metrics.calibration import fit_calibration
from maltu.metrics.learning_curve import compute_learning_curve
from maltu.models.ensemble import EnsembleWeights
from maltu.models.ensemble_selection import (
    EnsembleCandidate,
    EnsembleSelector,
    fit_ensemble_weights,
    fit_label_set,
)
from maltu.text import compute_text_keys
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.automl.resources import StageResources
from maltu_train.automl.stage import (
    AuxiliaryStage,
    EstimatorStage,
    FrozenEncoderStage,
    LinearProbeStage,
    Stage,
)
from maltu_train.estimators.base import CalibratableEstimator
from maltu_train.estimators.cross_validation import FoldedDataset, predict_out_of_fold
from maltu_train.estimators.ensemble import EnsembleEstimator
from maltu_train.estimators.priors import AuxiliaryClassifier
from maltu_train.estimators.probe_search import LinearProbeSearch, sample_reference_texts
from maltu_train.estimators.tfidf import TfidfEstimator

TFIDF_MEMBER = "tfidf"
# TF-IDF's expected weight in the ensemble, on the scale of `share` in `auto.yaml`.
TFIDF_PRIOR_WEIGHT = 0.6


@dataclass
class CrossValidatedMember:
    """A candidate for the ensemble.

    Attributes:
        estimator: Fitted to all the trainable rows, and calibrated if any rows are scored.
        candidate: Its calibrated out-of-fold logits, of which there may be none.
        predict_out_of_fold: Cross-validates it again on another selection of training rows.
        description: What it is, for the report.
        encoder: The pretrained encoder that it contains, if any.
        auxiliary_classifiers: The classifiers of public corpora that it has learned from.
    """

    estimator: CalibratableEstimator
    candidate: EnsembleCandidate
    predict_out_of_fold: Callable[[FoldedDataset], np.ndarray]
    description: str
    encoder: str | None = None
    auxiliary_classifiers: list[AuxiliaryClassifier] = field(default_factory=list)


class MemberPool:
    """Trains TF-IDF, linear probes and other estimators on the same folds, and ensembles them.

    Args:
        dataset: The labelled rows and their folds. There may be no rows, or no scored ones.
        resources: The source of frozen encoders and auxiliary datasets.
        label_descriptions: Each label's description, which may be empty, in the labels' order.
        unlabelled_texts: Texts to supplement the labelled ones in the probes' feature statistics.
    """

    def __init__(
        self,
        dataset: FoldedDataset,
        resources: StageResources,
        label_descriptions: dict[str, str],
        unlabelled_texts: pl.Series,
    ) -> None:
        self.dataset = dataset
        self.resources = resources
        self.label_descriptions = label_descriptions
        self.reference_texts = sample_reference_texts(unlabelled_texts, len(dataset.rows))
        self.members: dict[str, CrossValidatedMember] = {}
        self._probe_searches: dict[str, LinearProbeSearch] = {}

    @property
    def estimators(self) -> dict[str, CalibratableEstimator]:
        return {name: member.estimator for name, member in self.members.items()}

    @property
    def candidates(self) -> dict[str, EnsembleCandidate]:
        return {name: member.candidate for name, member in self.members.items()}

    def add_tfidf(self) -> None:
        """Add the TF-IDF baseline as a member."""
        self._add_estimator(
            TFIDF_MEMBER, TfidfEstimator, TFIDF_PRIOR_WEIGHT, Translatable("character n-grams")
        )

    def add_stage(self, stage: Stage) -> None:
        """Train `stage`: add its member or, if it is `AUXILIARY`, update the linear probes."""
        if isinstance(stage, AuxiliaryStage):
            self._try_auxiliary_stage(stage)
        elif isinstance(stage, EstimatorStage):
            estimator_class = resolve_name(stage.class_path)
            create_estimator = partial(estimator_class, **stage.init_args)
            self._add_estimator(
                stage.name, create_estimator, stage.prior_weight, estimator_class.__name__
            )
        else:
            assert isinstance(stage, FrozenEncoderStage)
            self._add_linear_probe(stage)

    def select_ensemble(self) -> tuple[EnsembleEstimator, EnsembleCandidate]:
        """Return the best ensemble of the members, and its out-of-fold logits.

        With no scored rows, it has all the members at their prior weights.
        """
        rows, candidates = self.dataset.rows, self.candidates
        if self.dataset.scored_mask.any():
            selector = EnsembleSelector(
                self.dataset.scored_targets,
                rows.targets,
                rows.label_names,
                self.dataset.scored_groups,
            )
            weights, out_of_fold = selector.select(candidates)
        else:
            total = sum(candidate.prior_weight for candidate in candidates.values())
            weights = EnsembleWeights(
                {name: candidate.prior_weight / total for name, candidate in candidates.items()},
                [0.0] * len(rows.label_names),
            )
            out_of_fold = next(iter(candidates.values()))
        ensemble = EnsembleEstimator.from_fitted(self.estimators, weights, out_of_fold.labels)
        return ensemble, out_of_fold

    def compute_learning_curve(self, ensemble: EnsembleEstimator) -> dict[str, Any] | None:
        """Return the cross-validated learning curve of this pool's members in `ensemble`.

        If it has none of them, the curve is TF-IDF's. It is None for too few or too many rows.
        """
        rows, targets = self.dataset.rows, self.dataset.scored_targets
        names = [name for name in self.members if name in ensemble.members] or [TFIDF_MEMBER]
        members = {name: self.members[name] for name in names}
        prior_weights = np.array([member.candidate.prior_weight for member in members.values()])

        def predict_decisions(train_mask: np.ndarray) -> np.ndarray:
            if train_mask.all():
                logits = {name: member.candidate.logits for name, member in members.items()}
            else:
                subset = self.dataset.restrict_training(train_mask)
                logits = {
                    name: member.predict_out_of_fold(subset) for name, member in members.items()
                }
            weights, labels = fit_ensemble_weights(
                logits, targets, rows.targets, rows.label_names, prior_weights
            )
            return EnsembleCandidate(weights.apply(logits), labels).decisions

        groups = self.dataset.scored_groups
        curve = compute_learning_curve(
            len(rows), predict_decisions, targets, rows.label_names, groups
        )
        return curve and curve | {"of": TFIDF_MEMBER if names == [TFIDF_MEMBER] else "model"}

    def list_encoders(self, ensemble: EnsembleEstimator) -> list[str]:
        """Return the pretrained encoders of this pool's members in `ensemble`."""
        return [member.encoder for member in self._list_members(ensemble) if member.encoder]

    def list_auxiliary_classifiers(self, ensemble: EnsembleEstimator) -> list[AuxiliaryClassifier]:
        """Return the classifiers of public corpora that the members of `ensemble` have used."""
        members = self._list_members(ensemble)
        return [classifier for member in members for classifier in member.auxiliary_classifiers]

    def list_auxiliary_names(self, ensemble: EnsembleEstimator) -> list[str]:
        """Return the distinct names of the public corpora that `ensemble` has learned from."""
        classifiers = self.list_auxiliary_classifiers(ensemble)
        return list(dict.fromkeys(classifier.name for classifier in classifiers))

    def collect_credits(self, ensemble: EnsembleEstimator) -> list[dict[str, str]]:
        """Return the licence and attribution of each public corpus that `ensemble` has used."""
        classifiers = self.list_auxiliary_classifiers(ensemble)
        return collect_corpus_credits([classifier.sources for classifier in classifiers])

    def build_training_text_filter(self, ensemble: EnsembleEstimator) -> TrainingTextFilter:
        """Return the texts whose labels this pool's members in `ensemble` were fitted to.

        The reference texts contribute no label, so they may be scored once they have one.
        """
        if not self._list_members(ensemble):
            return TrainingTextFilter()
        keys = [compute_text_keys(self.dataset.trainable_rows.texts)]
        keys += [classifier.keys for classifier in self.list_auxiliary_classifiers(ensemble)]
        return TrainingTextFilter(np.unique(np.concatenate(keys)))

    def _list_members(self, ensemble: EnsembleEstimator) -> list[CrossValidatedMember]:
        return [self.members[name] for name in ensemble.members if name in self.members]

    def _add_estimator(
        self,
        name: str,
        create_estimator: Callable[[], CalibratableEstimator],
        prior_weight: float,
        description: str,
    ) -> None:
        """Cross-validate an estimator, refit it to all the trainable rows, and add it."""
        predict = partial(predict_out_of_fold, create_estimator)
        estimator = create_estimator()
        candidate = self._fit_and_calibrate(estimator, predict(self.dataset), prior_weight)
        self.members[name] = CrossValidatedMember(estimator, candidate, predict, description)

    def _add_linear_probe(self, stage: FrozenEncoderStage) -> None:
        first_search = next(iter(self._probe_searches.values()), None)
        search = LinearProbeSearch(
            self.resources.get_extractor(stage),
            self.dataset,
            self.reference_texts,
            self.label_descriptions,
            first_search.zero_shot_scores if first_search else None,
        )
        # A student's probe learns from its teacher alone.
        if isinstance(stage, LinearProbeStage):
            bundled_dataset = self.resources.load_bundled_dataset()
            if bundled_dataset:
                search.try_auxiliary_classifier(bundled_dataset.fit_classifier(search.extractor))
        self._set_probe_member(stage.name, search, stage.prior_weight)
        self._probe_searches[stage.name] = search

    def _try_auxiliary_stage(self, stage: AuxiliaryStage) -> None:
        """Offer the stage's corpus to each linear probe, and refit the probes."""
        for name, search in self._probe_searches.items():
            classifier = self.resources.load_shipped_classifier(stage, search.extractor)
            if not classifier and stage.row_count:
                dataset = self.resources.load_auxiliary_dataset(stage.name, stage.sources)
                if dataset:
                    classifier = dataset.truncate(stage.row_count).fit_classifier(search.extractor)
            if not classifier:
                continue
            search.try_auxiliary_classifier(classifier)
            self._set_probe_member(name, search, self.members[name].candidate.prior_weight)

    def _set_probe_member(self, name: str, search: LinearProbeSearch, prior_weight: float) -> None:
        """Fit the best probe of `search` to all the trainable rows, as the member `name`."""
        trial, extractor = search.best_trial, search.extractor
        estimator = search.create_best_estimator()
        candidate = self._fit_and_calibrate(estimator, trial.out_of_fold_logits, prior_weight)
        first_layer, last_layer = extractor.layers
        description = Translatable(
            "{encoder}, frozen layers {first} to {last}",
            encoder=extractor.display_name,
            first=first_layer,
            last=last_layer,
        )
        if trial.auxiliary_classifiers:
            corpus_names = join_messages(
                Translatable(" and "),
                (classifier.name for classifier in trial.auxiliary_classifiers),
            )
            description = Translatable(
                "{model}, started from {corpora}", model=description, corpora=corpus_names
            )
        self.members[name] = CrossValidatedMember(
            estimator,
            candidate,
            search.predict_out_of_fold,
            description,
            extractor.encoder,
            trial.auxiliary_classifiers,
        )

    def _fit_and_calibrate(
        self,
        estimator: CalibratableEstimator,
        out_of_fold_logits: np.ndarray | None,
        prior_weight: float,
    ) -> EnsembleCandidate:
        """Fit `estimator`, calibrate it on `out_of_fold_logits`, and return those calibrated."""
        estimator.fit(self.dataset.trainable_rows)
        label_names, targets = self.dataset.rows.label_names, self.dataset.scored_targets
        if out_of_fold_logits is None:
            logits = np.empty((0, len(label_names)), np.float32)
        else:
            calibration = fit_calibration(targets, out_of_fold_logits)
            logits = calibration.apply(out_of_fold_logits)
            estimator.calibrate(calibration, fit_label_set(logits, targets, label_names))
        return EnsembleCandidate(logits, estimator.labels, prior_weight)
