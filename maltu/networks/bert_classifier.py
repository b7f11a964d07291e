"""A transformer encoder with transformers' sequence classification head."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune
from transformers import AutoModelForSequenceClassification

from maltu.batch import Batch
from maltu.networks.encoder import Encoder
from maltu.networks.merging import merge_adapter


class BertClassifier(Encoder):
    """A text classifier on a BERT-style encoder.

    Args:
        name: The encoder's hub name or directory.
        pad_id: The id of the tokenizer's padding token.
    """

    def __init__(self, name: str, pad_id: int) -> None:
        super().__init__(name, AutoModelForSequenceClassification, pad_id)
        self.uses_mean_pooling = (
            self.config.model_type == "modernbert" and self.config.classifier_pooling == "mean"
        )

    def forward(self, batch: Batch) -> Tensor:
        """Return the logits of `batch`, as `[texts, labels]`."""
        if not self.select_fast_path():
            logits, _ = self.compute_padded_logits(batch)
            return logits
        if self.uses_mean_pooling:
            return self.apply_head(batch.pool_mean(self._run_fast_path(batch).float()))
        return self.apply_head(self._run_fast_path(batch, self.get_output_indices(batch)))

    def get_output_indices(self, batch: Batch) -> Tensor:
        """Return the indices in `batch.ids` of the head's inputs: each text's `[CLS]` token."""
        return batch.copy_to_device(batch.starts)

    def apply_head(self, pooled_states: Tensor) -> Tensor:
        """Map `pooled_states`, of shape `[texts, hidden size]`, to logits."""
        assert self.family is not None
        return self.family.classification_head(self.transformer, pooled_states[:, None])

    def find_output_layer(self) -> tuple[str, nn.Linear]:
        """Return the linear layer that outputs the logits, after its name in `transformer`."""
        candidates = [
            (name, layer)
            for name, layer in self.transformer.named_modules()
            if isinstance(layer, nn.Linear)
            and layer.out_features == self.config.num_labels
            and ".lora_" not in name
        ]
        return candidates[-1]

    def merge_output_layer(self) -> None:
        """Fold the output layer's adapter, parametrization or pruning mask into its weights."""
        name, layer = self.find_output_layer()
        for tensor_name in ("weight", "bias"):
            if parametrize.is_parametrized(layer, tensor_name):
                parametrize.remove_parametrizations(layer, tensor_name)
            if hasattr(layer, f"{tensor_name}_orig"):
                prune.remove(layer, tensor_name)
        name = name.removesuffix(".base_layer")
        self.transformer.set_submodule(name, merge_adapter(self.transformer.get_submodule(name)))

    def initialize_head(self) -> None:
        """Initialize the hidden layers of an untrained head as the identity.

        The output layer then receives the encoder's output almost unchanged.
        """
        self.initialize_new_layers_as_identity()
        if self.config.model_type == "bert" and "classifier.weight" in self.missing_weight_names:
            # A pretrained pooler was trained for next-sentence prediction, if at all.
            nn.init.eye_(self.transformer.bert.pooler.dense.weight)
            nn.init.zeros_(self.transformer.bert.pooler.dense.bias)

    @torch.no_grad()
    def set_labels(self, labels: list[str], multi_label: bool) -> None:
        """Replace the output layer by one for `labels`, keeping the weights of trained labels.

        `multi_label` is recorded as the config's `problem_type`.
        """
        name, old_layer = self.find_output_layer()
        new_layer = nn.Linear(old_layer.in_features, len(labels), bias=old_layer.bias is not None)
        new_layer.weight.normal_(std=getattr(self.config, "initializer_range", 0.02))
        if new_layer.bias is not None:
            new_layer.bias.zero_()
        if f"{name}.weight" not in self.missing_weight_names:
            parameter_pairs = zip(new_layer.parameters(), old_layer.parameters(), strict=True)
            for new_parameter, old_parameter in parameter_pairs:
                for old_index, label in self.config.id2label.items():
                    if label in labels:
                        new_parameter[labels.index(label)] = old_parameter[old_index]
        self.transformer.set_submodule(name, new_layer)
        self.set_label_names(labels)
        self.config.problem_type = f"{'multi' if multi_label else 'single'}_label_classification"

    def set_label_names(self, labels: list[str]) -> None:
        """Record `labels` as the names of the outputs, without changing any weight."""
        self.config.id2label = dict(enumerate(labels))
        self.config.label2id = {label: index for index, label in enumerate(labels)}
