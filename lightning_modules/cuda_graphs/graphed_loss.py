"""A loss and its gradients as two CUDA graphs for each batch shape.

`torch.cuda.make_graphed_callables` is not enough: it keeps one set of gradients for each shape,
overwrites them while they accumulate, and cannot capture parameters that DDP has hooked.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.cuda_graphs.capture import capture_graphs
from lightning_modules.cuda_graphs.forward_backward import StaticForwardBackward, copy_tensors
from lightning_modules.cuda_graphs.static_batch import StaticBatch
from lightning_modules.cuda_graphs.static_loss import StaticLoss
from maltu.networks.lora import is_lora_linear
from maltu.networks.modifications import find_interception, has_hooks


class CapturedGraphs:
    """The forward and the backward pass of `passes`, captured for the shapes of `batch`."""

    def __init__(self, passes: StaticForwardBackward, batch: StaticBatch, memory_pool: Any) -> None:
        self.passes = passes
        self.batch = StaticBatch(*(tensor.clone() for tensor in batch))
        self.loss_gradient = torch.ones((), device=batch.ids.device)
        # The warm-up overwrites the gradient buffer, which may hold an unfinished accumulation.
        accumulated = passes.flat_gradient.clone()
        try:
            self.forward_graph, self.backward_graph = capture_graphs(
                [self._run_forward, self._run_backward], batch.ids.device, memory_pool
            )
        finally:
            passes.flat_gradient.copy_(accumulated)

    def _run_forward(self) -> None:
        self.loss = self.passes.forward(self.batch)

    def _run_backward(self) -> None:
        self.passes.backward(self.loss, self.loss_gradient)
        self.loss = self.loss.detach()

    def accumulate_gradients(self) -> None:
        """Replay the backward graph, and add its result to each parameter's `grad`.

        Each `grad` becomes a view of the gradient buffer, so nothing is copied unless a previous
        gradient has to be kept.
        """
        passes = self.passes
        pairs = list(zip(passes.parameters, passes.gradients, strict=True))
        if all(parameter.grad is None for parameter in passes.parameters):
            self.backward_graph.replay()
        else:
            for parameter, gradient in pairs:
                if parameter.grad is None:
                    gradient.zero_()
                elif parameter.grad.data_ptr() != gradient.data_ptr():
                    gradient.copy_(parameter.grad)
            accumulated = passes.flat_gradient.clone()
            self.backward_graph.replay()
            passes.flat_gradient.add_(accumulated)
        for parameter, gradient in pairs:
            # A new alias, since a callback may rebind the `data` of a `grad`.
            parameter.grad = gradient.detach()

    def compute_gradients(self) -> list[Tensor]:
        """Replay the backward graph, and return a copy of each parameter's gradient."""
        self.backward_graph.replay()
        return self.passes.split_gradient(self.passes.flat_gradient.clone())


