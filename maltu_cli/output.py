"""Formats the result of a training command as text or as JSON."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

STDOUT_DESCRIPTOR, STDERR_DESCRIPTOR = 1, 2


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Send the standard output of Python code, native libraries and subprocesses to stderr."""
    sys.stdout.flush()
    original_descriptor = os.dup(STDOUT_DESCRIPTOR)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original_descriptor, STDOUT_DESCRIPTOR)
        os.close(original_descriptor)


def format_run_result(run_training: Callable[[], Any], is_json: bool) -> str:
    """Call `run_training`, and return its `RunResult` as a summary or, if `is_json`, as JSON.

    With JSON, whatever the training prints goes to stderr.
    """
    with redirect_stdout_to_stderr() if is_json else nullcontext():
        result = run_training()
    return json.dumps(result.to_dict(), ensure_ascii=False, indent=2) if is_json else str(result)
