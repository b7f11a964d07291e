"""Rejects the strategies that shard weights: clipping, scoring and saving need whole ones."""

import re

from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from maltu.errors import Flag, Message, require

SHARDED_STRATEGIES = (FSDPStrategy, DeepSpeedStrategy, ModelParallelStrategy)
# Matches their registered names, such as `deepspeed_stage_2`, and their class names.
SHARDED_NAME_PATTERN = re.compile("fsdp|deepspeed|model_?parallel", re.IGNORECASE)


def require_unsharded_strategy(strategy: str | type) -> None:
    """Raise `MaltuError` if `strategy`, a name or a class, shards the weights over devices."""
    if isinstance(strategy, str):
        name, is_sharded = strategy, bool(SHARDED_NAME_PATTERN.search(strategy))
    else:
        name, is_sharded = strategy.__name__, issubclass(strategy, SHARDED_STRATEGIES)
    require(
        not is_sharded,
        Message(
            f"{name} is a sharded strategy, but gradient clipping, scoring and saving need whole "
            "weights on each device; for several GPUs, use DDP: ",
            Flag("trainer.strategy"),
            " ddp",
        ),
    )
