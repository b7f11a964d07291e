"""Checks for optional dependencies (extras), and installs them into the running interpreter.

This module imports only the standard library, so that it works in a clone with nothing installed.
"""

import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from maltu.errors import MaltuError, Translatable, require

Extra = Literal["export", "morphemes", "serve", "vectors"]

# The importable modules that each extra provides.
EXTRA_MODULES: dict[Extra, tuple[str, ...]] = {
    "export": ("onnxruntime", "onnx", "onnxscript"),
    "morphemes": ("kiwipiepy",),
    "serve": ("fastapi", "prometheus_client", "uvicorn"),
    "vectors": ("gensim",),
}
PYTHON_VERSION = f"Python {sys.version_info.major}.{sys.version_info.minor}"
# The release that `_patch_gensim_source` applies to.
GENSIM_REQUIREMENT = "gensim==4.4.0"


def describe_missing_extra(extra: Extra, *modules: str) -> str | None:
    """Return installation instructions if a module is missing, otherwise None.

    Args:
        extra: The extra that provides the modules.
        modules: The modules to check. By default, all those of `extra`.
    """
    missing_modules = [name for name in modules or EXTRA_MODULES[extra] if not find_spec(name)]
    if not missing_modules:
        return None
    command = f"{_format_install_command()} {extra}"
    return Translatable(
        "{module} is not installed; install it with: {command}",
        module=missing_modules[0],
        command=command,
    )


def require_extra(extra: Extra, *modules: str) -> None:
    """Raise `MaltuError` unless `modules`, by default all those of `extra`, are installed."""
    message = describe_missing_extra(extra, *modules)
    if message:
        raise MaltuError(message)


def require_full_install(feature: str, alternative: str = "") -> None:
    """Raise `MaltuError` if torch, which `feature` needs, is missing, as in the inference install.

    `alternative` is another remedy, which the message offers first.
    """
    require(
        find_spec("torch"),
        f"{feature} needs Maltu's full install, and torch is not installed here; {alternative}"
        f"add the training libraries with: {_format_install_command()}",
    )


def _format_install_command() -> str:
    """Return the `install` command for the running interpreter."""
    executable = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"{executable} -m maltu_cli install"


def install_extras(*extras: Extra) -> None:
    """Install the dependencies of Maltu and of these extras, keeping compatible versions.

    Args:
        extras: Any of export, morphemes, serve and vectors.
    """
    for extra in extras:
        require(
            extra in EXTRA_MODULES,
            f"there is no extra {extra!r}; there are {', '.join(EXTRA_MODULES)}",
        )
    if not find_spec("pip"):
        subprocess.run([sys.executable, "-m", "ensurepip"], capture_output=True, check=False)
    project = _read_project_metadata()
    # The inference install stays without torch if it only gains a tokenizer or the server.
    is_inference_install = find_spec("onnxruntime") and not find_spec("torch")
    if not (is_inference_install and extras and set(extras) <= {"morphemes", "serve"}):
        message = "pip could not install Maltu's libraries"
        _run_pip("install", *project["dependencies"], error_message=message)
    for extra in extras:
        _install_extra(extra, project["optional-dependencies"][extra])


def _install_extra(extra: Extra, requirements: list[str]) -> None:
    """Install the `requirements` of `extra` from wheels. Only gensim falls back to its source."""
    # An environment marker only records which Python lacked a wheel, which may exist by now.
    requirements = [requirement.partition(";")[0] for requirement in requirements]
    only_binary = f"--only-binary={','.join(EXTRA_MODULES[extra])}"
    try:
        _run_pip(
            "install", only_binary, *requirements, error_message=f"pip could not install {extra}"
        )
    except MaltuError as error:
        if extra != "vectors":
            raise MaltuError(
                f"{error}. Unless pip is offline, that library has no build for {PYTHON_VERSION} on"
                " this system; Maltu is tested with every extra on Python 3.14"
            ) from error
        _install_gensim_from_source()


def _read_project_metadata() -> dict[str, Any]:
    """Read pyproject.toml, which is inside this package in a wheel and beside it in a clone."""
    package_directory = Path(__file__).parent
    path = package_directory / "pyproject.toml"
    if not path.is_file():
        path = package_directory.parent / "pyproject.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))["project"]


def _install_gensim_from_source() -> None:
    print(
        f"gensim has no wheel for {PYTHON_VERSION}. Building it takes a minute or two.",
        file=sys.stderr,
    )
    with tempfile.TemporaryDirectory() as build_directory:
        options = ["--no-deps", "--no-binary=gensim", f"--dest={build_directory}"]
        _run_pip(
            "download",
            *options,
            GENSIM_REQUIREMENT,
            error_message="pip could not fetch gensim's source",
        )
        with tarfile.open(next(Path(build_directory).glob("*.tar.gz"))) as archive:
            archive.extractall(build_directory, filter="data")
        source_directory = next(Path(build_directory).glob("*/setup.py")).parent
        _patch_gensim_source(source_directory)
        message = "building gensim needs a C and C++ compiler and Python's headers, and it failed"
        _run_pip("install", str(source_directory), error_message=message)


def _patch_gensim_source(source_directory: Path) -> None:
    """Make the source distribution of `GENSIM_REQUIREMENT` build on a newer Python."""
    # The generated C is too old for this Python. Without it, the build runs Cython again.
    for cython_file in source_directory.rglob("*.pyx"):
        for suffix in (".c", ".cpp"):
            cython_file.with_suffix(suffix).unlink(missing_ok=True)
    # fastss is shipped without its Cython source. Only gensim's Levenshtein index uses it.
    for name, pattern in (("setup.py", "fastss"), ("gensim/similarities/__init__.py", "Levensh")):
        path = source_directory / name
        patched_source = re.sub(rf".*{pattern}.*\n", "", path.read_text(encoding="utf-8"))
        path.write_text(patched_source, encoding="utf-8")


def _run_pip(*arguments: str, error_message: str) -> None:
    """Run pip. If it fails, raise `error_message` with the last error that pip printed."""
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        lines = result.stderr.strip().splitlines() or ["no reason given"]
        error_lines = [line.strip() for line in lines if "error:" in line.lower()]
        raise MaltuError(f"{error_message} ({(error_lines or lines)[-1]})")
