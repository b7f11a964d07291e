"""Prevalence estimates and comparisons, on simulated models with a known ground truth."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

from maltu.labels import LabelSet
from maltu.metrics.confusions import fit_soft_confusion, to_indicators
from maltu.prevalence.estimates import PrevalenceEstimator
from maltu.prevalence.prediction_powered import add_labelled_rows
from maltu.prevalence.statistics import SKETCH_WIDTH, StatisticsAccumulator

TRAINING_PREVALENCE = np.array([0.4, 0.2, 0.15, 0.1, 0.1, 0.05])


def simulate_predictions(prevalence, row_count, generator, multi_label=False):
    """Return targets with `prevalence`, and a weak model's probabilities for them.

    The model's prior is `TRAINING_PREVALENCE`.
    """
    noise = generator.normal(size=(row_count, len(prevalence)))
    if multi_label:
        targets = (generator.random(noise.shape) < prevalence).astype(np.uint8)
        prior_log_odds = np.log(TRAINING_PREVALENCE / (1 - TRAINING_PREVALENCE))
        return targets, expit(1.5 * (1.5 * targets + noise) - 1.1 + prior_log_odds)
    targets = generator.choice(len(prevalence), row_count, p=prevalence)
    logits = 1.5 * (1.5 * np.eye(len(prevalence))[targets] + noise) + np.log(TRAINING_PREVALENCE)
    return targets, softmax(logits, axis=1)


def make_texts(lengths):
    return pl.Series(["가" * int(length) for length in lengths])


def fit_confusion(targets, probabilities, other_targets=None):
    """Fit the record of a model whose held-out texts have one length."""
    return fit_soft_confusion(
        targets, probabilities, make_texts([20] * len(targets)), other_targets
    )


def estimate_prevalence(
    confusion, group_probabilities, multi_label=False, lengths=None, keys=None, labelled=None
):
    """Return the estimator of a file with a group for each array in `group_probabilities`.

    `lengths` and `keys` describe each row's text; by default, all are distinct and equally long.
    `labelled` holds the indices of the labelled rows, and the targets of all rows.
    """
    probabilities = np.concatenate(group_probabilities)
    (row_count, label_count), group_count = probabilities.shape, len(group_probabilities)
    thresholds = [0.5] * label_count if multi_label else None
    labels = LabelSet([str(index) for index in range(label_count)], thresholds)
    strata = np.arange(group_count).repeat(list(map(len, group_probabilities)))
    keys = pl.Series(np.arange(row_count) if keys is None else keys).hash().to_numpy()
    texts = make_texts([20] * row_count if lengths is None else lengths)
    accumulator = StatisticsAccumulator(confusion, labels, group_count, keys)
    accumulator.add_rows(
        pl.DataFrame({"text": texts, "key": keys, "stratum": strata}), probabilities
    )
    statistics = accumulator.statistics
    if labelled:
        indices, targets = labelled
        indicators = to_indicators(targets[indices], label_count)
        statistics = add_labelled_rows(
            statistics, np.arange(group_count), strata[indices], indicators, probabilities[indices]
        )
    key_frame = pl.DataFrame({"group": map(str, range(group_count))})
    key_frame = key_frame.with_columns(period=pl.lit(None, pl.Date))
    return PrevalenceEstimator(confusion, key_frame, statistics, labels)


def build_group_table(estimator):
    return estimator.build_table(estimator.group_keys, estimator.groups)


def compare_groups(estimator):
    """Return each label's z-score of the second group against the first."""
    return estimator.compare(estimator.groups[:1], estimator.groups[1:2])[0]


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(("is_shifted", "max_error_ratio"), [(True, 2 / 3), (False, 1)])
def test_correction_reduces_error_and_intervals_cover(multi_label, is_shifted, max_error_ratio):
    generator = np.random.default_rng(0)

    def count_prevalence(labels_by_group):
        indicators = labels_by_group if multi_label else np.eye(6)[labels_by_group]
        return indicators.mean(axis=1).ravel()

    trials = []
    for _ in range(15):
        train_targets, _ = simulate_predictions(TRAINING_PREVALENCE, 2400, generator, multi_label)
        held_out = simulate_predictions(TRAINING_PREVALENCE, 400, generator, multi_label)
        confusion = fit_confusion(*held_out, train_targets)
        prevalences = (
            generator.dirichlet(np.ones(6), 8) if is_shifted else [TRAINING_PREVALENCE] * 8
        )
        groups = [
            simulate_predictions(prevalence, 500, generator, multi_label)
            for prevalence in prevalences
        ]
        targets, probabilities = map(np.array, zip(*groups, strict=True))
        estimates = estimate_prevalence(confusion, probabilities, multi_label)
        corrected, low, high = build_group_table(estimates)["share", "low", "high"].to_numpy().T
        decisions = probabilities >= 0.5 if multi_label else probabilities.argmax(axis=2)
        expected = count_prevalence(targets)
        counted = count_prevalence(decisions)
        is_covered = (low <= expected) & (expected <= high)
        trials.append([abs(corrected - expected), abs(counted - expected), is_covered, high - low])
    corrected_error, counted_error, coverage, interval_width = np.mean(trials, axis=(0, 2))
    assert corrected_error <= max_error_ratio * counted_error
    assert coverage >= 0.9
    assert interval_width < 0.3


