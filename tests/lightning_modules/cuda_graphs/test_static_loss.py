"""`StaticLoss` compiles whole, gives the plain gradients, and needs few kernels."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.ir import ConcatKernel, MultiOutput
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from transformers import AutoModelForSequenceClassification

from lightning_modules.cuda_graphs.forward_backward import StaticForwardBackward
from lightning_modules.cuda_graphs.static_loss import StaticLoss, run_compiled
from lightning_modules.encoder_tuning import EncoderTuning
from lightning_modules.losses import CrossEntropy
from lightning_modules.optim.adamw import build_adamw, clip_gradient_norm
from tests.helpers.encoders import PAD_ID
from tests.helpers.graph_inputs import (
    ENCODER_CASES,
    compute_plain_gradients,
    make_batch,
    make_module,
    to_static_batch,
)

# XLM-R runs RoBERTa's code.
DISTINCT_CASES = [case for case in ENCODER_CASES if case[0] != "xlm-roberta"]


def run_passes(passes, batch):
    loss = passes.forward(batch)
    passes.backward(loss, torch.ones_like(loss))
    return [loss, *passes.gradients]


@pytest.fixture(autouse=True)
def empty_compiler_cache():
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize(("family", "task", "config_changes"), DISTINCT_CASES)
def test_each_function_compiles_once_and_gives_the_plain_gradients(
    tmp_path, family, task, config_changes
):
    module = make_module(tmp_path, family, task, num_hidden_layers=3, **config_changes)
    graphs = []
    execute = partial(run_compiled, backend=lambda graph, _: graphs.append(graph) or graph)
    passes = StaticForwardBackward(StaticLoss(module.network, module.loss, execute), torch.float32)
    for text_count in (11, 1, 30):
        batch = make_batch(module, text_count)
        actual = run_passes(passes, to_static_batch(module, batch))
        torch.testing.assert_close(
            actual, compute_plain_gradients(module, batch), atol=1e-4, rtol=0
        )
    # A layer and the head. ModernBERT has a first, a local and a global layer.
    assert len(graphs) == (4 if family == "modernbert" else 2)


def test_a_batch_with_nothing_to_predict_has_no_loss(tmp_path):
    module = make_module(tmp_path, task="adapt")
    batch = make_batch(module, 3)
    batch.masked, batch.targets = batch.masked[:0], batch.targets[:0]
    passes = StaticForwardBackward(StaticLoss(module.network, module.loss), torch.float32)
    assert not any(value.any() for value in run_passes(passes, to_static_batch(module, batch)))


@pytest.mark.parametrize(
    ("family", "task", "config_changes"), [*ENCODER_CASES[:2], ENCODER_CASES[-1]]
)
def test_a_whole_step_reads_no_value_on_the_host(tmp_path, family, task, config_changes):
    """The meta device has no values to read."""
    module = make_module(tmp_path, family, task, **config_changes).to("meta")
    optimizer = build_adamw(module.trained_weights().values(), 1e-3, {}, 0.01, fused=False)
    batch = make_batch(module, 11)
    StaticLoss(module.network, module.loss)(to_static_batch(module, batch)).backward()
    module.compute_batch_loss(batch).backward()
    clip_gradient_norm(optimizer, 1.0)
    optimizer.step()
    assert len(optimizer.state) == len(module.trained_weights())


class KernelCounter(TorchDispatchMode):
    """Counts the operators that are not views or, in a compiled function, the fused kernels."""

    count = 0
    is_in_compiled_graph = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_view = operator.is_view or "view" in str(operator)
        self.count += not (self.is_in_compiled_graph or is_view)
        return operator(*args, **kwargs or {})

    def execute(self, function, *arguments):
        with _disable_current_modes():
            return run_compiled(function, *arguments, backend=self)

    def __call__(self, graph, inputs):
        return compile_fx(graph, inputs, inner_compile=self.count_fused_kernels)

    def count_fused_kernels(self, graph, inputs, **settings):
        """Stop inductor after fusion, since generating the kernels would take a minute."""
        kernels, traced_graph = [], deepcopy(graph)

        def record_and_stop(nodes):
            # These only name memory that a kernel has written.
            aliases = ConcatKernel, MultiOutput
            kernels.extend(node for node in nodes if not isinstance(node.node, aliases))
            raise InterruptedError

        with (
            # On a GPU, inductor concatenates in one kernel by default.
            torch._inductor.config.patch(
                _post_fusion_custom_pass=record_and_stop, force_pointwise_cat=True
            ),
            pytest.raises(Exception, match="InterruptedError"),
        ):
            compile_fx_inner(graph, inputs, **settings)

        def run_and_count(*arguments):
            self.count += len(kernels)
            self.is_in_compiled_graph = True
            outputs = traced_graph(*arguments)
            self.is_in_compiled_graph = False
            return outputs

        return make_boxed_func(run_and_count)


@pytest.mark.slow
@torch.compiler.config.patch(force_disable_caches=True)
def test_a_compiled_step_has_at_most_half_of_transformers_kernels(tmp_path):
    """Both in bf16, and with no dropout, for which a CPU has no fused attention."""
    module = make_module(tmp_path, num_hidden_layers=12)
    peer = AutoModelForSequenceClassification.from_pretrained(tmp_path).train()
    counter, peer_counter = KernelCounter(), KernelCounter()
    passes = StaticForwardBackward(
        StaticLoss(module.network, module.loss, counter.execute), torch.bfloat16
    )
    batch = make_batch(module, 11)
    ids, attention_mask = batch.to_padded(PAD_ID)
    run_passes(passes, to_static_batch(module, batch))
    counter.count = 0
    with counter:
        run_passes(passes, to_static_batch(module, batch))
    with peer_counter:
        with torch.autocast("cpu", torch.bfloat16):
            loss = peer(ids, attention_mask.long(), labels=batch.targets).loss
        loss.backward()
    print(f"{counter.count} kernels against {peer_counter.count}")
    assert 12 * 12 < counter.count <= peer_counter.count / 2


@pytest.mark.slow
def test_lora_and_the_focal_loss_compile_whole(tmp_path):
    module = make_module(tmp_path)
    module.default_loss = CrossEntropy(label_smoothing=0.1, focal_gamma=2.0)
    EncoderTuning(lora_rank=2).apply(module.network)
    execute = partial(run_compiled, backend="eager")
    passes = StaticForwardBackward(StaticLoss(module.network, module.loss, execute), torch.float32)
    batch = make_batch(module, 11)
    actual = run_passes(passes, to_static_batch(module, batch))
    torch.testing.assert_close(actual, compute_plain_gradients(module, batch), atol=1e-4, rtol=0)
