"""The `classify` command: label sentences, files or standard input."""

import json
import os
import shlex
import sys

from maltu.errors import MaltuError
from maltu.models.directory import DEFAULT_BUILTIN_MODEL, is_builtin_name
from maltu.models.labelling import STANDARD_INPUT, ClassifiedFile, classify
from maltu.outputs import replace_unprintable
from maltu_cli.signatures import bind_arguments, get_json_flag


def main(arguments: list[str]) -> None:
    """Run `classify` with the command-line `arguments`; print the predictions or the file name."""
    run_classify, is_json = bind_arguments("classify", arguments, classify, get_json_flag)
    model, *texts = run_classify.args
    if "input" not in run_classify.keywords and _is_sentence(model):
        builtin_model = next(filter(is_builtin_name, texts), DEFAULT_BUILTIN_MODEL)
        other_arguments = [argument for argument in arguments if argument != builtin_model]
        command = shlex.join(["maltu", "classify", builtin_model, *other_arguments])
        raise MaltuError(
            replace_unprintable(
                f"there is no model directory {model}; to use a built-in model, run: {command}"
            )
        )
    if not texts and sys.stdin and not sys.stdin.isatty():
        run_classify.keywords.setdefault("input", STANDARD_INPUT)
    if texts and all(os.path.exists(text) for text in texts):  # noqa: PTH110
        print(
            "The arguments are labelled as sentences; to read files, use --input.", file=sys.stderr
        )
    result = run_classify()
    if isinstance(result, ClassifiedFile):
        print(result)
        return
    for prediction in result:
        print(json.dumps(prediction.to_dict(), ensure_ascii=False) if is_json() else prediction)


def _is_sentence(model: str) -> bool:
    """Return whether the argument `model` does not exist, and is more like text than a path."""
    # Unlike `Path`, `os.path` does not raise for a sentence that is too long for a file name.
    if is_builtin_name(model) or os.path.exists(os.path.expanduser(model)):  # noqa: PTH110, PTH111
        return False
    return " " in model or not (model.isascii() or os.sep in model)
