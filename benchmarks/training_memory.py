"""Peak memory of fine-tuning, with LoRA and without: python benchmarks/training_memory.py DATA

Each figure is the peak resident memory of a whole process, which loads the encoder and trains three
steps on NSMC reviews. Maltu's also evaluates and saves the model.
"""

import argparse
import tempfile
from pathlib import Path

from training_speed import TUNED_FLAGS, run_contender, write_reviews

LORA_FLAG = "--model.lora_rank=8"
CHECKPOINTING_FLAG = "--model.gradient_checkpointing=true"
FLAGS_BY_CONTENDER = {
    "Maltu": [],
    "Maltu, embeddings": ["--model.freeze_embeddings=false"],
    "Maltu, checkpointing": [CHECKPOINTING_FLAG],
    "Maltu, LoRA": [LORA_FLAG],
    "Maltu, LoRA, checkpointing": [LORA_FLAG, CHECKPOINTING_FLAG],
    "Trainer": TUNED_FLAGS,
    "Trainer, LoRA": [*TUNED_FLAGS, "--lora_rank=8"],
}


def main() -> None:
    """Print the peak memory of each contender."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--encoder", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--only", nargs="+", choices=FLAGS_BY_CONTENDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        train_path = write_reviews(options.data, 2_000, Path(temporary))
        for name in options.only or FLAGS_BY_CONTENDER:
            result = run_contender(
                Path(temporary, "lock"),
                name,
                "finetune",
                options.encoder,
                train_path,
                FLAGS_BY_CONTENDER[name],
                timed_steps=2,
            )
            print(f"{name}: {result.peak_mb:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
