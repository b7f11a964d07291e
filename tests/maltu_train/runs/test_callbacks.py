"""Lightning's callbacks, loggers and strategies in a run."""

import json

import lightning
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.strategies import ModelParallelStrategy

import maltu_train
from lightning_modules.bert_classifier import BertClassifierModule
from lightning_modules.setup import monitored_metrics
from maltu import MaltuError
from tests.helpers.plain_trainer import make_module_and_data
from tests.helpers.runs import (
    INTERRUPT,
    assert_resumes_exactly,
    build_finetune_arguments,
    build_short_run_settings,
    read_weights,
)

SHORT_BUDGET = ["--trainer.max_epochs=3", "--trainer.limit_train_batches=2"]
SWA_FLAGS = [
    "--trainer.callbacks+=StochasticWeightAveraging",
    "--trainer.callbacks.swa_lrs=1e-2",
    "--trainer.callbacks.swa_epoch_start=1",
]
EMA_FLAGS = ["--trainer.callbacks+=EMAWeightAveraging", "--trainer.callbacks.decay=0.7"]
LAYER_NAME = "encoder.layer.0.output.dense.weight"


def get_layer_weight(module):
    return module.network.transformer.base_model.get_parameter(LAYER_NAME).detach().clone()


@pytest.mark.slow
@pytest.mark.parametrize("is_external", [False, True])
def test_model_checkpoint_files_open(cli, tmp_path, tiny_bert, monkeypatch, is_external):
    monkeypatch.chdir(tmp_path)
    run = tmp_path / "run"
    directory = tmp_path / "external" if is_external else run / "checkpoints" / "model_checkpoint"
    arguments = {"monitor": "validation_loss", "filename": "best", "save_last": True}
    if is_external:
        arguments |= {"dirpath": directory, "save_weights_only": True}
    flags = [f"--trainer.callbacks.{name}={value}" for name, value in arguments.items()]
    flags = ["--trainer.callbacks+=ModelCheckpoint", *flags, "--trainer.logger=CSVLogger"]
    flags += [f"--trainer.logger.save_dir={run}", *SHORT_BUDGET]
    metrics = json.loads(cli(*build_finetune_arguments(tiny_bert, run, *flags, "--json")).out)
    assert {path.name for path in tmp_path.iterdir()} == {"run", *["external"] * is_external}
    assert "validation_macro_f1" in next(run.rglob("metrics.csv")).read_text()
    losses = [loss for _, loss in metrics["history"]["validation_loss"]]
    scores = json.loads(cli("validate", "--ckpt_path", directory / "best.ckpt").out)
    assert scores["loss"] == pytest.approx(min(losses))
    last = directory / "last.ckpt"
    row_count = json.loads(cli("test", "--ckpt_path", last).out)["rows"]
    assert json.loads(cli("predict", "--ckpt_path", last, "--json").out)["rows"] == row_count
    module = BertClassifierModule.load_from_checkpoint(last)
    assert module.label_set.names == [*metrics["test"]["per_label"]]


def test_a_checkpoint_object_can_be_reused(tmp_path, tiny_bert):
    callback = callbacks.ModelCheckpoint()
    settings = build_short_run_settings(tiny_bert, tmp_path, callbacks=[callback])
    assert maltu_train.fit("finetune.yaml", **settings).metrics["steps"] == 6
    assert callback.best_model_path.startswith(str(tmp_path))
    assert maltu_train.fit("finetune.yaml", **settings).metrics["steps"] == 6


@pytest.mark.parametrize(
    "build_callback",
    [
        lambda value: callbacks.StochasticWeightAveraging(value),
        lambda value: callbacks.EMAWeightAveraging(decay=value),
    ],
    ids=["swa", "ema"],
)
def test_an_averaging_object_is_reusable_and_its_arguments_identify_the_run(
    tmp_path, tiny_bert, build_callback
):
    def run_fit(name, callback):
        settings = build_short_run_settings(tiny_bert, tmp_path / name, callbacks=[callback])
        return read_weights(maltu_train.fit("finetune.yaml", **settings).output_dir)

    callback = build_callback(0.01)
    expected = run_fit("first", callback)
    torch.testing.assert_close(run_fit("second", callback), expected, atol=0, rtol=0)
    with pytest.raises(MaltuError, match=r"trainer.callbacks was .*0\.01.*now .*0\.02"):
        run_fit("first", build_callback(0.02))


class BatchNormNetwork(torch.nn.Module):
    def __init__(self, input_size):
        super().__init__()
        self.size = input_size
        self.norm = torch.nn.BatchNorm1d(input_size)

    def forward(self, vectors, attention_mask):
        return self.norm((vectors * attention_mask[..., None]).sum(dim=1))


def test_swa_updates_batch_statistics_in_a_clipped_run(tmp_path):
    averaging = callbacks.StochasticWeightAveraging(1e-2, swa_epoch_start=1)
    settings = build_short_run_settings(None, tmp_path, callbacks=[averaging])
    architecture = f"{__name__}.BatchNormNetwork"
    settings["model"] = {"architecture": architecture, "vector_epochs": 1, "floor": False}
    maltu_train.fit("baseline.yaml", **settings)
    [batch_count] = [
        value for name, value in read_weights(tmp_path).items() if "num_batches_tracked" in name
    ]
    # SWA resets the statistics, which had seen six batches, for one last epoch.
    assert 0 < batch_count < 6


