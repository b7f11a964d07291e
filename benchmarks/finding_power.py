"""Power and false alarms of `summarise`'s findings: python benchmarks/finding_power.py RUN

Each file has 700 of a run's test rows, spread at random over three products and twelve weeks. In
the `rise` scenario, the label goes from 10% to 40% in one product, and a word is planted, with
various particles, in some of that product's rows with the label. The other scenarios have no real
change. The run's stored predictions replace inference, so the planted word does not affect them.
"""

import argparse
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import polars as pl

import maltu
from maltu.models.directory import load_label_set
from maltu.prevalence.summary import PrevalenceSummary
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.results import HeldOutPredictions

ROW_COUNT = 700
DAY_COUNT = 84
PLANTED_WORD = "충전"
PARTICLES = ["이", "도", "은", "을", ""]
NULL_SCENARIOS = ["no change", "each row three times", "short against long", "14 uneven products"]


class Simulator:
    """Summarises files that are drawn from rows with known targets and stored probabilities.

    Args:
        model: The model directory, which provides the labels and the confusion.
        texts: The rows' texts.
        targets: Their label indices.
        probabilities: The model's predictions for them.
    """

    def __init__(
        self, model: Path, texts: list[str], targets: np.ndarray, probabilities: np.ndarray
    ) -> None:
        self.model, self.texts, self.targets = model, texts, targets
        self.probabilities = probabilities
        self.label_set = load_label_set(model)
        self.rng = np.random.default_rng(0)

    def simulate_rise(
        self, label: str, planted_share: float, step_day: int = DAY_COUNT // 2
    ) -> PrevalenceSummary:
        """Summarise a file in which `label` rises in product 0 on `step_day`, with the word."""
        products, days = self.rng.integers([3, DAY_COUNT], size=(ROW_COUNT, 2)).T
        has_risen = (products == 0) & (days >= step_day)
        has_label = self.rng.random(ROW_COUNT) < np.where(has_risen, 0.4, 0.1)
        indices = np.zeros(ROW_COUNT, int)
        for value in (False, True):
            pool = np.flatnonzero((self.targets == self.label_set.names.index(label)) == value)
            indices[has_label == value] = np.resize(
                self.rng.permutation(pool), sum(has_label == value)
            )
        texts = [self.texts[index] for index in indices]
        is_planted = (products == 0) & has_label & (self.rng.random(ROW_COUNT) < planted_share)
        for row in np.flatnonzero(is_planted):
            words = texts[row].split()
            words.insert(self.rng.integers(len(words)), PLANTED_WORD + self.rng.choice(PARTICLES))
            texts[row] = " ".join(words)
        return self._summarise(texts, indices, products, days)

    def simulate_null(self, scenario: str) -> PrevalenceSummary:
        """Summarise a file of one of `NULL_SCENARIOS`."""
        indices = self.rng.choice(len(self.texts), ROW_COUNT, replace=False)
        products, days = self.rng.integers([3, DAY_COUNT], size=(ROW_COUNT, 2)).T
        if scenario == "each row three times":
            indices, products, days = (values.repeat(3) for values in (indices, products, days))
        elif scenario == "short against long":
            lengths = [len(self.texts[index]) for index in indices]
            rows = pl.DataFrame({"length": lengths, "label": self.targets[indices]})
            is_long = (pl.col("length").rank("ordinal") > pl.len() / 2).over("label")
            products = rows.select(is_long).to_series().to_numpy()
        elif scenario == "14 uneven products":
            products = self.rng.geometric(0.2, ROW_COUNT).clip(max=14)
        return self._summarise([self.texts[index] for index in indices], indices, products, days)

    def _summarise(
        self, texts: list[str], indices: np.ndarray, products: np.ndarray, days: np.ndarray
    ) -> PrevalenceSummary:
        index_by_text = dict(zip(texts, indices, strict=True))

        def predict_probabilities(batch: pl.Series, *_: object) -> tuple[np.ndarray, np.ndarray]:
            rows = [index_by_text[text] for text in batch]
            return self.probabilities[rows], np.zeros(len(batch), bool)

        classifier = SimpleNamespace(
            label_set=self.label_set, predict_probabilities=predict_probabilities
        )
        dates = [date(2024, 1, 1) + timedelta(day) for day in days.tolist()]
        rows = pl.DataFrame({"text": texts, "product": products, "date": dates})
        with patch.object(maltu.Classifier, "load", return_value=classifier):
            return maltu.summarise(self.model, rows, by="product", over="date")


def print_rates(simulator: Simulator, label: str, draw_count: int) -> None:
    """Print how often the rise of `label` and its word are found, and the false alarm rates."""
    print("| rows with the word | top finding is the rise | and significant | word in first 3 |")
    for planted_share in (0.8, 0.4):
        outcomes = []
        for _ in range(draw_count):
            top = simulator.simulate_rise(label, planted_share).to_dict()["highlights"][0]
            is_found = (top["group"], top["label"], top["kind"]) == ("0", label, "rise")
            has_word = PLANTED_WORD in top["keywords"][:3]
            outcomes.append([is_found, is_found and top["significant"], is_found and has_word])
        cells = " | ".join(f"{rate:.0%}" for rate in np.mean(outcomes, axis=0))
        print(f"| {planted_share:.0%} | {cells} |", flush=True)
    print("| scenario | files that show a change |")
    for scenario in NULL_SCENARIOS:
        alarms = [len(simulator.simulate_null(scenario).changes) > 0 for _ in range(draw_count)]
        print(f"| {scenario} | {np.mean(alarms):.0%} |", flush=True)
    summaries = (simulator.simulate_rise(label, 0, step_day=0) for _ in range(draw_count))
    alarms = [summary.changes["period"].is_not_null().any() for summary in summaries]
    print(f"| one product always high: a change over time | {np.mean(alarms):.0%} |")


def main() -> None:
    """Print the rates for the test rows of a single-label run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run directory")
    parser.add_argument("--label", default="분노", help="the label that rises")
    parser.add_argument("--draws", type=int, default=100, help="files for each scenario")
    options = parser.parse_args()
    run = RunDirectory(options.run)
    test = HeldOutPredictions.from_runs([run])
    simulator = Simulator(run.model, test.rows["text"].to_list(), test.targets, test.probabilities)
    print_rates(simulator, options.label, options.draws)


if __name__ == "__main__":
    main()
