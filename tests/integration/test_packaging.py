"""Tests of the wheel, and of every `fit` config that it ships."""

import os
import shutil
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import yaml

from tests.helpers.runs import ROOT, SAMPLE, build_fit_arguments, read_metrics

CONFIG_DIRECTORY = ROOT / "configs"
# The base config of the overlays in each subdirectory.
BASE_CONFIGS = {"encoders": "finetune.yaml", "baselines": "baseline.yaml"}
# Sweeps, studies and `auto` have separate tests.
SHIPPED_CONFIGS = sorted(
    path.relative_to(CONFIG_DIRECTORY)
    for path in CONFIG_DIRECTORY.rglob("*.yaml")
    if path.parent.name not in ("sweeps", "studies") and path.name != "auto.yaml"
)


@pytest.mark.slow
@pytest.mark.parametrize("config", SHIPPED_CONFIGS, ids=str)
def test_every_shipped_config_runs(cli, tmp_path, deep_bert, config):
    text = (CONFIG_DIRECTORY / config).read_text(encoding="utf-8")
    assert text.startswith("#") and "fit --config" in text
    is_standalone = "class_path" in yaml.safe_load(text).get("data", {})
    if is_standalone:
        base_config, flags = str(config), []
    else:
        base_config, flags = BASE_CONFIGS.get(config.parent.name, "finetune.yaml"), ["-c", config]
    flags.append("--trainer.max_steps=2")
    if base_config not in ("baseline.yaml", "distill.yaml"):
        flags.append(f"--model.encoder={deep_bert}")
    if config.parent.name == "paper":
        sample_name = "emotions.tsv" if "finetune" in config.name else "colloquial.txt"
        flags += [
            f"--data.train={SAMPLE / sample_name}",
            "--data.validation_size=30",
            "--data.test_size=30",
        ]
    result = cli(*build_fit_arguments(base_config, tmp_path, *flags))
    assert result.code == 0, result.err
    assert read_metrics(tmp_path)["steps"] == 2
    assert (tmp_path / "model/maltu.json").is_file()


@pytest.mark.slow
def test_wheel_runs_outside_the_checkout(tmp_path, tiny_bert):
    build_command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run([*build_command, "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        head_files = [*ROOT.glob("maltu/builtin/*/*"), *ROOT.glob("maltu_train/estimators/heads/*")]
        head_names = {path.relative_to(ROOT).as_posix() for path in head_files}
        assert len(head_names) > 10 and head_names <= set(wheel.namelist())
    shutil.copy(ROOT / "train.py", tmp_path / "site")
    # A script's directory is first on `sys.path`, so this imports the wheel's packages.
    command = [sys.executable, "site/train.py", *build_fit_arguments("finetune.yaml", "run")]
    sample_path = tmp_path / "site/maltu_cli/configs/sample/emotions.tsv"
    pl.read_csv(sample_path, separator="\t")[:300].write_csv(sample_path, separator="\t")
    flags = [f"--model.encoder={tiny_bert}", "--trainer.max_steps=1"]
    subprocess.run([*command, *flags], cwd=tmp_path, env=os.environ, check=True)
    assert sum(read_metrics(tmp_path / "run")["data"]["rows"].values()) == 300
