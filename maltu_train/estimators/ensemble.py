"""An ensemble of estimators: a weighted sum of their logits."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.models.cascade import Cascade
from maltu.models.directory import MEMBERS_DIRECTORY
from maltu.models.ensemble import EnsembleWeights
from maltu.models.ensemble_selection import fit_ensemble_weights
from maltu_train.estimators.base import Estimator, LabelledTexts


class EnsembleEstimator:
    """An `Estimator` that combines the estimators in `members`, which are keyed by name."""

    cascade: Cascade

    def __init__(self, members: Mapping[str, Estimator]) -> None:
        self.members = dict(members)

    @classmethod
    def from_fitted(
        cls, estimators: Mapping[str, Estimator], weights: EnsembleWeights, labels: LabelSet
    ) -> "EnsembleEstimator":
        """Combine those of the fitted `estimators` that `weights` names, deciding by `labels`."""
        ensemble = cls({name: estimators[name] for name in weights.weights})
        ensemble.cascade = Cascade(weights, labels)
        return ensemble

    @property
    def weights(self) -> EnsembleWeights:
        return self.cascade.weights

    @property
    def labels(self) -> LabelSet:
        return self.cascade.labels

    @property
    def name(self) -> str:
        """The members' names, as in `tfidf + mpnet`."""
        return " + ".join(self.members)

    def fit(self, train: LabelledTexts, validation: LabelledTexts | None = None) -> None:
        """Fit each member to `train`, and then the weights and thresholds to `validation`."""
        if validation is None:
            raise ValueError("an ensemble's weights are fitted to `validation`, which is None")
        logits = {}
        for name, member in self.members.items():
            member.fit(train, validation)
            logits[name] = member.predict_logits(validation.texts)
        weights, labels = fit_ensemble_weights(
            logits, validation.targets, train.targets, train.label_names
        )
        self.cascade = Cascade(weights, labels)

    def without_exits(self) -> "EnsembleEstimator":
        """Return the ensemble that runs every member on every text."""
        return self.from_fitted(self.members, self.weights, self.labels)

    def predict_logits(self, texts: pl.Series, exact: bool = False) -> np.ndarray:
        """Return the cascade's logits for `texts`. `exact` is passed to the members."""
        return self.cascade.run(
            texts, lambda name, indices: self.members[name].predict_logits(texts[indices], exact)
        )[0]

    def get_member_directories(self, model_directory: Path) -> dict[str, Path]:
        """Return where `save` puts each member. A single member is `model_directory` itself."""
        if len(self.members) == 1:
            return dict.fromkeys(self.members, model_directory)
        return {name: model_directory / MEMBERS_DIRECTORY / name for name in self.members}

    def save(self, model_directory: Path) -> None:
        """Write the members, and the weights if there are several, to `model_directory`."""
        for name, directory in self.get_member_directories(model_directory).items():
            self.members[name].save(directory)
        if len(self.members) > 1:
            self.cascade.save(model_directory)
