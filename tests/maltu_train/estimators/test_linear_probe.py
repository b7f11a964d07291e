"""The linear probe's regression, and the selection of its auxiliary datasets."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from datamodules.splits.deduplication import add_text_keys
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.cross_validation import FoldedDataset, assign_folds
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.linear_probe import L2_PENALTY, LOGIT_ADJUSTMENT, fit_probe_weights
from maltu_train.estimators.priors import AuxiliaryDataset
from maltu_train.estimators.probe_search import LinearProbeSearch, sample_reference_texts
from tests.helpers.auto_runs import make_separable_rows


def make_noisy_vectors(label_probabilities):
    """Return 3,000 one-hot vectors with Gaussian noise, and their label indices."""
    generator = np.random.default_rng(0)
    targets = generator.choice(len(label_probabilities), 3000, p=label_probabilities)
    return (np.eye(8)[targets] + generator.normal(size=(3000, 8))).astype(np.float32), targets


def test_weights_match_a_balanced_logistic_regression():
    vectors, targets = make_noisy_vectors([0.7, 0.2, 0.1])
    weights, _ = fit_probe_weights(vectors, targets, 3)
    reference = LogisticRegression(alpha=L2_PENALTY, class_weight="balanced").fit(vectors, targets)
    np.testing.assert_allclose(weights.T, reference.coef_, atol=0.005)


@pytest.mark.parametrize("label_probabilities", [[0.8, 0.2], [0.8, 0, 0.2], [0.5, 0.3, 0, 0.2]])
def test_softmax_gradient_vanishes_with_two_labels_or_an_absent_one(label_probabilities):
    vectors, targets = make_noisy_vectors(label_probabilities)
    weights, bias = fit_probe_weights(vectors, targets, len(label_probabilities))
    counts = np.bincount(targets)
    is_present = counts > 0
    assert not weights[:, ~is_present].any()
    logits = (vectors @ weights + bias)[:, is_present]
    probabilities = softmax(logits - LOGIT_ADJUSTMENT * np.log(counts[is_present]), axis=1)
    sample_weights = len(targets) / is_present.sum() / counts[targets, None]
    residuals = sample_weights * (probabilities - np.eye(len(counts))[targets][:, is_present])
    gradient = vectors.T @ residuals + L2_PENALTY * weights[:, is_present]
    assert np.abs(gradient).max() / len(targets) < 1e-3


def test_multi_label_weights_match_one_regression_per_label():
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(3000, 8)).astype(np.float32)
    probabilities = expit(2 * vectors[:, :3] + [0, -3, -7])
    targets = (generator.random((3000, 3)) < probabilities).astype(np.uint8)
    weights, bias = fit_probe_weights(vectors, targets, 3)
    references = [LogisticRegression(alpha=L2_PENALTY).fit(vectors, label) for label in targets.T]
    np.testing.assert_allclose(weights.T, [model.coef_[0] for model in references], atol=0.005)
    np.testing.assert_allclose(bias, [model.intercept_[0] for model in references], atol=0.05)


def test_cross_validation_decides_whether_an_auxiliary_dataset_is_used(tiny_bert):
    public_rows = add_text_keys(make_separable_rows(900, seed=1))
    public_targets = np.eye(3)[np.unique(public_rows["label"].to_list(), return_inverse=True)[1]]
    auxiliary_dataset = AuxiliaryDataset("public", [], public_rows, list("abc"), public_targets)
    rows = add_text_keys(make_separable_rows(60, seed=2))
    true_targets = np.unique(rows["label"].to_list(), return_inverse=True)[1]
    extractor = FeatureExtractor(str(tiny_bert))
    reference_texts = sample_reference_texts(rows["text"].clear(), len(rows))

    def is_selected(targets):
        labelled = LabelledTexts(rows["text"], targets, list("012"))
        dataset = FoldedDataset.from_folds(labelled, assign_folds(rows, 0))
        search = LinearProbeSearch(extractor, dataset, reference_texts, dict.fromkeys("012", ""))
        search.try_auxiliary_classifier(auxiliary_dataset.fit_classifier(extractor))
        return bool(search.best_trial.auxiliary_classifiers)

    assert is_selected(true_targets)
    shuffled_targets = [np.random.default_rng(seed).permutation(true_targets) for seed in range(5)]
    assert not all(map(is_selected, shuffled_targets))
