"""Detects the changes to a transformers model that the fast path would skip."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from types import MethodType
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

from maltu.networks import lora

# Their hooks only observe, and a profiler must not change the code that it measures.
OBSERVER_MODULES = (
    "lightning.pytorch.profilers.pytorch",
    "torch.utils.module_tracker",
    "transformers.utils.output_capturing",
)
# A `forward` from any other package has been patched in. transformers decorates with `kernels`.
STOCK_PACKAGES = ("kernels", "maltu", "peft", "torch", "transformers")


class ModificationKind(Enum):
    """What was done to a module. Each value completes a sentence that starts with its name."""

    REPLACED = "was replaced, wrapped or parametrized"
    PATCHED = "has a patched forward"
    HOOKED = "has a hook"


@dataclass(frozen=True)
class Modification:
    """A change of this `kind` to the submodule at `path`, which is empty for the whole model."""

    path: str
    kind: ModificationKind

    def __str__(self) -> str:
        return f"{self.path or 'the model'} {self.kind.value}"


class Architecture:
    """The module types of a transformers `model` as it was loaded, to compare it with later."""

    def __init__(self, model: nn.Module) -> None:
        self._model_class = type(model)
        # The types that a child may have, by the type of its parent and its attribute name.
        self._child_types: dict[type, dict[str, set[type]]] = {}
        for parent in model.modules():
            types_by_name = self._child_types.setdefault(type(parent), {})
            for name, child in parent.named_children():
                types = types_by_name.setdefault(name, set())
                types.add(type(child))
                if isinstance(child, nn.Dropout):
                    types.add(nn.Dropout)

    def find_modification(
        self, model: nn.Module, ignored: nn.Module | None = None
    ) -> Modification | None:
        """Return a change that only the forward pass of `model` itself would apply, or None.

        Fusable LoRA adapters do not count, nor does a change within the submodule `ignored`.
        """
        if type(model) is not self._model_class:
            return Modification("", ModificationKind.REPLACED)
        if _has_active_hooks(
            torch_module._global_forward_hooks,
            torch_module._global_forward_pre_hooks,
            torch_module._global_backward_hooks,
            torch_module._global_backward_pre_hooks,
        ):
            return Modification("every module", ModificationKind.HOOKED)
        # This runs for every batch, and `named_modules` would take several times as long.
        modules = [model]
        for module in modules:
            kind = find_interception(module)
            if kind:
                return Modification(_get_path(model, module), kind)
            for name, child in module._modules.items():
                if child is None or child is ignored:
                    continue
                types = self._child_types.get(type(module), {}).get(name, ())
                if type(child) in types:
                    modules.append(child)
                elif not (nn.Linear in types and _is_fusable_adapter(child)):
                    return Modification(_get_path(model, child), ModificationKind.REPLACED)
        return None


def find_interception(module: nn.Module) -> ModificationKind | None:
    """Return whether `module` itself has a hook or a patched `forward`, or None for neither."""
    if has_hooks(module):
        return ModificationKind.HOOKED
    forward = type(module).forward
    # Undoing a patch by assignment leaves the bound method on the instance.
    is_shadowed = "forward" in module.__dict__ and module.forward != MethodType(forward, module)
    return ModificationKind.PATCHED if is_shadowed or not _is_stock_forward(forward) else None


def has_hooks(module: nn.Module) -> bool:
    """Return whether `module` itself has a forward or backward hook, other than a profiler's."""
    hook_tables = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(hook_tables) and _has_active_hooks(*hook_tables)


def _has_active_hooks(*hook_tables: dict[int, Any]) -> bool:
    # `func` is the function of a `partial`.
    return any(
        getattr(getattr(hook, "func", hook), "__module__", None) not in OBSERVER_MODULES
        for table in hook_tables
        for hook in table.values()
    )


@cache
def _is_stock_forward(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a `forward` that one of `STOCK_PACKAGES` defined."""
    # `functools.wraps` copies a function's `__module__`, but not its globals.
    return all(
        getattr(layer, "__globals__", {}).get("__name__", "").partition(".")[0] in STOCK_PACKAGES
        for layer in (function, inspect.unwrap(function))
    )


def _is_fusable_adapter(module: Any) -> bool:
    """Return whether `module` is a fusable LoRA wrapper whose parts are unchanged."""
    if not (lora.is_lora_linear(module) and lora.is_fusable(module)):
        return False
    linear_modules = (module.base_layer, *module.lora_A.values(), *module.lora_B.values())
    return all(type(part) is nn.Linear for part in linear_modules) and not any(
        map(find_interception, (module, *linear_modules, *module.lora_dropout.values()))
    )


def _get_path(model: nn.Module, submodule: nn.Module) -> str:
    return next(name for name, module in model.named_modules() if module is submodule)
