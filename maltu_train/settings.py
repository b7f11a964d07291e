"""The settings of a run as plain mappings, nested or flat."""

from typing import Any

# Either nested, as in a config file, or flat, with flag names such as `model.encoder` as keys.
Settings = dict[str, Any]

# LightningCLI's optional sections, which replace a module's own optimiser settings.
OPTIMIZATION_SECTIONS = ("optimizer", "lr_scheduler")
# The sections that name a class by `class_path`, and its arguments by `init_args`.
CLASS_SECTIONS = ("model", "data", *OPTIMIZATION_SECTIONS)


def flatten_settings(settings: Settings) -> Settings:
    """Return `settings` as a sorted, flat mapping by flag name.

    The keys in `CLASS_SECTIONS` hold the class paths.
    """
    flags = {}
    for key, value in settings.items():
        name = str(key).removeprefix("--").replace(".init_args", "")
        if name not in (*CLASS_SECTIONS, "trainer") or not isinstance(value, dict):
            flags[name] = value
            continue
        arguments = {**value, **value.get("init_args", {}), **value.get("dict_kwargs", {})}
        for argument in arguments.keys() - {"init_args", "dict_kwargs"}:
            flag = name if argument == "class_path" else f"{name}.{argument}"
            flags[flag] = arguments[argument]
    return dict(sorted(flags.items()))


def get_learning_rate_flag(flags: Settings) -> str:
    """Return the flag that sets the peak learning rate of a run with `flags`."""
    overriding_flags = ("lr_scheduler.max_lr", "optimizer.lr")
    return next((flag for flag in overriding_flags if flag in flags), "model.learning_rate")