@pytest.mark.parametrize("multi_label", [False, True])
def test_record_for_an_unknown_domain_allows_for_a_domain_bias(multi_label):
    generator = np.random.default_rng(0)
    held_out = simulate_predictions(TRAINING_PREVALENCE, 3000, generator, multi_label)
    groups = []
    for _ in range(20):
        targets, probabilities = simulate_predictions(
            TRAINING_PREVALENCE, 2000, generator, multi_label
        )
        # Each domain multiplies the model's odds of each label by a factor of its own.
        bias = generator.normal(0, 0.7, len(TRAINING_PREVALENCE))
        if multi_label:
            probabilities = expit(logit(probabilities) + bias)
        else:
            probabilities = softmax(np.log(probabilities) + bias, axis=1)
        groups.append((to_indicators(targets, len(bias)).mean(axis=0), probabilities))
    expected, group_probabilities = map(np.array, zip(*groups, strict=True))

    confusion = fit_confusion(*held_out)
    errors, coverages = {}, {}
    for unknown_domain, record in {False: confusion, True: confusion.to_unknown_domain()}.items():
        estimator = estimate_prevalence(record, group_probabilities, multi_label)
        share, low, high = estimator.estimate(estimator.groups)
        errors[unknown_domain] = abs(share - expected).mean()
        coverages[unknown_domain] = ((low <= expected) & (expected <= high)).mean()
    np.testing.assert_allclose(share, group_probabilities.mean(axis=1), atol=1e-5)
    assert errors[True] < 0.8 * errors[False]
    assert coverages[False] < 0.6 < 0.9 < coverages[True]


def test_increase_in_one_label_is_not_attributed_to_a_correlated_label():
    generator = np.random.default_rng(0)

    def simulate_rows(anger_prevalence, row_count):
        """Label 1 is 3 times as common among angry rows, and the model detects only anger."""
        is_angry = generator.random(row_count) < anger_prevalence
        has_second_label = generator.random(row_count) < np.where(is_angry, 0.3, 0.1)
        targets = np.stack([is_angry, has_second_label], axis=1).astype(np.uint8)
        anger_probability = expit(3 * (3 * is_angry + generator.normal(size=row_count)) - 5.3)
        return targets, np.stack([anger_probability, 0.1 + 0.2 * anger_probability], axis=1)

    confusion = fit_confusion(*simulate_rows(0.3, 2000))
    estimates = estimate_prevalence(confusion, [simulate_rows(0.7, 2000)[1]], multi_label=True)
    assert build_group_table(estimates)["share"].to_list() == pytest.approx([0.7, 0.24], abs=0.04)


@pytest.mark.parametrize("label_count", [44, 100])
def test_shift_of_one_of_many_labels_to_half_the_rows_is_recovered(label_count):
    generator = np.random.default_rng(0)
    uniform = np.full(label_count, 1 / label_count)

    def simulate_rows(prevalence, row_count):
        targets = generator.choice(label_count, row_count, p=prevalence)
        noise = generator.normal(size=(row_count, label_count))
        return targets, softmax(3.2 * (3.2 * np.eye(label_count)[targets] + noise), axis=1)

    confusion = fit_confusion(*simulate_rows(uniform, 11 * label_count))
    shifted = (uniform + np.eye(label_count)[0]) / 2
    estimates = estimate_prevalence(confusion, [simulate_rows(shifted, 300)[1] for _ in range(4)])
    shares = build_group_table(estimates).filter(label="0")["share"]
    assert shares.to_list() == pytest.approx([0.5] * 4, abs=0.12)
    assert abs(compare_groups(estimates)).max() < 3.5


