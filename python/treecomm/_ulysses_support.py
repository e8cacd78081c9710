"""Which models and arguments `enable_ulysses` serves. It refuses the others by name.

A model can be split if tokens meet only in the attention interface of transformers, and if it
learns a token's position only from `position_ids`.
"""

from __future__ import annotations

import ast
import inspect
import re
from typing import Any, NamedTuple, NoReturn

import torch
from transformers import GenerationMixin, PreTrainedModel
from transformers.loss.loss_utils import LOSS_MAPPING, ForCausalLMLoss

from ._errors import make_error
from ._ulysses_batch import DOCUMENT_ARGUMENTS, LOSS_ARGUMENTS, ROW_ARGUMENTS

_LAYER_TYPES = ("full_attention", "sliding_attention", "chunked_attention")

# Settings of a config that must be off.
_REFUSED_SETTINGS = {
    "is_encoder_decoder": "it serves models that are a decoder alone",
    "add_cross_attention": "it serves models that are a decoder alone",
    "layerdrop": "ranks would skip different layers",
    "attn_temperature_tuning": "the model would count positions from each rank's first row",
}

_NO_CACHE = "no rank has the keys and values to cache; call disable_ulysses(model) to generate"
# Arguments that must be off. The config gives the default of those that start with "output_".
_REFUSED_ARGUMENTS = {
    "past_key_values": _NO_CACHE,
    "use_cache": _NO_CACHE,
    "logits_to_keep": "each rank gets the logits of all its rows",
    "output_attentions": "no rank has the weights of all heads",
    "output_router_logits": "the auxiliary loss of the experts would cover one rank's rows",
}


class Traits(NamedTuple):
    """What a model does with a whole sequence, which its ranks have to imitate."""

    # Without `position_ids`, its positions are 0, 1, 2 and so on, whatever the padding.
    counts_from_zero: bool
    # It keeps packed documents apart, by handing `position_ids` to the mask functions.
    separates_documents: bool
    # Its code may do more with the labels or the loss than call the standard `loss_function`.
    changes_loss: bool


def refuse(what: str, why: str) -> NoReturn:
    raise make_error(f"enable_ulysses cannot serve {what}: {why}", "INVALID_ARGUMENT")


def _names_used(module: torch.nn.Module) -> set[str]:
    """The globals and attributes that the module's `forward` mentions, also in its lambdas."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    parts = [] if code is None else [code, *filter(inspect.iscode, code.co_consts)]
    return {name for part in parts for name in part.co_names}


def _builds_masks(module: torch.nn.Module) -> bool:
    return any(re.fullmatch(r"create_\w*causal_mask", name) for name in _names_used(module))


def length_dependent_rotary_embeddings(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Those that look at the highest position, through their type or in their own code."""
    rotaries = [module for module in model.modules() if hasattr(module, "rope_type")]
    # `rope_type` is a string, or a dict of them by type of layer.
    return [
        module
        for module in rotaries
        if re.search("dynamic|longrope", str(module.rope_type)) or "max" in _names_used(module)
    ]


