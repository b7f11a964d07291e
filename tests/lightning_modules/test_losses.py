"""Label smoothing and the focal loss, against their definitions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from lightning_modules.losses import CrossEntropy

CLASS_WEIGHTS = torch.tensor([0.5, 1.0, 7.0])
TARGETS = torch.tensor([0, 1, 2, 2, 0])


def make_logits(seed):
    return 3 * torch.randn(5, 3, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 99), st.floats(0.01, 0.9))
def test_smoothing_is_torchs_times_the_rows_class_weight(seed, smoothing):
    logits, criterion = make_logits(seed), CrossEntropy(label_smoothing=smoothing)
    unweighted = cross_entropy(logits, TARGETS, reduction="none", label_smoothing=smoothing)
    losses = criterion.compute_softmax_losses(logits, TARGETS, CLASS_WEIGHTS)
    torch.testing.assert_close(losses, CLASS_WEIGHTS[TARGETS] * unweighted)
    soft_targets = make_logits(seed + 1).softmax(dim=1)
    torch.testing.assert_close(
        criterion.compute_softmax_losses(logits, 2 * soft_targets),
        2 * cross_entropy(logits, soft_targets, reduction="none", label_smoothing=smoothing),
    )


@given(st.integers(0, 99), st.floats(0.5, 5))
def test_focal_loss_scales_the_weighted_cross_entropy(seed, gamma):
    logits = make_logits(seed)
    factors = (1 - logits.softmax(dim=1)[range(5), TARGETS]) ** gamma
    torch.testing.assert_close(
        CrossEntropy(focal_gamma=gamma).compute_softmax_losses(logits, TARGETS, CLASS_WEIGHTS),
        factors * cross_entropy(logits, TARGETS, CLASS_WEIGHTS, reduction="none"),
    )


@given(st.integers(0, 99), st.floats(0.01, 0.9), st.floats(0.5, 5))
def test_multi_label_losses_keep_the_positive_weights(seed, smoothing, gamma):
    logits, targets = make_logits(seed), one_hot(TARGETS).float()
    weights = torch.where(targets == 1, CLASS_WEIGHTS, 1)
    focal_weights = weights * (targets - logits.sigmoid()).abs() ** gamma
    for criterion, soft_targets, element_weights in [
        (CrossEntropy(smoothing), targets * (1 - smoothing) + smoothing / 2, weights),
        (CrossEntropy(focal_gamma=gamma), targets, focal_weights),
    ]:
        expected = binary_cross_entropy_with_logits(
            logits, soft_targets, element_weights, reduction="none"
        )
        losses = criterion.compute_sigmoid_losses(logits, targets, CLASS_WEIGHTS)
        torch.testing.assert_close(losses, expected.mean(dim=1))


@pytest.mark.parametrize("gamma", [0.2, 2.0])
def test_saturated_logits_have_finite_gradients(gamma):
    logits = torch.tensor([[300.0, -300.0, 0.0]], requires_grad=True)
    criterion = CrossEntropy(0.1, gamma)
    loss = criterion.compute_softmax_losses(logits, TARGETS[:1])
    loss += criterion.compute_sigmoid_losses(logits, torch.ones(1, 3), CLASS_WEIGHTS)
    loss.backward()
    assert logits.grad.isfinite().all()
