"""The weights of an ensemble, whose logits are a weighted sum of its members' logits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maltu.errors import MaltuError, require
from maltu.files import read_json, write_json
from maltu.labels import LabelSet
from maltu.models.directory import ENSEMBLE, MEMBERS_DIRECTORY, Manifest

ENSEMBLE_FILE = "blend.json"


@dataclass
class EnsembleWeights:
    """The affine map from the members' logits to the ensemble's calibrated logits.

    Attributes:
        weights: One weight for each member, by name.
        bias: One bias for each label.
    """

    weights: dict[str, float]
    bias: list[float]

    def apply(self, member_logits: dict[str, np.ndarray]) -> np.ndarray:
        """Combine `member_logits`, each `[texts, labels]` and keyed by name, into float32."""
        weighted_logits = [weight * member_logits[name] for name, weight in self.weights.items()]
        return (np.sum(weighted_logits, axis=0) + self.bias).astype(np.float32)

    def expand_member(self, name: str, nested: "EnsembleWeights") -> "EnsembleWeights":
        """Flatten a nested ensemble: replace the member `name` with the members of `nested`.

        The weights are returned unchanged if `name` is not a member.
        """
        if name not in self.weights:
            return self
        other_weights = dict(self.weights)
        scale = other_weights.pop(name)
        nested_weights = {member: scale * weight for member, weight in nested.weights.items()}
        bias = scale * np.array(nested.bias) + self.bias
        return EnsembleWeights(nested_weights | other_weights, bias.tolist())

    def save(self, model_directory: Path, labels: LabelSet) -> None:
        """Write the weights, and a manifest with `labels`, into `model_directory`.

        Each member must already be saved in `model_directory/members/NAME`.
        """
        write_json(model_directory / ENSEMBLE_FILE, {"weights": self.weights, "bias": self.bias})
        members = list(map(Manifest.load, list_member_directories(model_directory)))
        # A `max_length` of 0 means that the member has no limit.
        max_length = min((member.max_length for member in members if member.max_length), default=0)
        context_column = next(filter(None, (member.context_column for member in members)), None)
        Manifest(ENSEMBLE, max_length, labels, context_column=context_column).save(model_directory)

    @classmethod
    def load(cls, model_directory: Path) -> "EnsembleWeights":
        """Read the weights from `model_directory`, and check that every member is present."""
        path = model_directory / ENSEMBLE_FILE
        try:
            saved = read_json(path)
            ensemble = cls(dict(saved["weights"]), list(saved["bias"]))
        except (ValueError, KeyError, TypeError) as error:
            raise MaltuError(f"{path} is damaged: {error!r}") from error
        saved_members = {member.name for member in (model_directory / MEMBERS_DIRECTORY).iterdir()}
        require(
            ensemble.weights and saved_members.issuperset(ensemble.weights),
            f"{model_directory} is damaged: {MEMBERS_DIRECTORY}/ lacks a model that "
            f"{ENSEMBLE_FILE} names",
        )
        return ensemble


def list_member_directories(model_directory: Path) -> list[Path]:
    """Return the model directory of each member of the ensemble in `model_directory`."""
    names = EnsembleWeights.load(model_directory).weights
    return [model_directory / MEMBERS_DIRECTORY / name for name in names]
