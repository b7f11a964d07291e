"""Loading, validating and saving the tokenizers of pretrained encoders, KoBERT included."""

import io
import json
import random
import shutil
import subprocess
import sys

import polars as pl
import pytest
import sentencepiece
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from maltu import Classifier, MaltuError
from maltu.batch import pack_batch
from maltu.files import packaged_configs, write_json
from maltu.pairs import join_pair
from maltu.tokenization import kobert
from maltu.tokenization.encoders import KOREAN_PROBE_TEXT, load_tokenizer
from tests.helpers.encoders import make_encoder
from tests.helpers.runs import build_adapt_arguments, build_finetune_arguments

WORDS = [*KOREAN_PROBE_TEXT.split(), "한국어", "모델을", "공유합니다.", "안돼??", "ㅋㅋ", "Good"]
CORPUS = [" ".join(random.Random(seed).sample(WORDS, 8)) for seed in range(200)]
TEXTS = ["오늘 영화는 정말 좋다", "Good  안돼??ㅋㅋ", "쀍 😀 기분이", "", "나는 집에 " * 400]
SPECIAL_TOKENS = kobert.SPECIAL_TOKENS


def encode_with_special_tokens(tokenizer, texts):
    """Return the token ids of each of `texts`, including special tokens."""
    token_ids = tokenizer.encode(texts)
    spans = zip(token_ids.offsets[:-1], token_ids.offsets[1:], strict=True)
    return [
        [*tokenizer.prefix, *token_ids.ids[start:end].tolist(), *tokenizer.suffix]
        for start, end in spans
    ]


def encode_with_sentencepiece(directory, texts):
    """Return KoBERT's reference ids for `texts`: SentencePiece tokens numbered by vocab.txt."""
    model = sentencepiece.SentencePieceProcessor(model_file=str(directory / kobert.MONOLOGG_MODEL))
    ids = {token: token_id for token_id, token in enumerate(read_vocabulary(directory))}
    return [[2, *(ids.get(model.id_to_piece(i), 0) for i in row), 3] for row in model.encode(texts)]


def read_vocabulary(directory):
    return (directory / "vocab.txt").read_text(encoding="utf-8").splitlines()


def write_vocabulary(directory, tokens):
    (directory / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")


def write_skt_layout(monologg, directory):
    """Write the tokenizer in SKT's layout: ids in the SentencePiece model, and XLNet's class."""
    model = ModelProto.FromString((monologg / kobert.MONOLOGG_MODEL).read_bytes())
    scores = {token.piece: token.score for token in model.pieces}
    del model.pieces[:]
    for token in read_vocabulary(monologg):
        kind = "UNKNOWN" if token == "[UNK]" else "CONTROL" if token in SPECIAL_TOKENS else "NORMAL"
        model.pieces.add(piece=token, score=scores.get(token, 0), type=kind)
    write_json(directory / "tokenizer_config.json", {"tokenizer_class": "XLNetTokenizer"})
    (directory / kobert.SKT_MODEL).write_bytes(model.SerializeToString())
    return directory


def train_tokenizer(directory, kind, corpus=CORPUS, lowercase=False):
    """Write to `directory` a tokenizer.json that has truncation and padding enabled."""
    if kind == "wordpiece":
        backend = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(vocab_size=150, special_tokens=SPECIAL_TOKENS)
        backend.train_from_iterator(corpus, trainer)
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    else:
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        names = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        byte_alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=400, special_tokens=names, initial_alphabet=byte_alphabet
        )
        backend.train_from_iterator(corpus, trainer)
        backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    backend.enable_truncation(16)
    backend.enable_padding(pad_id=1, pad_token=backend.id_to_token(1))
    directory.mkdir(exist_ok=True)
    backend.save(str(directory / "tokenizer.json"))
    return directory