@pytest.mark.parametrize("held_out_count", [30, 40])
def test_shift_of_a_label_with_few_held_out_rows_is_recovered(held_out_count):
    generator = np.random.default_rng(held_out_count)

    def simulate_rows(prevalence, row_count):
        targets = (generator.random((row_count, 3)) < prevalence).astype(np.uint8)
        return targets, expit(10.0 * targets - 5 + generator.normal(size=(row_count, 3)))

    reference = [0.05, 0.3, 0.5]
    held_out = simulate_rows(reference, held_out_count)
    confusion = fit_confusion(*held_out, simulate_rows(reference, 200)[0])
    _, probabilities = simulate_rows([0.7, 0.3, 0.5], 1000)
    estimates = estimate_prevalence(confusion, [probabilities], multi_label=True)
    share, low, high = build_group_table(estimates)["share", "low", "high"].row(0)
    assert low < 0.7 < high
    assert share == pytest.approx(0.7, abs=0.2)


def test_shrinkage_keeps_a_clear_shift_in_one_label():
    generator = np.random.default_rng(0)
    confusion = fit_confusion(*simulate_predictions(TRAINING_PREVALENCE, 3000, generator))
    shifted = 0.8 * TRAINING_PREVALENCE + 0.2 * np.eye(6)[3]
    reductions = []
    for _ in range(30):
        groups = [
            simulate_predictions(prevalence, row_count, generator)[1]
            for prevalence, row_count in [(shifted, 150), (TRAINING_PREVALENCE, 1500)]
        ]
        estimator = estimate_prevalence(confusion, groups)
        shares = estimator.estimate(estimator.groups).share
        reductions.append((estimator.groups.score_means - shares)[0, 3])
    assert np.mean(reductions) < 0.02


def test_model_without_a_record_gives_counts_without_intervals():
    decisions = [np.eye(3)[[0] * 8 + [1] * 2], np.eye(3)[[2] * 1000]]
    table = build_group_table(estimate_prevalence(None, decisions))
    assert table["share"].to_list() == [0.8, 0.2, 0, 0, 0, 1]
    assert table["low", "high"].null_count().row(0) == (6, 6)


def simulate_length_biased_predictions(targets, lengths, generator):
    """Return the probabilities of a model that takes long texts for label 0, and dilutes cues."""
    cues = np.eye(3)[targets] * np.where(lengths > 30, 1.3, 2)[:, None]
    length_bias = np.log(lengths / 30)[:, None] * [1.5, 0, 0]
    return softmax(1.5 * (cues + generator.normal(size=cues.shape)) + length_bias, axis=1)


@pytest.mark.parametrize("prevalence", [[1 / 3] * 3, [0.1, 0.7, 0.2]])
def test_equal_shares_in_short_and_long_texts_are_covered_and_do_not_differ(prevalence):
    generator = np.random.default_rng(0)
    coverages, z_scores, count_z_scores, count_differences = [], [], [], []
    for _ in range(20):
        lengths = generator.integers(10, 90, 1000)
        # In the held-out rows, label 0 is far more common among long texts.
        is_typical = (generator.random(1000) < 0.5) & (lengths > 50)
        targets = np.where(is_typical, 0, generator.integers(3, size=1000))
        probabilities = simulate_length_biased_predictions(targets, lengths, generator)
        confusion = fit_soft_confusion(targets, probabilities, make_texts(lengths))

        lengths = np.append(generator.integers(10, 25, 400), generator.integers(60, 90, 400))
        targets = generator.choice(3, 800, p=prevalence)
        groups = np.split(simulate_length_biased_predictions(targets, lengths, generator), 2)
        estimator = estimate_prevalence(confusion, groups, lengths=lengths)
        _, low, high = estimator.estimate(estimator.groups)
        coverages.append((low <= prevalence) & (prevalence <= high))
        z_scores.append(compare_groups(estimator))
        counter = estimate_prevalence(None, groups, lengths=lengths)
        count_z_scores.append(compare_groups(counter))
        count_differences.append(np.diff(counter.estimate(counter.groups).share[:, 0]))
    assert np.mean(count_differences) > 0.2
    assert np.mean(coverages) >= 0.9
    assert np.mean(np.abs(z_scores) > 1.96) <= 0.1
    assert np.abs(count_z_scores).max() < 1.96


@pytest.mark.parametrize("row_count", [200, 3 * SKETCH_WIDTH])
def test_repeating_every_row_adds_no_certainty(row_count):
    generator = np.random.default_rng(0)
    confusion = fit_confusion(*simulate_predictions(TRAINING_PREVALENCE, 400, generator))
    groups = [
        simulate_predictions(prevalence, row_count, generator)[1]
        for prevalence in (TRAINING_PREVALENCE, TRAINING_PREVALENCE[::-1])
    ]
    original = estimate_prevalence(confusion, groups)
    keys = np.arange(2 * row_count).repeat(3)
    tripled = estimate_prevalence(confusion, [rows.repeat(3, axis=0) for rows in groups], keys=keys)
    assert tripled.groups.effective_sizes == pytest.approx([row_count] * 2, rel=0.1)
    assert compare_groups(tripled) == pytest.approx(compare_groups(original), rel=0.05)
    expected = np.array(original.estimate(original.groups))
    assert np.array(tripled.estimate(tripled.groups)) == pytest.approx(expected, abs=0.005)


