"""Training that continues from a classifier reads labels with that classifier's label map."""

import shutil

import polars as pl
import pytest

import maltu_train
from datamodules.emotion import EmotionDataModule
from maltu.models.directory import Manifest, save_label_map
from maltu_train.runs.parser import load_config
from maltu_train.runs.training import resolve_run
from tests.helpers.runs import build_finetune_arguments, read_sample_emotions, read_saved_split

LABEL_MAP = {"짜증": "분노"}


@pytest.fixture
def parent_run(trained_run, tmp_path):
    """A run on the bundled sample, whose model has `LABEL_MAP`."""
    run = shutil.copytree(trained_run, tmp_path / "parent")
    save_label_map(run / "model", LABEL_MAP)
    return run


@pytest.fixture
def data_path(tmp_path):
    """The bundled sample, with every other row of 분노 under the old name 짜증."""
    is_renamed = (pl.col("label") == "분노") & (pl.int_range(pl.len()) % 2 == 0)
    labels = pl.when(is_renamed).then(pl.lit("짜증")).otherwise("label")
    read_sample_emotions().with_columns(label=labels).write_csv(tmp_path / "old_names.csv")
    return tmp_path / "old_names.csv"


def load_child_data(parent_run, data_path, **arguments):
    """Set up a DataModule in the order of a plain Trainer, which names the parents last."""
    data = EmotionDataModule(train=data_path, splits_from=parent_run, **arguments)
    data.setup("fit")
    data.inherit_from_parents([str(parent_run / "model")])
    return data


def test_the_map_is_inherited_after_setup(parent_run, data_path):
    data = load_child_data(parent_run, data_path)
    assert data.labels == Manifest.load(parent_run / "model").labels.names
    assert data.label_map == LABEL_MAP


def test_an_empty_label_map_discards_the_inherited_one(parent_run, data_path):
    data = load_child_data(parent_run, data_path, label_map="")
    assert "짜증" in data.labels and data.label_map == {}


def test_a_new_map_extends_the_inherited_one(parent_run, data_path):
    data = load_child_data(parent_run, data_path, label_map={"분노": "혐오"}, drop_labels=["*"])
    assert data.label_map == {"짜증": "혐오", "분노": "혐오"}
    assert not {"짜증", "분노"} & set(data.labels)


def test_labels_that_are_already_mapped_are_not_mapped_again(parent_run):
    label_map = {"우울": "슬픔", "슬픔": "공포"}
    save_label_map(parent_run / "model", label_map)
    data = load_child_data(parent_run, "sample-emotions")
    assert ["슬픔"] in data.splits["train"]["labels"].to_list() and data.label_map == label_map


def test_a_run_can_be_resolved_without_the_map_for_a_study(parent_run, data_path, tmp_path):
    settings = {
        "model.encoder": parent_run / "model",
        "data.train": data_path,
        "data.splits_from": parent_run,
        "output_dir": tmp_path / "child",
    }
    config = load_config(["finetune.yaml"], settings)
    _, data, _ = resolve_run(config, inherit_read_options=False)
    assert "짜증" in data.labels


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "auto"])
def test_a_continued_model_keeps_the_map(cli, parent_run, data_path, tmp_path, command):
    run = tmp_path / "child"
    if command == "fit":
        flags = [f"--data.train={data_path}", "--trainer.max_epochs=1", "--model.floor=false"]
        assert cli(*build_finetune_arguments(parent_run / "model", run, *flags)).code == 0
        new_rows = pl.DataFrame({"text": ["줄이 길어 짜증 난다", "속이 터진다"], "label": "짜증"})
        new_rows.write_csv(tmp_path / "new.csv")
        result = cli("test", "--config", run / "config.yaml", f"--data.test={tmp_path}/new.csv")
        assert result.code == 0, result
    else:
        maltu_train.auto(
            data_path, encoder=parent_run / "model", output_dir=run, minutes=0.02, folds=0
        )
    manifest = Manifest.load(run / "model")
    assert manifest.label_map == LABEL_MAP and "짜증" not in manifest.labels.names
    assert "짜증" not in read_saved_split(run, "train")["label"]
