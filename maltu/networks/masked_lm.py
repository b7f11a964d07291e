"""A transformer encoder with a masked-language-model head that runs at masked positions only."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM

from maltu.batch import Batch
from maltu.networks.encoder import Encoder
from maltu.networks.modifications import Modification, ModificationKind
from maltu.networks.token_padding import TOKEN_COUNT_MULTIPLE
from maltu.networks.trainable_rows import TrainableRows


class MaskedLM(Encoder):
    """A masked language model whose softmax can be restricted to a subset of the vocabulary.

    Args:
        name: The encoder's hub name or directory.
        pad_id: The id of the tokenizer's padding token.
    """

    def __init__(self, name: str, pad_id: int) -> None:
        super().__init__(name, AutoModelForMaskedLM, pad_id)
        self.has_untrained_head = bool(self.missing_weight_names)
        self.decoder_rows: TrainableRows | None = None
        self.bias_rows: TrainableRows | None = None
        # The decoder whose columns the rows replace. A list, so that it is not registered twice.
        self._restricted_decoders: list[nn.Module] = []

    @torch.no_grad()
    def add_tokens(self, related_ids: dict[int, list[int]]) -> None:
        """Grow the embedding table and the decoder for new tokens.

        Args:
            related_ids: For each new token id, the existing ids whose mean initializes its rows.
        """
        vocabulary_size = max(len(self.get_embedding_table()), max(related_ids, default=0) + 1)
        self.transformer.resize_token_embeddings(vocabulary_size, mean_resizing=False)
        for table in {self.get_embedding_table(), *self.decoder.parameters()}:
            for new_id, old_ids in related_ids.items():
                table[new_id] = table[old_ids].mean(dim=0)

    @torch.no_grad()
    def initialize_head(self, token_counts: np.ndarray) -> None:
        """Initialize an untrained head as the identity, with the log prior of `token_counts`."""
        self.initialize_new_layers_as_identity()
        if self.decoder.bias is not None:
            smoothed_counts = torch.full((len(self.decoder.bias),), 0.1)
            smoothed_counts[: len(token_counts)] += torch.from_numpy(token_counts)
            self.decoder.bias.copy_((smoothed_counts / smoothed_counts.sum()).log())

    def restrict_vocabulary(self, ids: np.ndarray) -> None:
        """On the fast path, restrict the softmax and the trained embeddings to the tokens `ids`."""
        if not self.family:
            return
        self.train_embedding_rows(ids)
        self._restricted_decoders = [self.decoder]
        if self.decoder.weight is not self.get_embedding_table():
            self.decoder_rows = TrainableRows(self.decoder, "weight", ids)
        if self.decoder.bias is not None:
            self.bias_rows = TrainableRows(self.decoder, "bias", ids)

    @property
    def decoder(self) -> nn.Linear:
        """The output projection onto the full vocabulary."""
        return self.stock_model.get_output_embeddings()

    @property
    def softmax_size(self) -> int:
        """The number of columns of the logits."""
        return len(self.embedding_rows.ids if self.embedding_rows else self.decoder.weight)

    def forward(self, batch: Batch) -> Tensor:
        """Return the logits at `batch.masked`, as `[masked tokens, softmax_size]`."""
        # A change within the base model does not need transformers' head, whose logits cover every
        # token and the whole vocabulary.
        if not self.family or self.find_modification(ignored=self.stock_model.base_model):
            return self._run_padded_model(batch)
        masked_indices = self.get_output_indices(batch)
        padding_length = -len(masked_indices) % TOKEN_COUNT_MULTIPLE
        output_indices = nn.functional.pad(masked_indices, (0, padding_length))
        logits = self.apply_head(self.compute_hidden_states(batch, output_indices))
        return logits[: len(masked_indices)]

    def find_modification(self, ignored: nn.Module | None = None) -> Modification | None:
        """Also find an adapter on a restricted decoder, which the fast path never calls."""
        modification = super().find_modification(ignored)
        if not modification and self._restricted_decoders not in ([], [self.decoder]):
            return Modification("the decoder", ModificationKind.REPLACED)
        return modification

    def _run_padded_model(self, batch: Batch) -> Tensor:
        """Return the result of `forward` from transformers' forward pass and head."""
        self.select_fast_path()
        with ExitStack() as hooks:
            for decoder in self._restricted_decoders:
                hooks.enter_context(decoder.register_forward_hook(self._set_columns, prepend=True))
            logits, attention_mask = self.compute_padded_logits(batch)
        logits = logits.flatten(0, 1)[attention_mask.flatten().nonzero()[batch.masked, 0]]
        return logits[:, self.embedding_rows.ids] if self.embedding_rows else logits

    def _set_columns(self, decoder: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """Replace the restricted softmax's columns in the `logits` of `decoder`, as its hook."""
        assert self.embedding_rows is not None
        return logits.index_copy(-1, self.embedding_rows.ids, self._decode_restricted(inputs[0]))

    def get_head_parameters(self) -> list[nn.Parameter]:
        """Return the trainable parameters of the head."""
        return [parameter for parameter in self.list_head_parameters() if parameter.requires_grad]

    def get_output_indices(self, batch: Batch) -> Tensor:
        """Return the indices in `batch.ids` of the head's inputs: the masked tokens."""
        assert batch.masked is not None
        return batch.masked

    def apply_head(self, hidden_states: Tensor) -> Tensor:
        """Map `hidden_states`, of shape `[tokens, hidden size]`, to logits."""
        assert self.family is not None
        features = self.family.masked_lm_transform(self.stock_model, hidden_states)
        return self._decode_restricted(features) if self.embedding_rows else self.decoder(features)

    def _decode_restricted(self, features: Tensor) -> Tensor:
        assert self.embedding_rows is not None
        weight = (self.decoder_rows or self.embedding_rows).values
        bias = self.bias_rows.values if self.bias_rows else None
        return nn.functional.linear(features, weight, bias)

    def to_logit_columns(self, ids: Tensor) -> Tensor:
        """Map the token `ids` to their columns in the logits of a possibly restricted softmax."""
        return self.embedding_rows.slots[ids] if self.embedding_rows else ids
