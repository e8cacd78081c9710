"""enable_ulysses against one process, on tiny models with random weights.

With TREECOMM_TEST_DOWNLOADS=1, one more test downloads SmolLM2 and checks that.
"""

import copy
import inspect
import os
import pickle
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
import treecomm
from checks import mismatch, refused
from processes import launch, run
from test_training import run_snippets
from transformers import AutoConfig, AutoModelForCausalLM, DataCollatorWithFlattening
from treecomm.transformers import disable_ulysses, enable_ulysses

ROOT = Path(__file__).resolve().parents[2]
VOCABULARY = 48

SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,  # Large enough that attention matters.
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 3, "long_factor": [4.0] * 3}
FAMILIES = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 3},
    # Sliding and full layers in turn, and soft-capped scores and logits.
    "gemma2": GROUPED | {"sliding_window": 3, "attn_logit_softcapping": 0.5},
    # Attention sinks, and experts.
    "gpt_oss": GROUPED | EXPERTS | {"sliding_window": 3},
    # Learned positions.
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    # Its frequencies change above 8 tokens, which only the last rank's rows show.
    "phi3": {
        "intermediate_size": 32,
        "original_max_position_embeddings": 8,
        "rope_parameters": LONGROPE,
    },
}


def tiny(family="llama", attention="sdpa", **settings):
    config = AutoConfig.for_model(
        family, **copy.deepcopy(SMALL | FAMILIES.get(family, {}) | settings)
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).train()


def plain(length=11, sequences=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(3, VOCABULARY, (sequences, length), generator=generator)
    return {"input_ids": ids, "labels": ids.clone()}


def padded():
    """Padding on the left and on the right. The first of 3 ranks has no label to predict."""
    batch, mask = plain(), torch.ones(2, 11, dtype=torch.int64)
    mask[0, :3] = mask[1, 8:] = 0
    batch["labels"][mask == 0] = -100
    batch["labels"][:, :5] = -100
    return batch | {"attention_mask": mask}


def packed():
    """On 3 ranks, documents start both at a rank's first row and among its rows."""
    positions = [[*range(4), *range(7)], [*range(9), *range(2)]]
    return plain() | {"position_ids": torch.tensor(positions)}


def flattened():
    documents = [{"input_ids": plain(n, seed=n)["input_ids"][0].tolist()} for n in (5, 1, 7)]
    return DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)(documents)


def gradients(model):
    return {name: x.grad for name, x in model.named_parameters() if x.requires_grad}


def step(model, batch):
    """The loss, the logits and the gradients."""
    model.zero_grad()
    output = model(**batch, use_cache=False)
    output.loss.backward()
    return output.loss.detach(), output.logits.detach(), gradients(model)


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def on_ranks(ranks, model, body):
    """Each rank's `body(comm, model)`, with a split copy of the model."""
    models = [copy.deepcopy(model) for _ in range(ranks)]

    def rank(comm):
        enable_ulysses(models[comm.rank], comm)
        return body(comm, models[comm.rank])

    return treecomm.simulate(ranks, rank)


def joined_step(comm, model, batch):
    loss, logits, grads = step(model, batch)
    assert logits.shape[1] == len(range(comm.rank, batch["labels"].shape[1], comm.size))
    return loss, comm.all_gather_concat(logits, dim=1), comm.all_reduce(grads, "mean")


def assert_as_one_process(ranks, model, *batches):
    results = on_ranks(ranks, model, lambda comm, m: [joined_step(comm, m, b) for b in batches])
    expected = [step(model, batch) for batch in batches]
    for result in results:
        assert_close(result, expected)


# Models and batches


@pytest.mark.parametrize(
    ("family", "attention"),
    [(f, a) for f in FAMILIES for a in ("sdpa", "eager") if (f, a) != ("gpt_oss", "sdpa")],
)
def test_families(family, attention):
    model = tiny(family, attention)
    assert_as_one_process(3, model, plain(), padded(), packed(), flattened(), plain(2))


@pytest.mark.parametrize(
    ("ranks", "queries", "keys"), [(1, 4, 2), (2, 4, 2), (4, 9, 3), (2, 9, 3), (4, 2, 2), (4, 3, 1)]
)
def test_head_counts(ranks, queries, keys):
    model = tiny(hidden_size=36, num_attention_heads=queries, num_key_value_heads=keys)
    assert_as_one_process(ranks, model, plain(), packed())


