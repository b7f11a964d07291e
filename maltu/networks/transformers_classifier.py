"""Any transformers sequence classifier, computing what transformers' `pipeline` computes."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from maltu.batch import Batch
from maltu.errors import require
from maltu.files import read_json
from maltu.hub import CONFIG_FILE, SAFETENSORS_FILE, has_weights
from maltu.networks.bert_classifier import BertClassifier

# With this `pad_token_id`, a decoder's head reads the last token, whichever it is.
NO_PAD_ID = -1


class TransformersClassifier(BertClassifier):
    """A trained sequence classifier of any architecture, for inference.

    Off the fast path, texts are never padded. Architectures differ in the side that they pad, and
    some have no padding token or no attention mask.

    Args:
        model_directory: A transformers model directory with safetensors weights.
        pad_id: The id of the tokenizer's padding token.
    """

    def __init__(self, model_directory: Path, pad_id: int) -> None:
        config = read_json(model_directory / CONFIG_FILE)
        # transformers prefers the file that `transformers_weights` names, and loads any adapter.
        require(
            has_weights(model_directory, [SAFETENSORS_FILE])
            and "transformers_weights" not in config,
            f"{model_directory} has no complete {SAFETENSORS_FILE}, and Maltu loads no pickle such"
            " as pytorch_model.bin; if you trust the model, convert it with transformers'"
            " from_pretrained and save_pretrained",
        )
        require(
            not (model_directory / "adapter_config.json").exists(),
            f"{model_directory} holds a peft adapter; save it merged, with merge_and_unload",
        )
        super().__init__(str(model_directory), pad_id)
        require(
            not self.missing_weight_names,
            f"{model_directory} has no trained head for sequence classification: it lacks"
            f" {min(self.missing_weight_names, default='')}; fine-tune it first: fit --config"
            f" finetune.yaml --model.encoder {model_directory}",
        )
        if not self.family:
            # A decoder's head reads the last token that is not the saved `pad_token_id`.
            saved_pad_id = config.get("pad_token_id")
            self.config.pad_token_id = NO_PAD_ID if saved_pad_id is None else saved_pad_id
            self.config.use_cache = False

    def forward(self, batch: Batch) -> Tensor:
        """Return the logits of `batch`, as `[texts, labels]`."""
        if self.family:
            return super().forward(batch)
        batch_keys = [batch.lengths]
        if self.config.is_encoder_decoder:
            # BART and T5 require the same number of end-of-sequence tokens in each row.
            is_end = (batch.ids == self.config.eos_token_id).numpy(force=True)
            batch_keys.append(np.add.reduceat(is_end, batch.starts, dtype=np.int64))
        group_indices = np.unique(batch_keys, axis=1, return_inverse=True)[1].ravel()
        logits = torch.zeros(len(batch.lengths), self.config.num_labels, device=batch.ids.device)
        # Without special tokens, an empty text has no tokens, and keeps logits of zero.
        for group_index in np.unique(group_indices[batch.lengths > 0]):
            text_indices = np.flatnonzero(group_indices == group_index)
            group_logits, _ = self.compute_padded_logits(batch.select_texts(text_indices))
            logits[batch.copy_to_device(text_indices)] = group_logits
        return logits
