"""The base class of networks that run a pretrained transformers encoder on packed batches."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from maltu.batch import Batch, move_to_device
from maltu.networks.layers import FusedEncoderLayer, get_compute_dtype
from maltu.networks.packed_attention import BlockLayout
from maltu.networks.pretrained_model import PretrainedModel
from maltu.networks.token_padding import limit_kernel_cache, pad_token_count


class Encoder(PretrainedModel):
    """Runs a transformers model without padding, if its architecture is supported and unchanged.

    Args:
        name: The encoder's hub name or directory.
        auto_class: The transformers auto class that loads it, which determines its head.
        pad_id: The id of the tokenizer's padding token.
    """

    # Whether the head takes the mean of a text's hidden states instead of those of single tokens.
    uses_mean_pooling = False

    def __init__(self, name: str, auto_class: Any, pad_id: int) -> None:
        limit_kernel_cache()
        super().__init__(name, auto_class, pad_id)
        # The cached output of the frozen layers, by training row index.
        self._frozen_outputs: dict[int, Tensor] = {}
        self._cached_parameters: set[nn.Parameter] = set()

    def compute_hidden_states(self, batch: Batch, output_indices: Tensor | None = None) -> Tensor:
        """Return the last layer's output as `[outputs, hidden size]`.

        Args:
            batch: The packed texts.
            output_indices: The indices in `batch.ids` of the tokens to return. By default, all.
        """
        if self.select_fast_path():
            return self._run_fast_path(batch, output_indices)
        output, attention_mask = self.run_padded(self.stock_model.base_model, batch)
        states = output.last_hidden_state[attention_mask]
        return states if output_indices is None else states[output_indices]

    def _run_fast_path(self, batch: Batch, output_indices: Tensor | None = None) -> Tensor:
        """Do the work of `compute_hidden_states`, once `select_fast_path` has returned True."""
        assert self.family
        if output_indices is None:
            output_indices = torch.arange(len(batch.ids), device=batch.ids.device)
        base_model = self.transformer.base_model
        padded_batch = pad_token_count(batch, self.pad_id)
        layout = BlockLayout.from_batch(padded_batch, self.config.num_attention_heads)
        if not self.family.get_layers:
            positions = padded_batch.copy_to_device(padded_batch.positions)
            inputs = self._build_model_inputs(padded_batch.ids, positions)
            return base_model(**inputs, layout=layout).last_hidden_state[0, output_indices]
        *layers, last_layer = self.family.get_layers(base_model)
        if self.training and self._frozen_outputs and self._is_cache_valid():
            states = self._gather_frozen_outputs(batch)
            states = nn.functional.pad(states, (0, 0, 0, len(padded_batch.ids) - len(states)))
            layers = layers[self.frozen_layers :]
        else:
            states = self.embed_batch(padded_batch)
        for layer in layers:
            states = self._apply_layer(layer, states, layout)
        return self._apply_layer(last_layer, states, layout, output_indices)

    def _apply_layer(self, layer: FusedEncoderLayer, *inputs: Any) -> Tensor:
        if self.gradient_checkpointing and self.training and torch.is_grad_enabled():
            # It restores the generators' states, so the second pass draws the same dropout masks.
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

    def compute_mean_states(self, batch: Batch) -> Tensor:
        """Return the last layer's output averaged over the tokens of each text of `batch`."""
        return batch.pool_mean(self.compute_hidden_states(batch).float())

    def cache_frozen_outputs(
        self, batches: Iterable[Batch], cache: dict[bytes, Tensor], max_length: int
    ) -> None:
        """Run the frozen layers once for each training text, so that training steps skip them.

        Args:
            batches: All rows of the training split.
            cache: Outputs by the bytes of a text's token ids and types. Missing texts are added.
            max_length: The maximum sequence length. A sequence of this length is not cached,
                because it can be a crop of a longer text, which differs between epochs.
        """
        self._frozen_outputs = {}
        self._cached_parameters = self._get_frozen_parameters()
        if not (self.select_fast_path() and self._is_cache_valid()):
            return
        for batch in batches:
            ids, token_types = batch.ids.numpy(force=True), batch.token_types
            typed_ids = ids if token_types is None else np.where(token_types, ~ids, ids)
            keys_by_row, uncached = {}, {}
            for index, sequence in enumerate(np.split(typed_ids, batch.starts[1:])):
                if len(sequence) < max_length:
                    key = keys_by_row[int(batch.rows[index])] = sequence.tobytes()
                    if key not in cache:
                        uncached[key] = index
            if uncached:
                selected = batch.select_texts(np.array(list(uncached.values())))
                # Cached on the host, to leave GPU memory for the batches.
                states = self._run_frozen_layers(selected).cpu()
                cache.update(zip(uncached, states.split(selected.lengths.tolist()), strict=True))
            self._frozen_outputs |= {row: cache[key] for row, key in keys_by_row.items()}

    def clear_frozen_outputs(self) -> None:
        """Release the outputs that `cache_frozen_outputs` stored."""
        self._frozen_outputs = {}

    def _get_frozen_parameters(self) -> set[nn.Parameter]:
        return {weight for module in self.list_frozen_modules() for weight in module.parameters()}

    def _is_cache_valid(self) -> bool:
        """Return whether the frozen layers have the cached parameters, none of them trainable."""
        parameters = self._get_frozen_parameters()
        if parameters == self._cached_parameters and not any(
            parameter.requires_grad for parameter in parameters
        ):
            return True
        self.clear_frozen_outputs()
        return False

    def _gather_frozen_outputs(self, batch: Batch) -> Tensor:
        """Return the frozen layers' output for `batch`, computing it for uncached rows only."""
        is_cached = np.array([row in self._frozen_outputs for row in batch.rows.tolist()])
        if not is_cached.any():
            return self._run_frozen_layers(batch)
        cached_outputs = [self._frozen_outputs[row] for row in batch.rows[is_cached].tolist()]
        cached_states = move_to_device(torch.cat(cached_outputs), batch.ids.device)
        if is_cached.all():
            return cached_states
        is_cached_token = is_cached.repeat(batch.lengths)
        cached_indices = batch.copy_to_device(np.flatnonzero(is_cached_token))
        uncached_indices = batch.copy_to_device(np.flatnonzero(~is_cached_token))
        states = cached_states.new_empty(len(batch.ids), cached_states.shape[1])
        states[cached_indices] = cached_states
        states[uncached_indices] = self._run_frozen_layers(
            batch.select_texts(np.flatnonzero(~is_cached))
        )
        return states

    def _run_frozen_layers(self, batch: Batch) -> Tensor:
        assert self.family and self.family.get_layers
        padded_batch = pad_token_count(batch, self.pad_id)
        layout = BlockLayout.from_batch(padded_batch, self.config.num_attention_heads)
        states = self.embed_batch(padded_batch)
        for layer in self.family.get_layers(self.transformer.base_model)[: self.frozen_layers]:
            states = layer(states, layout)
        return states[: len(batch.ids)]

    def _build_model_inputs(self, ids: Tensor, positions: Tensor) -> dict[str, Tensor]:
        """Return transformers' keyword arguments for packed tokens, as a batch of one sequence."""
        embedding = self.embedding_rows or self.transformer.get_input_embeddings()
        return {
            "inputs_embeds": embedding(ids)[None],
            "position_ids": (positions + self.position_offset)[None],
        }

    def embed(self, ids: Tensor, positions: Tensor, token_types: Tensor | None = None) -> Tensor:
        """Return the first layer's input for the tokens `ids` at `positions` within their texts.

        Without `token_types`, every token has type 0.
        """
        base_model = self.transformer.base_model
        inputs = self._build_model_inputs(ids, positions)
        if self.config.model_type == "modernbert":
            del inputs["position_ids"]  # Its layers apply rotary position embeddings.
        if token_types is not None and hasattr(base_model.embeddings, "token_type_embeddings"):
            inputs["token_type_ids"] = token_types[None]
        states = base_model.embeddings(input_ids=None, **inputs)[0]
        if hasattr(base_model, "embeddings_project"):
            return base_model.embeddings_project(states)
        return states

    def embed_batch(self, batch: Batch) -> Tensor:
        """Return the first layer's input for `batch`, in the autocast dtype if that is enabled."""
        token_types = batch.token_types
        states = self.embed(
            batch.ids,
            batch.copy_to_device(batch.positions),
            None if token_types is None else batch.copy_to_device(token_types),
        )
        return states.to(get_compute_dtype(states))
