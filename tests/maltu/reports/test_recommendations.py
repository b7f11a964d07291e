"""Advice rests on enough rows."""

import numpy as np
import polars as pl

from maltu.labels import LabelSet
from maltu.metrics.reliability import score_probabilities
from maltu.reports.confused_pairs import find_confusions
from maltu.reports.overview import build_overview


def test_label_with_one_row_is_not_the_subject_of_advice():
    labels = LabelSet(["common", "weak", "rare"])
    targets = np.repeat([0, 1, 2], [80, 20, 1])
    probabilities = np.eye(3)[np.repeat([0, 1, 0], [92, 8, 1])]
    metrics = {"kind": "evaluate", "test": score_probabilities(targets, probabilities, labels)}
    confusions = find_confusions(pl.Series(["글"] * 101), targets, probabilities, labels)
    score, *_, advice = build_overview(metrics, confusions)
    assert "with 10 rows or more, the weakest is weak," in score.paragraphs[1]
    assert "rare" not in " ".join(advice.bullets)
