"""Guards for the output of commands: no unrequested overwriting, and no control characters."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

from maltu.errors import MaltuError, require
from maltu.files import lock_output_file, write_atomically

# A run, a study or a sweep writes one of these first. Under `fit`, folds start before their run.
_OUTPUT_DIRECTORY_MARKERS = (".lock", "run.json", "folds/0/.lock", ".study.lock", "study.json")


def lock_outputs[**P, R](*parameter_names: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that locks a command's output paths for as long as the command runs.

    Without the lock, two concurrent calls would both find a path unused, and the later one would
    overwrite the result of the other.

    Args:
        parameter_names: The command's keyword-only parameters that hold an output path or None.
    """

    def decorate_command(command: Callable[P, R]) -> Callable[P, R]:
        @wraps(command)
        def run_with_locks(*args: P.args, **kwargs: P.kwargs) -> R:
            locked_paths = set()
            with ExitStack() as stack:
                for name in parameter_names:
                    if not kwargs.get(name):
                        continue
                    path = Path(str(kwargs[name])).expanduser()
                    # The command itself reports two flags that name the same path.
                    if path.resolve() not in locked_paths:
                        locked_paths.add(path.resolve())
                        stack.enter_context(lock_output_file(path, f"--{name}"))
                return command(*args, **kwargs)

        return run_with_locks

    return decorate_command


def is_output_directory(path: Path) -> bool:
    """Return whether a run, a study or a sweep has started in the directory `path`."""
    return any((path / name).is_file() for name in _OUTPUT_DIRECTORY_MARKERS)


def require_new_path(path: str | Path, flag: str, overwrite: bool | None = None) -> Path:
    """Return `path` with `~` expanded. If it exists, raise a `MaltuError` that names `flag`.

    `overwrite` is None for a command without `--overwrite`. If true, `path` may be a file.
    """
    path = Path(path).expanduser()
    if os.path.lexists(path) and not (overwrite and path.is_file()):
        advice = ", or add --overwrite" if overwrite is False and path.is_file() else ""
        raise MaltuError(f"{path} already exists; choose another {flag}{advice}")
    return path


def require_not_input(
    outputs: Iterable[Path | None], inputs: Iterable[Any], model_directory: Path
) -> None:
    """Raise `MaltuError` if writing one of `outputs` would replace what the command reads.

    Args:
        outputs: The paths to write; None for one that was not requested.
        inputs: Paths or open files, which are compared by inode. Other values are ignored.
        model_directory: The model, none of whose files may be replaced.
    """
    input_stats = []
    for source in inputs:
        with suppress(OSError, AttributeError):
            is_path = isinstance(source, str | Path)
            path_or_descriptor = Path(source).expanduser() if is_path else source.fileno()
            input_stats.append(os.stat(path_or_descriptor))  # noqa: PTH116
    for output in outputs:
        if output and output.exists():
            is_input = any(os.path.samestat(stat, output.stat()) for stat in input_stats)
            require(not is_input, f"{output} is the input; choose another path to write")
            require(
                not output.parent.resolve().is_relative_to(model_directory.resolve()),
                f"{output} is a file of the model; choose another path to write",
            )


def require_new_table_and_report(
    table: str | Path | None, flag: str, report: str | Path | None, overwrite: bool | None = None
) -> tuple[Path | None, Path | None]:
    """Validate a command's two optional output paths before it starts its work.

    Args:
        table: The output table, which must not exist and must have a writable format.
        flag: The command-line flag that sets `table`, for error messages.
        report: The value of `--report`, which must not exist and must differ from `table`.
        overwrite: The value of `--overwrite`, as in `require_new_path`.

    Returns:
        The paths of the table and of the report, each None if it was not requested.
    """
    from maltu.tables import check_writable

    report_path = require_new_path(report, "--report", overwrite) if report else None
    table_path = require_new_path(table, flag, overwrite) if table else None
    if table_path:
        check_writable(table_path)
        is_same_file = report_path and report_path.resolve() == table_path.resolve()
        require(not is_same_file, f"--report and {flag} name the same file")
    return table_path, report_path


def require_empty_directory(path: str | Path) -> Path:
    """Return `path` if it is an empty directory or does not exist. Otherwise raise `MaltuError`."""
    path = Path(path).expanduser()
    if path.is_dir() and not any(path.iterdir()):
        return path
    return require_new_path(path, "--output_dir")


@contextmanager
def create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary path, and on success rename it to the empty or missing `directory`."""
    directory = directory.resolve()
    with write_atomically(directory) as temporary_path:
        yield temporary_path
        if directory.exists():
            directory.rmdir()  # Windows cannot rename onto a directory, even an empty one.


def replace_unprintable(text: str) -> str:
    """Replace unprintable characters in `text` by spaces, so that a terminal can show it safely."""
    return "".join(character if character.isprintable() else " " for character in text)
