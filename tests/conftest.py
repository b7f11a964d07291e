"""Fixtures and environment settings that all tests share."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from maltu_cli.main import main

pytest.register_assert_rewrite("tests.helpers")

# Libraries read these at import time. One thread each, because many test processes share few cores.
os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error", OMP_NUM_THREADS="1")
os.environ.update(ORT_DISABLE_TELEMETRY="1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Isolate every test from the user's cache and from the network."""
    os.environ.update(
        MALTU_CACHE=str(tmp_path_factory.mktemp("cache")),
        MALTU_MIRROR=str(tmp_path_factory.mktemp("empty_mirror")),
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
    )


@pytest.fixture(scope="session")
def real_data():
    """The directory of real corpora in `MALTU_DATA`. Without it, the test is skipped."""
    directory = os.environ.get("MALTU_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("MALTU_DATA is not set to a directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The directory of a tiny, randomly initialised BERT without a head."""
    from tests.helpers.encoders import make_encoder

    return make_encoder(tmp_path_factory.mktemp("tiny_bert"))


@pytest.fixture(scope="session")
def deep_bert(tmp_path_factory):
    """Like `tiny_bert`, but with five layers: one more than `one_pass.yaml` freezes."""
    from tests.helpers.encoders import make_encoder

    return make_encoder(tmp_path_factory.mktemp("deep_bert"), num_hidden_layers=5)


@pytest.fixture(scope="module")
def default_encoders(tmp_path_factory):
    """Patch the hub cache with tiny random encoders that have the defaults' names and depths."""
    from tests.helpers.auto_runs import E5_LARGE, MINILM, MPNET, add_to_hub_cache
    from tests.helpers.encoders import make_encoder

    cache_directory = tmp_path_factory.mktemp("hub")
    for name, layer_count in {MPNET: 12, MINILM: 12, E5_LARGE: 24}.items():
        overrides = {"num_hidden_layers": layer_count, "initializer_range": 0.02}
        encoder = make_encoder(tmp_path_factory.mktemp("tiny"), "xlm-roberta", **overrides)
        add_to_hub_cache(cache_directory, name, encoder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache_directory))
        yield


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, tiny_bert, private_environment):
    """The directory of a finished fine-tuning run on the bundled sample. Treat it as read-only."""
    from tests.helpers.runs import build_finetune_arguments

    directory = tmp_path_factory.mktemp("trained") / "run"
    main(build_finetune_arguments(tiny_bert, directory, "--trainer.max_epochs=6"))
    return directory


@pytest.fixture
def tab(tmp_path_factory):
    """A tab of headless Chromium."""
    from tests.helpers.browser import launch_chromium

    with launch_chromium(tmp_path_factory.mktemp("profile")) as browser_tab:
        yield browser_tab


@pytest.fixture
def low_limit(monkeypatch):
    """Set `MAX_TEXT_CHARACTERS` to 500, because a workbook cell cannot exceed the real limit."""
    monkeypatch.setattr("maltu.models.long_texts.MAX_TEXT_CHARACTERS", 500)


@dataclass
class CommandResult:
    """The exit code, standard output and standard error of one `maltu` command."""

    code: int
    out: str
    err: str

    def refused(self, *words):
        """Return whether the command failed with exactly one error line, containing all `words`."""
        errors = [line for line in self.err.splitlines() if line.startswith("maltu: error:")]
        return self.code != 0 and len(errors) == 1 and all(word in errors[0] for word in words)


@pytest.fixture
def cli(capsys):
    """A function that runs `maltu` with its arguments in this process, giving a `CommandResult`."""

    def run_command(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as exit_request:
            code = exit_request.code or 0
        return CommandResult(code, *capsys.readouterr())

    return run_command


def pytest_runtest_setup(item):
    """Skip a test that is marked `gpu` if there is no CUDA GPU."""
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
