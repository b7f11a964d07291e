"""Tiny encoders with their family's pair template, and invented rows that have contexts."""

import random

import polars as pl
import transformers
from tokenizers import Tokenizer, processors

from maltu.files import read_json, write_json
from maltu.tokenization.encoders import KOREAN_PROBE_TEXT
from tests.helpers.encoders import make_encoder

FILLER_WORDS = [word for word in KOREAN_PROBE_TEXT.split()[:14] if word != "좋다"]


def make_pair_encoder(directory, family, auto_class=transformers.AutoModel, **config_overrides):
    """Write a tiny random model whose tokenizer treats a pair as the published ones do."""
    has_double_separator = family in ("roberta", "xlm-roberta", "mpnet")
    if has_double_separator:
        config_overrides["type_vocab_size"] = 1
    make_encoder(directory, family, auto_class, **config_overrides)
    if has_double_separator:
        backend = Tokenizer.from_file(str(directory / "tokenizer.json"))
        backend.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 0))
        backend.save(str(directory / "tokenizer.json"))
    if family in ("bert", "electra"):
        config_path = directory / "tokenizer_config.json"
        overrides = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
        write_json(config_path, read_json(config_path) | overrides)
    return directory


def make_dialogue_rows(row_count, seed=0):
    """Return random turns of which each is good or bad, as the columns `previous` and `text`.

    The column `agreement` says whether both turns have the same polarity, so neither alone predicts
    it. The column `polarity` is that of the text, so a model must not confuse it with its context.
    """
    generator = random.Random(seed)

    def make_turn(is_good):
        return " ".join(["좋다" if is_good else "아프다", *generator.sample(FILLER_WORDS, 3)])

    rows = []
    for _ in range(row_count):
        is_good_context, is_good_text = generator.random() < 0.5, generator.random() < 0.5
        rows.append(
            {
                "previous": make_turn(is_good_context),
                "text": make_turn(is_good_text),
                "agreement": "same" if is_good_context == is_good_text else "different",
                "polarity": "good" if is_good_text else "bad",
            }
        )
    return pl.DataFrame(rows)
