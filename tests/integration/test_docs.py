"""Runs the manual's examples as written, on tiny encoders that are cached under the hub's names.

The examples run in this process, since a new one would spend most of its time importing torch.
"""

import ast
import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import polars as pl
import pytest
import torch
import transformers
import yaml
from torch.optim.optimizer import register_optimizer_step_post_hook

from lightning_modules.bert_classifier import BertClassifierModule
from maltu import Classifier, MaltuError
from maltu.hub import resolve_encoder_directory
from maltu.networks.lora import list_lora_parameters
from maltu_train.automl import stage
from tests.helpers.auto_runs import E5_LARGE, MINILM, MPNET, add_to_hub_cache
from tests.helpers.builtin_models import build_head, write_kote_files
from tests.helpers.encoders import make_encoder
from tests.helpers.runs import ROOT, SAMPLE, TRAIN_COMMAND, read_metrics, read_sample_emotions

pytestmark = pytest.mark.slow

README = ROOT / "README.md"
KOREAN_README = ROOT / "README.ko.md"
EXTENDING = ROOT / "docs/extending.md"
FROM_TRAINER = ROOT / "docs/from_trainer.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
XLM_ROBERTA_BASE = "FacebookAI/xlm-roberta-base"
# `auto` probes the upper layers of two encoders, so those need their real depths.
LAYER_COUNTS = {MINILM: 2, XLM_ROBERTA_BASE: 2, MPNET: 12, E5_LARGE: 24}
EXAMPLE_MODULE = "documented_example"
NEW_TEXTS = ["너무 좋아", "밤길이 무서워"]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def parse_commands(script):
    """Split the shell `script`, which has no pipes or expansions, into each command's words."""
    lines = script.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def read_commands(page):
    return parse_commands("".join(read_code_blocks(page, "sh")))


def read_make_recipes():
    """Return the recipe of each named target in the Makefile."""
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    return dict(re.findall(r"^([a-z-]+):.*\n((?:\t.*\n)*)", makefile, re.MULTILINE))


def write_named_block(block):
    """Write `block` to the file that its first line, a comment, names."""
    Path(block.split()[1]).write_text(block, encoding="utf-8")


def assert_prints_predictions(output, model_directory, texts):
    """Assert that `output` has the label and the confidence that the model gives each text."""
    predictions = Classifier.load(model_directory).predict(texts)
    for line, text, prediction in zip(output.splitlines(), texts, predictions, strict=True):
        label, top_probabilities, printed_text = line.split("\t")
        confidence = top_probabilities.split(",")[0].removeprefix(label)
        assert (label, printed_text) == (prediction.label, text)
        assert float(confidence) == pytest.approx(prediction.confidence, abs=0.01)


def assert_fine_tuned_from(run_directory, adaptation_directory):
    """Assert that adaptation changed the encoder, and that a classifier was trained from it."""
    # At the default learning rate, a tiny random encoder's held-out loss need not fall.
    losses = read_metrics(adaptation_directory)["validation"]
    assert losses["loss_trained"] != losses["loss_before"]
    config = yaml.safe_load((run_directory / "config.yaml").read_bytes())
    assert Path(config["model"]["init_args"]["encoder"]).samefile(adaptation_directory / "model")
    assert len(read_metrics(run_directory)["test"]["per_label"]) == 7


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hub")
    for name, layer_count in LAYER_COUNTS.items():
        encoder = make_encoder(tmp_path_factory.mktemp("encoder"), num_hidden_layers=layer_count)
        add_to_hub_cache(directory, name, encoder)
    return directory


@pytest.fixture
def workspace(tmp_path, hub_cache, monkeypatch):
    """The working directory, with the input files that the manual names."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))
    monkeypatch.chdir(tmp_path)
    labelled_rows = read_sample_emotions()[::3]
    labelled_rows.write_csv("labelled.csv")
    labelled_rows.write_excel("labelled.xlsx")
    pl.DataFrame({"text": NEW_TEXTS}).write_csv("new.csv")
    shutil.copy(SAMPLE / "colloquial.txt", "comments.txt")
    return tmp_path


@pytest.fixture
def emotion_run(workspace, trained_run):
    """The finished run that the manual calls `runs/emotion`."""
    return shutil.copytree(trained_run, workspace / "runs/emotion")


@pytest.fixture
def run_command(workspace, cli, monkeypatch):
    """A function that runs one command's words as a shell would, and returns its output."""

    def run_words(words):
        words = words[1:] if words[0] == "export" else list(words)
        while words and "=" in words[0]:
            name, value = words.pop(0).split("=")
            monkeypatch.setenv(name, value)
            if name == "PYTHONPATH":
                monkeypatch.syspath_prepend(Path(value).resolve())
        if not words:
            return ""
        assert words[0] == "maltu" or words[:2] == ["python", "train.py"]
        result = cli(*words[1 if words[0] == "maltu" else 2 :])
        # The next command would be a new process, which has imported none of the user's files.
        for path in workspace.glob("*.py"):
            sys.modules.pop(path.stem, None)
        assert result.code == 0, result.err
        return result.out

    return run_words


