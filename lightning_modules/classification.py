"""The base class of the classifiers: class weights, the loss, the metrics and prediction."""

from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import CatMetric

from lightning_modules.base import TextModule
from maltu.batch import Batch
from maltu.errors import Advice, Flag, Message, require
from maltu.labels import LabelSet, count_labels
from maltu.metrics.reliability import score_probabilities
from maltu.metrics.scores import Scores, fit_label_thresholds
from maltu.models.directory import Manifest
from maltu.models.torch_scorer import run_network
from maltu.protocols import LabelledDataProtocol

# torchmetrics gathers floats, which hold integers exactly only up to 2**24. A row index is
# therefore gathered as two digits in this base.
ROW_INDEX_BASE = 2**20


class ClassifierModule(TextModule):
    """Trains a single-label or multi-label classifier. A subclass implements `get_output_layer`.

    Args:
        class_weight_power: A label's weight in the loss is `count ** -class_weight_power`:
            0 for no weighting, 1 for fully balanced.
        floor: In a run, also score the TF-IDF baseline on the same split.
        resample: Sample each epoch's rows in proportion to their class weights, instead of
            weighting the loss. Rare labels then get more of a short run's steps.
    """

    class_weights: Tensor
    # Of the last evaluation or prediction, from all devices and in row order.
    logits: np.ndarray
    probabilities: np.ndarray

    def __init__(
        self,
        class_weight_power: float = 0.7,
        floor: bool = True,
        resample: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            class_weight_power >= 0,
            Message(Flag("model.class_weight_power"), " must not be negative"),
        )
        self.class_weight_power = class_weight_power
        self.scores_tfidf_baseline = floor
        self.resample = resample

    @property
    def data(self) -> LabelledDataProtocol:
        """The Trainer's DataModule."""
        return cast(LabelledDataProtocol, super().data)

    @property
    def label_set(self) -> LabelSet:
        """The label names and, for a multi-label classifier, their decision thresholds."""
        return LabelSet(self.metadata["labels"], self.metadata["thresholds"])

    def get_output_layer(self) -> nn.Linear:
        """Return the linear layer that produces the logits."""
        raise NotImplementedError

    def merge_output_layer(self) -> None:
        """Make the output layer compute its logits from `weight` and `bias` alone, to calibrate."""

    def build_manifest(self, kind: str) -> Manifest:
        """Return the contents of `maltu.json` for a model of type `kind`."""
        temperature = self.metadata.get("temperature")
        return Manifest(
            kind,
            self.metadata["max_length"],
            self.label_set,
            temperature,
            label_map=self.metadata.get("label_map"),
            context_column=self.metadata.get("context_column"),
        )

    def configure_data(self) -> None:
        """Take the labels from the data or, once the network exists, impose its labels on it."""
        data = self.data
        require(
            data.is_labelled,
            "a classifier needs labelled data: use the data of finetune.yaml or baseline.yaml",
        )
        if self.has_network:
            self._check_context_column()
            data.set_labels(self.label_set.names, self.label_set.multi_label)
            return
        thresholds = [0.5] * len(data.labels) if data.multi_label else None
        self.metadata |= {"labels": data.labels, "thresholds": thresholds}
        if data.label_map:
            self.metadata["label_map"] = data.label_map
        if data.context_column:
            self.metadata["context_column"] = data.context_column

    def _check_context_column(self) -> None:
        """Raise `MaltuError` unless the data has contexts exactly if the network's data had."""
        trained_column = self.metadata.get("context_column")
        flag = Flag("data.context_column")
        require(
            not trained_column or self.data.context_column,
            Message(f"this model was trained with contexts from {trained_column!r}; give ", flag),
        )
        require(
            trained_column or not self.data.context_column,
            Message("this model was trained without contexts; omit ", flag),
        )

    def configure_losses(self) -> None:
        """Compute class weights, and apply them in the loss or, with `resample`, the sampler."""
        data = self.data
        loss_weights = np.ones(len(data.labels))
        data.row_weights = None
        if "train" in data.splits:
            targets = data.get_targets("train")
            class_weights = self._compute_class_weights(targets)
            if self.resample:
                require(
                    not data.multi_label and not data.teacher,
                    Message(
                        Flag("model.resample"), " needs one label for each text, and no teacher"
                    ),
                )
                data.row_weights = class_weights[targets]
            else:
                loss_weights = class_weights
        self.class_weights = nn.Buffer(torch.tensor(loss_weights).float(), persistent=False)

    def _compute_class_weights(self, targets: np.ndarray) -> np.ndarray:
        """Return one weight per label, from the label counts in the training `targets`."""
        counts = np.maximum(count_labels(targets, len(self.data.labels)), 1)
        if self.data.multi_label:
            negative_counts = np.maximum(len(targets) - counts, 1)
            return (negative_counts / counts) ** self.class_weight_power
        weights = counts**-self.class_weight_power
        # Normalised so that the mean weight of a row is 1.
        return weights * (len(targets) / (weights @ counts))

    def configure_metrics(self) -> None:
        """Create the metrics that collect logits and their row indices from all devices."""
        super().configure_metrics()
        self.collected_row_indices = CatMetric(nan_strategy="disable")
        self.collected_logits = CatMetric(nan_strategy="disable")

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the class-weighted cross-entropy of each row of `logits`.

        `targets` are label indices, multi-hot rows, or a teacher's probabilities.
        """
        if self.label_set.multi_label:
            return self.default_loss.compute_sigmoid_losses(
                logits, targets.float(), self.class_weights
            )
        weights = self.class_weights if targets.ndim == 1 else None
        return self.default_loss.compute_softmax_losses(logits, targets, weights)

    def get_loss_targets(self, batch: Batch) -> Tensor:
        """Return the targets of `batch`. In distillation, labelled rows are class-weighted here."""
        targets = super().get_loss_targets(batch)
        if self.label_set.multi_label or targets.ndim == 1:
            return targets
        # A teacher's probabilities already reflect its own class weights.
        is_labelled = batch.copy_to_device(batch.rows < len(self.data.get_targets("train")))
        return torch.where(is_labelled[:, None], self.class_weights, 1.0) * targets

    def update_metrics(self, batch: Batch) -> Tensor:
        """Collect the logits and the loss of `batch`, and return the logits."""
        logits = self(batch).float()
        if batch.predict_long_texts:
            long_text_logits = batch.predict_long_texts(partial(run_network, self, self.tokenizer))
            long_text_indices = batch.copy_to_device(batch.long_text_indices)
            logits[long_text_indices] = batch.copy_to_device(long_text_logits)
        # A dummy batch (`loss_scale=0`) is collected as row -1: every rank must send something.
        row_indices = batch.rows if batch.loss_scale else np.array([-1])
        digits = np.stack(np.divmod(row_indices, ROW_INDEX_BASE), axis=1)
        self.collected_row_indices.update(batch.copy_to_device(digits))
        self.collected_logits.update(logits)
        if batch.loss_scale and batch.targets is not None:
            self.evaluation_loss.update(self.compute_evaluation_losses(logits, batch))
        return logits

    def _gather_predictions(self) -> np.ndarray:
        """Set `logits` and `probabilities` from all devices, and return their row indices."""
        digits = self.collected_row_indices.compute().cpu().numpy().astype(np.int64)
        row_indices = digits.reshape(-1, 2) @ [ROW_INDEX_BASE, 1]
        dummy_count = np.count_nonzero(row_indices < 0)
        order = np.argsort(row_indices)[dummy_count:]
        logits = self.collected_logits.compute().reshape(len(row_indices), -1)
        self.logits = logits.cpu().numpy()[order]
        self.probabilities = self.label_set.to_probabilities(self.logits)
        self.collected_row_indices.reset()
        self.collected_logits.reset()
        return row_indices[order]

    def compute_metrics(self, split: str) -> Scores:
        """Return the scores on `split`. Validation during `fit` first refits the thresholds."""
        row_indices = self._gather_predictions()
        targets = self.data.get_targets(split)[row_indices]
        texts = self.data.get_texts(split)[row_indices]
        groups = self.data.get_groups(split)
        if groups is not None:
            groups = groups[row_indices]
        if split == "validation" and self.trainer.state.fn == "fit":
            fitted = fit_label_thresholds(self.data.labels, targets, self.probabilities)
            self.metadata["thresholds"] = fitted.thresholds
        scores = score_probabilities(targets, self.probabilities, self.label_set, texts, groups)
        scores["loss"] = self.evaluation_loss.compute().item()
        self.evaluation_loss.reset()
        return scores

    def predict_step(self, batch: Batch, batch_index: int) -> Tensor:
        """Return the probabilities of `label_set.names` for the texts of `batch`, in row order."""
        with self.disable_autocast():
            logits = batch.sort_by_row(self.update_metrics(batch))
        return logits.sigmoid() if self.label_set.multi_label else logits.softmax(dim=1)

    def on_predict_epoch_end(self) -> None:
        """Gather all devices' predictions into `logits` and `probabilities`."""
        self._gather_predictions()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the label names to `checkpoint`."""
        super().on_save_checkpoint(checkpoint)
        checkpoint["labels"] = self.label_set.names
        # The format requires this key, which the `ClassifierFinalizer` callback fills in a run.
        checkpoint.setdefault("best", {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Check that `checkpoint` has the current data's labels, if any, and adopt their order."""
        labels, saved_labels = self.metadata.get("labels"), checkpoint.get("labels") or []
        if labels not in (None, saved_labels):
            require(
                set(labels) == set(saved_labels),
                Message(
                    "the checkpoint was not trained on the labels",
                    Advice(" of ", Flag("data.train")),
                ),
            )
            self._reorder_labels(saved_labels)
        super().on_load_checkpoint(checkpoint)

    def _reorder_labels(self, labels: list[str]) -> None:
        """Make the outputs mean `labels`, and encode the targets and class weights again."""
        self.metadata["labels"] = labels
        self.configure_data()
        self.configure_losses()
        self.data.tokenise(self.tokenizer, self.metadata["token_counts"].numpy())
