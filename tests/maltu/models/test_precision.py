"""Inference in fp16, bf16 and int8."""

import json

import numpy as np
import pytest

from maltu import Classifier, MaltuError
from maltu.models.cascade import Cascade
from maltu.models.ensemble import EnsembleWeights
from maltu.models.scorer import EnsembleScorer, get_precision
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator
from tests.helpers.runs import read_sample_emotions


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp16", 0.002), ("bf16", 0.02), ("int8", 0.05)]
)
def test_reduced_precision_is_close_to_fp32_and_independent_of_batch(
    cli, trained_run, precision, tolerance
):
    texts = read_sample_emotions()["text"][::7]
    expected, _ = Classifier.load(trained_run, "cpu").predict_probabilities(texts)
    actual, _ = Classifier.load(trained_run, "cpu", precision).predict_probabilities(texts)
    assert 0 < np.abs(actual - expected).max() < tolerance
    flags = ["--json", "--device=cpu", f"--precision={precision}"]
    single = json.loads(cli("classify", trained_run, texts[5], *flags).out)["probabilities"]
    assert [*single.values()] == pytest.approx(actual[5], abs=tolerance / 10)
    assert [*single.values()] != pytest.approx(expected[5], abs=1e-7)


def test_unknown_precision_is_rejected(trained_run):
    with pytest.raises(MaltuError, match="int8"):
        Classifier.load(trained_run, precision="int4")


def test_reported_precision_is_the_one_in_use(trained_run, tmp_path):
    rows = read_sample_emotions()
    estimator = TfidfEstimator()
    estimator.fit(LabelledTexts(rows["text"], np.arange(len(rows)) % 2, ["기쁨", "슬픔"]))
    estimator.save(tmp_path)
    tfidf, encoder = (Classifier.load(path, "cpu", "bf16") for path in (tmp_path, trained_run))
    assert (tfidf.precision, encoder.precision) == ("fp32", "bf16")
    members = {"tfidf": tfidf.scorer, "encoder": encoder.scorer}
    weights = EnsembleWeights(dict.fromkeys(members, 0.5), [0.0, 0.0])
    assert get_precision(EnsembleScorer(Cascade(weights, tfidf.label_set), members)) == "bf16"