@pytest.fixture(scope="module")
def layouts_directory(tmp_path_factory):
    """A directory with one subdirectory for each tokenizer layout."""
    root = tmp_path_factory.mktemp("tokenizers")
    monologg = root / "monologg"
    model = io.BytesIO()
    settings = {"vocab_size": 100, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, **settings
    )
    auto_map = {"AutoTokenizer": ["tokenization_kobert.KoBertTokenizer", None]}
    write_json(monologg / "tokenizer_config.json", {"auto_map": auto_map})
    (monologg / kobert.MONOLOGG_MODEL).write_bytes(model.getvalue())
    tokens = [token.piece for token in ModelProto.FromString(model.getvalue()).pieces[3:]]
    write_vocabulary(monologg, SPECIAL_TOKENS + sorted(tokens))

    wordpiece = train_tokenizer(root / "wordpiece", "wordpiece")
    ids = Tokenizer.from_file(str(wordpiece / "tokenizer.json")).get_vocab()
    legacy = root / "vocab.txt only"
    write_json(legacy / "config.json", {"model_type": "bert"})
    write_json(legacy / "tokenizer_config.json", {"do_lower_case": False})
    write_vocabulary(legacy, sorted(ids, key=ids.get))
    write_skt_layout(monologg, root / "skt")
    train_tokenizer(root / "bytes", "bytes")
    return root


@pytest.fixture(params=["monologg", "skt", "wordpiece", "vocab.txt only", "bytes"])
def tokenizer(request, layouts_directory):
    return load_tokenizer(str(layouts_directory / request.param))


@pytest.mark.parametrize("layout", ["monologg", "skt"])
def test_kobert_encodes_a_pair_as_bert_does(layouts_directory, tmp_path, layout):
    tokenizer = load_tokenizer(str(layouts_directory / layout))
    first, second = encode_with_sentencepiece(layouts_directory / "monologg", TEXTS[:2])
    expected = {
        "input_ids": first + second[1:],
        "token_type_ids": [0] * len(first) + [1] * len(second[1:]),
        "attention_mask": [1] * len(first + second[1:]),
    }
    tokens = tokenizer.encode([join_pair(*TEXTS[:2])])
    template = tokenizer.prefix, tokenizer.suffix, tokenizer.has_token_types
    inputs = pack_batch(tokens.ids, tokens.lengths, *template)[0].to_padded_inputs(1)
    assert {name: values[0].tolist() for name, values in inputs.items()} == expected
    tokenizer.save(tmp_path)
    assert dict(AutoTokenizer.from_pretrained(tmp_path)(*TEXTS[:2])) == expected


@pytest.mark.parametrize("layout", ["monologg", "skt"])
def test_kobert_layouts_match_sentencepiece(layouts_directory, layout):
    tokenizer = load_tokenizer(str(layouts_directory / layout))
    assert (tokenizer.unknown_id, tokenizer.pad_id, tokenizer.mask_id) == (0, 1, 4)
    assert tokenizer.size == len(read_vocabulary(layouts_directory / "monologg"))

    @given(st.lists(st.sampled_from([*WORDS, " ", "  ", "\t", "😀", "ㄱㅏ", "～"])).map("".join))
    def assert_same_ids(text):
        assert encode_with_special_tokens(tokenizer, [text]) == encode_with_sentencepiece(
            layouts_directory / "monologg", [text]
        )

    assert_same_ids()


def test_encode_neither_pads_nor_truncates_nor_adds_specials(tokenizer):
    token_ids = tokenizer.encode(["나는", "", " ".join(["나는"] * 1000)])
    assert token_ids.lengths.tolist() == [token_ids.lengths[0], 0, token_ids.lengths[0] * 1000]
    assert not set(token_ids.ids.tolist()) & set(tokenizer.special_ids)
    assert tokenizer.special_ids == [0, 1, 2, 3, 4]
    assert len(tokenizer.encode([])) == 0


def test_each_word_has_one_start(tokenizer):
    starts = tokenizer.compute_word_start_mask()
    for word in ("이야기를", "나는영화는", "기분이좋다"):
        is_word_start = starts[tokenizer.encode([word]).ids].tolist()
        assert is_word_start == [True] + [False] * (len(is_word_start) - 1)
    assert len(starts) == tokenizer.size
    assert not starts.all()


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "modernbert"])
def test_transformers_loads_a_saved_tokenizer(tokenizer, family, tmp_path):
    tokenizer.save(tmp_path, max_length=32)
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert reference(TEXTS)["input_ids"] == encode_with_special_tokens(tokenizer, TEXTS)
    assert (reference.pad_token_id, reference.mask_token_id) == (
        tokenizer.pad_id,
        tokenizer.mask_id,
    )
    assert (reference.padding_side, reference.model_max_length) == ("right", 32)
    assert load_tokenizer(str(tmp_path)).fingerprint == tokenizer.fingerprint


