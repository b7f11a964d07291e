"""The `export` command: convert a trained model to ONNX."""

from functools import partial
from pathlib import Path

from maltu.export.folder import export
from maltu.extras import require_full_install
from maltu_cli.signatures import bind_arguments


def main(arguments: list[str]) -> None:
    """Run `export` with the command-line `arguments`; print its agreement with the model."""
    run_export, is_cascade = bind_arguments("export", arguments, export, _get_cascade_flag)
    if is_cascade():
        require_full_install("--cascade")
        # It imports the training libraries, which a plain export does not need.
        from maltu_train.cascade_export import export_cascade

        run_export = partial(export_cascade, *run_export.args, **run_export.keywords)
    agreement = run_export()
    output_directory = Path(run_export.keywords["output_dir"]).expanduser()
    print(f"{agreement}\nExport: {output_directory}")


def _get_cascade_flag(*, cascade: bool = False) -> bool:
    """Return the value of `--cascade`.

    Args:
        cascade: Put the run's TF-IDF baseline in front of its network, which then reads only the
            uncertain texts.
    """
    return cascade
