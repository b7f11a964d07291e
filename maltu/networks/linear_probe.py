"""A linear probe: one linear layer on the pooled top layers of a frozen encoder.

It runs on memory-mapped weights and does not import transformers, which takes longer than all the
rest of a one-sentence prediction after torch's own import.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from maltu.batch import Batch
from maltu.errors import MaltuError
from maltu.files import read_json
from maltu.hub import CONFIG_FILE, SAFETENSORS_FILE
from maltu.networks import compact
from maltu.networks.families import FAMILIES
from maltu.networks.layers import FusedEncoderLayer
from maltu.networks.module_paths import MODULE_PATHS
from maltu.networks.packed_attention import BlockLayout
from maltu.networks.quantization import convert_to_int8
from maltu.networks.token_padding import limit_kernel_cache, pad_token_count

# DistilBERT's config has no `layer_norm_eps`.
DEFAULT_NORM_EPSILON = 1e-12
# The tensor of a head's file that scores each token, if the probe pools with attention.
POOLING_QUERY = "pooling_query"


class LinearProbe(nn.Module):
    """A BERT-like encoder for inference. It outputs text embeddings until `head` is set.

    Args:
        config: The content of the encoder's `config.json`, with `pooled_layers`.
        tensors: The state dict of its base model, in fp32 or as `compact` stores it.
        int8: Run the linear layers with their stored int8 weights, which must be calibrated.

    Attributes:
        pooling_query: Scores each token, for a softmax-weighted mean. None gives the plain mean.
        linear_modules: The linear modules of `layers`, by their paths in the state dict.
    """

    def __init__(self, config: dict[str, Any], tensors: dict[str, Tensor], int8: bool) -> None:
        super().__init__()
        limit_kernel_cache()
        self.config = config
        self.head: nn.Module = nn.Identity()
        self.pooling_query: nn.Parameter | None = None
        self.word_table = _to_parameter(tensors[compact.WORD_TABLE])
        self.word_scales = _find_parameter(tensors, compact.WORD_TABLE + compact.SCALE_SUFFIX)
        self.position_table = _to_parameter(tensors["embeddings.position_embeddings.weight"])
        self.type_table = _find_parameter(tensors, "embeddings.token_type_embeddings.weight")
        self.embedding_norm = self._load_norm(tensors, "embeddings.LayerNorm")
        # ELECTRA's embeddings may be narrower than its layers.
        self.embedding_projection: nn.Module = nn.Identity()
        if "embeddings_project.weight" in tensors:
            self.embedding_projection = _load_linear(tensors, "embeddings_project.")
        self.linear_modules: dict[str, nn.Linear] = {}
        # `FusedEncoderLayer` is no module, so its modules are registered here, for `to(device)`.
        self.layer_modules = nn.ModuleList()
        layer_count = config.get("num_hidden_layers") or config["n_layers"]
        self.layers = [self._load_layer(tensors, index, int8) for index in range(layer_count)]
        if int8:
            modules = self.linear_modules.items()
            weights = {module: compact.get_int8_weights(tensors, path) for path, module in modules}
            convert_to_int8(self.layers, weights)

    @classmethod
    def load(
        cls, directory: Path, int8: bool = False, layers: tuple[int, int] | None = None
    ) -> "LinearProbe":
        """Load the encoder in `directory`, which is a saved probe's or a base model from the hub.

        Args:
            directory: It holds the config, and the weights in one safetensors file.
            int8: Run the linear layers with their stored int8 weights.
            layers: For a base model, the first and last layer to pool, counted from 1.
        """
        config = read_json(directory / CONFIG_FILE)
        if layers:
            config |= {"num_hidden_layers": layers[1], "pooled_layers": layers[1] - layers[0] + 1}
        path = directory / (SAFETENSORS_FILE if layers else compact.FILE_NAME)
        try:
            return cls(config, load_file(path), int8)
        except (SafetensorError, KeyError, OSError) as error:
            raise MaltuError(f"{directory} is damaged: {error!r} in {path.name}") from error

    @property
    def hidden_size(self) -> int:
        """The size of a text's embedding."""
        return self.layers[-1].output_norm.normalized_shape[0]

    def forward(self, batch: Batch) -> Tensor:
        """Apply the head to each text of `batch`, averaged over tokens and the pooled layers.

        A context's tokens are attended to but not pooled, since a mean over both parts of a pair
        would not tell them apart.
        """
        states = self.compute_token_states(batch)
        context_mask = batch.context_mask
        if context_mask is not None:
            text_indices = batch.copy_to_device(np.flatnonzero(~context_mask))
            states = states[text_indices]
            batch = Batch(batch.ids[text_indices], batch.lengths - batch.context_lengths)
        if self.pooling_query is None:
            return self.head(batch.pool_mean(states))
        return self.head(pool_with_attention(batch, states, self.pooling_query))

    def compute_token_states(self, batch: Batch) -> Tensor:
        """Return the mean of the pooled layers' outputs for each token of `batch`."""
        padded_batch = pad_token_count(batch, self.config["pad_token_id"])
        head_count = self.config.get("num_attention_heads") or self.config["n_heads"]
        layout = BlockLayout.from_batch(padded_batch, head_count)
        pooled_layer_count = self.config["pooled_layers"]
        states = self._embed(padded_batch)
        summed_states = torch.zeros_like(states)
        for index, layer in enumerate(self.layers):
            states = layer(states, layout)
            if index >= len(self.layers) - pooled_layer_count:
                summed_states += states
        return summed_states[: len(batch.ids)] / pooled_layer_count

    def _embed(self, batch: Batch) -> Tensor:
        states = self.word_table[batch.ids].float()
        if self.word_scales is not None:
            states *= self.word_scales[batch.ids]
        if self.type_table is not None:
            types = batch.token_types
            states += self.type_table[0 if types is None else batch.copy_to_device(types)]
        positions = batch.copy_to_device(batch.positions)
        if FAMILIES[self.config["model_type"]].positions_follow_padding:
            positions = positions + self.config["pad_token_id"] + 1
        states = self.embedding_norm(states + self.position_table[positions])
        return self.embedding_projection(states)

    def _load_layer(self, tensors: dict[str, Tensor], index: int, int8: bool) -> FusedEncoderLayer:
        paths = MODULE_PATHS[self.config["model_type"]]

        def load_linear(name: str) -> nn.Linear:
            path = f"{paths.layers}.{index}.{name}"
            module = self.linear_modules[path] = _load_linear(tensors, f"{path}.", not int8)
            self.layer_modules.append(module)
            return module

        def load_norm(name: str) -> nn.LayerNorm:
            module = self._load_norm(tensors, f"{paths.layers}.{index}.{name}")
            self.layer_modules.append(module)
            return module

        query, key, value = map(load_linear, paths.attention)
        return FusedEncoderLayer(
            query_key_value=(query, key, value),
            attention_dropout=0.0,
            attention_output=load_linear(paths.attention_output[0]),
            attention_output_dropout=0.0,
            attention_norm=load_norm(paths.attention_output[1]),
            feed_forward_input=load_linear(paths.feed_forward[0]),
            activation=nn.functional.gelu,
            feed_forward_output=load_linear(paths.feed_forward[1]),
            feed_forward_dropout=0.0,
            output_norm=load_norm(paths.feed_forward[2]),
        )

    def _load_norm(self, tensors: dict[str, Tensor], path: str) -> nn.LayerNorm:
        weight = tensors[f"{path}.weight"]
        epsilon = self.config.get("layer_norm_eps", DEFAULT_NORM_EPSILON)
        module = nn.LayerNorm(len(weight), epsilon, device="meta")
        module.weight, module.bias = _to_parameter(weight), _to_parameter(tensors[f"{path}.bias"])
        return module


