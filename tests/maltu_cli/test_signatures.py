"""Flags, help and usage errors, which are generated from the commands' functions."""

from collections.abc import Collection, Sequence

import pytest

from maltu_cli.signatures import bind_arguments


@pytest.mark.parametrize(
    ("command", "expected_phrases"),
    [
        ("classify", ["--min_confidence", "--json", "--text_column", "standard input"]),
        ("evaluate", ["--fail_if_worse", "they have its columns"]),
        ("export", ["--int8", "by default, the sample"]),
        ("serve", ["Texts in a request. (default: 256)"]),
        ("inspect", ["(default: 128)"]),
        ("corpus", ["list", "Download named corpora"]),
        ("corpus build", ["7.3%", "{5,10}"]),
        ("corpus select", ["--like_text_column"]),
        ("vectors train", ["--window", "sentencepiece"]),
        ("vectors neighbours", ["--count"]),
    ],
)
def test_help_is_generated_from_docstrings(cli, command, expected_phrases):
    result = cli(*command.split(), "--help")
    assert result.code == 0
    help_text = " ".join(result.out.split())
    for phrase in expected_phrases:
        assert phrase in help_text
    assert "--on_ready" not in help_text
    assert "--flag_prefix" not in help_text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect a --max_length many", "--max_length takes a whole number, not 'many'"),
        ("inspect a --header maybe", "--header takes true or false, not 'maybe'"),
        ("classify a b --min_confidence high", "--min_confidence takes a number, not 'high'"),
        ("corpus build a --output_dir b --scale 7", "--scale: invalid choice"),
        ("classify --input a", "required: model (A model or run directory"),
        ("export a", "required: --output_dir"),
        ("serve a --prot 1", "--prot"),
        ("corpus", "list,fetch,build,select"),
        ("vectors nearest", "neighbours"),
    ],
)
def test_usage_error_is_reported_in_one_line(cli, command, message):
    result = cli(*command.split())
    assert result.code == 2
    assert result.refused(message)
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    "command", ["m --files a b --by c", "--files a b m --by c", "--by c --files a --files b m"]
)
def test_required_positional_may_follow_a_list_flag(command):
    def get_arguments(model: str, *, by: Collection[str] = (), files: Sequence[str] = ()):
        return model, by, files

    [run_command] = bind_arguments("test", command.split(), get_arguments)
    assert run_command() == ("m", ["c"], ["a", "b"])
