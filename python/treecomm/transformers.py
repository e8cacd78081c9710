"""Sequence parallelism for the causal language models of transformers, in one line.

    import treecomm.transformers

    treecomm.transformers.enable_ulysses(model, comm)
    model(input_ids=ids, labels=ids).loss.backward()

docs/transformers.md says which models and arguments it serves.
"""

from __future__ import annotations

import copy
import functools
import inspect
import types
from typing import Any, NoReturn

import torch
from transformers import PreTrainedModel

from . import _ulysses_attention as attention
from . import _ulysses_support as support
from ._core import Communicator
from ._ulysses_batch import Batch, Ranks, compare_with_other_ranks

__all__ = ["disable_ulysses", "enable_ulysses"]


def enable_ulysses(model: PreTrainedModel, comm: Communicator, *, check_batch: bool = True) -> None:
    """Splits every later call of `model` along the sequence, over the ranks of `comm`.

    Every rank passes the same whole batch, computes its own rows, and gets the loss of one process.
    The mean of the ranks' gradients, which DDP and FSDP2 take, is that of one process. `logits` and
    `hidden_states` hold this rank's rows; `comm.all_gather_concat(logits, dim=1)` joins them.

    With `check_batch`, ranks compare checksums of their batches first, which waits for the GPU.
    A model or an argument that cannot be served raises `treecomm.Error`. A second call replaces the
    first, and a deep copy of the model uses the same communicator.
    """
    traits = support.inspect_model(model)
    disable_ulysses(model)
    _unshare_config(model)
    attention.install(model.config)
    ranks = Ranks(comm, comm.rank, comm.size)
    positional = _positional_names(type(model))

    def forward(self: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        for name, value in zip(positional, args, strict=False):
            if name in kwargs:
                raise TypeError(f"forward() got multiple values for argument {name!r}")
            kwargs[name] = value
        given = {name: value for name, value in kwargs.items() if value is not None}
        support.check_options(self, given)
        if check_batch:  # First, or a rank that alone has a bad batch would leave the rest waiting.
            compare_with_other_ranks(ranks, given)
        support.check_tensors(self, traits, given)
        return _run_own_rows(self, Batch(ranks, given, traits.separates_documents))

    _override(model, "forward", forward)
    _override(model, "generate", _refuse_to_generate)
    for module in support.length_dependent_rotary_embeddings(model):
        _override(module, "forward", _rotate_as_in_whole_sequence)


def disable_ulysses(model: PreTrainedModel) -> None:
    """Undoes `enable_ulysses`, if it was called: each rank then computes whole sequences alone."""
    attention.uninstall(model.config)
    for module in model.modules():
        for name, method in vars(module).pop("_before_ulysses", {}).items():
            delattr(module, name)
            if getattr(module, name) != method:  # Another library had set it on the instance.
                setattr(module, name, method)


def _positional_names(model_class: type) -> list[str]:
    """Those of `forward`. One that starts with `*args` is taken to hand them to its base class."""
    for base in model_class.mro():
        if "forward" in vars(base):
            _, *parameters = inspect.signature(vars(base)["forward"]).parameters.values()
            if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
                return [parameter.name for parameter in parameters]
    return []


def _override(module: torch.nn.Module, name: str, function: Any) -> None:
    """Replaces a method of this one object. Unlike a hook, it also sees calls of `.forward()`."""

    # Trainer and PEFT read the signature, and pickle the name.
    @functools.wraps(getattr(type(module), name))
    def method(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    vars(module).setdefault("_before_ulysses", {})[name] = getattr(module, name)
    setattr(module, name, types.MethodType(method, module))


def _unshare_config(model: PreTrainedModel) -> None:
    """The config names the attention function, and other models may have the same object."""
    shared, own = model.config, copy.deepcopy(model.config)
    for module in model.modules():
        if getattr(module, "config", None) is shared:
            module.config = own


def _run_own_rows(model: PreTrainedModel, batch: Batch) -> Any:
    attention.install(model.config)  # Again, in case `set_attn_implementation` was called since.
    model.config._ulysses_batch = batch  # The config is all that a mask function sees of a model.
    try:
        output = model._before_ulysses["forward"](**batch.model_arguments())
    except AttributeError as error:
        if isinstance(error.obj, attention.UlyssesMask):
            support.refuse(type(model).__name__, f"a layer reads the {error.name!r} of its mask")
        raise
    finally:
        del model.config._ulysses_batch

    fields = dict(output.items())
    fields["logits"] = batch.drop_filler(output.logits)
    if "hidden_states" in fields:
        states = fields["hidden_states"]
        fields["hidden_states"] = tuple(x if x is None else batch.drop_filler(x) for x in states)
    if batch.targets is not None:
        fields["loss"] = batch.loss(fields["logits"])
    output = type(output)(**fields)
    return_dict = batch.arguments.get("return_dict", model.config.return_dict)
    return output if return_dict else output.to_tuple()


def _refuse_to_generate(model: PreTrainedModel, *args: Any, **kwargs: Any) -> NoReturn:
    support.refuse("generate()", "call disable_ulysses(model) first")


def _rotate_as_in_whole_sequence(
    module: torch.nn.Module, x: torch.Tensor, position_ids: torch.Tensor, *args: Any, **kwargs: Any
) -> Any:
    """For rotary embeddings that choose their frequencies by the highest position they see."""
    forward = module._before_ulysses["forward"]
    batch: Batch | None = getattr(module.config, "_ulysses_batch", None)
    if batch is None:
        return forward(x, position_ids, *args, **kwargs)
    tables = forward(x, batch.position_ids, *args, **kwargs)
    if isinstance(tables, torch.Tensor):
        return batch.rows_or_filler(tables)
    return tuple(batch.rows_or_filler(table) for table in tables)
