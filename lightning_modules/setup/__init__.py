"""The callbacks and checks that every module adds to its Trainer, with or without a run."""
