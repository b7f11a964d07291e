"""An ensemble as a cascade: cheap members answer first, and only uncertain texts reach the rest.

Whether a text exits depends only on its own logits and length, never on another text.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from maltu.errors import MaltuError
from maltu.files import read_json, write_json
from maltu.labels import LabelSet
from maltu.models.directory import CASCADE_FILE
from maltu.models.ensemble import EnsembleWeights

# The stored thresholds depend on these two. The chance that later members change a decision falls
# by a factor of e with each `MARGIN_SCALE` of its logit margin.
MARGIN_SCALE = 0.7
# An encoder's special tokens cost about as much as this many characters.
OVERHEAD_CHARACTER_COUNT = 4

# Maps a member's name and row indices to its logits for those rows.
MemberLogitsFunction = Callable[[str, np.ndarray], np.ndarray]


@dataclass
class EarlyExit:
    """A stage of a cascade before the last.

    Attributes:
        weights: The calibrated ensemble of the members that have run by this stage.
        threshold: A text exits here if its `compute_priorities` is at most this.
    """

    weights: EnsembleWeights
    threshold: float


@dataclass
class Cascade:
    """The stages of an ensemble. Without `exits`, every member runs on every text.

    Attributes:
        weights: The ensemble of all members, which is the last stage.
        labels: The labels and decision thresholds, which all stages share.
        exits: The earlier stages, cheapest first.
        max_characters: A longer text is unlike those that the thresholds were fitted to, so it
            reaches the last stage.
    """

    weights: EnsembleWeights
    labels: LabelSet
    exits: list[EarlyExit] = field(default_factory=list)
    max_characters: int = 0

    @property
    def stage_weights(self) -> list[EnsembleWeights]:
        """The weights of each stage, including the last."""
        return [*(early_exit.weights for early_exit in self.exits), self.weights]

    def run(
        self, texts: pl.Series, compute_member_logits: MemberLogitsFunction
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 logits of `texts`, and the index of the stage that gave each.

        `compute_member_logits` is called at most once per member, and never for zero rows.
        """
        logits = np.empty((len(texts), len(self.labels.names)), np.float32)
        stage_indices = np.zeros(len(texts), int)
        lengths = texts.str.len_chars().to_numpy()
        row_indices = np.arange(len(texts))
        member_logits: dict[str, np.ndarray] = {}
        for stage_index, weights in enumerate(self.stage_weights):
            if not len(row_indices):
                break
            for name in weights.weights:
                if name not in member_logits:
                    member_logits[name] = compute_member_logits(name, row_indices)
            logits[row_indices] = weights.apply(member_logits)
            stage_indices[row_indices] = stage_index
            if stage_index < len(self.exits):
                row_lengths = lengths[row_indices]
                priorities = compute_priorities(logits[row_indices], row_lengths, self.labels)
                continues = priorities > self.exits[stage_index].threshold
                continues |= row_lengths > self.max_characters
                row_indices = row_indices[continues]
                member_logits = {name: values[continues] for name, values in member_logits.items()}
        return logits, stage_indices

    def apply(
        self, texts: pl.Series, member_logits: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what `run` does, given each member's logits for all of `texts`."""
        return self.run(texts, lambda name, row_indices: member_logits[name][row_indices])

    def save(self, model_directory: Path) -> None:
        """Write the weights, a manifest and any exits. The members must already be saved."""
        if self.exits:
            content = {"exits": [*map(asdict, self.exits)], "max_characters": self.max_characters}
            write_json(model_directory / CASCADE_FILE, content)
        # This writes the manifest, whose format version depends on that file.
        self.weights.save(model_directory, self.labels)

    @classmethod
    def load(cls, model_directory: Path, labels: LabelSet, exact: bool = False) -> "Cascade":
        """Read the ensemble with `labels` in `model_directory`, without its exits if `exact`."""
        weights = EnsembleWeights.load(model_directory)
        path = model_directory / CASCADE_FILE
        if exact or not path.is_file():
            return cls(weights, labels)
        try:
            saved = read_json(path)
            exits = [
                EarlyExit(EnsembleWeights(**entry["weights"]), float(entry["threshold"]))
                for entry in saved["exits"]
            ]
            for early_exit in exits:
                if not early_exit.weights.weights.keys() <= weights.weights.keys():
                    raise ValueError("an exit names a member that the ensemble lacks")
            return cls(weights, labels, exits, int(saved["max_characters"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MaltuError(f"{path} is damaged: {error!r}") from error


def compute_priorities(logits: np.ndarray, lengths: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Return each text's uncertainty per character: the benefit of more members over their cost.

    Args:
        logits: One stage's logits, `[texts, labels]`.
        lengths: The texts' character counts.
        labels: The decision rule. A label's margin is the distance from its logit to the highest
            one or, in a multi-label model, to its decision threshold.
    """
    if labels.thresholds is None:
        ranked_logits = np.sort(logits, axis=1).astype(np.float64)
        margins = ranked_logits[:, -1:] - ranked_logits[:, :-1]
    else:
        thresholds = np.array(labels.thresholds)
        margins = np.abs(logits - np.log(thresholds / (1 - thresholds)))
    return np.exp(-margins / MARGIN_SCALE).sum(axis=1) / (lengths + OVERHEAD_CHARACTER_COUNT)
