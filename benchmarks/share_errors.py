"""Errors and coverage of `summarise`'s estimates: python benchmarks/share_errors.py RUN...

Groups of 500 are sampled from a run's test rows under each shift, and each is summarised as a file
of its own, without and with 100 labelled rows. The run's stored predictions replace inference.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.metrics.confusions import SoftConfusion, to_indicators
from maltu.models.confusion_record import load_model_confusion
from maltu.models.directory import load_label_set
from maltu.prevalence.estimates import PrevalenceEstimator
from maltu.prevalence.prediction_powered import add_labelled_rows
from maltu.prevalence.statistics import StatisticsAccumulator
from maltu.text import compute_text_keys
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.results import HeldOutPredictions

GROUP_SIZE = 500
LABELLED_COUNT = 100
SHIFTS = ["none", "labels", "short", "long", "labels and short", "tripled", "one label on 80%"]


@dataclass
class Simulator:
    """Estimates the prevalence of groups that are sampled from rows with stored predictions.

    Attributes:
        confusion: The record of the model's errors, from other rows than these.
        labels: The model's labels.
        texts: The texts of the rows.
        targets: Their targets, as indices or multi-hot rows.
        probabilities: The model's predictions for them.
    """

    confusion: SoftConfusion | None
    labels: LabelSet
    texts: pl.Series
    targets: np.ndarray
    probabilities: np.ndarray

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.indicators = to_indicators(self.targets, len(self.labels.names))
        classes = 0 * self.targets[:, 0] if self.labels.multi_label else self.targets
        self.rows = pl.DataFrame(
            {"text": self.texts, "key": compute_text_keys(self.texts), "class": classes}
        )
        is_short = pl.col("text").str.len_chars().rank("ordinal") <= pl.len() / 2
        self.is_short = self.rows.select(is_short.over("class")).to_series().to_numpy()

    @classmethod
    def from_run(cls, run: RunDirectory) -> "Simulator":
        """Use the test rows of the finished `run`."""
        test = HeldOutPredictions.from_runs([run])
        confusion, labels = load_model_confusion(run.model), load_label_set(run.model)
        return cls(confusion, labels, test.rows["text"], test.targets, test.probabilities)

    def sample_group(self, shift: str, label_index: int) -> np.ndarray:
        """Return row indices under `shift`. A shift of one label is in `label_index`."""
        weights = np.ones(len(self.texts))
        has_label = self.indicators[:, label_index] > 0
        if "short" in shift or shift == "long":
            weights *= self.is_short == ("short" in shift)
        if shift == "tripled":
            return self.rng.choice(len(weights), GROUP_SIZE // 3, replace=False).repeat(3)
        if shift.startswith("one label"):
            weights = np.where(has_label, 0.8 / has_label.sum(), 0.2 / (~has_label).sum())
        elif shift.startswith("labels") and self.labels.multi_label:
            weights *= np.where(has_label, self.rng.choice([1 / 3, 3, 6]), 1)
        elif shift.startswith("labels"):
            prevalence = self.rng.dirichlet(np.ones(len(self.labels.names)))
            weights *= self.indicators @ (prevalence / (weights @ self.indicators))
        return self.rng.choice(len(weights), GROUP_SIZE, "label" in shift, weights / weights.sum())

    def create_estimator(self, indices: np.ndarray, labelled_count: int) -> PrevalenceEstimator:
        """Return the estimator of a file of the rows at `indices`, with a labelled sample."""
        rows = self.rows[indices].with_columns(stratum=0)
        accumulator = StatisticsAccumulator(self.confusion, self.labels, 1, rows["key"].to_numpy())
        accumulator.add_rows(rows, self.probabilities[indices])
        strata = accumulator.statistics
        if labelled_count:
            sample = self.rng.choice(indices, labelled_count, replace=False)
            zeros = np.zeros(labelled_count, int)
            indicators, probabilities = self.indicators[sample], self.probabilities[sample]
            strata = add_labelled_rows(strata, zeros[:1], zeros, indicators, probabilities)
        keys = pl.DataFrame(schema={"group": pl.String, "period": pl.Date}).clear(1)
        return PrevalenceEstimator(self.confusion, keys, strata, self.labels)

    def measure_errors(self, shift: str, group_count: int) -> np.ndarray:
        """Return the mean errors, coverages and widths of `main`'s table, in percent."""
        label_count = len(self.labels.names)
        trials = []
        for group_index in range(group_count):
            label_index = group_index % label_count
            indices = self.sample_group(shift, label_index)
            actual = self.indicators[indices].mean(axis=0)
            decisions = self.labels.apply_decision_rule(self.probabilities[indices])
            measures = [abs(to_indicators(decisions, label_count).mean(axis=0) - actual)]
            for labelled_count in (0, LABELLED_COUNT):
                estimator = self.create_estimator(indices, labelled_count)
                share, low, high = np.concatenate(estimator.estimate(estimator.groups))
                measures += [abs(share - actual), (low <= actual) & (actual <= high), high - low]
            scored_labels = [label_index] if shift.startswith("one label") else slice(None)
            trials.append(np.array(measures)[:, scored_labels])
        return 100 * np.mean(trials, axis=(0, 2))


def main() -> None:
    """Print a row for each shift. That of one label on 80% scores that label alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="run directories, which are averaged")
    parser.add_argument("--groups", type=int, default=200, help="groups for each shift")
    options = parser.parse_args()
    simulators = [Simulator.from_run(RunDirectory(path)) for path in options.runs]
    print("| shift | counts' error | error | covered | width | labelled: error | covered | width |")
    for shift in SHIFTS:
        errors = [simulator.measure_errors(shift, options.groups) for simulator in simulators]
        print(f"| {shift} | {' | '.join(f'{mean:.1f}' for mean in np.mean(errors, axis=0))} |")


if __name__ == "__main__":
    main()