class GraphedLoss:
    """Computes `static_loss` by replaying CUDA graphs, which it captures for each new shape.

    All shapes share one memory pool, so only the latest loss can be backpropagated.

    Args:
        module: Holds every submodule, parameter and buffer that `static_loss` reads. Any change
            to these between two steps, other than to their values, discards the graphs.
        static_loss: The network and its loss function.
        dtype: The autocast type, or `torch.float32` for none.
        use_autograd_hooks: Pass each gradient through autograd, as DDP's hooks require. Otherwise
            `backward` assigns `grad` directly, unless a parameter has a hook of its own.
    """

    def __init__(
        self,
        module: nn.Module,
        static_loss: StaticLoss,
        dtype: torch.dtype,
        use_autograd_hooks: bool = False,
    ) -> None:
        self.module = module
        self.static_loss = static_loss
        self.dtype = dtype
        self.use_autograd_hooks = use_autograd_hooks
        self.captures: dict[tuple[torch.Size, ...], CapturedGraphs] = {}
        self.forward_count = 0
        self._captured_state: object = None
        self._submodules = list(module.modules())
        self._adapters: list[Any] = []
        self._children: list[nn.Module | None] = []

    def reset(self) -> None:
        """Free the graphs, so that the next call captures again into a new memory pool."""
        self.captures.clear()
        self._captured_state = None

    def has_static_gradient(self, parameter: nn.Parameter) -> bool:
        """Return whether the `grad` of `parameter` is in the buffer that the graphs write."""
        if not self.captures or parameter.grad is None:
            return False
        storage = self._passes.flat_gradient.untyped_storage()
        return parameter.grad.untyped_storage().data_ptr() == storage.data_ptr()

    def _list_submodules(self) -> list[nn.Module]:
        """Return `module.modules()`, without its slow recursion unless a child has changed."""
        children = [child for parent in self._submodules for child in parent._modules.values()]
        if children != self._children:
            self._submodules, self._children = list(self.module.modules()), children
            self._adapters = list(filter(is_lora_linear, self._submodules))
        return self._submodules

    def __call__(self, batch: StaticBatch) -> Tensor:
        """Return the loss of `batch`, whose `backward` accumulates the parameters' gradients."""
        network = self.static_loss.network
        modification = network.find_modification()
        callers = (self.module, *network.children())
        if modification or find_interception(network) or any(map(has_hooks, callers)):
            cause = modification or "the network is hooked or patched"
            raise RuntimeError(f"a replay would skip a hook or a changed module: {cause}")
        submodules = self._list_submodules()
        tensors = [
            tensor
            for submodule in submodules
            for tensor in (*submodule._parameters.values(), *submodule._buffers.values())
            if tensor is not None
        ]
        needs_autograd = self.use_autograd_hooks or any(
            tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in tensors
        )
        # A callback may replace, move, freeze or reconfigure any of these between two steps.
        state = (
            [(id(tensor), tensor.data_ptr(), tensor.requires_grad) for tensor in tensors],
            [(submodule, submodule.training, vars(submodule).get("p")) for submodule in submodules],
            [dict(adapter.scaling) for adapter in self._adapters],
            vars(self.module).get("default_loss"),
            needs_autograd,
        )
        if state != self._captured_state:
            self.reset()
            self._passes = StaticForwardBackward(self.static_loss, self.dtype)
            self._memory_pool = torch.cuda.graph_pool_handle()
            # These references keep a new tensor from taking the `id` of a replaced one.
            self._captured_state, self._captured_tensors = state, tensors
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self.captures:
            self.captures[shapes] = CapturedGraphs(self._passes, batch, self._memory_pool)
        capture = self.captures[shapes]
        copy_tensors(zip(capture.batch, batch, strict=True))
        self.forward_count += 1
        # Without autograd's hooks, a dummy input gives the loss its backward function.
        inputs = self._passes.parameters if needs_autograd else [torch.empty(0, requires_grad=True)]
        return _ReplayFunction.apply(self, capture, needs_autograd, *inputs)


class _ReplayFunction(torch.autograd.Function):
    """Replays the backward graph from `loss.backward()`, so that loss scaling works as usual."""

    @staticmethod
    def forward(
        context: Any, owner: GraphedLoss, capture: CapturedGraphs, needs_autograd: bool, *_: Tensor
    ) -> Tensor:
        context.owner, context.capture = owner, capture
        context.needs_autograd = needs_autograd
        context.forward_count = owner.forward_count
        capture.forward_graph.replay()
        return capture.loss.clone()

    @staticmethod
    def backward(context: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        if context.forward_count != context.owner.forward_count:
            raise RuntimeError(
                "under CUDA graphs, only the latest loss can be backpropagated, and only once; "
                "set gpu_step to plain"
            )
        # The backward graph reuses the memory of the activations that it has read.
        context.forward_count = None
        capture = context.capture
        capture.loss_gradient.copy_(loss_gradient)
        if context.needs_autograd:
            return None, None, None, *capture.compute_gradients()
        capture.accumulate_gradients()
        return None, None, None, None
