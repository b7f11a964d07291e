"""A pretrained transformers model: loading, freezing, its own forward pass, and saving."""

import logging
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from maltu.batch import Batch
from maltu.errors import Flag, MaltuError, Message, require
from maltu.hub import resolve_encoder_directory
from maltu.networks import compact
from maltu.networks.dropout import disable_dropout, use_cached_mask_dropout
from maltu.networks.families import FAMILIES, EncoderFamily
from maltu.networks.lora import is_lora_linear
from maltu.networks.merging import build_plain_model, check_plain_model
from maltu.networks.modifications import Architecture, Modification, ModificationKind
from maltu.networks.packed_attention import compute_packed_attention
from maltu.networks.trainable_rows import TrainableRows

logger = logging.getLogger("maltu")

ATTENTION_IMPLEMENTATION = "maltu_packed"
AttentionInterface.register(ATTENTION_IMPLEMENTATION, compute_packed_attention)


class PretrainedModel(nn.Module):
    """Wraps a transformers model, and decides for each batch whether the fast path may run it.

    Args:
        name: The encoder's hub name or directory.
        auto_class: The transformers auto class that loads it, which determines its head.
        pad_id: The id of the tokenizer's padding token.
    """

    def __init__(self, name: str, auto_class: Any, pad_id: int) -> None:
        super().__init__()
        self._source = name, auto_class
        self.transformer, self.missing_weight_names = _load_transformer(*self._source)
        self.config = self.transformer.config
        self.pad_id = pad_id
        self.embedding_rows: TrainableRows | None = None
        self.frozen_layers = 0
        self.gradient_checkpointing = False
        self.position_offset = 0
        if self.family and self.family.positions_follow_padding:
            self.position_offset = self.config.pad_token_id + 1
        else:
            # Some configs have the id of `<s>` here.
            self.config.pad_token_id = pad_id
        if not self.family:
            logger.warning(
                "The fast path does not know the %s architecture: it runs on transformers' own "
                "padded forward pass.",
                self.config.model_type,
            )
        use_cached_mask_dropout(self.transformer)
        self._architecture = Architecture(self.transformer)
        self._loaded_modules = dict(self.transformer.named_modules())
        self._reported_modifications: set[Modification] = set()
        self._set_fast_path(bool(self.family))

    @property
    def family(self) -> EncoderFamily | None:
        """The architecture's adapter for the padding-free fast path, or None if it has none."""
        return FAMILIES.get(self.config.model_type)

    @property
    def max_sequence_length(self) -> int:
        """The maximum token count of a text, including special tokens, that positions allow."""
        return getattr(self.config, "max_position_embeddings", 2**31) - self.position_offset

    @property
    def stock_model(self) -> Any:
        """`transformer` or, if a user has wrapped it as `get_peft_model` does, the model inside."""
        if isinstance(self.transformer, PreTrainedModel):
            return self.transformer
        modules = self.transformer.modules()
        return next(model for model in modules if isinstance(model, PreTrainedModel))

    # Parameters

    def get_embedding_table(self) -> Tensor:
        """Return the token embedding matrix."""
        return self.stock_model.get_input_embeddings().weight

    def get_layers(self) -> nn.ModuleList:
        """Return transformers' list of encoder layers."""
        modules = self.stock_model.base_model.modules()
        return next(module for module in modules if type(module) is nn.ModuleList)

    def list_embedding_parameters(self) -> list[nn.Parameter]:
        """Return the parameters below the first layer."""
        first_layer = set(self.get_layers()[0].parameters())
        parameters = self.stock_model.base_model.parameters()
        rows = [self.embedding_rows.values] if self.embedding_rows else []
        return [*takewhile(lambda parameter: parameter not in first_layer, parameters), *rows]

    def list_head_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the head and of any pooler, whether or not they are frozen."""
        base_parameters = {
            parameter
            for name, parameter in self.stock_model.base_model.named_parameters()
            if not name.startswith("pooler.")
        }
        if self.embedding_rows:
            base_parameters.add(self.embedding_rows.values)
        return [parameter for parameter in self.parameters() if parameter not in base_parameters]

    @torch.enable_grad()
    def find_unused_parameters(self) -> set[nn.Parameter]:
        """Return the parameters that the architecture itself never uses, such as a spare pooler."""
        if self.family:
            return set()
        # An unchanged copy, in which no hook or adapter can hide a parameter.
        model, _ = _load_transformer(*self._source)
        nodes = [model(input_ids=torch.arange(8)[None]).logits.grad_fn]
        visited_nodes = set(nodes)
        for node in nodes:
            children = {child for child, _ in node.next_functions if child} - visited_nodes
            visited_nodes |= children
            nodes += children
        used = {getattr(node, "variable", None) for node in nodes}
        return {
            getattr(self._loaded_modules[name], key)
            for name, module in model.named_modules()
            for key, parameter in module.named_parameters(recurse=False)
            if parameter not in used
        }

    def train_embedding_rows(self, ids: np.ndarray) -> None:
        """On the fast path, freeze all token embeddings except those of `ids`."""
        if self.family:
            embedding = self.stock_model.get_input_embeddings()
            self.embedding_rows = TrainableRows(embedding, "weight", ids)

    def freeze_layers(self, count: int) -> None:
        """Freeze the embeddings and the lowest `count` layers, where backpropagation then stops."""
        layer_count = self.config.num_hidden_layers
        flag = Flag("model.frozen_layers")
        require(self.family, Message(flag, " needs an encoder on the fast path"))
        require(
            count < layer_count, Message(flag, f" must be under the encoder's {layer_count} layers")
        )
        self.frozen_layers = count
        for module in self.list_frozen_modules():
            module.requires_grad_(False)
            # Frozen weights need no regularization, and their outputs can then be cached.
            disable_dropout(module)

    def list_frozen_modules(self) -> list[nn.Module]:
        """Return the embeddings and the lowest `frozen_layers` layers."""
        children = self.stock_model.base_model.named_children()
        embeddings = [module for name, module in children if name.startswith("embeddings")]
        return [*embeddings, *list(self.get_layers())[: self.frozen_layers]]

    def initialize_new_layers_as_identity(self) -> None:
        """Set untrained square layers to the identity, which preserves the encoder's features."""
        for name, layer in self.transformer.named_modules():
            is_square = isinstance(layer, nn.Linear) and layer.in_features == layer.out_features
            if is_square and f"{name}.weight" in self.missing_weight_names:
                nn.init.eye_(layer.weight)

    def enable_gradient_checkpointing(self) -> None:
        """Recompute each layer's activations in the backward pass, instead of storing them."""
        model = self.stock_model
        require(
            model.supports_gradient_checkpointing,
            Message(
                Flag("model.gradient_checkpointing"),
                f" is not supported by transformers for {self.config.model_type}",
            ),
        )
        # transformers has renamed the method.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
        # Only reentrant checkpointing needs this hook.
        model.disable_input_require_grads()
        self.gradient_checkpointing = True

    # The choice between the fast path and transformers' forward pass

    def find_modification(self, ignored: nn.Module | None = None) -> Modification | None:
        """Return a change outside the submodule `ignored` that the fast path would skip, if any."""
        modification = self._architecture.find_modification(self.transformer, ignored)
        rows = self.embedding_rows
        if not modification and rows and rows.owner is not self.stock_model.get_input_embeddings():
            return Modification("the token embedding", ModificationKind.REPLACED)
        return modification

    @torch.compiler.disable
    def select_fast_path(self) -> bool:
        """Return whether the fast path may run the next batch, and prepare the model either way."""
        if not self.family:
            return False
        modification = self.find_modification()
        if modification and modification not in self._reported_modifications:
            self._reported_modifications.add(modification)
            logger.warning(
                "The fast path hands over to transformers' own padded forward pass, because %s.",
                modification,
            )
        if self._is_fast_path != (modification is None):
            self._set_fast_path(modification is None)
        return self._is_fast_path

    def _set_fast_path(self, is_fast_path: bool) -> None:
        """Select the attention function, and restore any weight that `replace_products` deleted."""
        self._is_fast_path = is_fast_path
        if self.family and not self.family.get_layers:
            implementation = ATTENTION_IMPLEMENTATION if is_fast_path else "sdpa"
            self.stock_model.set_attn_implementation(implementation)
        quantized_modules = {
            name: module
            for name, module in self._loaded_modules.items()
            if type(module) is nn.Linear and not hasattr(module, "weight")
        }
        if quantized_modules:
            state_dict = _load_transformer(*self._source)[0].state_dict()
            for name, module in quantized_modules.items():
                vars(module).pop("quantized_linear", None)
                module.weight = nn.Parameter(state_dict[f"{name}.weight"].to(module.bias.device))

    def run_padded(self, model: nn.Module, batch: Batch, **options: Any) -> tuple[Any, Tensor]:
        """Call `model`, which is `transformer` or its base model, on the padded `batch`.

        Returns:
            transformers' output for these `options`, and the boolean attention mask.
        """
        inputs = batch.to_padded_inputs(self.pad_id)
        with ExitStack() as hooks:
            if self.embedding_rows:
                hooks.enter_context(self.embedding_rows.override_lookup())
            return model(**inputs, **options), inputs["attention_mask"].bool()

    def compute_padded_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Run transformers' padded forward pass on `batch`; return logits and attention mask."""
        output, attention_mask = self.run_padded(self.transformer, batch)
        return output.logits, attention_mask

    def save(self, directory: Path) -> None:
        """Write a plain transformers model to `directory`, with any adapters merged into it."""
        for module in self.children():
            if isinstance(module, TrainableRows):
                module.write_back()
        model, modification = self.stock_model, self.find_modification()
        if modification or any(map(is_lora_linear, model.modules())):
            model = build_plain_model(model)
        if modification:
            self.select_fast_path()
            check_plain_model(model, self.transformer, modification)
        model.save_pretrained(directory)


def _load_transformer(name: str, auto_class: Any) -> tuple[Any, set[str]]:
    """Return the model, and the names of the weights that its checkpoint lacks."""
    transformers.logging.disable_progress_bar()
    directory = resolve_encoder_directory(name)
    try:
        model, loading_info = compact.from_pretrained(
            auto_class,
            directory,
            dtype=torch.float32,
            trust_remote_code=False,
            # Kernels are code from the hub, downloaded when the model first runs on a GPU.
            use_kernels=False,
            output_loading_info=True,
        )
    except Exception as error:  # The hub, safetensors and transformers have their own types.
        cause = str(error).strip().partition("\n")[0]
        raise MaltuError(f"cannot load the encoder {name}: {cause}") from error
    missing_keys = set(loading_info["missing_keys"])
    base_prefix = f"{model.base_model_prefix}."
    missing_base_keys = sorted(
        key for key in missing_keys if key.startswith(base_prefix) and "pooler" not in key
    )
    if missing_base_keys:
        raise MaltuError(
            f"the weights of {name} do not fit its config.json: {len(missing_base_keys)} are "
            f"missing, such as {missing_base_keys[0]}"
        )
    return model, missing_keys
