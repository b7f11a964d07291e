"""Renders the stages' errors and notes, which name the flags of `fit`, with those of `auto`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from maltu.errors import MaltuError, Translatable, render_message
from maltu_train.automl.config import FLAG_BY_FIELD, READ_OPTION_NAMES

logger = logging.getLogger("maltu")

# `auto`'s name for each flag of `fit` that it has. `data.train` is its positional argument.
AUTO_FLAG_NAMES = {
    flag: flag.rpartition(".")[2]
    for flag in [
        *FLAG_BY_FIELD.values(),
        *(f"data.{name}" for name in READ_OPTION_NAMES),
        "data.folds",
        "config",
        "output_dir",
    ]
    if flag != "data.train"
}


def render_for_auto(message: str) -> str:
    """Return `message` with `auto`'s flags, and without advice about flags that `auto` lacks."""
    return render_message(message, AUTO_FLAG_NAMES)


@contextmanager
def translate_error_flags() -> Iterator[None]:
    """Raise any `MaltuError` again with its message passed through `render_for_auto`."""
    try:
        yield
    except MaltuError as error:
        raise MaltuError(render_for_auto(error.message)) from error


@contextmanager
def handle_stage_failure(
    stage_name: str, is_required: bool, on_failure: Callable[[str], None]
) -> Iterator[None]:
    """Log the start of a stage, and let the run continue with the other stages if it fails.

    Args:
        stage_name: The stage's name.
        is_required: Let the stage's `MaltuError` propagate.
        on_failure: Receives a note that describes the error of a stage that is not required.
    """
    logger.info("\nStage: %s", stage_name)
    try:
        yield
    except MaltuError as error:
        if is_required:
            raise
        cause = render_for_auto(error.message)
        note = Translatable("The stage {name} failed: {cause}.", name=stage_name, cause=cause)
        on_failure(note)
        logger.warning(note)
