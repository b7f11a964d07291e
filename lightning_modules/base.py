"""The base LightningModule: set-up hooks, the loss, and the training and evaluation steps."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import get_args

import numpy as np
import torch
from lightning import Callback
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor
from torchmetrics import MeanMetric

from lightning_modules.checkpoint_io import VerifyingCheckpointIO
from lightning_modules.checkpoint_mixin import CheckpointMixin
from lightning_modules.hardware.cluster import use_gloo_without_nccl
from lightning_modules.hardware.precision import require_supported_precision
from lightning_modules.hardware.strategies import require_unsharded_strategy
from lightning_modules.hardware.streams import AccumulateOnTrainingStream
from lightning_modules.losses import CrossEntropy
from lightning_modules.optim.adamw import Schedule
from lightning_modules.setup.callbacks import prepend_setup_callbacks
from maltu.batch import Batch
from maltu.errors import Flag, Message, require
from maltu.metrics.scores import Scores
from maltu.networks.allocator import configure_allocator_for_training
from maltu.networks.gpus import require_kernels
from maltu.protocols import TextDataProtocol
from maltu.tokenization.ids import Tokenizer


class TextModule(CheckpointMixin):
    """Trains and evaluates a network whose shape depends on the data.

    A subclass implements `configure_network`, `update_metrics`, `compute_metrics` and
    `write_model_files`. It may extend `configure_data`, `configure_losses` and `configure_metrics`.

    Args:
        learning_rate: The peak learning rate, which the warm-up ends at.
        warmup: The fraction of the steps that the warm-up takes.
        weight_decay: AdamW's weight decay, applied to matrices only.
        schedule: How the learning rate falls to zero after the warm-up: linear or cosine. With
            constant, it stays at its peak.
        label_smoothing: The fraction of each training target that is spread over all classes.
        focal_gamma: Above 0, the focal loss with this exponent, which weights easy rows less.
    """

    # The prefix of the default run directory's name.
    kind: str
    # A run's budget when the user gives no epochs, steps or minutes.
    default_epochs: int
    # The model's name in the summary and the report.
    description: str
    # Whether it trains on the DataModule's unlabelled texts even without a teacher.
    trains_on_unlabelled_texts = False

    def __init__(
        self,
        learning_rate: float,
        warmup: float = 0.1,
        weight_decay: float = 0.01,
        schedule: Schedule = "linear",
        label_smoothing: float = 0.0,
        focal_gamma: float = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        for name, value in list(self.hparams.items()):
            if isinstance(value, np.generic):
                self.hparams[name] = value.item()  # Checkpoints hold only built-in types.
        require(learning_rate >= 0, Message(Flag("model.learning_rate"), " must not be negative"))
        require(0 <= warmup <= 1, Message(Flag("model.warmup"), " must be between 0 and 1"))
        require(weight_decay >= 0, Message(Flag("model.weight_decay"), " must not be negative"))
        require(
            schedule in get_args(Schedule),
            Message(Flag("model.schedule"), f" is one of {', '.join(get_args(Schedule))}"),
        )
        self.schedule = schedule
        # Not `criterion`, which subclasses commonly set to a loss module of their own.
        self.default_loss = CrossEntropy(float(label_smoothing), float(focal_gamma))
        self.learning_rate = float(learning_rate)
        self.warmup = float(warmup)
        self.weight_decay = float(weight_decay)
        # Whether each step's `train_loss` goes to the loggers. A callback may log a mean instead.
        self.log_every_train_loss = True
        self.is_configured = False
        # The `CudaGraphStep` callback sets these while it replaces `compute_batch_loss`.
        self.graphed_loss: Callable[[Batch], Tensor] | None = None
        self.active_gpu_step = "plain"
        use_gloo_without_nccl()

    @property
    def data(self) -> TextDataProtocol:
        """The Trainer's DataModule."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        require(hasattr(data, "tokenise"), "pass one of Maltu's DataModules as datamodule=")
        return data

    # Set-up

    def configure_data(self) -> None:
        """Check the DataModule and match it to this module. Runs for each Trainer call."""

    def configure_losses(self) -> None:
        """Create the state that `loss` needs. Runs for each Trainer call."""

    def configure_metrics(self) -> None:
        """Create the evaluation metrics. Runs for each Trainer call."""
        # Not in `__init__`: spawned processes would share the memory of a metric created there.
        self.evaluation_loss = MeanMetric(nan_strategy="disable")

    def configure_callbacks(self) -> list[Callback]:
        """Check the strategy before it starts, and add callbacks. A returned one comes last."""
        require_unsharded_strategy(type(self.trainer.strategy))
        prepend_setup_callbacks(self.trainer)
        return [AccumulateOnTrainingStream()]

    def configure_model(self) -> None:
        """Call the other `configure_*` hooks, and drop leaked rows from the held-out splits."""
        # `load_from_checkpoint` has no Trainer; `set_extra_state` builds its network.
        if self._trainer is None or self.is_configured:
            return
        require_supported_precision(self.trainer.precision)
        strategy = self.trainer.strategy
        require_kernels(strategy.root_device)
        if type(strategy.checkpoint_io) is TorchCheckpointIO:
            strategy.checkpoint_io = VerifyingCheckpointIO()
        data, stage = self.data, self.trainer.state.fn
        if not self.has_network:
            data.inherit_from_parents(self.get_parent_models())
        elif stage != "predict":
            data.drop_leaked_rows(self.training_text_filter, "the model")
        if stage == "fit":
            # Ranks may be seeded differently or not at all, but must shard the same order of rows.
            self._set_training_seed(strategy.broadcast(torch.initial_seed()))
            include_unlabelled = self.trains_on_unlabelled_texts
            self.training_text_filter |= data.build_training_text_filter(include_unlabelled)
        self.configure_data()
        self.configure_losses()
        self.configure_metrics()
        if self.has_network:
            data.max_length = self.metadata["max_length"]
            data.tokenise(self.tokenizer, self.metadata["token_counts"].numpy())
        else:
            require(
                "train" in data.splits,
                "this module is untrained; fit it, or open one with load_from_checkpoint",
            )
            self.metadata |= {
                "max_length": data.max_length,
                "rows": {name: len(split) for name, split in data.splits.items()},
                "corpora": data.get_corpus_credits(),
            }
            self._build_network()
        # No buffer changes in training, but DDP would broadcast each before every step.
        self._ddp_params_and_buffers_to_ignore = [name for name, _ in self.named_buffers()]

    def set_tokenizer(self, tokenizer: Tokenizer) -> np.ndarray:
        """Tokenise the data with `tokenizer`, and return each token id's training count."""
        self.tokenizer = tokenizer
        if "token_counts" not in self.metadata:
            self.data.tokenise(tokenizer)
            self.metadata["token_counts"] = torch.from_numpy(self.data.count_tokens())
        return self.metadata["token_counts"].numpy()

    def compute_fingerprints(self) -> dict[str, str]:
        """Return content hashes of the local parent models, keyed by the flag that names each."""
        return {}

    # Loss

    def forward(self, batch: Batch) -> Tensor:
        """Return the network's logits for `batch`."""
        return self.network(batch)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each row of fp32 `logits` against `targets`, or their mean."""
        return self.default_loss.compute_softmax_losses(logits, targets)

    def get_loss_targets(self, batch: Batch) -> Tensor:
        """Return the targets of `batch` in the form that `loss` takes."""
        assert batch.targets is not None
        return batch.targets

    def compute_losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return one loss per row of `logits`, against the targets of `batch`.

        Callers sum them, so a batch with no targets contributes zero where a mean would be NaN.
        """
        if not len(logits):
            return logits.sum(dim=1).float()
        losses = self.loss(logits.float(), self.get_loss_targets(batch))
        return losses if losses.ndim else losses.expand(len(logits))

    def compute_evaluation_losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return `compute_losses` without smoothing or the focal factor, to compare across runs."""
        training_loss, self.default_loss = self.default_loss, CrossEntropy()
        try:
            return self.compute_losses(logits, batch)
        finally:
            self.default_loss = training_loss

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """Return the contribution of `batch` to the optimiser step's mean loss."""
        return self.compute_losses(self(batch), batch).sum() * batch.loss_scale

    # Training

    def on_fit_start(self) -> None:
        """Broadcast the buffers once: nodes with separate caches may have trained other vectors."""
        if self.trainer.world_size > 1:
            for buffer in self.buffers():
                torch.distributed.broadcast(buffer, 0)

    def on_train_start(self) -> None:
        """Tune the CPU allocator, and set the first learning rate."""
        if self.device.type == "cpu":
            configure_allocator_for_training()
        super().on_train_start()

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        """Compute, log and return the loss of `batch`."""
        self._seed_dropout(batch_index)
        loss = (self.graphed_loss or self.compute_batch_loss)(batch)
        # `logger=None` logs if the Trainer has a logger; `True` would warn if it has none.
        use_logger = None if self.log_every_train_loss else False
        self.log("train_loss", loss, logger=use_logger, batch_size=1)
        return loss

    def _seed_dropout(self, batch_index: int) -> None:
        """Seed from the position in training, so that a resumed run draws the same dropout."""
        entropy = [self.training_seed, self.global_step, batch_index, self.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        # On a GPU too, so that a later `fit` that is not seeded again gets another `training_seed`.
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    # Evaluation

    def update_metrics(self, batch: Batch) -> object:
        """Run the network on a held-out `batch`, and add the result to the metrics."""
        raise NotImplementedError

    def compute_metrics(self, split: str) -> Scores:
        """Return the scores on `split` over all devices' batches, and reset the metrics."""
        raise NotImplementedError

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        """Add `batch` to the metrics. Outside `fit` it runs in fp32, as the saved model does."""
        is_fitting = self.trainer.state.fn == "fit"
        with nullcontext() if is_fitting else self.disable_autocast():
            self.update_metrics(batch)

    def test_step(self, batch: Batch, batch_index: int) -> None:
        """Add `batch` to the metrics."""
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        """Log the validation scores, and keep them in `scores`."""
        self._log_scores("validation")

    def on_test_epoch_end(self) -> None:
        """Log the test scores, and keep them in `scores`."""
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        self.scores = self.compute_metrics(split)
        scalars = {
            f"{split}_{name}": value
            for name, value in self.scores.items()
            if isinstance(value, float)
        }
        # Every device already has the same scores, but Lightning warns without `sync_dist`.
        self.log_dict(scalars, sync_dist=True)

    @torch.no_grad()
    def evaluate(self, split: str) -> Scores:
        """Return the fp32 scores on the whole of `split`, outside Lightning's loops."""
        self.network.eval()
        with self.disable_autocast():
            for batch in self.data.make_dataloader(split):
                self.update_metrics(self.transfer_batch_to_device(batch, self.device, 0))
        self.network.train()
        return self.compute_metrics(split)

    def disable_autocast(self) -> torch.autocast:
        """Return a context in which the network runs in fp32."""
        return torch.autocast(self.device.type, enabled=False)
