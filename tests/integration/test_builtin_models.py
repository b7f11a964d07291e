"""`builtin:NAME` in every command, `auto`'s shipped heads, and the script that builds both."""

import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from transformers import AutoModel

import maltu
import maltu_train
from datamodules.corpora.catalogue import CORPORA, KOTE_LABELS, NamedCorpus
from maltu.hub import resolve_encoder_directory
from maltu.metrics.confusions import UNKNOWN_DOMAIN_VARIANCE
from maltu.models.confusion_record import load_model_confusion
from maltu.models.directory import HEAD_FILE, HubEncoder, Manifest, resolve_model_directory
from maltu.text import compute_text_keys
from maltu.tokenization.encoders import load_tokenizer
from maltu.training_text_filter import TrainingTextFilter
from maltu_train.automl.members import MemberPool
from maltu_train.automl.planner import StagePlanner
from maltu_train.automl.resources import SplitTexts
from maltu_train.automl.stage import Stage, StageCatalogue, StageKind
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.cross_validation import NO_FOLD, FoldedDataset
from maltu_train.estimators.features import FeatureExtractor
from maltu_train.estimators.priors import AuxiliaryDataset
from maltu_train.estimators.shipped_heads import HEADS_DIRECTORY, load_shipped_head
from scripts.build_builtin_models import EMOTIONS, RECIPES
from tests.helpers.auto_runs import LABEL_NAMES, MPNET, make_separable_rows
from tests.helpers.builtin_models import build_head, write_kote_files
from tests.helpers.datasets import LocalCorpusFile
from tests.helpers.runs import SAMPLE, build_fit_arguments, read_metrics, read_sample_emotions

TEXTS = ["좋아 가 나 좋아", "싫어 도 로 싫어", "눈물 마 바 눈물"]


@pytest.fixture(scope="module")
def public_data(tmp_path_factory):
    """A data directory with invented KOTE files, and their rows."""
    directory = tmp_path_factory.mktemp("data")
    return directory, pl.DataFrame(write_kote_files(directory), ["text", "label"], orient="row")


@pytest.fixture(scope="module")
def built_heads(tmp_path_factory, default_encoders, public_data):
    directory = tmp_path_factory.mktemp("built")
    # The models stop below the encoder's top layer.
    for head, last_layer in {"emotions": "3", "kote": "3", "auxiliary": "12"}.items():
        layers = ["--layers", "9" if head == "auxiliary" else "2", last_layer]
        build_head(head, MPNET, public_data[0], directory / head, *layers)
    return directory


@pytest.fixture
def tiny_heads(built_heads, monkeypatch):
    """Replace the shipped heads with `built_heads`."""
    monkeypatch.setattr("maltu.models.directory.BUILTIN_DIRECTORY", built_heads)
    heads_module = "maltu_train.estimators.shipped_heads"
    monkeypatch.setattr(f"{heads_module}.HEADS_DIRECTORY", built_heads / "auxiliary")


def test_shipped_files_are_consistent(tiny_bert, tmp_path, monkeypatch):
    sample_keys = compute_text_keys(read_sample_emotions()["text"])
    for name, label_names in {"emotions": EMOTIONS, "kote": KOTE_LABELS}.items():
        directory, recipe = resolve_model_directory(f"builtin:{name}"), RECIPES[name]
        manifest = Manifest.load(directory)
        assert manifest.labels.names == list(label_names)
        assert manifest.hub_encoder == HubEncoder(recipe.encoder, recipe.layers)
        assert len(recipe.encoder.partition("@")[2]) == 40
        assert len(load_file(directory / HEAD_FILE)["weight"]) == len(label_names)
        confusion = load_model_confusion(directory)
        assert np.array_equal(confusion.inverse, np.eye(len(label_names)))
        assert confusion.domain_variance == UNKNOWN_DOMAIN_VARIANCE
        text_filter = TrainingTextFilter.load(directory)
        assert len(text_filter.keys) > 3900 and not text_filter.bloom_filters
        assert text_filter.match_keys(sample_keys).all() == (name == "emotions")
        card = (directory / "README.md").read_text(encoding="utf-8")
        assert "five raters" in card and recipe.encoder in card
        assert ("model-labelled" in card) == (name == "emotions")
        assert sum(path.stat().st_size for path in directory.iterdir()) < 500_000

    # Each of `auto`'s default probes finds its query and its head at the commit that it pins.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    probes = {
        entry.name: entry.create_stage()
        for entry in StageCatalogue.load().stages
        if entry.kind is StageKind.LINEAR_PROBE
    }
    for probe, hidden_size in ((probes["mpnet"], 768), (probes["e5"], 1024)):
        name, _, commit = probe.encoder.partition("@")
        repository = tmp_path / f"models--{name.replace('/', '--')}"
        shutil.copytree(tiny_bert, repository / "snapshots" / commit)
        extractor = FeatureExtractor(probe.encoder, probe.layers)
        assert extractor.pooling_query.shape == (hidden_size,)
        head = load_shipped_head("kote", extractor)
        assert head.weights.shape == (hidden_size, len(head.label_names))
        assert set(head.label_names) == set(KOTE_LABELS)
        assert np.array_equal(head.keys, text_filter.keys)
        # The query has learned the bundled sample's labels.
        sample_texts = read_sample_emotions()["text"]
        for texts, public_labels in ((sample_texts, True), (pl.Series(TEXTS), False)):
            planner = StagePlanner(SplitTexts(texts), 3, None)
            if not public_labels:
                planner.exclude_public_labels()
            assert planner.resources.get_extractor(probe).pooling_query is None
    assert sum(path.stat().st_size for path in HEADS_DIRECTORY.iterdir()) < 1_000_000


