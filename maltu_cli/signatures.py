"""Builds a command's argparse parser from the signatures and docstrings of its functions.

- A positional parameter becomes a positional argument, and a keyword-only one becomes a flag.
- `**columns` or `**read_options` becomes a flag for each field of `ReadOptions`.
- A parameter whose default is a dataclass instance becomes a flag for each of its fields.
- A parameter called `arguments` receives all unrecognised flags.
- `settings`, the internal fields of `ReadOptions` and callbacks are only for Python callers.

This module imports only the standard library, because `install` runs before any dependency exists.
"""

import argparse
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import is_dataclass, replace
from functools import partial
from types import UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

PARAMETERS_WITHOUT_FLAGS = ("arguments", "settings")
# How error messages describe each type that a command-line value can be converted to.
TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
# An entry of a Google-style `Args:` section: the name, and the help with its continuation lines.
_DOCSTRING_ENTRY_PATTERN = re.compile(r"^    \**(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


class CommandParser(argparse.ArgumentParser):
    """An `ArgumentParser` that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        """Print `message` and exit with status 2."""
        message = re.sub(r"^argument (\S+): takes", r"\1 takes", message)
        self.exit(2, f"maltu: error: {message}; see `{self.prog} --help`\n")

    def parse_with_trailing_positional(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse `arguments`, of which a sole required positional may follow a list flag's values.

        In `--input FILE MODEL`, argparse alone would see two files and no model.
        """
        required = [action for action in self._actions if action.required]
        if len(required) != 1 or required[0].option_strings or required[0].nargs:
            return self.parse_intermixed_args(arguments)
        [positional] = required
        positional.required = False
        namespace = self.parse_intermixed_args(arguments)
        if positional.dest in namespace:
            return namespace
        for action in self._actions:
            values = getattr(namespace, action.dest, [])
            if action.nargs == "+" and len(values) > 1:
                setattr(namespace, positional.dest, values.pop())
                return namespace
        description = " ".join((positional.help or "").split()).partition(". ")[0].rstrip(".")
        self.error(f"the following arguments are required: {positional.dest} ({description})")


def bind_arguments(command: str, arguments: Sequence[str], *functions: Callable) -> list[partial]:
    """Parse a command line, and bind its values to the functions that declare them.

    Args:
        command: The command's name, for usage and error messages.
        arguments: The command-line arguments after that name.
        functions: Their parameters define the command's arguments. The first paragraph of the first
            one's docstring is the command's description.

    Returns:
        For each function, a `partial` that can be called without arguments.
    """
    description = _get_description(functions[0])
    parser = CommandParser(f"maltu {command}", description=description, allow_abbrev=False)
    flag_names_by_function = [_add_arguments(parser, function) for function in functions]
    if "arguments" in inspect.signature(functions[0]).parameters:
        namespace, unrecognised_arguments = parser.parse_known_args(arguments)
        namespace.arguments = unrecognised_arguments
    else:
        namespace = parser.parse_with_trailing_positional(arguments)
    return [
        _bind_values(function, flag_names, vars(namespace))
        for function, flag_names in zip(functions, flag_names_by_function, strict=True)
    ]


def parse_subcommand(command: str, arguments: Sequence[str], functions: dict[str, Callable]) -> str:
    """Return the first of `arguments` if it is a key of `functions`, the subcommands of `command`.

    Otherwise, print the help or a usage error, and exit.
    """
    parser = CommandParser(f"maltu {command}")
    subparsers = parser.add_subparsers(required=True)
    for name, function in functions.items():
        subparsers.add_parser(name, help=_get_description(function))
    parser.parse_args(arguments[:1])
    return arguments[0]


def get_json_flag(*, json: bool = False) -> bool:
    """Return the value of `--json`. Pass this function to `bind_arguments` to add that flag.

    Args:
        json: Print JSON.
    """
    return json


def _get_description(function: Callable) -> str:
    """Return the first paragraph of the docstring of `function`, as one line."""
    first_paragraph = (inspect.getdoc(function) or "").partition("\n\n")[0]
    return " ".join(first_paragraph.split())


def _add_arguments(
    parser: Any, function: Callable, hidden_names: Collection[str] = ()
) -> list[str]:
    """Add the parameters of `function`, except `hidden_names`, to `parser`.

    Returns:
        The names of those that it takes as keywords.
    """
    help_by_name = dict(_DOCSTRING_ENTRY_PATTERN.findall(inspect.getdoc(function) or ""))
    flag_names = []
    for name, parameter in inspect.signature(function).parameters.items():
        default = parameter.default
        if parameter.kind is parameter.VAR_KEYWORD and name in ("columns", "read_options"):
            from maltu.tables.options import INTERNAL_OPTION_NAMES, ReadOptions

            group = parser.add_argument_group("how to read a file")
            flag_names += _add_arguments(group, ReadOptions, INTERNAL_OPTION_NAMES)
            continue
        if is_dataclass(default):
            _add_arguments(parser, type(default))
            continue
        if name in hidden_names or _is_python_only(parameter):
            continue

        # These also accept a list, which the command line spells as a,b,c.
        annotation = str if name in ("label_column", "columns") else parameter.annotation
        options = _get_argparse_options(annotation, default)
        is_required = default is parameter.empty
        help_text = help_by_name.get(name, "").replace("%", "%%")
        if not is_required and default not in (None, False, ()):
            help_text += f" (default: {default})"
        argument_name = name
        if parameter.kind is parameter.VAR_POSITIONAL:
            options = {"nargs": "*", "type": options["type"]}
        elif parameter.kind is parameter.KEYWORD_ONLY or is_dataclass(function):
            flag_names.append(name)
            argument_name = f"--{name}"
            options["required"] = is_required
        elif not is_required:
            options["nargs"] = "*" if "nargs" in options else "?"
        parser.add_argument(argument_name, help=help_text, default=argparse.SUPPRESS, **options)
    return flag_names


def _is_python_only(parameter: inspect.Parameter) -> bool:
    """Return whether `parameter` has no command-line argument of its own."""
    return (
        parameter.name in PARAMETERS_WITHOUT_FLAGS
        or parameter.kind is parameter.VAR_KEYWORD
        or get_origin(parameter.annotation) is Callable
    )


def _bind_values(function: Callable, flag_names: list[str], values: dict[str, Any]) -> partial:
    """Bind the parsed `values` that belong to `function`. `flag_names` are passed as keywords."""
    positional = []
    keywords = {name: values[name] for name in flag_names if name in values}
    for name, parameter in inspect.signature(function).parameters.items():
        default = parameter.default
        if is_dataclass(default) and not isinstance(default, type):
            overrides = {field: values[field] for field in vars(default) if field in values}
            keywords[name] = replace(default, **overrides)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            positional += values.get(name, [])
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name not in flag_names:
            positional.append(values.get(name, default))
        elif name == "arguments":
            keywords[name] = values.get(name, [])
    return partial(function, *positional, **keywords)


def _get_argparse_options(annotation: Any, default: Any = None) -> dict[str, Any]:
    """Return the keyword arguments of `add_argument` for a parameter of the type `annotation`."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    for member in members:
        origin, type_arguments = get_origin(member), get_args(member)
        if origin in (list, Sequence):
            return _get_argparse_options(type_arguments[0]) | {"nargs": "+", "action": "extend"}
        if origin is Collection:
            # The flag takes one value, and may be repeated.
            return _get_argparse_options(type_arguments[0]) | {"action": "append"}
        if origin is Literal:
            return _get_argparse_options(type(type_arguments[0])) | {"choices": type_arguments}
    if bool in members and default is False:
        return {"action": "store_true"}
    value_type = next((member for member in members if member in TYPE_DESCRIPTIONS), str)
    return {"type": partial(_convert_value, value_type)}


def _convert_value(value_type: type, text: str) -> Any:
    """Convert the command-line `text` to `value_type`, or raise argparse's type error."""
    try:
        if value_type is bool:
            return {"true": True, "false": False}[text.lower()]
        return value_type(text)
    except (KeyError, ValueError):
        message = f"takes {TYPE_DESCRIPTIONS[value_type]}, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None