def test_fewer_tokens_than_ranks():
    one_token = plain(1) | {"shift_labels": torch.tensor([[5], [6]])}
    two_documents = plain(3) | {"position_ids": torch.tensor([[0, 1, 0]])}
    assert_as_one_process(4, tiny(), one_token, plain(2), two_documents)


def test_packed_documents_do_not_see_each_other():
    model, batch = tiny(), flattened()
    alone = [model(ids).logits for ids in batch["input_ids"].split([5, 1, 7], dim=1)]
    logits = on_ranks(2, model, lambda comm, model: model(**batch).logits)
    assert_close(torch.cat(logits, dim=1), torch.cat(alone, dim=1))


def test_a_padding_mask_turns_packing_off_as_in_one_process():
    assert_as_one_process(2, tiny(), packed() | {"attention_mask": padded()["attention_mask"]})


def test_a_model_with_its_own_use_of_positions():
    model = tiny("opt", ffn_dim=32, word_embed_proj_dim=24, dropout=0.0)
    assert_as_one_process(2, model, packed())  # Its documents do see each other.

    def body(comm, model):
        with refused(comm, "OPTForCausalLM without position_ids"):
            model(**padded())

    on_ranks(2, model, body)


def test_dynamic_rotary_embeddings():
    rope = {"rope_type": "dynamic", "factor": 4.0}
    assert_as_one_process(2, tiny(max_position_embeddings=8, rope_parameters=rope), plain())


def test_a_finished_mask_for_each_head():
    torch.manual_seed(0)
    mask = (torch.rand(2, 4, 11, 11) < 0.5) | torch.eye(11, dtype=torch.bool)
    assert_as_one_process(3, tiny(), plain() | {"attention_mask": mask})


def test_token_types():
    assert_as_one_process(2, tiny("gpt2"), plain() | {"token_type_ids": plain(seed=1)["labels"]})


def test_arguments_of_the_loss():
    assert_as_one_process(
        2,
        tiny(),
        padded() | {"num_items_in_batch": 37},
        padded() | {"num_items_in_batch": torch.tensor(37)},
        plain() | {"shift_labels": padded()["labels"]},
        plain() | {"ignore_index": int(plain()["labels"][0, 5])},
    )


def test_all_labels_ignored():
    batch = plain() | {"labels": torch.full((2, 11), -100)}
    expected = step(tiny(), batch)
    for result in on_ranks(2, tiny(), lambda comm, model: joined_step(comm, model, batch)):
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def test_embeddings_as_input():
    model, labels = tiny(), plain()["labels"]
    embeddings = torch.randn(2, 11, 24)

    def gradient(model):
        x = embeddings.clone().requires_grad_()
        model(inputs_embeds=x, labels=labels).loss.backward()
        return x.grad

    assert_close(sum(on_ranks(3, model, lambda comm, m: gradient(m))) / 3, gradient(model))


def test_a_loss_from_the_joined_logits():
    model, ids = tiny(), plain()["input_ids"]

    def body(comm, model):
        comm.all_gather_concat(model(ids).logits, dim=1).logsumexp(1).mean().backward()
        return comm.all_reduce(gradients(model), "mean")

    results = on_ranks(3, model, body)
    model(ids).logits.logsumexp(1).mean().backward()
    assert_close(results, [gradients(model)] * 3)


