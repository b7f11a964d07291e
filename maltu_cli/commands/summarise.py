"""The `summarise` command: label prevalence in a file, by group and over time."""

import json
import pathlib
import sys

from maltu.prevalence.run import summarise
from maltu.reports.translation import get_default_language, use_language
from maltu_cli.signatures import bind_arguments, get_json_flag


def main(arguments: list[str]) -> None:
    """Run `summarise` with the command-line `arguments`, and print the estimates."""
    arguments = _expand_second_group_column(arguments)
    run_summarise, is_json = bind_arguments("summarise", arguments, summarise, get_json_flag)
    summary = run_summarise()
    if is_json():
        with use_language(get_default_language()):
            sys.stderr.writelines(f"{note}\n" for note in summary.list_notes())
        print(json.dumps(summary.to_dict(), ensure_ascii=False))
    else:
        print(summary)


def _expand_second_group_column(arguments: list[str]) -> list[str]:
    """Rewrite `MODEL FILE --by A B` as `MODEL FILE --by A --by B`, unless B is a path.

    With `nargs="+"`, argparse would also take the files in `MODEL --by A FILE` for columns.
    """
    for index in range(2, len(arguments) - 2):
        word = arguments[index + 2]
        if (
            arguments[index] == "--by"
            and not word.startswith("-")
            and not pathlib.Path(word).exists()
        ):
            return [*arguments[: index + 2], "--by", *arguments[index + 2 :]]
    return arguments
