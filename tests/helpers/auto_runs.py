"""Helpers for the tests of `auto` and `review`."""

import logging
import re
import shutil
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
import yaml

from maltu.files import packaged_configs

MPNET = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
E5_LARGE = "intfloat/multilingual-e5-large"
LABEL_NAMES = ["기쁨", "분노", "슬픔"]
FILLER_SYLLABLES = list("가나도로마바사아자하고구무부수우주")


@contextmanager
def interrupt_at_log_message(substring):
    """Raise `KeyboardInterrupt` when `substring` is logged, and assert that it stops the block."""

    def raise_on_match(record):
        if substring in record.getMessage():
            raise KeyboardInterrupt
        return True

    logger = logging.getLogger("maltu")
    logger.setLevel(logging.INFO)
    logger.addFilter(raise_on_match)
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            yield
    finally:
        logger.removeFilter(raise_on_match)


def read_plan(run_directory):
    """Return the stages in the `config.yaml` of `run_directory`."""
    return yaml.safe_load((run_directory / "config.yaml").read_bytes())["plan"]


def add_to_hub_cache(hub_directory, encoder_name, encoder_directory):
    """Copy `encoder_directory` into the cache at `hub_directory`, as the model `encoder_name`."""
    repository = hub_directory / f"models--{encoder_name.replace('/', '--')}"
    shutil.copytree(encoder_directory, repository / "snapshots/abc")
    (repository / "refs").mkdir()
    # A commit that `auto` pins resolves to the stand-in too, which no shipped head belongs to.
    auto_config = (packaged_configs() / "auto.yaml").read_text(encoding="utf-8")
    for revision in ["main", *re.findall(rf"{encoder_name}@(\w+)", auto_config)]:
        (repository / "refs" / revision).write_text("abc", encoding="utf-8")


def simulate_laptop(monkeypatch, cache_directory):
    """Simulate a 600 GFLOP/s CPU whose `cache_directory` has the default encoders' configs."""
    import torch
    from transformers import BertConfig

    from tests.helpers.encoders import save_tokenizer

    monkeypatch.setattr("maltu_train.estimators.throughput.measure_flops", lambda dtype: 600e9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setenv("MALTU_CACHE", str(cache_directory / "cache"))
    dimensions = {MINILM: (12, 384), MPNET: (12, 768), E5_LARGE: (24, 1024)}
    for name, (layer_count, hidden_size) in dimensions.items():
        directory = cache_directory / str(hidden_size)
        config = BertConfig(hidden_size=hidden_size, num_hidden_layers=layer_count)
        config.save_pretrained(directory)
        save_tokenizer(directory)
        add_to_hub_cache(cache_directory, name, directory)


def make_separable_rows(row_count, seed=0, keywords=LABEL_NAMES):
    """Return up to `row_count` distinct rows that even a random encoder can separate.

    Each text is its label's entry in `keywords`, four random syllables, and that entry again.
    """
    generator = np.random.default_rng(seed)
    targets = generator.integers(len(LABEL_NAMES), size=row_count)
    texts = [
        f"{keywords[target]} {' '.join(generator.choice(FILLER_SYLLABLES, 4))} {keywords[target]}"
        for target in targets
    ]
    rows = pl.DataFrame({"text": texts, "label": [LABEL_NAMES[target] for target in targets]})
    return rows.unique("text", maintain_order=True)