def test_hidden_states_and_tuples():
    model, batch = tiny(), plain(2) | {"output_hidden_states": True, "return_dict": False}
    loss, logits, states = model(**batch, use_cache=False)
    for rank, result in enumerate(on_ranks(3, model, lambda comm, model: model(**batch))):
        mine = slice(rank, rank + 1)
        assert_close(result, (loss, logits[:, mine], tuple(x[:, mine] for x in states)))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_autocast_with_a_rank_that_has_no_heads(attention):
    model = tiny(attention=attention, num_attention_heads=2)

    def loss(model):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(**plain()).loss
        loss.backward()
        return loss

    results = on_ranks(3, model, lambda comm, model: loss(model))
    torch.testing.assert_close(results, [loss(model)] * 3, rtol=1e-2, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_checkpointing_with_two_batches_before_the_backward_pass(family, reentrant):
    def backward(model):
        losses = [model(**batch, use_cache=False).loss for batch in (packed(), plain(3))]
        sum(losses).backward()
        return gradients(model)

    def body(comm, model):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return comm.all_reduce(backward(model), "mean")

    assert_close(on_ranks(5, tiny(family), body), [backward(tiny(family))] * 5)


# The attention function that is wrapped


def test_masks_are_those_of_one_process():
    seen = []

    def recording(module, query, key, value, mask, **options):
        seen.append(mask)
        return transformers.AttentionInterface()["sdpa"](module, query, key, value, mask, **options)

    transformers.AttentionInterface.register("recording", recording)
    transformers.AttentionMaskInterface.register("recording", transformers.masking_utils.sdpa_mask)
    model = tiny(attention="recording", num_hidden_layers=1)
    for batch, builds_one in [
        (plain(), False),
        (plain() | {"position_ids": torch.arange(11)[None]}, False),
        (plain() | {"attention_mask": torch.ones(2, 11)}, False),
        (packed(), True),
        (padded(), True),
    ]:
        seen.clear()
        assert_as_one_process(2, model, batch)
        assert (seen[0] is not None) == builds_one
        torch.testing.assert_close(seen[:2], [seen[2]] * 2)


def test_flash_attention_gets_the_whole_sequence(monkeypatch):
    def kernel(q, k, v, padding, *, attn_implementation, position_ids, **options):
        """Stands in for the GPU's: it finds the documents from the same arguments."""
        assert attn_implementation == "flash_attention_2"
        rows = torch.arange(q.shape[1])
        if (ends := options.get("cu_seq_lens_q")) is not None:
            documents = torch.bucketize(rows, ends, right=True)[None]
        else:
            documents = (position_ids == 0).cumsum(1)
        mask = (documents[:, :, None] == documents[:, None]) & (rows[:, None] >= rows)
        if padding is not None:
            mask = mask & padding[:, None]
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        output = F.scaled_dot_product_attention(q, k, v, mask[:, None], enable_gqa=True)
        return output.transpose(1, 2)

    monkeypatch.setattr(
        "transformers.integrations.flash_attention._flash_attention_forward", kernel
    )
    model = tiny()
    model.config._attn_implementation = "flash_attention_2"
    assert_as_one_process(2, model, padded(), packed(), flattened())


# The model as an object


def test_a_model_with_the_same_config_is_unaffected():
    other, batch = tiny(), packed()
    expected = step(other, batch)
    models = [type(other)(other.config) for _ in range(2)]

    def body(comm):
        enable_ulysses(models[comm.rank], comm)
        models[comm.rank](**batch)

    treecomm.simulate(2, body)
    assert other.config._attn_implementation == "sdpa"
    assert_close(step(other, batch), expected)

    from_split_config = type(other)(models[0].config)
    from_split_config.load_state_dict(other.state_dict())
    assert_close(step(from_split_config, batch), expected)


def test_enabling_again_copying_and_disabling():
    reference, batch = tiny("phi3"), packed()
    expected = step(copy.deepcopy(reference), batch)
    generate = {"input_ids": batch["input_ids"][:1, :3], "max_new_tokens": 3, "do_sample": False}
    generated = reference.generate(**generate)

    def body(comm, model):
        assert inspect.signature(model.forward) == inspect.signature(reference.forward)
        pair = comm.split(comm.rank // 2)
        enable_ulysses(model, pair)
        assert_close(joined_step(pair, model, batch), expected)

        twin = copy.deepcopy(model)
        model.zero_grad()
        twin.set_attn_implementation("eager")
        assert_close(joined_step(pair, twin, batch), expected)
        assert all(grad is None for grad in gradients(model).values())

        loaded = pickle.loads(pickle.dumps(model))
        assert_close(step(loaded, batch), expected)
        enable_ulysses(loaded, comm)
        assert_close(joined_step(comm, loaded, batch), expected)

        disable_ulysses(model)
        assert vars(model).keys() == vars(reference).keys()
        assert model.config._attn_implementation == "sdpa"
        assert_close(step(model, batch), expected)
        assert model.generate(**generate).equal(generated)
        assert twin.forward(batch["input_ids"]).logits.shape[1] == 6 - pair.rank

    on_ranks(4, reference, body)


class HandsOn(transformers.LlamaForCausalLM):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


def test_positional_arguments_that_a_subclass_hands_on():
    model, ids = HandsOn(tiny().config), plain()["input_ids"]
    expected = model(ids, labels=ids, use_cache=False).loss
    assert_close(on_ranks(2, model, lambda _, split: split(ids, labels=ids).loss), [expected] * 2)


def test_a_saved_model_is_an_ordinary_one(tmp_path):
    def body(comm, model):
        model(**plain())
        if comm.rank == 0:
            model.save_pretrained(tmp_path / "split")

    on_ranks(2, tiny(), body)
    tiny().save_pretrained(tmp_path / "plain")
    files = [{x.name: x.read_bytes() for x in (tmp_path / y).iterdir()} for y in ("split", "plain")]
    assert files[0] == files[1]


# Refusals


def test_ranks_with_different_batches():
    def body(comm, model):
        batch = packed()
        odd = comm.rank == 2
        for name in "input_ids", "labels", "position_ids":
            with mismatch(comm, "same whole batch", f"ranks 0 and 2 differ in {name}"):
                model(**batch | {name: batch[name].flip(0) if odd else batch[name]})
        with mismatch(comm, "differ in num_items_in_batch"):
            model(**batch, num_items_in_batch=20 + odd)
        with mismatch(comm, "differ in labels"):
            model(batch["input_ids"], labels=None if odd else batch["labels"])
        with mismatch(comm, "differ in input_ids"):
            model(**plain(11 + odd))
        # One rank's batch would be refused by itself.
        for bad in batch["input_ids"][:0], batch["input_ids"].tolist(), None:
            with mismatch(comm, "ranks 0 and 2 differ in input_ids"):
                model(bad if odd else batch["input_ids"])
        with refused(comm, "a list of tokens"):
            model(batch["input_ids"].tolist())

        calls = []
        for check in True, False:
            enable_ulysses(model, comm, check_batch=check)
            before = comm._latest_collective()
            model(**batch)
            calls.append(comm._latest_collective() - before)
        assert calls == [6, 5]  # The check, two exchanges for each layer, and the loss.

    on_ranks(3, tiny(), body)


def test_refused_arguments():
    batch = plain()
    arguments = {
        "past_key_values": transformers.DynamicCache(),
        "use_cache": True,
        "logits_to_keep": 1,
        "output_attentions": True,
        "output_router_logits": True,
        "cache_position": torch.arange(11),
        "attention_mask": {"full_attention": None},
        "position_ids": torch.arange(4)[None],
        "labels": batch["labels"][:, 1:],
        "inputs_embeds": torch.zeros(2, 11, 24),
    }

    def body(comm, model):
        for name, value in arguments.items():
            with refused(comm, "enable_ulysses cannot serve", name):
                model(**batch | {name: value})
        with refused(comm, "tokens of shape [2, 0]"):
            model(**plain(0))
        with refused(comm, "generate()", "disable_ulysses"):
            model.generate(batch["input_ids"])
        model.config.output_router_logits = True
        with refused(comm, "output_router_logits", "auxiliary loss"):
            model(**batch)
        model.loss_function = lambda logits, **_: logits.mean()
        with refused(comm, "custom loss_function"):
            model(**batch, output_router_logits=False)

    on_ranks(2, tiny("mixtral", **GROUPED, **EXPERTS), body)


class AddsTerm(transformers.LlamaForCausalLM):
    def forward(self, **arguments):
        output = super().forward(**arguments)
        if output.loss is not None:
            output.loss += output.logits.logsumexp(-1).square().mean()
        return output


class MasksLabels(transformers.LlamaForCausalLM):
    def forward(self, labels=None, **arguments):
        if labels is not None:
            labels = labels.masked_fill(labels < 9, -100)
        return super().forward(labels=labels, **arguments)


class ScalesLoss(transformers.LlamaForCausalLM):
    def forward(self, labels=None, **arguments):
        logits = self.lm_head(self.model(**arguments).last_hidden_state)
        loss = None if labels is None else 2 * self.loss_function(logits, labels, VOCABULARY)
        return transformers.modeling_outputs.CausalLMOutput(loss, logits)


class SmoothsLabels(transformers.LlamaForCausalLM):
    def loss_function(self, logits, labels, **options):
        return F.cross_entropy(logits[:, :-1].mT, labels[:, 1:], label_smoothing=0.1)


class DoesNotShift(transformers.LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.loss_type = "ForMaskedLM"


def patched(config):
    model = transformers.LlamaForCausalLM(config)
    model.forward = ScalesLoss.forward.__get__(model)
    return model


@pytest.mark.parametrize(
    "kind", [AddsTerm, MasksLabels, ScalesLoss, SmoothsLabels, DoesNotShift, patched]
)
def test_a_model_with_another_loss_gives_only_logits(kind):
    model, ids = kind(tiny().config), plain()["input_ids"]

    def body(comm, model):
        for _ in range(2):
            with refused(comm, "cannot serve labels", "from the logits"):
                model(**plain())
            enable_ulysses(model, comm)
        return model(input_ids=ids).logits

    assert_close(torch.cat(on_ranks(2, model, body), dim=1), model(input_ids=ids).logits)


def test_a_subclass_that_passes_its_labels_on():
    class Wrapper(transformers.LlamaForCausalLM):
        def forward(self, labels=None, **arguments):
            """Leaves the labels and the loss alone."""
            return super().forward(labels=labels, **arguments)

    assert_as_one_process(2, Wrapper(tiny().config), plain())


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("MambaForCausalLM", {}, "mix tokens outside"),
        ("Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"]}, "'conv' layers"),
        ("RecurrentGemmaForCausalLM", {}, "Conv1d"),
        ("T5ForConditionalGeneration", {}, "is_encoder_decoder"),
        ("BloomForCausalLM", {}, "attention interface"),
        ("LlamaModel", {}, "not a causal language model"),
        ("LlamaForSequenceClassification", {}, "not a causal language model"),
        ("OPTForCausalLM", {"layerdrop": 0.1}, "layerdrop"),
        ("Llama4ForCausalLM", {}, "attn_temperature_tuning"),
        ("MoshiForCausalLM", {}, "only if it is given a padding mask"),
    ],
)
def test_refused_models(name, settings, words):
    kind = getattr(transformers, name)
    with torch.device("meta"):
        model = kind(kind.config_class(num_hidden_layers=2, **settings))

    def body(comm):
        with refused(comm, f"enable_ulysses cannot serve {name}", words):
            enable_ulysses(model, comm)
        with refused(comm, "Sequential", "inside any wrapper"):
            enable_ulysses(torch.nn.Sequential(model), comm)

    treecomm.simulate(1, body)
    assert "forward" not in vars(model)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"attention_mask": None}, "its mask is not from the mask interface"),
        ({"position_bias": torch.zeros(1, 4, 6, 6)}, "the tensor 'position_bias'"),
    ],
)
def test_refused_layers(change, words):
    def body(comm, model):
        model.model.layers[0].self_attn.register_forward_pre_hook(
            lambda module, args, kwargs: (args, kwargs | change), with_kwargs=True
        )
        with refused(comm, "cannot serve LlamaAttention", words):
            model(**plain())

    on_ranks(2, tiny(), body)


