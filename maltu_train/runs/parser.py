"""Parses config files, a command line and Python values into a `RunConfig`, with LightningCLI."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from datamodules.base import TextDataModule
from datamodules.corpora.sources import to_source_list
from lightning_modules.base import TextModule
from maltu.errors import MaltuError, require
from maltu.files import read_yaml
from maltu_train import migrations
from maltu_train.runs.config import RunConfig, RunOptions, find_config
from maltu_train.runs.directory import RunDirectory
from maltu_train.runs.trainer import TRAINER_DEFAULTS, translate_lightning_errors
from maltu_train.settings import CLASS_SECTIONS, OPTIMIZATION_SECTIONS, Settings, flatten_settings

# A default argument of `StochasticWeightAveraging`, which the parser could otherwise not dump.
register_type(torch.device, deserializer_exceptions=(RuntimeError, TypeError))

# How error messages describe each type.
TYPE_DESCRIPTIONS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "list": "a list such as [a,b]",
    "tuple": "a list such as [a,b]",
    "NoneType": "null",
}


def load_config(
    configs: Sequence[str | Path] = (),
    settings: Settings | None = None,
    arguments: Sequence[str] = (),
    command: str = "fit",
) -> RunConfig:
    """Merge and validate a run's settings. Each source overrides those listed before it.

    Args:
        configs: Shipped or local config files, merged from left to right.
        arguments: A command line, which may name further configs with `--config`.
        settings: Nested or flat settings, which may hold frames and objects for the Trainer.
        command: The command's name, for `--help`.
    """
    overrides, objects = _partition_settings(settings or {})
    config_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    config_parser.add_argument("--config", "-c", action="append", default=[])
    for name in ("ckpt_path", *OPTIMIZATION_SECTIONS):
        config_parser.add_argument(f"--{name}")
    try:
        # Configs are extracted first, so that a flag overrides them even if it precedes them.
        options, flag_arguments = config_parser.parse_known_args(arguments)
        if options.ckpt_path:
            overrides.setdefault("ckpt_path", options.ckpt_path)
        layers = _read_config_layers([*configs, *options.config], overrides.get("ckpt_path"))
        # A class must precede its arguments, but a sweep passes its parameters in any order.
        for section in OPTIMIZATION_SECTIONS:
            class_argument = overrides.get(section) or getattr(options, section)
            if class_argument:
                flag_arguments.insert(0, f"--{section}={class_argument}")
        # A W&B agent formats a sweep's null as Python's None.
        flag_arguments = [
            re.sub(r"^(--[^=]+)=None$", r"\1=null", argument) for argument in flag_arguments
        ]
        with translate_lightning_errors():
            flags = RunCLI(command, layers, flag_arguments, overrides).get_flags()
    except argparse.ArgumentError as error:
        raise MaltuError(_summarise_parser_error(str(error))) from error
    require(flags.get("data"), "the config names no data; start from a shipped one")
    for flag, value in objects.items():
        require(flag in flags, f"there is no setting --{flag}")
        flags[flag] = to_source_list(value) if flag.startswith("data.") else value
    require(
        flags.get("data.folds") or not flags["fold_ensemble"], "--fold_ensemble needs --data.folds"
    )
    argument_names = dict.fromkeys(argument.partition("=")[0] for argument in flag_arguments)
    given_flags = map(flatten_settings, [*layers, argument_names, overrides])
    return RunConfig.from_flags(flags, frozenset(flags).difference(*given_flags))


class RunCLI(LightningCLI):
    """A LightningCLI that only parses, so that commands and Python calls instantiate alike.

    Args:
        command: The command's name, for `--help`.
        layers: The contents of the config files, in order.
        arguments: The command line without its `--config` options, which overrides `layers`.
        overrides: Flat settings that override both.
    """

    def __init__(
        self, command: str, layers: list[Settings], arguments: list[str], overrides: Settings
    ) -> None:
        self.layers = layers
        self.overrides = overrides
        super().__init__(
            TextModule,
            TextDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            args=arguments,
            run=False,
            seed_everything_default=42,
            trainer_defaults=TRAINER_DEFAULTS,
            parser_kwargs={"prog": f"maltu {command}", "exit_on_error": False},
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add the fields of `RunOptions` to `parser` as top-level flags."""
        parser.add_class_arguments(RunOptions)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Merge the layers, the command line `args` and the overrides into `self.config`."""
        first_layer = self.layers[0] if self.layers else self.overrides
        model_or_help_options = {"--model", "--help", "-h", "--model.help", "--data.help"}
        require(
            "model" in flatten_settings(first_layer)
            or model_or_help_options & {argument.partition("=")[0] for argument in args},
            "start with a whole config, such as --config finetune.yaml; overlays come after it",
        )
        config = None
        for layer in self.layers:
            config = parser.parse_object(layer, config, _skip_validation=True)
        if args:
            config = parser.parse_args(args, config, _skip_validation=True)
        self.config = parser.parse_object(nest_flags(self.overrides), config)
        seed = self.config.seed_everything
        require(0 <= seed < 2**32, f"--seed_everything must be from 0 to {2**32 - 1}")

    def instantiate_classes(self) -> None:
        """Do nothing: `training.execute_run` instantiates the classes."""

    def get_flags(self) -> Settings:
        """Return every parsed setting, defaults included, by flag name."""
        return flatten_settings(yaml.safe_load(self.parser.dump(self.config, skip_unset=False)))


def _read_config_layers(configs: list[str | Path], checkpoint_path: str | None) -> list[Settings]:
    """Read `configs`, preceded by the config of the run that contains `checkpoint_path`."""
    paths = [find_config(config) for config in configs]
    checkpoint_run = RunDirectory.from_checkpoint(checkpoint_path)
    if checkpoint_run:
        paths.insert(0, checkpoint_run.config)
    layers = [migrations.migrate_settings(read_yaml(path)) for path in paths]
    for path, layer in zip(paths, layers, strict=True):
        require(
            flatten_settings(layer).get("model") != "auto",
            f"use `maltu auto --config {path}` for this",
        )
        require("stages" not in layer, f"{path} is the recipe of `maltu auto FILE`; use that")
    if not paths:
        return layers
    run = RunDirectory(paths[0].parent)
    if run.config == paths[0] and run.is_started:
        # A run's own config.yaml refers to that run, wherever it has been moved.
        return [run.read_settings(), *layers[1:], {"output_dir": str(run.path)}]
    return layers


def nest_flags(flags: Settings) -> Settings:
    """Nest the `CLASS_SECTIONS` of flat `flags` under `class_path` and `init_args`."""
    settings: Settings = {}
    for flag, value in flags.items():
        section, _, name = flag.partition(".")
        if flag in CLASS_SECTIONS and value is not None:
            settings.setdefault(section, {})["class_path"] = value
        elif section in CLASS_SECTIONS and name:
            settings.setdefault(section, {}).setdefault("init_args", {})[name] = value
        else:
            settings[flag] = value
    return settings


def _partition_settings(settings: Settings) -> tuple[Settings, Settings]:
    """Flatten `settings`, and split them into JSON-compatible values and other objects."""
    json_values, objects = {}, {}
    for flag, value in flatten_settings(settings).items():
        converted = _convert_to_builtin(value)
        if _is_json_compatible(converted):
            json_values[flag] = converted
        else:
            require(
                flag.partition(".")[0] not in OPTIMIZATION_SECTIONS,
                f"--{flag} cannot be a {type(value).__name__} object: a run must be able to store "
                "it, so give a class or a function by its import path",
            )
            objects[flag] = converted
    return json_values, objects


def _convert_to_builtin(value: Any) -> Any:
    """Convert classes and paths to strings, and numpy values and pandas indexes to built-ins."""
    if isinstance(value, type):
        # The parser gives an optimiser its short path, and a run's identity must be the same.
        is_torch_optimizer = getattr(torch.optim, value.__name__, None) is value
        return f"{'torch.optim' if is_torch_optimizer else value.__module__}.{value.__qualname__}"
    if isinstance(value, list | tuple):
        return [_convert_to_builtin(item) for item in value]
    if isinstance(value, np.generic | np.ndarray) or type(value).__name__ == "Index":
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_json_compatible(value: Any) -> bool:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_json_compatible(item) for item in items)
    return isinstance(value, str | int | float | None)


def _summarise_parser_error(message: str) -> str:
    """Reduce jsonargparse's `message`, which can be a page about a Union's members, to one line.

    Its errors have no structured fields. An unrecognised message is kept, on one line.
    """
    keys = re.findall(r'Parser key "([^"]+)"', message)
    flag = f"--{'.'.join(keys)}"
    innermost_error = message.rpartition("Parser key")[2]
    unknown = re.search(r"Option '(.*)' is not acc|unrecognized arguments: --([^= ]*)", message)
    if unknown:
        name = ".".join([*keys, unknown[1] or unknown[2]])
        section = name.partition(".")[0]
        if section in OPTIMIZATION_SECTIONS:
            return f"--{name} needs --{section} CLASS, with a class that has that argument"
        return f"there is no setting --{name}"
    invalid_class = re.search(r"class_path (.*):\s+(.*)", innermost_error)
    if invalid_class:
        return f"{flag} cannot be {invalid_class[1]}: {invalid_class[2]}"
    expected_types = re.findall(
        r"Expected a (?:<class '(\w+)|typing.Literal\[(.*)\])", innermost_error
    )
    descriptions = [choices or TYPE_DESCRIPTIONS.get(name) for name, choices in expected_types]
    expected = " or ".join(dict.fromkeys(filter(None, descriptions)))
    actual = re.search(r"(?:Given|Got) value: (.*)", innermost_error)
    if actual and flag.removeprefix("--") in OPTIMIZATION_SECTIONS:
        return f"{flag} takes a class of torch.optim or an import path, not {actual[1]!r}"
    if expected and actual:
        return f"{flag} takes {expected}, not {actual[1]!r}"
    return " ".join(message.split())
