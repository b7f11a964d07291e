"""The error that users are meant to see, and messages that keep their flags and templates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flag:
    """A flag in a `Message`. `name` is its spelling under `fit`, such as `data.train`."""

    name: str

    def __str__(self) -> str:
        return f"--{self.name}"


class Advice:
    """A part of a `Message` that applies only to commands which have all the flags in `parts`."""

    def __init__(self, *parts: str | Flag) -> None:
        self.parts = parts

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def list_flags(self) -> list[Flag]:
        """Return the flags that are parts of this advice, or values of a `Translatable` part."""
        values = [
            value
            for part in self.parts
            for value in (part.values.values() if isinstance(part, Translatable) else [part])
        ]
        return [value for value in values if isinstance(value, Flag)]


class Message(str):
    """Text as `fit` prints it, which keeps its parts so that another command can render it.

    For example: `Message("out of memory", Advice("; lower ", Flag("data.batch_size")))`.
    A part may itself be a `Message`. Formatting one into an f-string discards its parts.
    """

    parts: tuple[str | Flag | Advice, ...]

    def __new__(cls, *parts: str | Flag | Advice) -> "Message":
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


class Translatable(str):
    """English text that keeps its `template` and `values`, so that a page can translate it later.

    For example: `Translatable("Skipped {count:,} rows.", count=3)`. The template is a key of
    `maltu/reports/korean.yaml`. A value may be a `Flag`, a `Message` or a `Translatable`.
    """

    template: str
    values: dict[str, Any]

    def __new__(cls, template: str, /, **values: Any) -> "Translatable":
        text = super().__new__(cls, template.format(**values))
        text.template = template
        text.values = values
        return text

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, Any]]:
        return (self.template,), self.values


def join_messages(separator: str, messages: Iterable[str]) -> Message:
    """Like `separator.join(messages)`, but keep each of `messages` as a part."""
    return Message(*[part for message in messages for part in (separator, message)][1:])


def render_message(message: Any, flag_names: Mapping[str, str]) -> Any:
    """Return `message` with the flags of a command other than `fit`. It stays translatable.

    Args:
        message: A `Message`, a `Translatable` or one of their parts. Plain text is unchanged.
        flag_names: The command's name for each flag of `fit` that it has, such as
            `{"data.test": "test"}`. `Advice` about any other flag is omitted.
    """
    if isinstance(message, Flag):
        if message.name in flag_names:
            return f"--{flag_names[message.name]}"
        return f"the {message.name.rpartition('.')[2]}"
    if isinstance(message, Advice) and any(
        flag.name not in flag_names for flag in message.list_flags()
    ):
        return ""
    if isinstance(message, Advice | Message):
        return Message(*(render_message(part, flag_names) for part in message.parts))
    if isinstance(message, Translatable):
        values = {name: render_message(value, flag_names) for name, value in message.values.items()}
        return Translatable(message.template, **values)
    return message


class MaltuError(Exception):
    """Bad input or settings. The message is one line that names the cause and the remedy."""

    @property
    def message(self) -> str:
        """The text that the error was raised with, which may be a `Message`."""
        return self.args[0]


def require(condition: object, message: str) -> None:
    """Raise `MaltuError(message)` unless `condition` is true."""
    if not condition:
        raise MaltuError(message)