def test_a_layer_that_reads_its_mask():
    def body(comm, model):
        with refused(comm, "cannot serve DogeForCausalLM", "'dtype' of its mask"):
            model(**plain())
        layer = model.model.layers[0]
        for use, error, words in [
            (lambda mask: mask[:, :1], treecomm.Error, "a layer that indexes its mask"),
            (lambda mask: layer.misspelt, AttributeError, "misspelt"),
        ]:
            hook = layer.register_forward_pre_hook(
                lambda module, args, kwargs, use=use: use(kwargs["attention_mask"]),
                with_kwargs=True,
            )
            with hook, pytest.raises(error, match=words):
                model(**plain())

    on_ranks(2, tiny("doge", intermediate_size=32), body)


# Processes


def train_with_wrappers(comm):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.nn.parallel import DistributedDataParallel

    def with_ddp(model, batch):
        wrapped = DistributedDataParallel(model)
        step(wrapped, batch)  # DDP notices a parameter without a gradient only in the next step.
        return step(wrapped, batch)[0], gradients(model)

    def with_fsdp(model, batch):
        model.gradient_checkpointing_enable()
        for module in *model.model.layers, model:
            fully_shard(module, mesh=everyone)
        loss, _, grads = step(model, batch)
        return loss, {name: grad.full_tensor() for name, grad in grads.items()}

    everyone = init_device_mesh("cpu", (4,))
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "sequence"))
    pair = treecomm.from_torch(mesh["sequence"])
    # PyTorch 2.6 has no FSDP2 on CPUs.
    for train in [with_ddp, with_fsdp] if torch.__version__ >= (2, 7) else [with_ddp]:
        # With 3 tokens the last rank has no rows, and with 2 heads half the ranks have no heads.
        for model, batch in [
            (tiny(), packed()),
            (tiny("gpt_oss", "eager", num_attention_heads=2), plain(3)),
        ]:
            loss, _, grads = step(copy.deepcopy(model), batch)
            enable_ulysses(model, comm)
            assert_close(train(model, batch), (loss, grads))

        batches = [packed(), plain(6, seed=1)]
        losses, _, grads = zip(*(step(tiny(), batch) for batch in batches), strict=True)
        mean = {name: (grads[0][name] + grads[1][name]) / 2 for name in grads[0]}
        model, replica = tiny(), mesh["data"].get_local_rank()
        enable_ulysses(model, pair)
        assert_close(train(model, batches[replica]), (losses[replica], mean))

    run_snippets("docs/transformers.md")  # Here, since starting processes takes most of the time.
    return True


