"""The peer of training_speed.py: transformers' Trainer, set up as in its documentation.

With --steps it times that many batches. They are taken at even quantiles of padded width from an
epoch in the Trainer's order, so that a few steps have the same fraction of padding as the epoch.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler
from turns import acquire_exclusive_lock

EVALUATION_SPLITS = ("validation", "test")


class TrainerStepTimer(transformers.TrainerCallback):
    """Sets `seconds` to the duration of the steps that follow `warmup_steps`.

    Args:
        warmup_steps: The number of initial steps that are not timed.
        steps_before_lock: How many of those run before the exclusive lock is acquired.
    """

    def __init__(self, warmup_steps: int, steps_before_lock: int) -> None:
        self.warmup_steps = warmup_steps
        self.steps_before_lock = steps_before_lock
        self.timestamps: list[float] = []

    def record_timestamp(self, *_: object, **__: object) -> None:
        """Record the time at the start of training and after each step."""
        completed_steps = len(self.timestamps)
        if completed_steps <= self.steps_before_lock:
            # Other contenders may be using the GPU too.
            torch.cuda.empty_cache()
        if completed_steps == self.steps_before_lock:
            acquire_exclusive_lock()
        if torch.cuda.is_available() and completed_steps == self.warmup_steps:
            torch.cuda.synchronize()
        self.timestamps.append(time.perf_counter())

    on_train_begin = on_step_end = record_timestamp

    def on_epoch_end(self, *_: object, **__: object) -> None:
        """Update `seconds`, once the GPU has finished its queued kernels."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.timestamps[self.warmup_steps]


def read_examples(path: Path, tokenizer: transformers.PreTrainedTokenizerBase) -> list[dict]:
    """Return the inputs and `labels` of each row of `path`.

    It is a TSV file of texts, labels and optionally contexts.
    """
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="\t"))[1:]
    texts, labels, *context_columns = map(list, zip(*rows, strict=True))
    label_names = sorted(set(labels))
    encodings = tokenizer(*context_columns, texts, truncation=True, max_length=128)
    # Without contexts, every token type is the model's default.
    input_names = {"input_ids", "token_type_ids"} if context_columns else {"input_ids"}
    inputs = {name: values for name, values in encodings.items() if name in input_names}
    return [
        {name: values[index] for name, values in inputs.items()}
        | {"labels": label_names.index(label)}
        for index, label in enumerate(labels)
    ]


def count_tokens(example: dict) -> int:
    """Return the length of `example` without padding."""
    return len(example["input_ids"])


def select_representative_batches(
    examples: list[dict], batch_size: int, batch_count: int, group_by_length: bool
) -> list[list[dict]]:
    """Return `batch_count` of an epoch's batches, at even quantiles of width and widest first."""
    order = torch.randperm(len(examples)).tolist()
    if group_by_length:
        order = list(LengthGroupedSampler(batch_size, lengths=list(map(count_tokens, examples))))
    batches = [
        [examples[index] for index in order[start : start + batch_size]]
        for start in range(0, len(examples) - batch_size + 1, batch_size)
    ]
    batches.sort(key=lambda batch: -max(map(count_tokens, batch)))
    return [batches[int((step + 0.5) * len(batches) / batch_count)] for step in range(batch_count)]


def build_weighted_loss(examples: list[dict]) -> Callable:
    """Return a cross-entropy function with Maltu's default class weights for `examples`."""
    class_counts = torch.bincount(torch.tensor([example["labels"] for example in examples]))
    class_weights = class_counts**-0.7 * len(examples) / (class_counts**0.3).sum()

    def compute_loss(outputs, labels: torch.Tensor, **_: object) -> torch.Tensor:
        losses = torch.nn.functional.cross_entropy(outputs.logits.float(), labels, reduction="none")
        return (losses * class_weights.to(losses.device)[labels]).mean()

    return compute_loss


def add_lora(model: transformers.PreTrainedModel, rank: int) -> torch.nn.Module:
    """Return the classifier `model` with the adapters of `rank` that Maltu would train."""
    # Imported here so that runs without LoRA are not charged for the import.
    import peft

    config = peft.LoraConfig(
        task_type="SEQ_CLS",
        r=rank,
        lora_alpha=32,
        target_modules=r".*\.layer\.\d+\..*(query|key|value|dense)",
    )
    return peft.get_peft_model(model, config)