@pytest.mark.parametrize("kind", ["swa", "swa_stopped_early", "ema"])
def test_the_average_is_saved(tmp_path, tiny_bert, kind):
    snapshots = []

    def record_weight(trainer, module, *_):
        snapshots.append(get_layer_weight(module))

    if kind == "ema":
        averaging = callbacks.EMAWeightAveraging(decay=0.7)
        recorder = callbacks.LambdaCallback(on_train_batch_end=record_weight)
    else:
        averaging = callbacks.StochasticWeightAveraging(1e-2, swa_epoch_start=2)
        recorder = callbacks.LambdaCallback(on_train_epoch_start=record_weight)
    budget = {"max_epochs": 9, "max_steps": 6} if kind == "swa_stopped_early" else {}
    settings = build_short_run_settings(
        tiny_bert, tmp_path, callbacks=[averaging, recorder], **budget
    )
    settings["model"]["freeze_embeddings"] = False
    metrics = maltu_train.fit("finetune.yaml", **settings).metrics
    expected = torch.stack(snapshots[1:]).mean(dim=0)
    if kind == "ema":
        expected = snapshots[0]
        for snapshot in snapshots[1:]:
            expected = 0.7 * expected + 0.3 * snapshot
    torch.testing.assert_close(read_weights(tmp_path)[f"bert.{LAYER_NAME}"], expected)
    assert "best_step" not in metrics
    scores = maltu_train.evaluate(tmp_path, tmp_path / "splits" / "test.jsonl").scores
    assert scores["calibration_error"] == pytest.approx(
        metrics["test"]["calibration_error"], abs=1e-4
    )


@pytest.mark.parametrize(
    "averaging",
    [
        callbacks.StochasticWeightAveraging(1e-2, swa_epoch_start=1),
        callbacks.EMAWeightAveraging(update_starting_at_step=99),
    ],
)
def test_an_average_of_untrained_weights_is_not_saved(tmp_path, tiny_bert, averaging):
    snapshots = []
    recorder = callbacks.LambdaCallback(
        on_train_batch_end=lambda trainer, module, *_: snapshots.append(get_layer_weight(module))
    )
    settings = build_short_run_settings(
        tiny_bert, tmp_path, callbacks=[averaging, recorder], max_epochs=1
    )
    maltu_train.fit("finetune.yaml", **settings)
    assert torch.equal(read_weights(tmp_path)[f"bert.{LAYER_NAME}"], snapshots[-1])


@pytest.mark.slow
@pytest.mark.parametrize("flags", [SWA_FLAGS, EMA_FLAGS], ids=["swa", "ema"])
def test_weight_averaging_resumes_exactly_mid_epoch(cli, tmp_path, tiny_bert, monkeypatch, flags):
    def run_fit(directory):
        all_flags = [INTERRUPT, *SHORT_BUDGET, *flags]
        return cli(*build_finetune_arguments(tiny_bert, directory, *all_flags))

    assert_resumes_exactly(run_fit, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["EarlyStopping", "ModelCheckpoint"])
def test_an_unlogged_monitor_is_refused_before_training(cli, tmp_path, tiny_bert, name):
    flags = [INTERRUPT, f"--trainer.callbacks+={name}", "--trainer.callbacks.monitor=val_loss"]
    result = cli(*build_finetune_arguments(tiny_bert, tmp_path / "run", *flags))
    assert result.refused(name, "'val_loss'", "validation_loss, validation_accuracy")
    assert not (tmp_path / "run").exists()


def test_the_listed_metrics_are_logged_and_a_custom_one_can_be_monitored(tiny_bert):
    class LogConstant(lightning.Callback):
        def on_validation_epoch_end(self, trainer, module):
            module.log("constant", 1.0)

    module, data = make_module_and_data("finetune", tiny_bert)
    trainer = lightning.Trainer(
        accelerator="cpu",
        limit_train_batches=1,
        max_epochs=9,
        logger=False,
        enable_checkpointing=False,
        callbacks=[LogConstant(), callbacks.EarlyStopping("constant", patience=1)],
    )
    trainer.fit(module, datamodule=data)
    assert trainer.global_step == 2
    assert trainer.callback_metrics.keys() == {
        "constant",
        monitored_metrics.CALIBRATION_METRIC,
        *monitored_metrics.LOSS_METRICS,
        *monitored_metrics.CLASSIFICATION_METRICS,
    }


@pytest.mark.parametrize(
    "strategy",
    [
        "fsdp",
        "deepspeed_stage_2",
        {"class_path": "lightning.pytorch.strategies.DeepSpeedStrategy"},
        ModelParallelStrategy(),
    ],
)
def test_a_run_refuses_a_sharded_strategy(tmp_path, tiny_bert, strategy):
    settings = build_short_run_settings(tiny_bert, tmp_path, strategy=strategy)
    with pytest.raises(MaltuError, match=r"sharded strategy.*ddp"):
        maltu_train.fit("finetune.yaml", **settings)


def test_a_plain_trainer_refuses_a_sharded_strategy(tiny_bert):
    module, data = make_module_and_data("finetune", tiny_bert)
    trainer = lightning.Trainer(strategy=ModelParallelStrategy(), accelerator="cpu", logger=False)
    with pytest.raises(MaltuError, match="sharded strategy"):
        trainer.fit(module, datamodule=data)
    assert not torch.distributed.is_initialized()