def test_ddp_and_fsdp2_on_four_ranks_and_on_a_mesh():
    assert run("shm", 4, train_with_wrappers) == [True] * 4


def train_compiled(comm):
    from torch._dynamo.testing import CompileCounterWithBackend

    reference = tiny(num_hidden_layers=1, num_attention_heads=3, num_key_value_heads=1)
    model, counter = copy.deepcopy(reference), CompileCounterWithBackend("aot_eager")
    enable_ulysses(model, comm)
    model.gradient_checkpointing_enable()
    model.compile(backend=counter, fullgraph=True)
    for length in 11, 14, 9, 16:
        batch = plain(length) | {"position_ids": torch.arange(length)[None] % 6}
        assert_close(joined_step(comm, model, batch), step(reference, batch))
    with pytest.raises(RuntimeError, match="same whole batch"):
        step(model, batch | plain(length, seed=comm.rank))
    graphs = counter.frame_count
    # As when only one rank has reached the compiler's limit of graphs.
    with torch.no_grad(), torch.compiler.set_stance(["default", "force_eager"][comm.rank]):
        assert_close(model(**batch).loss, reference(**batch, use_cache=False).loss)
    return graphs


@pytest.mark.skipif(torch.__version__ < "2.13", reason="needs PyTorch 2.13")
def test_one_graph_for_any_length():
    assert run("shm", 2, train_compiled) == [2, 2]


