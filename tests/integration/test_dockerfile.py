"""Executes each target of the Dockerfile without Docker, in a virtual environment."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from maltu import Classifier
from maltu.export.folder import export
from tests.helpers.runs import ROOT, SAMPLE

MAX_INFERENCE_INSTALL_BYTES = 600e6
# The requirements of pyproject.toml that the inference install omits. `tokenizers` and ONNX Runtime
# bring the last two.
TRAINING_LIBRARIES = {
    *("docstring-parser", "jsonargparse", "lightning", "onnx", "onnxscript", "optuna", "peft"),
    *("scikit-learn", "torch", "torchmetrics", "transformers", "wandb"),
    *("huggingface-hub", "protobuf"),
}


def read_instructions(target=None):
    """Return the `(instruction, arguments)` pairs of the stage `target`, by default the last."""
    stages = {}
    for line in (ROOT / "Dockerfile").read_text(encoding="utf-8").splitlines():
        if line.startswith("FROM "):
            _, base, _, name = line.split()
            stages[name] = list(stages.get(base, [("FROM", base)]))
        elif line and not line.startswith("#"):
            stages[name].append(tuple(line.split(" ", 1)))
    return stages[target or name]


@dataclass
class Image:
    """A virtual environment in `directory`, with an image's `environment` and `instructions`."""

    directory: Path
    environment: dict[str, str]
    instructions: list[tuple[str, str]]

    def build(self, rewrite_command=lambda command: command):
        """Execute the instructions, passing each RUN command through `rewrite_command`."""
        working_directory = self.directory.with_name("app")
        dockerignore_patterns = (ROOT / ".dockerignore").read_text(encoding="utf-8").split()
        for instruction, arguments in self.instructions:
            if instruction == "FROM":
                python_version = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
                assert arguments == f"python:{python_version}-slim"
            elif instruction == "WORKDIR":
                working_directory.mkdir()
            elif instruction == "COPY":
                *sources, target = arguments.split()
                for source in sources:
                    assert f"!{source}" in dockerignore_patterns
                    copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                    copy(ROOT / source, working_directory / target)
            elif instruction == "RUN":
                options = {"cwd": working_directory, "env": self.environment, "check": True}
                subprocess.run(rewrite_command(arguments), shell=True, **options)
            elif instruction == "ENV":
                self.environment |= dict(pair.split("=") for pair in arguments.split())
                self.environment["HOME"] = str(self.directory.parent)
            else:
                assert instruction in ("USER", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT")
        assert dict(self.instructions)["USER"] == "65534"

    def run(self, *command):
        """Run `command` in the image, outside the checkout."""
        options = {"env": self.environment, "cwd": self.directory, "capture_output": True}
        return subprocess.run(command, text=True, check=False, **options)

    def assert_serves(self, model_directory):
        """Assert that the entry point serves the model's predictions, and becomes healthy."""
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            port = probe_socket.getsockname()[1]
        self.environment |= {"HOST": "127.0.0.1", "PORT": str(port), "MODEL": str(model_directory)}
        command = [*json.loads(dict(self.instructions)["ENTRYPOINT"]), "--name=container"]
        health_check = dict(self.instructions)["HEALTHCHECK"].partition(" CMD ")[2]
        assert self.run("sh", "-c", health_check).returncode
        [expected] = Classifier.load(model_directory).predict("너무 좋아")
        options = {"env": self.environment, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as server:
            try:
                url = server.stdout.readline().split()[-1]
                with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                    assert client.get("/health").json()["model"] == "container"
                    assert client.get("/try.js").status_code == 200
                    response = client.post("/predict", json={"texts": ["너무 좋아"]})
                [actual] = response.json()["predictions"]
                assert actual["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)
                assert self.run("sh", "-c", health_check).returncode == 0
            finally:
                server.terminate()


def create_image(directory, environment, target=None):
    """Return an unbuilt `Image` of `target`, in a new virtual environment in `directory`."""
    venv.create(directory, symlinks=True)
    path = f"{directory / 'bin'}{os.pathsep}{os.defpath}"
    return Image(directory, environment | {"PATH": path}, read_instructions(target))


def test_inference_requirements_match_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    expected = [
        requirement.partition(";")[0]
        for requirement in (*project["dependencies"], *extras["export"], *extras["serve"])
        if re.match(r"[\w-]+", requirement)[0] not in TRAINING_LIBRARIES
    ]
    lines = (ROOT / "requirements-inference.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(line for line in lines if not line.startswith("#")) == sorted(expected)


@pytest.mark.slow
def test_default_target_serves_a_model_directory(tmp_path, trained_run):
    environment = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    image = create_image(tmp_path / "image", environment | {"PIP_CONFIG_FILE": os.devnull})
    # The image has access to this environment's libraries, so pip downloads nothing.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": image.directory}))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    image.build()
    assert (site_packages / "maltu/serving/pages/try.js").is_file()
    image.assert_serves(shutil.copytree(trained_run / "model", tmp_path / "model"))


@pytest.mark.slow
def test_inference_target_is_small_and_runs_an_export_without_torch(tmp_path, trained_run):
    """This is the one test that needs a package index, or uv's cache of one."""
    uv = Path(sys.executable).with_name("uv")
    cache_directory = subprocess.check_output([uv, "cache", "dir"], text=True).strip()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["UV_CACHE_DIR"] = cache_directory
    image = create_image(tmp_path / "image", environment, "inference")
    # uv has pip's flags, and with its cache takes seconds.
    uv_command = f"{uv} pip install --python {image.directory / 'bin/python'}"
    image.build(lambda command: command.replace("python -m pip install --no-cache-dir", uv_command))
    file_sizes = (path.lstat().st_size for path in (image.directory / "lib").rglob("*"))
    assert sum(file_sizes) < MAX_INFERENCE_INSTALL_BYTES
    assert "No module named 'torch'" in image.run("python", "-c", "import torch").stderr

    export_directory = tmp_path / "export"
    export(trained_run, output_dir=export_directory, int8=True)
    image.assert_serves(export_directory)
    texts_path = SAMPLE / "emotions.tsv"
    for arguments in (
        ["classify", export_directory, "--input", texts_path, "--output", "predicted.xlsx"],
        ["summarise", export_directory, "predicted.xlsx", "--by=label", "--report=shares.html"],
        ["evaluate", export_directory, texts_path, "--report=scores.html"],
        ["inspect", texts_path],
    ):
        result = image.run("maltu", *arguments)
        assert result.returncode == 0, result.stderr
    for arguments in (["fit"], ["export", trained_run], ["classify", trained_run, "좋아"]):
        [error_line] = image.run("maltu", *arguments).stderr.splitlines()
        assert "full install" in error_line and error_line.endswith("-m maltu_cli install")