def pool_with_attention(batch: Batch, states: Tensor, query: Tensor) -> Tensor:
    """Average the token `states` of each text of `batch`, weighted by `softmax(states @ query)`."""
    scores = (states * query).sum(dim=1)
    text_indices = batch.copy_to_device(np.arange(len(batch.lengths)).repeat(batch.lengths))
    maxima = scores.new_full((len(batch.lengths),), -torch.inf)
    maxima.scatter_reduce_(0, text_indices, scores.detach(), "amax")
    weights = (scores - maxima[text_indices]).exp()[:, None]
    return batch.pool_mean(weights * states) / batch.pool_mean(weights)


def load_head(path: Path, hidden_size: int) -> tuple[nn.Linear, nn.Parameter | None]:
    """Load the head and any pooling query at `path`, for an encoder of `hidden_size`."""
    try:
        tensors = load_file(path)
        head = nn.utils.skip_init(nn.Linear, hidden_size, len(tensors["bias"]))
        head.load_state_dict({name: tensors[name] for name in ("weight", "bias")})
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise MaltuError(f"{path} is damaged") from error
    return head.requires_grad_(False), _find_parameter(tensors, POOLING_QUERY)


def _load_linear(tensors: dict[str, Tensor], prefix: str, dequantize: bool = True) -> nn.Linear:
    """Return the linear module whose `tensors` have `prefix`. An fp32 weight is not copied."""
    name = f"{prefix}weight"
    weight = compact.dequantize_tensor(tensors, name) if dequantize else tensors[name]
    module = nn.Linear(weight.shape[1], len(weight), device="meta")
    module.weight, module.bias = _to_parameter(weight), _to_parameter(tensors[f"{prefix}bias"])
    return module


def _find_parameter(tensors: dict[str, Tensor], name: str) -> nn.Parameter | None:
    return _to_parameter(tensors[name]) if name in tensors else None


def _to_parameter(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)
