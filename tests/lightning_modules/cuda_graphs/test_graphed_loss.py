"""Replayed graphs give the plain step's losses and gradients."""

import pytest
import torch

from lightning_modules.cuda_graphs.graphed_loss import GraphedLoss
from lightning_modules.cuda_graphs.static_loss import StaticLoss, run_compiled, run_eagerly
from lightning_modules.losses import CrossEntropy
from maltu.networks.lora import inject_lora, list_lora_parameters
from tests.helpers.graph_inputs import (
    DROPOUT,
    ENCODER_CASES,
    compute_plain_gradients,
    make_batch,
    make_module,
    to_static_batch,
)

EXECUTORS = {"replayed": run_eagerly, "compiled": run_compiled}


@pytest.fixture(params=EXECUTORS)
def execute(request, device):
    if request.param == "compiled" and device == "cpu":
        pytest.skip("the emulation cannot record compiled kernels")
    return EXECUTORS[request.param]


def make_graphed_loss(module, execute=run_eagerly, dtype=torch.float32, **options):
    return GraphedLoss(module, StaticLoss(module.network, module.loss, execute), dtype, **options)


def assert_accumulates_plain_gradients(module, graphed_loss, text_counts, set_to_none=True):
    batches = [make_batch(module, count, seed) for seed, count in enumerate(text_counts)]
    plain_results = [compute_plain_gradients(module, batch) for batch in batches]
    expected = [sum(values) for values in zip(*plain_results, strict=True)]
    module.zero_grad(set_to_none)
    total_loss = 0
    for batch in batches:
        loss = graphed_loss(to_static_batch(module, batch))
        total_loss += loss.detach()
        loss.backward()
    actual = [total_loss, *(parameter.grad for parameter in module.trained_weights().values())]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "task", "config_changes"), ENCODER_CASES)
def test_accumulated_gradients_are_the_plain_ones(
    tmp_path, device, execute, family, task, config_changes
):
    """Two new shapes arrive in the middle of the first accumulation."""
    module = make_module(tmp_path, family, task, **config_changes).to(device)
    for use_autograd_hooks in (False, True):
        graphed_loss = make_graphed_loss(module, execute, use_autograd_hooks=use_autograd_hooks)
        for text_counts in [(11, 1, 30, 11), (30,)]:
            assert_accumulates_plain_gradients(module, graphed_loss, text_counts)
            for parameter in module.trained_weights().values():
                parameter.data.mul_(0.9)
        assert len(graphed_loss.captures) == 3


def test_gradients_are_added_to_those_that_other_code_left(tmp_path, device):
    module = make_module(tmp_path).to(device)
    graphed_loss, batch = make_graphed_loss(module), make_batch(module, 11)
    assert_accumulates_plain_gradients(module, graphed_loss, (11,))
    assert_accumulates_plain_gradients(module, graphed_loss, (30, 11), set_to_none=False)
    module.zero_grad()
    first, *others = module.trained_weights().values()
    first.grad = torch.ones_like(first)
    (3 * graphed_loss(to_static_batch(module, batch))).backward()
    expected = [3 * gradient for gradient in compute_plain_gradients(module, batch)[1:]]
    actual = [first.grad - 1, *(parameter.grad for parameter in others)]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_a_layer_that_is_frozen_between_steps_gets_no_gradient(tmp_path, device):
    module = make_module(tmp_path).to(device)
    graphed_loss = make_graphed_loss(module)
    assert_accumulates_plain_gradients(module, graphed_loss, (11,))
    frozen_layer = module.network.get_layers()[0].requires_grad_(False)
    assert_accumulates_plain_gradients(module, graphed_loss, (11, 30))
    assert all(parameter.grad is None for parameter in frozen_layer.parameters())


def rebind_gradients(module):
    for parameter in module.trained_weights().values():
        parameter.grad.data = parameter.grad.data.clamp(-1e-3, 1e-3)


def replace_class_weights(module):
    module.class_weights = 10 * module.class_weights


def replace_output_layer(module):
    transformer = module.network.transformer
    transformer.classifier = torch.nn.Linear(32, 2).to(transformer.device)


def replace_default_loss(module):
    module.default_loss = CrossEntropy(label_smoothing=0.2, focal_gamma=2.0)


def inject_adapters(module):
    inject_lora(module.network.transformer, module.network.get_layers(), rank=2)
    for parameter in list_lora_parameters(module):
        torch.nn.init.normal_(parameter, std=0.02)


@pytest.mark.parametrize(
    "modify",
    [
        rebind_gradients,
        replace_class_weights,
        replace_output_layer,
        replace_default_loss,
        inject_adapters,
    ],
)
def test_a_callbacks_change_between_steps_takes_effect(tmp_path, device, modify):
    module = make_module(tmp_path).to(device)
    graphed_loss = make_graphed_loss(module)
    assert_accumulates_plain_gradients(module, graphed_loss, (30,))
    modify(module)
    assert_accumulates_plain_gradients(module, graphed_loss, (11,))


def test_a_parameters_hook_is_called_and_a_modules_hook_is_refused(tmp_path, device):
    module = make_module(tmp_path).to(device)
    graphed_loss = make_graphed_loss(module)
    batch = to_static_batch(module, make_batch(module, 11))
    dense = module.network.get_layers()[0].output.dense
    graphed_loss(batch).backward()
    unhooked_gradient = dense.bias.grad.clone()
    dense.bias.register_hook(lambda gradient: 2 * gradient)
    graphed_loss(batch).backward()
    torch.testing.assert_close(dense.bias.grad, 3 * unhooked_gradient)
    dense.register_forward_hook(lambda *_: None)
    with pytest.raises(RuntimeError, match="would skip a hook"):
        graphed_loss(batch)


def test_only_the_latest_loss_can_be_backpropagated(tmp_path, device):
    module = make_module(tmp_path).to(device)
    graphed_loss = make_graphed_loss(module)
    earlier, latest = (
        graphed_loss(to_static_batch(module, make_batch(module, 11, seed))) for seed in (0, 1)
    )
    latest.backward(retain_graph=True)
    for loss in (earlier, latest):
        with pytest.raises(RuntimeError, match="only the latest loss"):
            loss.backward()


def test_dropout_follows_the_seed_and_the_networks_mode(tmp_path, device, execute):
    module = make_module(tmp_path, **DROPOUT).to(device)
    graphed_loss = make_graphed_loss(module, execute, torch.bfloat16)
    batch = to_static_batch(module, make_batch(module, 11))

    def compute_loss(seed):
        torch.manual_seed(seed)
        return graphed_loss(batch).item()

    assert compute_loss(0) == compute_loss(0) != compute_loss(1)
    module.eval()
    assert compute_loss(0) == compute_loss(1)
