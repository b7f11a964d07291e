"""Which stages `auto` plans for a time budget, a number of rows and a machine."""

from types import SimpleNamespace

import polars as pl
import pytest
import torch

from maltu_train.automl import parallel
from maltu_train.automl.planner import StagePlanner
from maltu_train.automl.resources import SplitTexts
from maltu_train.automl.stage import StageKind
from maltu_train.estimators import throughput
from maltu_train.runs.estimator import load_packaged_config
from maltu_train.scheduler import get_worker_environments
from tests.helpers.auto_runs import simulate_laptop

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def laptop(monkeypatch, tmp_path):
    simulate_laptop(monkeypatch, tmp_path)


def create_planner(row_count):
    texts = pl.Series([" ".join(f"{number:030b}") for number in range(row_count + 600)])
    texts = texts.str.replace_many({"0": "가", "1": "나"})
    return StagePlanner(SplitTexts(train=texts[:row_count], test=texts[row_count:]), 7, None)


@pytest.mark.parametrize(
    ("row_count", "minutes", "expected_stages"),
    [
        (2_400, 60, "mpnet:frozen e5:frozen"),
        (2_400, 3, "mpnet:frozen"),
        (2_400, 0.6, "minilm:frozen"),
        (2_400, 0.2, "minilm:fit"),
        (20_000, 600, "mpnet:fit e5:frozen word-vectors:fit"),
        (20_000, 10, "mpnet:frozen word-vectors:fit"),
    ],
)
def test_plan_fits_the_time_budget(row_count, minutes, expected_stages):
    planner = create_planner(row_count)
    stages = planner.plan_stages(minutes)
    assert " ".join(f"{stage.name}:{stage.kind}" for stage in stages) == expected_stages
    assert sum(stage.seconds for stage in stages) < 60 * minutes
    stages_with_folds = planner.plan_stages(minutes, fold_count=5)
    assert sum(stage.estimate_total_seconds(5) for stage in stages_with_folds) < 60 * minutes


@pytest.mark.parametrize(
    ("gpu_gigabytes", "row_count", "expected_runs", "round_count"),
    [
        ([80], 2_400, ["e5-tuned", "mpnet-tuned"], 5),
        ([16, 80, 80, 80], 2_400, ["e5-tuned", "mpnet-tuned"], 2),
        ([80] * 8, 20_000, ["mpnet", "e5-tuned", "word-vectors"], 1),
        ([80, 8], 2_400, [], 0),
        ([80], 500, [], 0),
    ],
)
def test_large_gpus_fine_tune_all_layers(
    monkeypatch, gpu_gigabytes, row_count, expected_runs, round_count
):
    devices = [SimpleNamespace(total_memory=gigabytes * 1e9) for gigabytes in gpu_gigabytes]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", devices.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", devices.__getitem__)
    monkeypatch.setattr(throughput, "measure_flops", lambda dtype: 50e12)
    stages = create_planner(row_count).plan_stages(60)
    runs = [stage for stage in stages if stage.kind is StageKind.LIGHTNING_RUN]
    assert [stage.name for stage in runs] == expected_runs
    for stage in runs:
        flags = load_packaged_config(stage.config_names, stage.flags).to_flags()
        assert not flags.get("model.frozen_layers")
        assert flags["data.batch_size"] is None or "tuned" not in stage.name
        assert stage.estimate_total_seconds(5) == pytest.approx((1 + round_count) * stage.seconds)


def test_shortened_stage_shares_its_folds_among_all_gpus(monkeypatch):
    monkeypatch.setattr(parallel, "get_worker_environments", lambda _: get_worker_environments(8))
    [stage] = create_planner(2_400).plan_stages(0.2, fold_count=5)
    assert stage.flags["minutes"] == pytest.approx(0.8 * 0.2 / 2)
