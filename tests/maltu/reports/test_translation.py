"""`korean.yaml` translates every report string, and has no unused entries."""

import ast
import json
import pickle
import re
from string import Formatter

import pytest

from datamodules.drop_reasons import DropCause, DropReason
from maltu.errors import Advice, Flag, Message, Translatable, render_message
from maltu.reports.translation import (
    collect_korean_texts,
    load_korean_translations,
    restore_message,
    translate_message,
    use_language,
)
from tests.helpers.runs import ROOT


def extract_literals(*nodes):
    """Yield the string literals among `nodes`, including both branches of a conditional."""
    for node in nodes:
        if isinstance(node, ast.IfExp):
            yield from extract_literals(node.body, node.orelse)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def extract_translated_strings(scope):
    """Yield the literals that `scope` translates, either directly or through a variable."""
    arguments = []
    for node in ast.walk(scope):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if node.func.id in ("translate_text", "Translatable"):
                arguments += node.args[:1]
            elif node.func.id == "translate_columns":
                arguments += node.args[1:]
    yield from extract_literals(*arguments)
    variable_names = {argument.id for argument in arguments if isinstance(argument, ast.Name)}
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets) in variable_names:
            yield from extract_literals(node.value)


def extract_format_fields(format_string):
    """Return the (name, format specification) of each replacement field."""
    return {(name, spec) for _, name, spec, _ in Formatter().parse(format_string) if name}


@pytest.mark.slow
def test_translations_cover_exactly_the_strings_in_use():
    template_paths = ROOT.glob("maltu/*/pages/*.html")
    templates = "".join(path.read_text("utf-8") for path in template_paths)
    translated_strings = set(re.findall(r'translate_text\("([^"]+)"', templates))
    all_literals = set(re.findall(r'"([^"]+)"[,}]', templates))
    for package in ("maltu", "datamodules", "lightning_modules", "maltu_train"):
        for path in (ROOT / package).rglob("*.py"):
            module = ast.parse(path.read_bytes())
            all_literals.update(extract_literals(*ast.walk(module)))
            for statement in module.body:
                translated_strings.update(extract_translated_strings(statement))

    translation_keys = load_korean_translations().keys()
    translated_strings |= {cause.value for cause in DropCause} - {"{detail}"}
    assert len(translated_strings) > 100
    assert not translated_strings - {""} - translation_keys
    assert not translation_keys - translated_strings - all_literals


def test_translations_have_the_same_format_fields():
    for english, korean in load_korean_translations().items():
        assert extract_format_fields(english) == extract_format_fields(korean), english


def test_note_stays_translatable_under_other_flags_and_in_json():
    advice = Translatable("Give your own data with {flag}.", flag=Flag("data.train"))
    reason = DropReason(DropCause.TRAINED_ON_BY_MODEL, "test", detail="{label}")
    note = pickle.loads(pickle.dumps(Message(str(reason), Advice(". ", advice))))
    rendered = render_message(note, {"data.train": "train"})
    assert rendered == "test row that {label} was trained on. Give your own data with --train."
    stored_note, korean_texts = json.loads(json.dumps([rendered, collect_korean_texts([rendered])]))
    with use_language("ko"):
        assert translate_message(render_message(note, {})) == "{label} 모델이 학습한 테스트 행"
        assert "--train 옵션" in translate_message(restore_message(stored_note, korean_texts))
