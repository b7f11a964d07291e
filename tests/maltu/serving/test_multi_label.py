"""Responses of a multi-label model."""

import httpx
import polars as pl
import pytest

from maltu import Classifier
from tests.helpers.servers import run_server


def test_each_label_has_a_confidence_that_reaches_the_minimum(trained_run):
    classifier = Classifier.load(trained_run)
    classifier.label_set.thresholds = [0.001] * 7
    [prediction] = classifier.predict("무서워")
    minimum = sum(list(prediction.confidences.values())[2:4]) / 2
    expected = prediction.labels[:3]
    with run_server(classifier) as url:
        body = {"texts": ["무서워", " "], "min_confidence": minimum}
        response = httpx.post(f"{url}/predict", json=body, trust_env=False)
    actual, blank = response.json()["predictions"]
    assert actual["labels"] == list(actual["confidences"]) == expected
    assert actual["label"] == "|".join(expected)
    assert actual["confidences"] == {name: actual["probabilities"][name] for name in expected}
    assert actual["confidence"] == pytest.approx(prediction.confidence)
    assert blank["confidences"] == {}
    # Tables of predictions apply the minimum in the same way.
    probabilities, _ = classifier.predict_probabilities(pl.Series(["무서워"]))
    assert classifier.label_set.rank_labels(probabilities, minimum) == [expected]