def test_a_saved_kobert_runs_in_a_pipeline(layouts_directory, tmp_path):
    tokenizer = load_tokenizer(str(layouts_directory / "skt"))
    tokenizer.save(tmp_path, max_length=32)
    sizes = {"vocab_size": tokenizer.size, "hidden_size": 12, "intermediate_size": 8}
    config = AutoConfig.for_model("bert", num_hidden_layers=1, max_position_embeddings=32, **sizes)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    classify = pipeline("text-classification", str(tmp_path), device="cpu")
    assert classify.preprocess(TEXTS[0])["input_ids"].tolist() == encode_with_special_tokens(
        tokenizer, TEXTS[:1]
    )
    assert len(classify(TEXTS, truncation=True, batch_size=2)) == len(TEXTS)


def test_fingerprint_and_ids_follow_the_settings(layouts_directory, tmp_path):
    cased = load_tokenizer(str(layouts_directory / "wordpiece"))
    shutil.copy(layouts_directory / "wordpiece" / "tokenizer.json", tmp_path)
    settings = {"do_lower_case": True, "strip_accents": False, "tokenizer_class": "BertTokenizer"}
    write_json(tmp_path / "tokenizer_config.json", settings)
    write_json(tmp_path / "config.json", {"model_type": "bert", "pad_token_id": 0})
    uncased = load_tokenizer(str(tmp_path))
    assert uncased.fingerprint != cased.fingerprint
    assert (
        encode_with_special_tokens(uncased, TEXTS)
        == AutoTokenizer.from_pretrained(tmp_path)(TEXTS)["input_ids"]
    )
    assert encode_with_special_tokens(uncased, TEXTS) != encode_with_special_tokens(cased, TEXTS)
    assert uncased.pad_id == 1


def test_loading_needs_neither_torch_nor_transformers(layouts_directory):
    script = (
        "import sys; from maltu.tokenization.encoders import load_tokenizer;"
        "[load_tokenizer(path) for path in sys.argv[1:]];"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, layouts_directory / "skt", layouts_directory / "bytes"],
        check=True,
    )


@pytest.mark.parametrize(("kind", "symptom"), [("wordpiece", "100%.*UNK"), ("bytes", "3.. tokens")])
def test_an_english_tokenizer_is_refused(tmp_path, kind, symptom):
    with pytest.raises(MaltuError, match=f"{symptom}.*lacks Hangul"):
        load_tokenizer(str(train_tokenizer(tmp_path, kind, ["only plain words here"])))


def test_a_vocabulary_of_single_jamo_is_refused(tmp_path):
    """As in bert-base-uncased, where few words become [UNK]."""
    jamo = [chr(code) * 2 for code in (*range(0x1100, 0x1113), *range(0x1161, 0x11B9))]
    with pytest.raises(MaltuError, match=r"tokens a syllable.*splits Hangul"):
        load_tokenizer(str(train_tokenizer(tmp_path, "wordpiece", jamo, lowercase=True)))