@pytest.fixture
def run_python(workspace, capsys, monkeypatch):
    """A function that runs code blocks as one module, and returns it and its lines of output."""

    def run_blocks(blocks):
        (workspace / f"{EXAMPLE_MODULE}.py").write_text("\n".join(blocks), encoding="utf-8")
        monkeypatch.syspath_prepend(workspace)
        capsys.readouterr()
        module = importlib.import_module(EXAMPLE_MODULE)
        return module, capsys.readouterr().out.splitlines()

    yield run_blocks
    sys.modules.pop(EXAMPLE_MODULE, None)


def test_make_demo_adapts_fine_tunes_and_classifies(run_command, workspace):
    recipe = read_make_recipes()["demo"].replace("$(BIN)/", "").replace("$(DEMO)", "demo")
    commands = parse_commands(recipe)
    *_, output = map(run_command, commands)
    assert_fine_tuned_from(workspace / "demo/emotion", workspace / "demo/adapt")
    assert_prints_predictions(output, "demo/emotion", commands[-1][4:])


def test_readme_builtin_model_needs_no_training(run_command, workspace, monkeypatch):
    write_kote_files(workspace)
    build_head("emotions", MINILM, workspace, workspace / "builtin/emotions")
    monkeypatch.setattr("maltu.models.directory.BUILTIN_DIRECTORY", workspace / "builtin")
    _install, *commands = parse_commands(read_code_blocks(README, "sh")[0])
    classify_output, _ = map(run_command, commands)
    assert_prints_predictions(classify_output, "builtin:emotions", commands[0][3:])
    assert (workspace / "shares.html").is_file()


def test_readme_fit_commands_fine_tune_an_adapted_encoder(run_command, workspace):
    commands = parse_commands(read_code_blocks(README, "sh")[1])
    for words in commands:
        if words[0] not in ("make", "source"):
            run_command(words)
    assert_fine_tuned_from(workspace / "runs/adapted", workspace / "runs/adapt")


