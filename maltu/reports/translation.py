"""Localisation of pages. `korean.yaml` maps each English format string to its Korean one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from maltu.errors import Advice, Message, Translatable
from maltu.files import read_yaml

LANGUAGE_NAMES = {"en": "English", "ko": "한국어"}
_active_language = ContextVar("language", default="en")


class _StoredMessage(str):
    """English text that was read from a file, with its `korean` translation."""

    korean: str


def translate_text(english: str, /, **values: Any) -> str:
    """Translate the format string `english` into the active language, and format it with `values`.

    A string without a translation stays in English.
    """
    format_string = english
    if _active_language.get() == "ko":
        format_string = load_korean_translations().get(english, english)
    return format_string.format(**values)


def translate_message(message: Any) -> Any:
    """Return `message` with each `Translatable` in it in the active language.

    Any other value, such as a user's text or a number, is returned unchanged.
    """
    if isinstance(message, Translatable):
        values = {name: translate_message(value) for name, value in message.values.items()}
        return translate_text(message.template, **values)
    if isinstance(message, _StoredMessage) and _active_language.get() == "ko":
        return message.korean
    if isinstance(message, Advice | Message):
        return "".join(str(translate_message(part)) for part in message.parts)
    return message


def collect_korean_texts(messages: Iterable[str]) -> dict[str, str]:
    """Return the Korean for each of `messages`, to store with them: JSON keeps no templates."""
    with use_language("ko"):
        return {message: translate_message(message) for message in messages}


def restore_message(english: str, korean_texts: Mapping[str, str]) -> str:
    """Make a stored message translatable again, with `korean_texts` from `collect_korean_texts`."""
    message = _StoredMessage(english)
    message.korean = korean_texts.get(english, english)
    return message


def get_configured_language() -> str | None:
    """Return the key of `LANGUAGE_NAMES` that `MALTU_LANGUAGE` starts with, if there is one."""
    language = os.environ.get("MALTU_LANGUAGE", "")[:2].lower()
    return language if language in LANGUAGE_NAMES else None


def get_default_language() -> str:
    """Return the language of `MALTU_LANGUAGE`, or else English."""
    return get_configured_language() or "en"


@contextmanager
def use_language(language: str) -> Iterator[None]:
    """Make `language`, a key of `LANGUAGE_NAMES`, the active language within the block."""
    token = _active_language.set(language)
    try:
        yield
    finally:
        _active_language.reset(token)


@cache
def load_korean_translations() -> dict[str, str]:
    """Return the Korean format string for each English one."""
    return read_yaml(Path(__file__).with_name("korean.yaml"))