def compute_macro_f1(trainer: transformers.Trainer, examples: list[dict]) -> float:
    """Return the macro-F1 of `trainer`'s model on `examples`, batched in order of length."""
    # Imported here so that runs without evaluation are not charged for the import.
    from sklearn.metrics import f1_score

    trainer.args.train_sampling_strategy = "sequential"
    output = trainer.predict(sorted(examples, key=count_tokens))
    return f1_score(output.label_ids, output.predictions.argmax(1), average="macro")


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["adapt", "finetune"])
    parser.add_argument("encoder")
    parser.add_argument("train", type=Path, help="a TSV file of texts and labels")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--steps", type=int, help="by default, train --epochs and save the model")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning_rate", type=float, default=5e-5)
    parser.add_argument("--lora_rank", type=int, default=0, help="LoRA on each layer's matrices")
    parser.add_argument("--seed", type=int, default=0)
    for split in EVALUATION_SPLITS:
        parser.add_argument(f"--{split}", type=Path, help="a TSV file to score after training")
    parser.add_argument("--precision", default="32-true", help="or bf16-mixed, or 16-mixed")
    switches = {
        "--grouped": "batch texts of similar length",
        "--compile": "use torch.compile",
        "--frozen": "freeze the token embeddings",
        "--ahead": "prefetch batches, and skip the per-step NaN check that synchronizes a GPU",
        "--weighted": "use Maltu's default class weights and learning-rate warm-up",
    }
    for flag, description in switches.items():
        parser.add_argument(flag, action="store_true", help=description)
    return parser.parse_args()


def main() -> None:
    """Train, and write the throughput and any scores to `metrics.json`."""
    options = parse_arguments()
    transformers.set_seed(options.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.encoder)
    examples = read_examples(options.train, tokenizer)
    if options.task == "adapt":
        model = transformers.AutoModelForMaskedLM.from_pretrained(options.encoder)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
        examples = [{"input_ids": example["input_ids"]} for example in examples]
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            options.encoder, num_labels=1 + max(example["labels"] for example in examples)
        )
        collator = transformers.DataCollatorWithPadding(tokenizer)
    model.get_input_embeddings().requires_grad_(not options.frozen)
    if options.lora_rank:
        model = add_lora(model, options.lora_rank)

    sampling_strategy = "group_by_length" if options.grouped else "random"
    token_count = options.epochs * sum(map(count_tokens, examples))
    warmup_batches, reallocation_batches = [], []
    if options.steps:
        timed_batches = select_representative_batches(
            examples, options.batch_size, options.steps, options.grouped
        )
        # The peer's time excludes its first allocations, and the kernel generation for each shape,
        # which eager fp32 does not do.
        generates_kernels = options.compile or options.precision != "32-true"
        warmup_batches = timed_batches if generates_kernels else timed_batches[:1]
        if torch.cuda.is_available():
            # Once it has the lock, these reallocate the GPU memory that it freed while it waited.
            reallocation_batches = timed_batches[::4]
        token_count = sum(count_tokens(example) for batch in timed_batches for example in batch)
        sampling_strategy = "sequential"
        batches = warmup_batches + reallocation_batches + timed_batches
        examples = [example for batch in batches for example in batch]
    timer = TrainerStepTimer(
        warmup_steps=len(warmup_batches) + len(reallocation_batches),
        steps_before_lock=len(warmup_batches),
    )
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            options.output_directory,
            per_device_train_batch_size=options.batch_size,
            per_device_eval_batch_size=options.batch_size,
            num_train_epochs=options.epochs,
            learning_rate=options.learning_rate,
            warmup_steps=0.1 if options.weighted else 0.0,
            seed=options.seed,
            train_sampling_strategy=sampling_strategy,
            optim="adamw_torch_fused",
            bf16=options.precision == "bf16-mixed",
            fp16=options.precision == "16-mixed",
            torch_compile=options.compile,
            use_cpu=not torch.cuda.is_available(),
            # Without these two, the GPU is idle while the host collates each batch.
            dataloader_num_workers=4 if options.ahead else 0,
            logging_nan_inf_filter=not options.ahead,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        data_collator=collator,
        train_dataset=examples,
        processing_class=tokenizer,
        callbacks=[timer],
        compute_loss_func=build_weighted_loss(examples) if options.weighted else None,
    )
    trainer.train()
    metrics: dict[str, object] = {"tokens_per_second": token_count / timer.seconds}
    if not options.steps:
        trainer.save_model()
    for split in EVALUATION_SPLITS:
        split_path = getattr(options, split)
        if split_path:
            macro_f1 = compute_macro_f1(trainer, read_examples(split_path, tokenizer))
            metrics[split] = {"macro_f1": macro_f1}
    (options.output_directory / "metrics.json").write_text(json.dumps(metrics), encoding="utf-8")


if __name__ == "__main__":
    main()
