"""The `fit`, `validate`, `test` and `predict` commands, which take LightningCLI's flags."""

import argparse
import json
from functools import partial

from lightning.pytorch.utilities import rank_zero_only

from maltu_cli.output import format_run_result, redirect_stdout_to_stderr
from maltu_cli.signatures import CommandParser
from maltu_train.runs.parser import load_config
from maltu_train.runs.scoring import CheckpointEvaluator
from maltu_train.runs.training import execute_run


def main(command: str, arguments: list[str]) -> None:
    """Run the Lightning `command` with the command-line `arguments`, and print its result."""
    # In distributed training, every rank runs this function.
    print_on_rank_zero = rank_zero_only(print)
    # LightningCLI does not have these options, so they are removed from the arguments first.
    parser = CommandParser(
        f"maltu {command}", argparse.SUPPRESS, add_help=False, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", help="Print only JSON on standard output.")
    if command == "predict":
        output_help = "The table to write; by default, predictions.csv in the run."
        parser.add_argument("--output", metavar="FILE", help=output_help)
    options, arguments = parser.parse_known_args(arguments)
    if "-h" in arguments or "--help" in arguments:
        print(parser.format_help())
    config = load_config(arguments=arguments, command=command)
    if command == "fit":
        print_on_rank_zero(format_run_result(partial(execute_run, config), options.json))
        return
    with redirect_stdout_to_stderr():
        evaluator = CheckpointEvaluator(config)
        if command == "predict":
            output_path, row_count = evaluator.predict(options.output)
            result = {"rows": row_count, "output": str(output_path)}
        else:
            result = evaluator.score("test" if command == "test" else "validation")
    if command == "predict" and not options.json:
        print_on_rank_zero(f"{row_count:,} rows: {output_path}")
    else:
        print_on_rank_zero(json.dumps(result, ensure_ascii=False, indent=2))
