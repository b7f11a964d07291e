"""Estimates of a run's wall time."""

import polars as pl
import pytest

from maltu_train.runs.duration import LOAD_AND_SAVE_SECONDS, estimate_run_seconds
from maltu_train.runs.estimator import load_packaged_config
from tests.helpers.auto_runs import simulate_laptop


@pytest.mark.slow
@pytest.mark.parametrize("config_name", ["adapt.yaml", "finetune.yaml", "baseline.yaml"])
def test_estimate_follows_the_tightest_budget(monkeypatch, tmp_path, config_name):
    simulate_laptop(monkeypatch, tmp_path)
    texts = pl.Series(["가" * 50] * 32_000)
    overlays = ["encoders/minilm.yaml"] if config_name == "adapt.yaml" else []

    def estimate_seconds(settings):
        config = load_packaged_config([config_name, *overlays], {"data.batch_size": 32} | settings)
        return estimate_run_seconds(config, texts, 0) - LOAD_AND_SAVE_SECONDS

    epoch_seconds = estimate_seconds({"trainer.max_epochs": 1})
    for settings, expected_seconds in [
        ({"trainer.max_epochs": 2}, 2 * epoch_seconds),
        ({"trainer.max_epochs": 2, "trainer.max_steps": 500}, epoch_seconds / 2),
        ({"trainer.max_epochs": 1, "minutes": 600}, epoch_seconds),
        ({"trainer.max_epochs": 1, "minutes": 0.1}, 6),
        ({"minutes": 600}, 36_000),
    ]:
        assert estimate_seconds(settings) == pytest.approx(expected_seconds), settings