def test_text_that_is_common_on_both_sides_does_not_hide_a_change():
    common_rows = [0] * 100
    groups = [np.eye(2)[common_rows + [0] * count + [1] * (400 - count)] for count in (360, 280)]
    keys = np.where(np.arange(1000) % 500 < 100, -1, np.arange(1000))
    with_repeats = compare_groups(estimate_prevalence(None, groups, keys=keys))
    assert with_repeats == pytest.approx(compare_groups(estimate_prevalence(None, groups)))
    assert with_repeats[1] > 5


def test_real_change_is_detected_with_few_false_positives():
    generator = np.random.default_rng(0)

    def simulate_z_scores(prevalences, row_counts):
        confusion = fit_confusion(*simulate_predictions(TRAINING_PREVALENCE, 400, generator))
        groups = [
            simulate_predictions(prevalence, row_count, generator)[1]
            for prevalence, row_count in zip(prevalences, row_counts, strict=True)
        ]
        return compare_groups(estimate_prevalence(confusion, groups))

    sizes = [(30, 1000), (60, 200), (500, 500)] * 25
    z_scores = np.abs([simulate_z_scores([TRAINING_PREVALENCE] * 2, pair) for pair in sizes])
    assert 0.02 < np.mean(z_scores > 1.96) < 0.07
    assert z_scores.max() < 4
    assert simulate_z_scores([TRAINING_PREVALENCE, TRAINING_PREVALENCE[::-1]], [500, 500])[5] > 5


@pytest.mark.parametrize("multi_label", [False, True])
def test_labelled_rows_give_covering_intervals_for_a_biased_model(multi_label):
    generator = np.random.default_rng(0)
    trials = []
    for _ in range(40):
        targets, probabilities = simulate_predictions(
            TRAINING_PREVALENCE[::-1], 2000, generator, multi_label
        )
        labelled = generator.choice(2000, 100, replace=False), targets
        estimator = estimate_prevalence(None, [probabilities], multi_label, labelled=labelled)
        share, low, high = np.concatenate(estimator.estimate(estimator.groups))
        indicators = to_indicators(targets, 6)
        actual, sampled = indicators.mean(axis=0), indicators[labelled[0]].mean(axis=0)
        is_covered = (low <= actual) & (actual <= high)
        trials.append([is_covered, high - low, abs(share - actual), abs(sampled - actual)])
    coverage, width, error, error_of_labels_alone = np.mean(trials, axis=0)
    assert coverage.min() >= 0.9
    assert width.mean() < 0.155
    assert error.mean() < error_of_labels_alone.mean()


def test_labelled_rows_are_weighted_by_their_groups_size():
    # The model is uninformative. The first group has only label 0, and the second only label 1.
    groups = [np.full((row_count, 2), 0.5) for row_count in (900, 100)]
    targets = np.array([0] * 900 + [1] * 100)
    estimator = estimate_prevalence(None, groups, labelled=(np.r_[:50, 900:950], targets))
    assert estimator.estimate(estimator.overall).share[0] == pytest.approx([0.9, 0.1])
    assert compare_groups(estimator)[1] > 10

    # Labelled rows of one group say nothing of the other, or of the whole file.
    estimator = estimate_prevalence(None, groups, labelled=(np.r_[900:950], targets))
    share, low, _ = estimator.estimate(estimator.groups)
    assert share[:, 1] == pytest.approx([0, 1])
    assert np.isnan(low[:, 1]).tolist() == [True, False]
    assert np.isnan(estimator.estimate(estimator.overall).low).all()


@pytest.mark.slow
@given(st.integers(1, 30), st.lists(st.integers(1, 50), min_size=1, max_size=4), st.booleans())
def test_small_samples_give_estimates_within_their_intervals(
    held_out_count, group_sizes, multi_label
):
    generator = np.random.default_rng(held_out_count)
    targets, probabilities = simulate_predictions(
        TRAINING_PREVALENCE, held_out_count, generator, multi_label
    )
    confusion = fit_confusion(targets, probabilities.round(held_out_count % 3))
    groups = [
        simulate_predictions(TRAINING_PREVALENCE[::-1], size, generator, multi_label)[1]
        for size in group_sizes
    ]
    table = build_group_table(estimate_prevalence(confusion, groups, multi_label))
    # 0 <= low <= share <= high <= 1
    assert (np.diff(table["low", "share", "high"].to_numpy(), prepend=0, append=1) >= 0).all()
    assert multi_label or table["share"].sum() == pytest.approx(len(group_sizes), abs=0.01)
