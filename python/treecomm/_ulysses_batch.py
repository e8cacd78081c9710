"""One call of a model under `enable_ulysses`: the whole batch, this rank's rows, and the loss."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from transformers.loss.loss_utils import ForCausalLMLoss

from ._core import Communicator, SequenceSplit
from ._errors import make_error

# Arguments with an entry for each token, along dim 1, of which the model gets this rank's rows.
ROW_ARGUMENTS = ("input_ids", "inputs_embeds", "position_ids", "token_type_ids")
# The model never sees these.
LOSS_ARGUMENTS = ("labels", "shift_labels", "num_items_in_batch", "ignore_index")
# What the flattening collator adds. They describe the whole sequence, which attention gets.
DOCUMENT_ARGUMENTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")

_COMPARED = (*ROW_ARGUMENTS, *LOSS_ARGUMENTS, "attention_mask", "cu_seq_lens_q")


class Ranks(NamedTuple):
    """A communicator, with its numbers as plain values for the compiler."""

    comm: Communicator
    rank: int
    size: int


class Batch:
    """The arguments of a call, which are the same on every rank, and the rows that this rank owns.

    Rows are those of `SequenceSplit.balanced`. Models cannot reshape a tensor without rows, so a
    rank that owns none runs on a filler: a copy of the last token, which attention and the results
    leave out.
    """

    def __init__(self, ranks: Ranks, arguments: dict[str, Any], separates_documents: bool) -> None:
        self.ranks = ranks
        self.arguments = arguments  # None of them is None.
        tokens = self.arguments["input_ids" if "input_ids" in self.arguments else "inputs_embeds"]
        self.shape, self.device = tokens.shape[:2], tokens.device
        self.length = tokens.shape[1]
        sizes = SequenceSplit.balanced(self.length, ranks.size).sizes
        self.first_row, self.rows = sum(sizes[: ranks.rank]), sizes[ranks.rank]

        self.attention_mask = self.arguments.get("attention_mask")
        self.position_ids: torch.Tensor = self.arguments.get("position_ids")
        # As in transformers, positions mark the starts of documents only if there is no mask.
        self.may_be_packed = (
            separates_documents and self.position_ids is not None and self.attention_mask is None
        )
        if self.position_ids is None:
            self.position_ids = torch.arange(self.length, device=self.device)[None]

        # The token that each row predicts. A rank's last row predicts the next rank's first token.
        self.ignore_index = self.arguments.get("ignore_index", -100)
        self.targets = None
        if "labels" in self.arguments:
            self.targets = self.arguments.get("shift_labels")
            if self.targets is None:
                padded = F.pad(self.arguments["labels"], (0, 1), value=self.ignore_index)
                self.targets = padded[:, 1:]

    def rows_or_filler(self, whole: torch.Tensor) -> torch.Tensor:
        first, rows = (self.first_row, self.rows) if self.rows > 0 else (self.length - 1, 1)
        return whole.narrow(1, first, rows).contiguous()

    def drop_filler(self, part: torch.Tensor) -> torch.Tensor:
        return part if self.rows > 0 else part[:, :0].clone()  # FSDP2 warns of a view.

    def add_filler(self, part: torch.Tensor) -> torch.Tensor:
        """Takes [batch, rows, heads, width]."""
        return part if self.rows > 0 else F.pad(part, (0, 0, 0, 0, 0, 1))

    def model_arguments(self) -> dict[str, Any]:
        """What the model's own `forward` gets on this rank."""
        arguments = {k: v for k, v in self.arguments.items() if k not in LOSS_ARGUMENTS}
        arguments["position_ids"] = self.position_ids
        for name in ROW_ARGUMENTS:
            if name in arguments:
                arguments[name] = self.rows_or_filler(arguments[name])
        # Without a padding mask transformers would look for documents in this rank's rows alone,
        # and with a finished mask it would skip our mask function, which applies the real one.
        if self.attention_mask is None or self.attention_mask.ndim != 2:
            ones = torch.ones(self.shape, dtype=torch.bool, device=self.device)
            arguments["attention_mask"] = ones
        return {**arguments, "use_cache": False, "return_dict": True}

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        """The loss of the whole batch, from this rank's logits."""
        assert self.targets is not None
        count = self.arguments.get("num_items_in_batch")
        share = ForCausalLMLoss(
            logits,
            None,
            logits.shape[-1],
            num_items_in_batch=(self.targets != self.ignore_index).sum()
            if count is None
            else count,
            ignore_index=self.ignore_index,
            shift_labels=self.targets.narrow(1, self.first_row, self.rows).contiguous(),
        )
        # The backward pass adds up the ranks' gradients of the sum. That multiplies each share's
        # gradient by the number of ranks, which the mean of DDP or FSDP2 divides out again.
        return self.ranks.comm.all_reduce(share, grad=True)


def compare_with_other_ranks(ranks: Ranks, arguments: dict[str, Any]) -> None:
    """Raises on every rank unless all passed the same batch, which need not be valid."""
    values = [arguments.get(name) for name in _COMPARED]
    devices = [value.device for value in values if isinstance(value, torch.Tensor)]
    device = devices[0] if devices else torch.device("cpu")
    sums = torch.stack([_checksum(value, device) for value in values])
    # Unlike `all_gather_concat`, this is the same one call on compiled and on eager ranks.
    gathered = ranks.comm.undispatch(sums[None], SequenceSplit.balanced(ranks.size, ranks.size))
    differs = gathered != gathered[:1]
    rule = "under enable_ulysses every rank must pass the same whole batch"
    if torch.compiler.is_compiling():
        torch._assert_async(~differs.any(), rule)
    elif places := differs.nonzero().tolist():
        rank = places[0][0]
        names = ", ".join(_COMPARED[column] for row, column in places if row == rank)
        raise make_error(f"{rule}, but ranks 0 and {rank} differ in {names}", "FAILED_PRECONDITION")


def _checksum(value: Any, device: torch.device) -> torch.Tensor:
    """An int64 that depends on the shape, and on the values and order of integers.

    Embeddings may differ by rounding or noise, and a mask of four dims is large, so only their
    shapes count.
    """
    if not isinstance(value, torch.Tensor):
        is_number = isinstance(value, numbers.Real)
        number = int(value) if is_number else -1 if value is None else -2
        return torch.full((), number, device=device)
    if value.ndim == 0:
        return value.to(device, torch.int64)
    shape = sum(size * 1009**dim for dim, size in enumerate(value.shape))
    if value.ndim > 2:
        return torch.full((), shape, device=device)
    places = torch.arange(1, value.numel() + 1, device=device)
    weights = places * places % 1_000_003 + 1
    return (value.flatten().to(device, torch.int64) * weights).sum() + shape