def inspect_model(model: Any) -> Traits:
    """Raises unless the model can be split. It runs nothing, so the weights need not exist yet."""
    name = type(model).__name__
    if not isinstance(model, PreTrainedModel):
        refuse(name, "pass the transformers model itself, from inside any wrapper")
    for setting, why in _REFUSED_SETTINGS.items():
        if getattr(model.config, setting, None):
            refuse(f"{name} with {setting}", why)
    if not isinstance(model, GenerationMixin):
        refuse(name, "it is not a causal language model")
    if model.config.get_text_config() is not model.config:
        refuse(name, "it has other parts beside its language model")
    _check_that_tokens_meet_only_in_attention(model)

    decoders = [module for module in model.modules() if _builds_masks(module)]
    if len(decoders) != 1:
        refuse(name, "it is not one decoder whose forward calls the mask interface of transformers")
    # A subclass may only wrap the `forward` of the class that computes the loss.
    forwards = [
        inspect.unwrap(vars(c)["forward"]) for c in type(model).mro() if "forward" in vars(c)
    ]
    if not any(map(_calls_loss_function, forwards)):
        refuse(name, "it computes a loss of its own")
    # The last is Module's. The object may have one of its own, also beneath `enable_ulysses`.
    forwards[-1] = inspect.unwrap(
        vars(model).get("_before_ulysses", {}).get("forward", model.forward)
    )
    overridden = type(model).loss_function is not PreTrainedModel.loss_function
    changes_loss = overridden or any(map(_may_change_loss, forwards))
    forward = inspect.unwrap(type(decoders[0]).forward)
    if "position_ids" not in inspect.signature(forward).parameters:
        refuse(name, "it takes no position_ids")
    for rotary in length_dependent_rotary_embeddings(model):
        if rotary not in decoders[0].children():
            refuse(name, f"a layer has its own {type(rotary).__name__} that depends on the length")
    return _read_traits(name, forward, changes_loss)


def _calls_loss_function(forward: Any) -> bool:
    return "loss_function" in forward.__code__.co_names


def _nodes_of_source(function: Any) -> list[ast.AST] | None:
    """None if there is no source."""
    try:
        source = inspect.getsource(function)
        # A method is indented, so it parses only inside a class.
        return list(ast.walk(ast.parse("class Model:\n" * source[0].isspace() + source)))
    except (OSError, SyntaxError, TypeError):
        return None


def _may_change_loss(forward: Any) -> bool:
    """A split model gets no labels, so what it would do with them or add to the loss is lost."""
    if (nodes := _nodes_of_source(forward)) is None:
        return True
    if _calls_loss_function(forward):
        branches = [x for x in nodes if isinstance(x, ast.If)]
        refused = [x for x in branches if ast.unparse(x.test) in _REFUSED_ARGUMENTS]
        reached = set(nodes) - {x for branch in refused for x in ast.walk(branch)}
        terms = [ast.unparse(x) for x in reached if isinstance(x, ast.BinOp | ast.AugAssign)]
        return any("loss" in term for term in terms)
    passed_on = [x.value for x in nodes if isinstance(x, ast.keyword) and x.arg == "labels"]
    words = [x for x in nodes if isinstance(x, ast.Name | ast.Attribute | ast.Constant)]
    texts = [ast.unparse(word) for word in words if word not in passed_on]
    return any(re.fullmatch(r"\S*(loss|labels)\S*", text) for text in texts)


def _check_that_tokens_meet_only_in_attention(model: PreTrainedModel) -> None:
    name, outside = type(model).__name__, "tokens outside attention"
    for kind in getattr(model.config, "layer_types", None) or ():
        if kind not in _LAYER_TYPES:
            refuse(name, f"its {kind!r} layers mix tokens outside the attention function")
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Conv1d | torch.nn.RNNBase):
            refuse(name, f"{path} is a {type(module).__name__}, which mixes {outside}")
    if model._is_stateful:
        refuse(name, f"its recurrent state mixes {outside}")
    attentions = [m for m in model.modules() if "ALL_ATTENTION_FUNCTIONS" in _names_used(m)]
    if len(attentions) < max(1, getattr(model.config, "num_hidden_layers", 1)):
        refuse(name, "not all of its layers use the attention interface of transformers")
    for module in attentions:
        if getattr(module, "config", None) is not model.config:
            refuse(name, f"its {type(module).__name__} has a config of its own")


