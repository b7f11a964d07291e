"""A Lightning user's script: python -m tests.helpers.plain_trainer ENCODER STRATEGY KIND..."""

import sys

import lightning
import torch

from datamodules.colloquial import ColloquialDataModule
from datamodules.emotion import EmotionDataModule
from lightning_modules.adaptation import AdaptationModule
from lightning_modules.bert_classifier import BertClassifierModule
from lightning_modules.word_vector_classifier import WordVectorClassifierModule
from tests.helpers.runs import SAMPLE, read_sample_emotions

KINDS = ("adapt", "finetune", "baseline")


def make_module_and_data(kind, encoder, module_class=None, **data_arguments):
    """Return a small module of `kind`, optionally a `module_class`, and its DataModule."""
    if kind == "adapt":
        module = (module_class or AdaptationModule)(
            encoder=encoder, learning_rate=1e-3, new_tokens=20
        )
        return module, ColloquialDataModule(train=SAMPLE / "colloquial.txt", **data_arguments)
    if kind == "finetune":
        module = (module_class or BertClassifierModule)(encoder=encoder, learning_rate=3e-3)
    else:
        module = (module_class or WordVectorClassifierModule)(vector_epochs=2, hidden_size=16)
    return module, EmotionDataModule(train=read_sample_emotions(), **data_arguments)


def fit_briefly(module, *callbacks, steps=2):
    """Train `module` on the bundled sample without validation, and return its Trainer."""
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=steps,
        limit_val_batches=0,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    data = ColloquialDataModule() if isinstance(module, AdaptationModule) else EmotionDataModule()
    trainer.fit(module, datamodule=data)
    return trainer


if __name__ == "__main__":
    encoder, strategy = sys.argv[1:3]
    for kind in sys.argv[3:]:
        module, data = make_module_and_data(kind, encoder, test_size=33)
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", devices=2, strategy=strategy)
        trainer.fit(module, datamodule=data)
        [scores] = trainer.test(module, datamodule=data)
        if strategy == "ddp":
            trainer.predict(module, datamodule=data)
            trainer.save_checkpoint(f"{kind}.ckpt")
            module = type(module).load_from_checkpoint(f"{kind}.ckpt")
        module.save_model(kind)
        if trainer.is_global_zero:
            torch.save((scores, module.state_dict()), f"{kind}.pt")
