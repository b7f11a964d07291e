"""Training each module, and `auto`, on a CUDA GPU."""

import json
import subprocess

import huggingface_hub
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from maltu.networks.bert_classifier import BertClassifier
from maltu.networks.word_vector_layers import LstmEncoder
from maltu_train.automl import parallel, planner
from maltu_train.scheduler import get_worker_environments
from tests.helpers.auto_runs import make_separable_rows
from tests.helpers.encoders import FAMILIES, PAD_ID, make_encoder, make_random_batch
from tests.helpers.runs import (
    TRAIN_COMMAND,
    build_adapt_arguments,
    build_finetune_arguments,
    build_fit_arguments,
    read_metrics,
)

pytestmark = pytest.mark.gpu

ARGUMENT_BUILDERS = {
    "adapt": build_adapt_arguments,
    "finetune": build_finetune_arguments,
    "baseline": lambda encoder, directory, *flags: build_fit_arguments(
        "baseline.yaml", directory, *flags
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match_the_cpus(tmp_path, family):
    make_encoder(tmp_path, family, AutoModelForSequenceClassification)
    results = []
    for device in ("cpu", "cuda"):
        network, batch = (
            BertClassifier(str(tmp_path), PAD_ID).train().to(device),
            make_random_batch(),
        )
        batch.ids = batch.ids.to(device)
        logits = network(batch)
        logits.square().mean().backward()
        results.append([logits, *(weight.grad for weight in network.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=0, check_device=False)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "32-true"])
@pytest.mark.parametrize("module", ARGUMENT_BUILDERS)
def test_training_lowers_the_loss(cli, tmp_path, tiny_bert, module, precision):
    flags = [
        "--trainer.accelerator=cuda",
        "--trainer.devices=1",
        f"--trainer.precision={precision}",
    ]
    assert (
        cli(*ARGUMENT_BUILDERS[module](tiny_bert, tmp_path, *flags, "--trainer.max_epochs=12")).code
        == 0
    )
    losses = [loss for _, loss in read_metrics(tmp_path)["history"]["train_loss"]]
    assert sum(losses[-3:]) < sum(losses[:3])
    if module != "adapt":
        evaluation = cli("evaluate", tmp_path, tmp_path / "splits/test.jsonl", "--json")
        assert json.loads(evaluation.out) == read_metrics(tmp_path)["test"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("module", ARGUMENT_BUILDERS)
def test_two_gpus_count_each_row_once(tmp_path, tiny_bert, module):
    flags = ["--trainer.accelerator=cuda", "--trainer.devices=2", "--data.test_size=33"]
    subprocess.run(
        [*TRAIN_COMMAND, *ARGUMENT_BUILDERS[module](tiny_bert, tmp_path, *flags)], check=True
    )
    assert (read_metrics(tmp_path)["device"], read_metrics(tmp_path)["test"]["rows"]) == (
        "2 x cuda",
        33,
    )


def test_auto_tunes_whole_encoders_in_worker_processes(
    cli, tmp_path, monkeypatch, default_encoders
):
    """Two processes share the card if there is only one."""
    monkeypatch.setenv("HF_HUB_CACHE", huggingface_hub.constants.HF_HUB_CACHE)
    monkeypatch.setattr(parallel, "get_worker_environments", lambda _: get_worker_environments(2))
    monkeypatch.setattr(planner, "_get_min_gpu_gigabytes", lambda: 80)
    labelled = tmp_path / "rows.csv"
    make_separable_rows(1300).write_csv(labelled)
    result = cli("auto", labelled, "--folds=0", "--output_dir", tmp_path / "run")
    assert "e5-tuned is done" in result.err and "mpnet-tuned is done" in result.err
    assert read_metrics(tmp_path / "run")["test"]["macro_f1"] > 0.9


def test_an_lstm_returns_the_autocast_dtype():
    layer, attention_mask = (
        LstmEncoder(8, 8, 2).cuda(),
        torch.ones(2, 5, dtype=torch.bool, device="cuda"),
    )
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cuda", dtype):
            assert (
                layer(torch.randn(2, 5, 8, device="cuda", dtype=dtype), attention_mask)[0].dtype
                == dtype
            )