def _read_traits(name: str, forward: Any, changes_loss: bool) -> Traits:
    """transformers has no flags for these, so they come from the source of the decoder."""
    if (nodes := _nodes_of_source(forward)) is None:
        refuse(name, "its source, which shows how it uses position_ids, cannot be read")
    # The arguments of the mask functions stand in each call, or in a dict that the calls share.
    masks = [x for x in map(_named_values, nodes) if _are_causal_mask_arguments(x)]
    positions = {mask.get("position_ids", "None") for mask in masks}
    if positions not in ({"position_ids"}, {"None"}):
        refuse(name, "it is not clear whether its masks keep packed documents apart")
    for node in nodes:
        padded = isinstance(node, ast.If) and ast.unparse(node.test) == "attention_mask is not None"
        if padded and any(_are_causal_mask_arguments(_named_values(x)) for x in ast.walk(node)):
            refuse(name, "it builds a causal mask only if it is given a padding mask")
    assignments = [ast.unparse(node) for node in nodes if isinstance(node, ast.Assign)]
    return Traits(
        counts_from_zero=any(x.startswith("position_ids = torch.arange(") for x in assignments),
        separates_documents=positions == {"position_ids"},
        changes_loss=changes_loss,
    )


def _are_causal_mask_arguments(values: dict[Any, str]) -> bool:
    return {"config", "attention_mask"} <= values.keys() and "encoder_hidden_states" not in values


def _named_values(node: ast.AST) -> dict[Any, str]:
    """The keyword arguments of a call, or the items of a dict, as source text."""
    if isinstance(node, ast.Call):
        return {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        items = zip(node.keys, node.values, strict=True)
        return {key.value: ast.unparse(x) for key, x in items if isinstance(key, ast.Constant)}
    return {}


def check_options(model: PreTrainedModel, given: dict[str, Any]) -> None:
    for name, why in _REFUSED_ARGUMENTS.items():
        default = getattr(model.config, name, False) if name.startswith("output_") else False
        value = given.get(name, default)
        if value is not None and (not isinstance(value, int) or value):
            refuse(name, why)


def check_tensors(model: PreTrainedModel, traits: Traits, given: dict[str, Any]) -> None:
    if ("input_ids" in given) == ("inputs_embeds" in given):
        refuse("this call", "pass exactly one of input_ids and inputs_embeds")
    tokens = given["input_ids"] if "input_ids" in given else given["inputs_embeds"]
    if not isinstance(tokens, torch.Tensor):
        refuse(f"a {type(tokens).__name__} of tokens", "pass a tensor")
    if tokens.ndim != (2 if "input_ids" in given else 3) or tokens.numel() == 0:
        refuse(f"tokens of shape {list(tokens.shape)}", "pass a batch of sequences, not empty")
    for name, value in given.items():
        if name in (*ROW_ARGUMENTS, "labels", "shift_labels", "attention_mask"):
            _check_shape(name, value, tokens.shape[0], tokens.shape[1])
        elif isinstance(value, torch.Tensor) and name not in (*LOSS_ARGUMENTS, *DOCUMENT_ARGUMENTS):
            refuse(name, "it does not know how to split this tensor")

    if "position_ids" not in given and not traits.counts_from_zero:
        refuse(f"{type(model).__name__} without position_ids", "it has its own way to count them")
    if "labels" in given:
        _check_loss(model, traits)


def _check_loss(model: PreTrainedModel, traits: Traits) -> None:
    remedy = "pass no labels, and compute that loss from the logits"
    # As the property `loss_function` has it, whose warning would break a compiled graph.
    by_type = LOSS_MAPPING[model.loss_type if model.loss_type in LOSS_MAPPING else "ForCausalLM"]
    if getattr(model, "_loss_function", by_type) is not ForCausalLMLoss:
        refuse("labels with a custom loss_function", remedy)
    if traits.changes_loss:
        refuse(f"labels for {type(model).__name__}, whose code may change the loss", remedy)


def _check_shape(name: str, value: Any, sequences: int, length: int) -> None:
    if not isinstance(value, torch.Tensor):
        refuse(f"a {type(value).__name__} as {name}", "pass a tensor")
    if name == "inputs_embeds" or (name == "attention_mask" and value.ndim == 4):
        return
    shared = name == "position_ids" and value.shape == (1, length)
    if value.shape != (sequences, length) and not shared:
        refuse(
            f"{name} of shape {list(value.shape)}", f"the batch has {[sequences, length]} tokens"
        )
