"""Trains a subset of the rows of a large embedding table."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle


class TrainableRows(nn.Module):
    """A trainable copy of some rows of a table. The table itself is frozen.

    Args:
        owner: The module that holds the table.
        table_name: The table's attribute name in `owner`.
        ids: The indices of the rows to train.

    Attributes:
        values: The trainable rows, in the order of `ids`.
        slots: For each row of the table, its index in `values`, or -1 if it is frozen.
    """

    owner: nn.Module
    ids: Tensor
    slots: Tensor

    def __init__(self, owner: nn.Module, table_name: str, ids: np.ndarray) -> None:
        super().__init__()
        # Not a submodule, so that the table is not registered twice.
        vars(self)["owner"] = owner
        self.table_name = table_name
        self.register_buffer("ids", torch.from_numpy(ids).long())
        table = self._get_table().requires_grad_(False)
        slots = torch.full((len(table),), -1).index_copy_(0, self.ids, torch.arange(len(ids)))
        self.register_buffer("slots", slots, persistent=False)
        self.values = nn.Parameter(table[self.ids])

    def _get_table(self) -> Tensor:
        return getattr(self.owner, self.table_name)

    def forward(self, ids: Tensor) -> Tensor:
        """Look up the rows `ids`, in the trainable copy if it has them and else in the table."""
        return self._substitute_rows(ids, self._get_table()[ids])

    def override_lookup(self) -> RemovableHandle:
        """Return a context in which `owner`, an embedding, outputs the trainable rows too."""
        return self.owner.register_forward_hook(
            lambda _, inputs, rows: self._substitute_rows(inputs[0], rows), prepend=True
        )

    def _substitute_rows(self, ids: Tensor, table_rows: Tensor) -> Tensor:
        slots = self.slots[ids]
        trainable_rows = nn.functional.embedding(slots.clamp(min=0), self.values)
        return torch.where(slots[..., None] >= 0, trainable_rows, table_rows)

    @torch.no_grad()
    def write_back(self) -> None:
        """Copy the trained rows into the table."""
        self._get_table()[self.ids] = self.values