def test_classify_without_a_model_suggests_a_builtin_one(cli):
    suggestion = "maltu classify builtin:emotions '배송이 너무 늦어요' --json"
    assert cli("classify", "배송이 너무 늦어요", "--json").refused(suggestion)
    assert cli("classify", "좋아", "싫어").refused("builtin:emotions '좋아' '싫어'")
    assert cli("classify", "좋아" * 500).refused("builtin:emotions")
    assert cli("classify", "좋아", "builtin:kote").err.endswith("classify builtin:kote '좋아'\n")
    assert cli("classify", "--input", "comments.txt").refused("required: model", "builtin:emotions")
    assert not cli("classify", "runs/감정", "좋아").refused("builtin:emotions")
    for name in ("builtin:emotion", "builtin:", "builtin:../builtin/kote"):
        assert cli("classify", name, "좋아").refused("are builtin:emotions, builtin:kote")


@pytest.mark.parametrize("name", ["kote", "Builtin:KOTE", "built-in:kote", "builtin/kote"])
def test_misspelt_prefix_suggests_the_builtin_model(name):
    with pytest.raises(maltu.MaltuError, match=r"did you mean builtin:kote\?"):
        maltu.load(name)


def test_builtin_model_is_refused_as_an_encoder(cli, tmp_path):
    arguments = build_fit_arguments("finetune.yaml", tmp_path, "--model.encoder=builtin:kote")
    assert cli(*arguments).refused("only a head", RECIPES["kote"].encoder)


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_heads")
class TestTinyHeads:
    def test_classify_and_summarise(self, cli, tmp_path):
        lines = cli("classify", "builtin:emotions", *TEXTS).out.splitlines()
        assert [line.split("\t")[0] for line in lines] == ["행복", "분노", "슬픔"]
        assert "기쁨" in maltu.load("builtin:kote").predict(TEXTS)[0].labels
        pl.DataFrame({"text": TEXTS * 20}).write_csv(tmp_path / "new.csv")
        assert cli("classify", "--input", tmp_path / "new.csv", "builtin:kote").code == 0
        result = cli("summarise", "builtin:emotions", tmp_path / "new.csv", "--json")
        assert result.code == 0, result.err
        summary = json.loads(result.out)
        assert "its mean probabilities" in result.err and not summary["corrected"]
        share = summary["overall"]["shares"]["행복"]
        assert share["low"] < 1 / 3 < share["high"]

    @pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.5)])
    def test_mapped_encoder_matches_transformers(self, precision, tolerance):
        directory = resolve_model_directory("builtin:emotions")
        encoder = resolve_encoder_directory(MPNET)
        tokenizer, model = load_tokenizer(str(encoder)), AutoModel.from_pretrained(encoder)
        texts, head = read_sample_emotions()["text"][:60], load_file(directory / HEAD_FILE)
        expected = []
        for encoding in tokenizer.backend.encode_batch(texts.to_list()):
            states = model(torch.tensor([encoding.ids]), output_hidden_states=True).hidden_states
            vector = torch.cat(states[2:4]).mean((0, 1)).numpy(force=True)
            expected.append(head["weight"] @ vector + head["bias"])
        classifier = maltu.load("builtin:emotions", "cpu", precision)
        assert classifier.precision == precision
        actual, _ = classifier.scorer.compute_logits(texts)
        np.testing.assert_allclose(actual, expected, atol=tolerance)

    def test_prediction_does_not_import_transformers(self, built_heads):
        hub_cache = resolve_encoder_directory(MPNET).parents[2]
        program = (
            f"import os, sys; os.environ['HF_HUB_CACHE'] = {str(hub_cache)!r}; import maltu;"
            f"maltu.load({str(built_heads / 'emotions')!r}).predict('a');"
            "assert not {'transformers', 'lightning'} & set(sys.modules)"
        )
        subprocess.run([sys.executable, "-c", program], check=True)

    def test_evaluate_leaves_out_exactly_the_training_rows(self, public_data):
        seen_texts = [*public_data[1]["text"][:3], *read_sample_emotions()["text"][:7]]
        # These public rows have none of the seven emotions, so the model was not trained on them.
        new_texts = public_data[1].filter(label="깨달음")["text"].to_list()
        rows = pl.DataFrame({"text": seen_texts + new_texts, "label": "행복"})
        metrics = maltu_train.evaluate("builtin:emotions", rows).metrics
        assert metrics["model"] == "builtin:emotions"
        assert metrics["data"]["skipped"] == {"row that builtin:emotions was trained on": 10}

    def test_export_stands_alone(self, cli, tmp_path, monkeypatch):
        pytest.importorskip("onnxruntime")
        expected, _ = maltu.load("builtin:emotions").predict_probabilities(pl.Series(TEXTS))
        export_directory = tmp_path / "export"
        assert cli("export", "builtin:emotions", "--output_dir", export_directory).code == 0
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
        actual, _ = maltu.load(export_directory).predict_probabilities(pl.Series(TEXTS))
        np.testing.assert_allclose(actual, expected, atol=1e-3)
        assert Manifest.load(export_directory).hub_encoder is None
        assert "five raters" in (export_directory / "README.md").read_text(encoding="utf-8")
        assert len(TrainingTextFilter.load(export_directory).keys)
        result = cli("classify", "builtin:emotions", "좋아")
        assert result.refused(MPNET, "cannot be fetched", f"cache, {tmp_path / 'empty'}")

    def test_student_of_a_builtin_model_inherits_its_credits(self, cli, tmp_path):
        rows = read_sample_emotions()[::4].with_columns(pl.col("text") + " 정말 그렇다고 합니다")
        rows.write_csv(tmp_path / "labelled.csv")
        flags = [
            "--data.teacher=builtin:emotions",
            f"--data.train={tmp_path / 'labelled.csv'}",
            f"--data.unlabelled={SAMPLE / 'colloquial.txt'}",
            "--trainer.max_steps=1",
        ]
        result = cli(*build_fit_arguments("distill.yaml", tmp_path / "run", *flags))
        assert result.code == 0, result.err
        assert "texts that the teacher labelled" in json.dumps(read_metrics(tmp_path / "run"))
        assert "five raters" in (tmp_path / "run/model/README.md").read_text(encoding="utf-8")

    @pytest.mark.parametrize("has_overlap", [False, True])
    def test_auto_uses_a_shipped_head_unless_texts_overlap(
        self, tmp_path, public_data, has_overlap
    ):
        rows = make_separable_rows(60, 3, ["좋아", "싫어", "눈물"])
        if has_overlap:
            rows = pl.concat([rows, public_data[1][:1]])
        # KOTE cannot be fetched, so only the shipped head can supply its labels.
        result = maltu_train.auto(rows, folds=0, output_dir=tmp_path)
        card = (result.model_dir / "README.md").read_text(encoding="utf-8")
        assert ("five raters" in card) != has_overlap
        assert ("shipped head of kote was not used: 1 of" in str(result)) == has_overlap
        assert ("kote were used only through a shipped head" in str(result)) != has_overlap
        public_keys = compute_text_keys(public_data[1]["text"][1:])
        assert TrainingTextFilter.load(tmp_path).match_keys(public_keys).all() != has_overlap

    def test_only_probes_without_a_shipped_head_encode_the_corpus(self, tmp_path, monkeypatch):
        make_separable_rows(1100, 2).write_csv(tmp_path / "public.csv")
        files = [LocalCorpusFile(tmp_path / "public.csv")]
        corpus = NamedCorpus("", "MIT", "its raters", {"validation": files, "test": files})
        monkeypatch.setitem(CORPORA, "kote", corpus)
        encoders = []
        fit_classifier = AuxiliaryDataset.fit_classifier

        def record_encoder(dataset, extractor):
            encoders.append(extractor.encoder)
            return fit_classifier(dataset.truncate(50), extractor)

        monkeypatch.setattr(AuxiliaryDataset, "fit_classifier", record_encoder)
        planner = StagePlanner(SplitTexts(pl.Series(TEXTS)), 3, None)
        planner.resources.bundled_corpus = None
        planner.exclude_kinds(StageKind.LIGHTNING_RUN)
        *probes, auxiliary_stage = planner.plan_stages(minutes=60)
        rows = LabelledTexts(pl.Series(TEXTS), np.arange(3), LABEL_NAMES)
        dataset = FoldedDataset.from_folds(rows, np.full(3, NO_FOLD))
        pool = MemberPool(dataset, planner.resources, dict.fromkeys(LABEL_NAMES, ""), rows.texts)
        for stage in [*probes, auxiliary_stage]:
            pool.add_stage(stage)
        assert encoders == [probe.encoder for probe in probes[1:]] != []

        # A plan that an earlier release stored has no `shipped`, and resumes as it started.
        stored_stage = auxiliary_stage.to_dict()
        del stored_stage["settings"]["shipped"]
        encoders.clear()
        pool.add_stage(Stage.from_dict(stored_stage))
        assert encoders == [probe.encoder for probe in probes]
