"""`sweep` end to end, from the command line and from Python."""

import json
import signal
import subprocess
import time

import pytest

import maltu_train
from maltu import MaltuError
from maltu_train.runs.parser import load_config
from tests.helpers.runs import (
    TRAIN_COMMAND,
    build_short_run_settings,
    read_metrics,
    read_sample_emotions,
)
from tests.helpers.sweeps import write_sweep_file

pytestmark = pytest.mark.slow


def read_trials(directory):
    """Return the trials that `sweep.json` in `directory` records so far."""
    path = directory / "sweep.json"
    return json.loads(path.read_text(encoding="utf-8"))["trials"] if path.exists() else []


def test_terminated_sweep_resumes_tolerates_a_failure_and_ranks(cli, tmp_path, tiny_bert):
    directory = tmp_path / "sweep"
    command = ["sweep", write_sweep_file(tmp_path), f"--output_dir={directory}"]
    command.append(f"--model.encoder={tiny_bert}")
    with subprocess.Popen([*TRAIN_COMMAND, *map(str, command)]) as process:
        while len(read_trials(directory)) < 2 and process.poll() is None:
            time.sleep(0.1)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    first_log = (directory / "trial-000/log.txt").read_bytes()

    result = cli(*command, "--jobs=2")
    trials = read_trials(directory)
    assert [trial["state"] for trial in trials] == ["finished", "failed", "finished"]
    assert (directory / "trial-000/log.txt").read_bytes() == first_log
    rows = result.out.splitlines()[1:4]
    assert [row.split()[0] for row in rows] == ["2", "0", "1"] and "negative" in rows[2]
    assert [path.parent.name for path in directory.glob("*/model")] == ["trial-002"]

    cli("fit", "--config", directory / "best.yaml", f"--output_dir={tmp_path}/repeated")
    assert read_metrics(tmp_path / "repeated")["validation"]["macro_f1"] == trials[2]["score"]
    assert cli(*command, "--data.batch_size=8").refused("other flags")


def test_python_sweep_accepts_a_dataframe_and_returns_its_best_run(tmp_path, tiny_bert):
    parameters = {"model.learning_rate": {"values": ["x", "3e-3"]}}
    path, directory = write_sweep_file(tmp_path, parameters=parameters), tmp_path / "sweep"
    settings = {"model": {"encoder": tiny_bert}, "data": {"train": read_sample_emotions()}}
    result = maltu_train.sweep(path, output_dir=directory, **settings)
    assert result.trials["trial"].to_list() == [1, 0] and "not 'x'" in str(result)
    assert result.trials["validation_macro_f1"][0] == result.best.metrics["validation"]["macro_f1"]
    assert load_config([result.best_config]).model.init_args["learning_rate"] == 3e-3
    with pytest.raises(MaltuError, match="other values"):
        maltu_train.sweep(path, output_dir=directory, seed_everything=1, **settings)


def test_trailing_trial_is_pruned(cli, tmp_path, tiny_bert):
    # With 999 epochs, the learning rate warm-up has barely started by the sixth.
    path = write_sweep_file(
        tmp_path,
        parameters={"trainer.max_epochs": {"values": [6, 999]}},
        early_terminate={"type": "hyperband", "min_iter": 6},
    )
    directory = tmp_path / "sweep"
    flags = [f"--model.encoder={tiny_bert}", "--model.learning_rate=3e-3"]
    cli("sweep", path, f"--output_dir={directory}", *flags)
    assert [trial["state"] for trial in read_trials(directory)] == ["finished", "stopped early"]


def test_a_classifier_sweep_over_optimizer_arguments_scores_the_loss(tmp_path, tiny_bert):
    parameters = {"optimizer.betas": {"value": [0.8, 0.9]}, "optimizer": {"value": "RAdam"}}
    path = write_sweep_file(tmp_path, metric={"name": "validation_loss"}, parameters=parameters)
    settings = build_short_run_settings(tiny_bert, tmp_path / "sweep")
    result = maltu_train.sweep(path, **settings)
    losses = [loss for _, loss in result.best.metrics["history"]["validation_loss"]]
    assert result.trials["validation_loss"].to_list() == [min(losses)]
    assert list(load_config([result.best_config]).optimizer.init_args["betas"]) == [0.8, 0.9]