def test_readme_commands_go_from_a_spreadsheet_to_a_server(run_command, workspace):
    [*_, script] = read_code_blocks(README, "sh")
    _install, *commands, serve_command = parse_commands(script)
    _, classify_output, *_ = map(run_command, commands)
    assert read_metrics(workspace / "runs/emotion")["test"]["accuracy"] > 2 / 7
    assert (workspace / "runs/emotion/report.html").is_file()
    assert_prints_predictions(classify_output, "runs/emotion", commands[1][3:])
    predictions = Classifier.load("exports/emotion").predict(NEW_TEXTS)
    expected_labels = [prediction.label for prediction in predictions]
    assert pl.read_excel("predicted.xlsx")["predicted"].to_list() == expected_labels

    # The default port may be in use.
    arguments = [*TRAIN_COMMAND, *serve_command[1:], "--port=0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().removeprefix("Serving on ").strip().rstrip("/")
            response = httpx.post(f"{url}/predict", json={"texts": NEW_TEXTS}, trust_env=False)
        finally:
            server.terminate()
    assert [row["label"] for row in response.json()["predictions"]] == expected_labels


def test_korean_readme_has_the_same_commands():
    assert read_commands(KOREAN_README) == read_commands(README)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_make_targets_extras_and_source_paths_exist(page):
    text = page.read_text(encoding="utf-8")
    targets = re.findall(r"(?:^|`|; )make ([a-z-]+)", text, re.MULTILINE)
    assert set(targets) <= read_make_recipes().keys()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in re.findall(r"pip install \S+?\[([a-z,]+)\]", text):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()
    source_path = r"\b(?:benchmarks|configs|datamodules|lightning_modules|maltu\w*|tests)/[\w/.-]*"
    assert [path for path in re.findall(source_path, text) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / target if target else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


def test_every_python_block_has_a_test():
    """A new block fails this test until one below checks its output."""
    block_counts = {page.name: len(read_code_blocks(page, "python")) for page in PAGES}
    assert {name: count for name, count in block_counts.items() if count} == {
        "README.md": 1,
        # Its block runs without Maltu, in tests/maltu/export/test_export.py.
        "export.md": 1,
        "extending.md": 4,
        "from_trainer.md": 2,
        "predicting.md": 2,
        "python.md": 3,
        "summarising.md": 1,
    }


def test_readme_python_prints_a_score_and_a_prediction(run_python):
    example, [line] = run_python(read_code_blocks(README, "python"))
    macro_f1, label, confidence = line.split()
    assert float(macro_f1) == read_metrics(example.result.output_dir)["test"]["macro_f1"] > 1 / 7
    assert label in example.frame["label"]
    assert 1 / 7 < float(confidence) == max(example.prediction.probabilities.values())


def test_python_page_trains_with_fit_and_with_a_plain_trainer(run_python, workspace):
    example, lines = run_python(read_code_blocks(ROOT / "docs/python.md", "python"))
    macro_f1, model_directory = lines[0].split(maxsplit=1)
    assert float(macro_f1) == read_metrics(workspace / "runs/first")["test"]["macro_f1"]
    assert Path(model_directory).samefile("runs/first/model")
    assert any("test_macro_f1" in line for line in lines)
    expected, _ = Classifier.load("model").predict_probabilities(pl.Series(NEW_TEXTS))
    torch.testing.assert_close(
        example.probabilities, torch.as_tensor(expected), atol=1e-4, rtol=0, check_dtype=False
    )


def test_predicting_page_prints_predictions_and_explanations(run_python, emotion_run):
    _, lines = run_python(read_code_blocks(ROOT / "docs/predicting.md", "python"))
    classifier = Classifier.load(emotion_run)
    predictions = classifier.predict(["너무 좋아", "글쎄요"], min_confidence=0.6)
    assert lines[:2] == [f"{row.label} {row.confidence}" for row in predictions]
    word_weights = dict(line.split() for line in lines[2:-1])
    assert list(word_weights) == ["밤길이", "무서워", "죽겠어"]
    assert all(0 < abs(float(weight)) < 1 for weight in word_weights.values())
    [pipeline_scores] = ast.literal_eval(lines[-1])
    probabilities = {row["label"]: row["score"] for row in pipeline_scores}
    assert probabilities == pytest.approx(predictions[0].probabilities, abs=1e-4)


def test_summarising_page_prints_each_products_prevalence(run_python, emotion_run):
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, tbl_formatting="ASCII_MARKDOWN"):
        _, lines = run_python(read_code_blocks(ROOT / "docs/summarising.md", "python"))
    header, *rows = ([cell.strip() for cell in line.split("|")] for line in lines if "|" in line)
    for product in ("A", "B"):
        prevalences = [float(row[header.index("share")]) for row in rows if product in row]
        assert len(prevalences) == 7
        assert sum(prevalences) == pytest.approx(1, abs=1e-3)


def test_notebook_ends_with_a_scored_model(run_python, workspace):
    cells = json.loads((ROOT / "docs/quickstart.ipynb").read_bytes())["cells"]
    blocks = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    example, _ = run_python(blocks)
    assert example.per_label == read_metrics(workspace / "runs/notebook")["test"]["per_label"]
    assert len(example.per_label) == 7
    assert example.classifier.predict(example.texts)[0].label in example.per_label


def test_one_yaml_file_adds_an_encoder(run_command, workspace):
    write_named_block(read_code_blocks(EXTENDING, "yaml")[0])
    [words] = parse_commands(read_code_blocks(EXTENDING, "sh")[0])
    run_command(words)
    assert read_metrics(workspace / "runs/my_encoder")["model"] == XLM_ROBERTA_BASE


def test_one_python_file_adds_a_network(run_command, workspace, monkeypatch):
    write_named_block(read_code_blocks(EXTENDING, "python")[0])
    *_, output = map(run_command, parse_commands(read_code_blocks(EXTENDING, "sh")[1]))
    metrics = read_metrics(workspace / "runs/gru")
    assert metrics["model"] == "my_network.MeanGRU"
    assert metrics["test"]["accuracy"] > 2 / 7
    assert_prints_predictions(output, "runs/gru", ["너무 좋아"])

    del sys.modules[os.environ["MALTU_NETWORKS"]]
    monkeypatch.delenv("MALTU_NETWORKS")
    with pytest.raises(MaltuError, match="MALTU_NETWORKS=my_network"):
        Classifier.load("runs/gru")


def test_a_subclass_replaces_the_loss_and_the_optimiser(run_python, workspace):
    optimizer_types = set()
    with register_optimizer_step_post_hook(
        lambda optimizer, *_: optimizer_types.add(type(optimizer))
    ):
        run_python([read_code_blocks(EXTENDING, "python")[1]])
    config = yaml.safe_load((workspace / "runs/penalised/config.yaml").read_bytes())
    assert config["model"]["class_path"] == f"{EXAMPLE_MODULE}.PenalisedModule"
    assert optimizer_types == {torch.optim.RAdam}
    del sys.modules[EXAMPLE_MODULE]
    assert len(Classifier.load("runs/penalised").predict("좋아")[0].probabilities) == 7


def test_one_file_and_one_entry_add_an_ensemble_member(run_command, workspace, monkeypatch):
    write_named_block(read_code_blocks(EXTENDING, "python")[2])
    # The entry replaces the shipped stages, which the README's examples run.
    catalogue = yaml.safe_load((ROOT / "configs/auto.yaml").read_bytes())
    catalogue["stages"] = yaml.safe_load(read_code_blocks(EXTENDING, "yaml")[1])
    (workspace / "auto.yaml").write_text(yaml.safe_dump(catalogue), encoding="utf-8")
    monkeypatch.setattr(stage, "packaged_configs", lambda: workspace)
    [words] = parse_commands(read_code_blocks(EXTENDING, "sh")[2])
    run_command(words)
    metrics = read_metrics(workspace / "runs/naive_bayes")
    assert metrics["model"] == "tfidf + naive-bayes"
    assert metrics["stages"][1]["test_macro_f1"] > 2 / 7
    assert len(Classifier.load("runs/naive_bayes").predict("좋아")[0].probabilities) == 7
    assert "naive_bayes" not in sys.modules


def test_a_subclass_trains_its_own_adapters(run_python):
    run_python([read_code_blocks(EXTENDING, "python")[3]])
    pretrained = transformers.AutoModel.from_pretrained(resolve_encoder_directory(MINILM))
    saved = transformers.AutoModel.from_pretrained("runs/dora/model")
    before, after = (model.encoder.layer[0].attention.self for model in (pretrained, saved))
    assert torch.equal(before.key.weight, after.key.weight)
    assert not torch.allclose(before.query.weight, after.query.weight, atol=1e-3)


def test_the_trainer_page_trains_with_the_same_settings_both_ways(run_command, run_python):
    [words] = read_commands(FROM_TRAINER)
    run_command(words)
    example, lines = run_python(read_code_blocks(FROM_TRAINER, "python"))
    assert lines[-1] == Classifier.load("runs/lora").predict("너무 좋아")[0].label
    assert example.trainer.state.epoch == 2
    module = BertClassifierModule.load_from_checkpoint(next(Path("runs/lora").rglob("best.ckpt")))
    arguments = example.arguments
    assert module.schedule == arguments.lr_scheduler_type
    assert module.default_loss.label_smoothing == arguments.label_smoothing_factor
    adapters = list_lora_parameters(module.network.get_layers())
    assert sum(map(torch.numel, adapters)) == sum(
        map(torch.numel, list_lora_parameters(example.model.base_model.encoder))
    )
    adapter_rate = module.learning_rate * module.get_learning_rate_factors()[adapters[0]]
    assert adapter_rate == pytest.approx(arguments.learning_rate)


def test_the_trainer_page_names_real_settings(cli):
    page = FROM_TRAINER.read_text(encoding="utf-8")
    settings_table = page.partition("## Settings")[2].partition("| in a script")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", settings_table, re.MULTILINE)[1:])
    argument_names = set(re.findall(r"`(\w+)`", first_cells))
    assert len(argument_names) > 20
    assert argument_names <= transformers.TrainingArguments.__dataclass_fields__.keys()
    printed = "".join(
        cli("fit", "--config", config, "--print_config").out
        for config in ("finetune.yaml", "adapt.yaml")
    )
    names = set(re.findall(r"--(?:model\.|data\.|trainer\.)?(\w+)", page)) - {"config"}
    # The config has these two only when they are given.
    assert names - set(re.findall(r"(\w+):", printed)) <= {"optimizer", "lr_scheduler"}
