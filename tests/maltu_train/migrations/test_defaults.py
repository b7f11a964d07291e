"""Runs, sweeps and studies keep the default encoder and learning rate that they started with."""

import shutil
from pathlib import Path

import pytest

from maltu.files import read_json, read_yaml, write_json, write_yaml
from maltu.models.pretrained import DEFAULT_ADAPTATION_ENCODER as XLM_ROBERTA
from maltu.models.pretrained import DEFAULT_ENCODER as MINILM
from maltu_train.runs.directory import FORMAT_VERSION
from tests.helpers.auto_runs import add_to_hub_cache
from tests.helpers.runs import read_metrics

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("release", ["0.4.0"], indirect=True)]


@pytest.fixture(autouse=True)
def hub_cache(release, monkeypatch):
    """Cache the release's encoder under both hub names."""
    for name in (MINILM, XLM_ROBERTA):
        add_to_hub_cache(Path("hub"), name, "encoder")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").resolve()))


def rewrite_run(run_directory, format_version=2, **model_arguments):
    """Make a stored run look as if it had started with `model_arguments`, on a hub encoder."""
    record, config = read_json(run_directory / "run.json"), read_yaml(run_directory / "config.yaml")
    for settings in (record["settings"], config):
        settings["model"]["init_args"] |= model_arguments
    del record["inputs"]["model.encoder"]
    write_json(run_directory / "run.json", record | {"format_version": format_version})
    write_yaml(run_directory / "config.yaml", config)


def remove_flags(command, *flags):
    return [argument for argument in command if argument.partition("=")[0] not in flags]


def read_model_arguments(run_directory):
    return read_yaml(run_directory / "config.yaml")["model"]["init_args"]


@pytest.mark.parametrize("format_version", [2, 3])
def test_adaptation_resumes_and_is_scored_on_minilm(cli, release, format_version):
    run_directory = Path("adapt-stopped")
    rewrite_run(run_directory, format_version, encoder=MINILM)
    command = remove_flags(release["commands"]["adapt-stopped"], "--model.encoder")
    for flag in (f"--model.encoder={XLM_ROBERTA}", "--config=encoders/xlm-roberta.yaml"):
        assert cli(*command, flag).refused(f"was {MINILM}, now {XLM_ROBERTA}")
    shutil.rmtree("hub/models--FacebookAI--xlm-roberta-base")
    result = cli(*command)
    assert result.code == 0, result.err
    metrics = read_metrics(run_directory)
    assert metrics["model"] == MINILM and metrics["resumed_from_step"]
    assert "already finished" in cli(*command).err
    assert cli("test", *command[1:]).code == 0


def test_current_run_on_minilm_is_not_taken_for_the_default(cli, release):
    rewrite_run(Path("adapt-stopped"), FORMAT_VERSION, encoder=MINILM)
    command = remove_flags(release["commands"]["adapt-stopped"], "--model.encoder")
    assert cli(*command).refused(f"was {MINILM}, now {XLM_ROBERTA}")


def test_run_without_output_dir_keeps_its_rate_until_it_has_finished(cli, release):
    [run_directory] = Path("runs").iterdir()
    rewrite_run(run_directory, encoder=XLM_ROBERTA, learning_rate=1e-4)
    command = remove_flags(release["commands"]["no-output-dir-stopped"], "--model.learning_rate")
    command.append(f"--model.encoder={XLM_ROBERTA}")
    assert cli(*command).code == 0
    assert read_metrics(run_directory)["resumed_from_step"]
    assert cli(*command).code == 0
    [new_directory] = set(Path("runs").iterdir()) - {run_directory}
    assert read_model_arguments(new_directory)["learning_rate"] == 5e-5


def test_run_that_stopped_in_its_folds_keeps_its_rate(cli, release):
    shutil.rmtree("runs")
    command = remove_flags(release["commands"]["no-output-dir-stopped"], "--model.learning_rate")
    command += [f"--model.encoder={XLM_ROBERTA}", "--data.folds=2", "--model.floor=false"]
    assert cli(*command, "--model.learning_rate=1e-4").code == 0
    [run_directory] = Path("runs").iterdir()
    first_fold = Path(shutil.move(run_directory / "folds/0", "first-fold"))
    write_json(first_fold / "run.json", read_json(first_fold / "run.json") | {"format_version": 3})
    shutil.rmtree(run_directory)
    shutil.copytree(first_fold, run_directory / "folds/0")
    assert cli(*command).code == 0
    assert read_model_arguments(run_directory / "folds/1")["learning_rate"] == 1e-4


def test_new_trial_of_a_sweep_keeps_the_encoder_of_its_other_trials(cli, release):
    rewrite_run(Path(shutil.move("adapt-finished", "sweep/trial-007")), encoder=MINILM)
    command = remove_flags(release["commands"]["adapt-finished"], "--model.encoder")
    assert cli(*command, "--output_dir=sweep/trial-008").code == 0
    assert read_metrics(Path("sweep/trial-008"))["model"] == MINILM


def test_study_keeps_its_rate_and_a_new_one_takes_the_encoders(cli, release):
    def read_rates(study_directory):
        paths = Path(study_directory).glob("cells/classify-*/identity.json")
        identities = (read_json(path)["settings"] for path in paths)
        return {settings["model"]["init_args"]["learning_rate"] for settings in identities}

    command = [*release["commands"]["study"], f"--models.BERT.encoder={XLM_ROBERTA}", "--plan"]
    for directory, expected_rate in {"study": 1e-4, "new-study": 5e-5}.items():
        assert cli(*command, f"--output_dir={directory}").code == 0
        assert read_rates(directory) == {expected_rate}
