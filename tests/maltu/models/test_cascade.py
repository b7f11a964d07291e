"""Fitting a cascade's early exits, and running a saved cascade."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

from maltu import Classifier, MaltuError
from maltu.labels import LabelSet
from maltu.metrics.scores import compute_scores
from maltu.models.cascade import Cascade, EarlyExit, compute_priorities
from maltu.models.cascade_fitting import MIN_ROW_COUNT, fit_cascade
from maltu.models.directory import CASCADE_FILE, PLAIN_FORMAT_VERSION
from maltu.models.ensemble import EnsembleWeights
from maltu.models.ensemble_selection import EnsembleCandidate, fit_ensemble_weights
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator
from tests.helpers.runs import read_sample_emotions

LABEL_NAMES = list("abcd")
COSTS = {"large": 277.0, "tfidf": 0.0, "small": 85.0}


def simulate_rows(row_count, multi_label, seed):
    """Return texts, targets, and the logits of members that are better the more they cost."""
    generator = np.random.default_rng(seed)
    if multi_label:
        targets = indicators = (generator.random((row_count, 4)) < 0.3).astype(np.uint8)
    else:
        targets = generator.choice(4, row_count, p=[0.5, 0.25, 0.15, 0.1])
        indicators = np.eye(4)[targets]
    evidence = 2 * indicators + generator.normal(size=(row_count, 4))
    noise_scales = {"large": 0.3, "tfidf": 1.0, "small": 0.7}
    logits = {name: generator.normal(evidence, scale) for name, scale in noise_scales.items()}
    texts = pl.Series(["가" * length for length in generator.integers(5, 100, row_count)])
    return texts, targets, logits


def fit_simulated_cascade(row_count, multi_label=False, seed=0, costs=COSTS):
    texts, targets, logits = simulate_rows(row_count, multi_label, seed)
    weights, labels = fit_ensemble_weights(logits, targets, targets, LABEL_NAMES)
    return fit_cascade(weights, labels, logits, costs, texts)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("multi_label", [False, True])
def test_cascade_halves_the_cost_of_new_rows_for_a_small_loss(multi_label, seed):
    cascade = fit_simulated_cascade(2000, multi_label, seed)
    texts, targets, member_logits = simulate_rows(20_000, multi_label, seed + 100)
    costs = texts.str.len_chars().to_numpy()
    cost_by_member = {}

    def compute_member_logits(name, indices):
        assert name not in cost_by_member
        cost_by_member[name] = COSTS[name] * costs[indices].sum() / costs.sum()
        return member_logits[name][indices]

    logits, _ = cascade.run(texts, compute_member_logits)
    assert list(cost_by_member) == ["tfidf", "small", "large"]
    assert sum(cost_by_member.values()) < 0.5 * sum(COSTS.values())
    cascaded, exact = (
        EnsembleCandidate(values, cascade.labels)
        for values in (logits, cascade.weights.apply(member_logits))
    )
    cascaded_f1, exact_f1 = (
        compute_scores(targets, candidate.decisions, LABEL_NAMES)["macro_f1"]
        for candidate in (cascaded, exact)
    )
    assert cascaded_f1 > exact_f1 - 0.015
    cascaded_confidence, exact_confidence = (
        cascade.labels.to_probabilities(candidate.logits).max(axis=1).mean()
        for candidate in (cascaded, exact)
    )
    assert cascaded_confidence == pytest.approx(exact_confidence, abs=0.03)


@pytest.mark.slow
def test_few_held_out_rows_do_not_overfit_the_thresholds():
    texts, targets, member_logits = simulate_rows(5000, False, 100)
    losses = []
    for seed in range(8):
        cascade = fit_simulated_cascade(MIN_ROW_COUNT, seed=seed)
        cascaded, exact = (
            EnsembleCandidate(logits, cascade.labels).decisions
            for logits in (
                cascade.apply(texts, member_logits)[0],
                cascade.weights.apply(member_logits),
            )
        )
        scores = [
            compute_scores(targets, each, LABEL_NAMES)["macro_f1"] for each in (exact, cascaded)
        ]
        losses.append(scores[0] - scores[1])
    assert 0 < np.mean(losses) < 0.01


def test_no_exits_with_too_few_rows_or_without_a_costly_member():
    assert not fit_simulated_cascade(MIN_ROW_COUNT - 1).exits
    assert not fit_simulated_cascade(500, costs=dict.fromkeys(COSTS, 0.0)).exits


def test_members_of_equal_cost_run_in_order_of_weight():
    cascade = fit_simulated_cascade(1000, costs=dict.fromkeys(COSTS, 1.0))
    assert list(cascade.exits[0].weights.weights) == ["large"]


def test_text_far_longer_than_the_held_out_ones_reaches_every_member():
    cascade = fit_simulated_cascade(500)
    confident_logits = dict.fromkeys(COSTS, np.array([[9.0, 0, 0, 0]] * 2))
    _, stage_indices = cascade.apply(pl.Series(["가" * 50, "가" * 500]), confident_logits)
    assert stage_indices.tolist() == [0, len(cascade.exits)]


@pytest.fixture(scope="module")
def texts():
    return read_sample_emotions()["text"].head(40)


@pytest.fixture(scope="module")
def model(tmp_path_factory, texts):
    """Two different TF-IDF models, of which the first answers half of `texts`."""
    directory = tmp_path_factory.mktemp("cascade")
    labels = LabelSet(LABEL_NAMES)
    for name, period in {"first": 1, "second": 3}.items():
        estimator = TfidfEstimator()
        estimator.fit(LabelledTexts(texts, np.arange(len(texts)) // period % 4, LABEL_NAMES))
        estimator.save(directory / "members" / name)
    logits, _ = Classifier.load(directory / "members/first").scorer.compute_logits(texts)
    threshold = np.median(compute_priorities(logits, texts.str.len_chars().to_numpy(), labels))
    early_exit = EarlyExit(EnsembleWeights({"first": 1.0}, [0.0] * 4), threshold)
    weights = EnsembleWeights({"first": 0.5, "second": 2.0}, [0.0] * 4)
    Cascade(weights, labels, [early_exit], 1000).save(directory)
    return directory


def find_early_rows(model, texts):
    cascaded, first = (
        Classifier.load(path).predict_probabilities(texts)[0]
        for path in (model, model / "members/first")
    )
    return (cascaded == first).all(axis=1)


def test_text_gets_its_own_stage_whatever_the_other_texts(model, texts):
    classifier = Classifier.load(model)
    predictions = classifier.predict(texts)
    assert predictions == [classifier.predict(text)[0] for text in texts]
    is_exact = np.equal(predictions, Classifier.load(model, exact=True).predict(texts))
    assert is_exact.sum() == len(texts) // 2
    assert (is_exact == ~find_early_rows(model, texts)).all()


def test_explanation_is_that_of_the_stage_that_answers(model, texts):
    first = Classifier.load(model / "members/first").explain(texts)
    exact = Classifier.load(model, exact=True).explain(texts)
    is_early = find_early_rows(model, texts)
    expected = [(first if is_early[row] else exact)[row] for row in range(len(texts))]
    assert Classifier.load(model).explain(texts) == expected


def test_sentences_load_only_the_members_that_they_reach(cli, model, texts, tmp_path):
    is_early = find_early_rows(model, texts)
    copy = shutil.copytree(model, tmp_path / "copy")
    (copy / "members/second/tfidf.safetensors").write_bytes(b"damaged")
    early_text, late_text = texts.filter(is_early)[0], texts.filter(~is_early)[0]
    assert cli("classify", copy, early_text).code == 0
    assert cli("classify", copy, late_text).refused("is damaged")
    assert cli("classify", copy, early_text, "--exact").refused("is damaged")
    # A server must not fail, or stall, on a later request.
    with pytest.raises(MaltuError, match="is damaged"):
        Classifier.load(copy)


def test_cascade_has_a_format_that_earlier_releases_refuse(model):
    assert json.loads((model / "maltu.json").read_bytes())["format_version"] > PLAIN_FORMAT_VERSION


def test_exact_rejects_another_precision(cli, model):
    assert cli("classify", model, "좋아", "--exact", "--precision=int8").refused("omit --precision")


def test_cascade_file_with_an_unknown_member_is_rejected(model, tmp_path):
    path = shutil.copytree(model, tmp_path / "copy") / CASCADE_FILE
    content = json.loads(path.read_bytes())
    content["exits"][0]["weights"]["weights"] = {"third": 1.0}
    path.write_text(json.dumps(content), encoding="utf-8")
    with pytest.raises(MaltuError, match=r"cascade\.json is damaged"):
        Classifier.load(path.parent)