def test_accent_stripping_is_refused_with_its_cause(layouts_directory, tmp_path):
    shutil.copytree(layouts_directory / "vocab.txt only", tmp_path, dirs_exist_ok=True)
    write_json(tmp_path / "tokenizer_config.json", {"do_lower_case": True})
    with pytest.raises(MaltuError, match=r"UNK.*strips accents.*do_lower_case"):
        load_tokenizer(str(tmp_path))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no tokenizer"),
        ({"config.json": json.dumps({"model_type": "bert"})}, "holds no tokenizer"),
        ({"tokenizer.json": "{"}, "cannot read the tokenizer"),
        ({"spiece.model": "version https://git-lfs"}, "cannot read the tokenizer"),
    ],
)
def test_directory_without_a_valid_tokenizer_is_refused(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(MaltuError, match=message):
        load_tokenizer(str(tmp_path))


def test_kobert_without_its_vocabulary_is_refused(layouts_directory, tmp_path):
    shutil.copy(layouts_directory / "monologg" / kobert.MONOLOGG_MODEL, tmp_path)
    with pytest.raises(MaltuError, match=r"vocab\.txt"):
        load_tokenizer(str(tmp_path))


@pytest.fixture
def offline_hub(monkeypatch, tmp_path, layouts_directory):
    """Puts the hub offline, and returns a function that caches a `layout` under a hub `name`."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def add_to_cache(name, layout):
        repository = tmp_path / f"models--{name.replace('/', '--')}"
        snapshot = shutil.copytree(
            layouts_directory / layout, repository / "snapshots" / ("a" * 40)
        )
        write_json(snapshot / "config.json", {"model_type": "bert"})
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40, encoding="utf-8")

    return add_to_cache


def test_hub_names_load_from_the_cache_or_are_refused(offline_hub, tmp_path):
    offline_hub("someone/cached", "wordpiece")
    assert load_tokenizer("someone/cached").prefix == (2,)
    with pytest.raises(MaltuError, match=r"someone/else.*cannot be fetched") as error_info:
        load_tokenizer("someone/else")
    assert "\n" not in str(error_info.value)
    with pytest.raises(MaltuError, match="neither a directory nor a hub name"):
        load_tokenizer(str(tmp_path / "missing"))


def test_a_published_kobert_name_with_other_ids_is_refused(offline_hub):
    offline_hub("skt/kobert-base-v1", "skt")
    with pytest.raises(MaltuError, match="does not give KoBERT's token ids"):
        load_tokenizer("skt/kobert-base-v1")


def test_overlays_name_their_command_and_distinct_encoders():
    encoders = set()
    for overlay in (packaged_configs() / "encoders").glob("*.yaml"):
        text = overlay.read_text(encoding="utf-8")
        assert f"--config encoders/{overlay.name}" in text
        encoders.add(yaml.safe_load(text)["model"]["init_args"]["encoder"])
    assert len(encoders) == 10


def test_published_kobert_gives_the_published_ids_in_both_layouts(real_data, tmp_path):
    monologg = real_data / "kobert_tokenizer"
    for directory in (monologg, write_skt_layout(monologg, tmp_path)):
        texts, ids = map(list, zip(*kobert.PUBLISHED_IDS.items(), strict=True))
        assert encode_with_special_tokens(load_tokenizer(str(directory)), texts) == ids


def test_published_kobert_with_shifted_ids_is_refused_under_any_name(real_data, tmp_path):
    monologg = real_data / "kobert_tokenizer"
    shutil.copy(monologg / kobert.MONOLOGG_MODEL, tmp_path)
    tokens = read_vocabulary(monologg)
    write_vocabulary(tmp_path, [*tokens[:5], *tokens[6:], tokens[5]])
    with pytest.raises(MaltuError, match="does not give KoBERT's token ids"):
        load_tokenizer(str(tmp_path))


def test_published_kobert_matches_sentencepiece(real_data):
    monologg = real_data / "kobert_tokenizer"
    reviews = pl.read_csv(real_data / "nsmc" / "ratings_test.txt", separator="\t")
    texts = reviews["document"].drop_nulls().head(10_000).to_list()
    actual_ids = encode_with_special_tokens(load_tokenizer(str(monologg)), texts)
    pairs = list(zip(actual_ids, encode_with_sentencepiece(monologg, texts), strict=True))
    assert sum(actual == expected for actual, expected in pairs) >= 9_980
    # The rest are ties, such as a run of dots: the same tokens in another order.
    assert sum(sorted(actual) == sorted(expected) for actual, expected in pairs) >= 9_998


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["monologg", "skt", "real"])
def test_model_with_kobert_tokenizer_adapts_fine_tunes_and_reloads(
    request, cli, tmp_path, layouts_directory, layout
):
    is_published = layout == "real"
    source = (
        request.getfixturevalue("real_data") / "kobert_tokenizer"
        if is_published
        else layouts_directory / layout
    )
    encoder = tmp_path / "kobert"
    encoder.mkdir()
    for file in source.iterdir():
        shutil.copyfile(file, encoder / file.name)
    make_encoder(encoder, size=load_tokenizer(str(encoder)).size)
    max_steps_flag = "--trainer.max_steps=2"
    assert cli(*build_adapt_arguments(encoder, tmp_path / "adapt", max_steps_flag)).code == 0
    assert (
        cli(
            *build_finetune_arguments(tmp_path / "adapt/model", tmp_path / "tune", max_steps_flag)
        ).code
        == 0
    )
    model, text = str(tmp_path / "tune/model"), "한국어 모델을 공유합니다."
    expected = encode_with_sentencepiece(
        source if is_published else layouts_directory / "monologg", [text]
    )
    assert AutoTokenizer.from_pretrained(model)([text])["input_ids"] == expected
    [reference] = pipeline("text-classification", model)(text)
    [prediction] = Classifier.load(model).predict(text)
    assert reference["label"] == prediction.label
    assert reference["score"] == pytest.approx(prediction.confidence, abs=1e-5)