def test_the_example(tmp_path):
    tokenizer = transformers.ByT5Tokenizer()  # Bytes, so it needs no files.
    tokenizer.save_pretrained(tmp_path)
    tiny(vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    options = ["--model", tmp_path, "--length", 201, "--steps", 10, "--rate", 0.01, "--compare"]
    output = launch("shm", 2, [ROOT / "examples/finetune_ulysses.py", *options])
    rows = re.findall(r"^ *\d+ +([\d.]+) +([\d.]+)$", output, re.MULTILINE)
    together, alone = torch.tensor([[float(x) for x in row] for row in rows]).T
    assert len(rows) == 10
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=0)
    assert together[-1] < 0.8 * together[0]


@pytest.mark.skipif(os.environ.get("TREECOMM_TEST_DOWNLOADS") != "1", reason="downloads 270 MB")
def test_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"  # 9 query heads and 3 KV heads.
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = ["Each rank holds some rows of the sequence.", "A tree has tensors as its leaves."]
    batch = DataCollatorWithFlattening()([tokenizer(text) for text in texts])
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
    results = on_ranks(4, model, lambda comm, model: step(model, batch))
    loss, _, grads = step(model, batch)
    assert_close([result[0] for result in results], [loss] * 4)
    errors = [
        (sum(result[2][name] for result in results) / 4 - grad).norm() / grad.norm()
        for name, grad in grads.items()
    ]
    print(f"loss {loss:.6f}, worst relative error of a gradient {max(errors):.1e}")
    assert max(errors) < 1e-3
