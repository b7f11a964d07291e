"""The `auto` command: train the best classifier within a time budget."""

import re

from maltu_cli.output import format_run_result
from maltu_cli.signatures import bind_arguments, get_json_flag
from maltu_train.automl.run import auto


def main(arguments: list[str]) -> None:
    """Run `auto` with the command-line `arguments`, and print the run's summary."""
    # `fit` calls the seed `--seed_everything`, so `auto` accepts that spelling too.
    arguments = [re.sub(r"^--seed_everything\b", "--seed", argument) for argument in arguments]
    run_auto, is_json = bind_arguments("auto", arguments, auto, get_json_flag)
    print(format_run_result(run_auto, is_json()))
