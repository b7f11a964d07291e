"""Tiny random transformers models, with a tokenizer built from the bundled sample data."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from maltu.batch import pack_batch
from maltu.files import packaged_configs
from maltu.tokenization.encoders import KOREAN_PROBE_TEXT

PAD_ID = 1
SPECIAL_TOKENS = {"cls": "[CLS]", "pad": "[PAD]", "sep": "[SEP]", "unk": "[UNK]", "mask": "[MASK]"}
TINY_DIMENSIONS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
FAMILIES = {
    "bert": NO_DROPOUT,
    "distilbert": {
        "hidden_dim": 64,
        "dropout": 0.0,
        "attention_dropout": 0.0,
        "seq_classif_dropout": 0.0,
    },
    "electra": NO_DROPOUT | {"embedding_size": 16},
    "roberta": NO_DROPOUT,
    "xlm-roberta": NO_DROPOUT,
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2},
    # Not on the fast path.
    "mpnet": NO_DROPOUT,
}


def save_tokenizer(directory):
    """Write a character-level WordPiece tokenizer to `directory`; return its vocabulary size."""
    sample_files = (packaged_configs() / "sample").glob("*.t*")
    text = KOREAN_PROBE_TEXT + "".join(path.read_text(encoding="utf-8") for path in sample_files)
    characters = sorted({character for character in text if not character.isspace()})
    tokens = [
        *SPECIAL_TOKENS.values(),
        *characters,
        *(f"##{character}" for character in characters),
    ]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    special_tokens = {f"{role}_token": token for role, token in SPECIAL_TOKENS.items()}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, **special_tokens
    ).save_pretrained(directory)
    return len(tokens)


def make_encoder(
    directory, family="bert", auto_class=transformers.AutoModel, size=None, **config_overrides
):
    """Write a tiny random model to `directory`, and return that directory.

    Args:
        directory: The output directory.
        family: A key of `FAMILIES`, or another `model_type`.
        auto_class: The transformers auto class, which determines the head.
        size: The vocabulary size. If None, a tokenizer is written too, and determines it.
        config_overrides: Values that override the model's config.
    """
    settings = TINY_DIMENSIONS | {"intermediate_size": 64, "max_position_embeddings": 160}
    settings |= {"vocab_size": size or save_tokenizer(directory), "initializer_range": 0.1}
    settings |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        family, **settings | FAMILIES.get(family, {}) | config_overrides
    )
    torch.manual_seed(0)
    auto_class.from_config(config).save_pretrained(directory)
    return directory


def make_random_batch():
    """Return a fixed batch of 11 texts of varied lengths, one of which is empty."""
    lengths = np.array([1, 70, 5, 33, 0, 12, 12, 29, 3, 41, 8])
    content_ids = np.random.default_rng(0).integers(5, 300, lengths.sum())
    return pack_batch(content_ids, lengths, (0,), (2,))[0]
