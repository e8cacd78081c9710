"""The attention and mask functions that `enable_ulysses` registers with transformers.

Each wraps the function that the model had: "sdpa" becomes "ulysses_sdpa". The mask function builds
the mask of the whole sequence, and the attention function trades this rank's rows of all heads for
all rows of some heads, and back. Outside a split call, both only pass their arguments on.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, NoReturn

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.masking_utils import (
    ALL_MASK_ATTENTION_FUNCTIONS,
    and_masks,
    find_packed_sequence_indices,
    packed_sequence_mask_function,
)
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from . import _heads
from ._core import SequenceSplit
from ._ulysses_batch import DOCUMENT_ARGUMENTS, Batch
from ._ulysses_support import refuse

_PREFIX = "ulysses_"


def install(config: PreTrainedConfig) -> None:
    inner = config._attn_implementation or "eager"
    if not inner.startswith(_PREFIX):
        AttentionInterface.register(_PREFIX + inner, functools.partial(_attend, inner))
        AttentionMaskInterface.register(_PREFIX + inner, functools.partial(_build_mask, inner))
        config._attn_implementation = _PREFIX + inner


def uninstall(config: PreTrainedConfig) -> None:
    if (config._attn_implementation or "").startswith(_PREFIX):
        config._attn_implementation = config._attn_implementation.removeprefix(_PREFIX)


class UlyssesMask:
    """What the layers get in place of a mask: that of the whole sequence, or None, and its batch.

    Activation checkpointing keeps a layer's arguments, so a layer that runs again finds the right
    batch here, even if the model has been called on others since.
    """

    def __init__(self, whole: Any, batch: Batch) -> None:
        self.whole, self.batch = whole, batch

    def __getattr__(self, name: str) -> NoReturn:
        # Not treecomm.Error, since wrappers probe a layer's arguments with hasattr.
        raise AttributeError(f"enable_ulysses cannot serve a layer that reads its mask's {name}")

    def __getitem__(self, index: Any) -> NoReturn:
        refuse("a layer that indexes its mask", "the mask is that of the whole sequence")


def _build_mask(inner: str, **arguments: Any) -> Any:
    # An attention function with no mask function of its own gets no mask.
    build = ALL_MASK_ATTENTION_FUNCTIONS.get(inner)
    config = arguments["config"]
    batch: Batch | None = getattr(config, "_ulysses_batch", None)
    if batch is None:
        return None if build is None else build(**arguments)
    if batch.attention_mask is not None and batch.attention_mask.ndim == 4:
        return UlyssesMask(batch.attention_mask, batch)
    if build is None:
        return UlyssesMask(None, batch)

    arguments["q_length"] = arguments["kv_length"] = batch.length
    if batch.attention_mask is None:
        arguments["attention_mask"] = None
    if batch.may_be_packed and getattr(config, "is_causal", True):
        documents = find_packed_sequence_indices(batch.position_ids.expand(batch.shape))
        if documents is not None:
            same_document = packed_sequence_mask_function(documents)
            arguments["mask_function"] = and_masks(arguments["mask_function"], same_document)
            arguments["allow_is_causal_skip"] = False
    return UlyssesMask(build(**arguments), batch)


class _Overlay:
    """Reads like `base`, except for the attributes given."""

    def __init__(self, base: Any, **attributes: Any) -> None:
        self._base = base
        for name, value in attributes.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


def _own_attention_function(inner: str, module: torch.nn.Module) -> Any:
    if inner in ALL_ATTENTION_FUNCTIONS:
        return ALL_ATTENTION_FUNCTIONS[inner]
    # "eager" is not registered: each model defines it beside its attention module.
    return inspect.unwrap(type(module).forward).__globals__["eager_attention_forward"]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _query_heads_of_ranks(queries: int, keys: int, ranks: int) -> tuple[int, ...]:
    """How many each rank gets. They are consecutive, in rank order."""
    dealt = _heads.deal({(0,): queries, (1,): keys, (2,): keys}, ranks, queries=[0])
    return tuple(len(heads) for heads in dealt[(0,)])


def _attend(
    inner: str,
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    **options: Any,
) -> Any:
    """Takes [batch, heads, rows, width] and gives [batch, rows, heads, width], as all such do."""
    function = _own_attention_function(inner, module)
    config = _Overlay(module.config, _attn_implementation=inner)  # Flash picks its kernel by this.
    if not isinstance(attention_mask, UlyssesMask):
        if hasattr(module.config, "_ulysses_batch"):
            refuse(type(module).__name__, "its mask is not from the mask interface of transformers")
        view = _Overlay(module, config=config)
        return function(view, query, key, value, attention_mask, **options)

    batch, mask = attention_mask.batch, attention_mask.whole
    _check_options(module, options)
    comm, rank, size = batch.ranks
    split = SequenceSplit.balanced(batch.length, size, 1)
    counts = _query_heads_of_ranks(query.shape[1], key.shape[1], size)
    mine = slice(sum(counts[:rank]), sum(counts[: rank + 1]))

    rows = [batch.drop_filler(x.transpose(1, 2)) for x in (query, key, value)]
    query, key, value = comm.seq_to_heads(rows, split, head_dim=2, queries=[0])

    if "position_ids" in options:  # Flash attention finds the documents in them.
        options["position_ids"] = batch.position_ids
    if isinstance(mask, torch.Tensor) and mask.ndim == 4 and mask.shape[1] > 1:
        mask = mask[:, mine]
    sinks = options.get("s_aux")  # A learned logit for each query head.
    if sinks is not None:
        sinks = options["s_aux"] = sinks[mine]

    if counts[rank] > 0:
        groups = query.shape[2] // key.shape[2]
        view = _Overlay(module, config=config, num_key_value_groups=groups, sinks=sinks)
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        output = function(view, query, key, value, mask, **options)[0]
    else:
        # No heads. The empty output still depends on every input, so that this rank takes part in
        # the backward pass and has a gradient for every parameter.
        nothing = query.sum() + key[:, :, :0].sum() + (0 if sinks is None else sinks.sum())
        output = (value[:, :, :0] + nothing).to(_output_dtype(value))
    return batch.add_filler(comm.heads_to_seq(output, split, head_dim=2, heads=list(counts))), None


def _output_dtype(value: torch.Tensor) -> torch.dtype:
    """The dtype in which the ranks that have heads compute attention."""
    device = value.device.type
    casts = torch.is_autocast_enabled(device) and value.dtype != torch.float64
    return torch.get_autocast_dtype(device) if casts else value.dtype


def _check_options(module: torch.nn.Module, options: dict[str, Any]) -> None:
    for name, option in options.items():
        known = name in ("position_ids", "s_aux") or name in DOCUMENT_ARGUMENTS
        if isinstance(option, torch.Tensor) and option.ndim > 0 and not known:
            why = f"it passes attention the tensor {name!r}, which may depend on rows or heads"
            refuse(type(module).__name__, why)
