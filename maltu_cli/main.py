"""Command dispatch. A command's module is imported only when it runs, to keep start-up fast."""

import atexit
import gc
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from maltu import MaltuError, __version__
from maltu.extras import require_full_install

# One-line help by command name. These commands take LightningCLI's flags.
LIGHTNING_COMMANDS = {
    "fit": "Adapt an encoder or train a classifier from a config",
    "validate": "Score a checkpoint on its validation split",
    "test": "Score a checkpoint on its test split",
    "predict": "Label a split or a file from a checkpoint",
}
# Each of these has a module of the same name in `maltu_cli.commands`.
COMMANDS = {
    "auto": "Train the best classifier within a time budget, from labelled rows or label names",
    "review": "Find the labels of a file that are most likely wrong",
    "classify": "Label sentences or files with a trained model",
    "summarise": "Estimate each label's share of a file, by group and over time",
    "evaluate": "Score a trained model on a labelled file",
    "export": "Convert a trained model to ONNX, which runs without torch",
    "serve": "Serve a model over HTTP, with a demo page",
    "study": "Compare models, corpora and label budgets over seeds, in one report",
    "sweep": "Run a W&B sweep file locally, without an account",
    "inspect": "Show how a file is read",
    "corpus": "List or fetch named corpora, build a review corpus, or select text by style",
    "vectors": "Train FastText vectors, or show a word's nearest neighbours",
    "install": "Install an optional extra: export, morphemes, serve or vectors",
}
# The commands that run with only the libraries of requirements-inference.txt.
INFERENCE_COMMANDS = ("classify", "summarise", "serve", "evaluate", "inspect", "install")
LIBRARY_ENVIRONMENT_DEFAULTS = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command.

    Args:
        arguments: The command's name and its arguments. If None, they come from `sys.argv`, and
            this function also configures the process: garbage collection, signals and exit.
    """
    if arguments is not None:
        return _run_command(*(arguments or ["--help"]))
    # Collecting garbage among the objects of torch and transformers takes seconds, both at
    # start-up (avoided by this threshold) and at interpreter shutdown (by `_exit_immediately`).
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    _install_signal_handlers()
    exit_code = 1
    # Handlers run in reverse order of registration, so this runs after every library's clean-up.
    atexit.register(lambda: _exit_immediately(exit_code))
    try:
        main(sys.argv[1:])
        exit_code = 0
    except SystemExit as error:
        exit_code = error.code if isinstance(error.code, int) else int(error.code is not None)
        raise


def _install_signal_handlers() -> None:
    """Turn SIGTERM, SIGHUP and SIGUSR1 into SystemExit, so that cleanup code runs."""
    for name in ("SIGTERM", "SIGHUP", "SIGUSR1"):
        signal_number = getattr(signal, name, signal.SIGTERM)  # Windows has only SIGTERM.
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, lambda number, _frame: sys.exit(128 + number))


def _exit_immediately(exit_code: int) -> None:
    """Flush the output, and end the process without the rest of interpreter shutdown."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        exit_code = exit_code or 1
    os._exit(exit_code)


def _run_command(command: str, *arguments: str) -> None:
    """Dispatch `command`, and convert expected errors to one line and an exit code."""
    _configure_output()
    try:
        if command in LIGHTNING_COMMANDS | COMMANDS and command not in INFERENCE_COMMANDS:
            require_full_install(f"`maltu {command}`")
        if command in ("-h", "--help"):
            print(_format_usage())
        elif command == "--version":
            print(f"maltu {__version__}")
        elif command in LIGHTNING_COMMANDS:
            importlib.import_module("maltu_cli.commands.lightning").main(command, list(arguments))
        elif command in COMMANDS:
            importlib.import_module(f"maltu_cli.commands.{command}").main(list(arguments))
        else:
            raise MaltuError(f"there is no command {command!r}; `maltu --help` lists them")
    except BrokenPipeError:
        # A consumer such as `head` closed the pipe. Redirect stdout so that the last flush works.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (MaltuError, OSError) as error:
        print(f"maltu: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _format_usage() -> str:
    descriptions = LIGHTNING_COMMANDS | COMMANDS
    return "\n".join(
        [
            "usage: maltu COMMAND [options]\n\nKorean emotion classification.\n\ncommands:",
            *(f"  {name:<11}{description}" for name, description in descriptions.items()),
            "\n`maltu COMMAND --help` shows a command's options.",
        ]
    )


def _configure_output() -> None:
    """Use UTF-8 on stdout and stderr, log to stderr, and reduce the libraries' logging."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("maltu")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    for name, value in LIBRARY_ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
