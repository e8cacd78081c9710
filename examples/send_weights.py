"""Sends a trainer's weights to an inference server. Start the two jobs in either order:

    torchrun --standalone --nproc-per-node 2 examples/send_weights.py train
    torchrun --standalone --nproc-per-node 3 examples/send_weights.py serve

The trainer has a Llama model of transformers under FSDP2, in f32. The server has it in bf16, tensor
parallel, with the names and the fused weights of vLLM and SGLang. The number of servers must divide
the model's heads: SmolLM2 has 9, and 3 for keys and values.
"""

import argparse
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformers
import treecomm
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from tqdm import tqdm
from transformers.models.llama import modeling_llama as llama

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Weights = dict[str, torch.Tensor]


def wanted(weights: Weights, config: Any, rank: int, size: int) -> tuple[dict[str, Any], Weights]:
    """`want` and `fills` for one of `size` tensor-parallel ranks of a Llama model."""
    want, fills = {}, dict(weights)
    head, kv_heads = config.head_dim, config.num_key_value_heads

    def rows(x: torch.Tensor, start: int, total: int) -> treecomm.Part:
        return treecomm.Part(x, (start, 0)[: x.ndim], (total, *x.shape[1:]))

    for name, x in weights.items():
        if "qkv_proj" in name:
            kv = max(kv_heads // size, 1) * head  # With few KV heads, ranks repeat them.
            q, k, v = x.split([len(x) - 2 * kv, kv, kv])
            start = rank * kv_heads // size * head
            want[name.replace("qkv_", "q_")] = rows(q, rank * len(q), size * len(q))
            want[name.replace("qkv_", "k_")] = rows(k, start, kv_heads * head)
            want[name.replace("qkv_", "v_")] = rows(v, start, kv_heads * head)
        elif "gate_up_proj" in name:
            for key, half in zip(("gate", "up"), x.chunk(2), strict=True):
                want[name.replace("gate_up", key)] = rows(half, rank * len(half), size * len(half))
        elif name.endswith(("o_proj.weight", "down_proj.weight")):
            want[name] = treecomm.Part(x, (0, rank * x.shape[1]), (len(x), size * x.shape[1]))
        elif name.endswith(("embed_tokens.weight", "lm_head.weight")):
            start = min(rank * len(x), config.vocab_size)
            fills[name] = x[: config.vocab_size - start]  # The rest is padding.
            want[name] = rows(fills[name], start, config.vocab_size)
        else:
            want[name] = x
    return want, fills


class Engine:
    """Stands for an inference engine: one rank's weights, and a forward pass over them."""

    def __init__(self, config: Any, rank: int, size: int) -> None:
        heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
        if heads % size or (kv_heads % size and size % kv_heads) or config.intermediate_size % size:
            raise ValueError(
                f"{size} servers cannot share {heads} heads, {kv_heads} KV heads and MLP"
            )
        self.config, self.rank = config, rank
        self.heads = [heads // size, *[max(kv_heads // size, 1)] * 2]
        width, inner = config.hidden_size, config.intermediate_size // size
        vocabulary = -(-config.vocab_size // (64 * size)) * 64
        layer = {
            "input_layernorm": [width],
            "self_attn.qkv_proj": [sum(self.heads) * config.head_dim, width],
            "self_attn.o_proj": [width, self.heads[0] * config.head_dim],
            "post_attention_layernorm": [width],
            "mlp.gate_up_proj": [2 * inner, width],
            "mlp.down_proj": [width, inner],
        }
        shapes = {"model.embed_tokens": [vocabulary, width], "model.norm": [width]}
        for i in range(config.num_hidden_layers):
            shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
        self.weights = {
            f"{name}.weight": torch.full(shape, torch.nan, dtype=torch.bfloat16)
            for name, shape in shapes.items()
        }
        table = self.weights["model.embed_tokens.weight"]
        self.weights["lm_head.weight"] = table if config.tie_word_embeddings else table.clone()

    def logits(self, ids: torch.Tensor, comm: treecomm.Communicator) -> torch.Tensor:
        config = self.config

        def norm(x: torch.Tensor, name: str) -> torch.Tensor:
            scaled = F.rms_norm(x.float(), x.shape[-1:], eps=config.rms_norm_eps)
            return scaled.to(x.dtype) * self.weights[f"{name}.weight"]

        def linear(x: torch.Tensor, name: str) -> torch.Tensor:
            return F.linear(x, self.weights[f"{name}.weight"])

        table = self.weights["model.embed_tokens.weight"]
        mine = ids // len(table) == self.rank
        x = comm.all_reduce(torch.where(mine[..., None], table[ids % len(table)], 0))
        cos, sin = llama.LlamaRotaryEmbedding(config)(x, torch.arange(ids.shape[1])[None])
        for layer in (f"model.layers.{i}" for i in range(config.num_hidden_layers)):
            qkv = linear(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.qkv_proj")
            q, k, v = qkv.unflatten(-1, (-1, config.head_dim)).transpose(1, 2).split(self.heads, 1)
            q, k = llama.apply_rotary_pos_emb(q, k, cos, sin)
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            x += comm.all_reduce(linear(y.transpose(1, 2).flatten(2), f"{layer}.self_attn.o_proj"))
            y = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = linear(y, f"{layer}.mlp.gate_up_proj").chunk(2, -1)
            x += comm.all_reduce(linear(F.silu(gate) * up, f"{layer}.mlp.down_proj"))
        logits = comm.all_gather_concat(linear(norm(x, "model.norm"), "lm_head"), dim=2)
        return logits[..., : config.vocab_size]


def shard(model: Any, mesh: Any) -> Any:
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh, reshard_after_forward=True)


def train(comm: treecomm.Communicator, name: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    shard(model, init_device_mesh("cpu", (dist.get_world_size(),)))
    ids = torch.randint(
        model.config.vocab_size, (1, 16), generator=torch.Generator().manual_seed(0)
    )
    model(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), lr=1e-4).step()

    comm.transfer(have=model.state_dict(), cast=True)

    # The rest is for the server's check: the same weights the slow way, and what they compute.
    weights = {key: x.full_tensor().bfloat16() for key, x in model.state_dict().items()}
    with torch.no_grad():
        expected = {"ids": ids, "weights": weights, "f32": model(ids).logits}
        if comm.rank == 0:
            plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
            plain.load_state_dict(weights)
            expected["bf16"] = plain(ids).logits
    comm.broadcast(expected if comm.rank == 0 else None)


def serve(comm: treecomm.Communicator, name: str) -> None:
    servers = treecomm.from_torch()
    config = transformers.AutoConfig.from_pretrained(name)
    engine = Engine(config, servers.rank, servers.size)
    want, fills = wanted(engine.weights, config, servers.rank, servers.size)

    with tqdm(desc="weights", unit="B", unit_scale=True, disable=servers.rank > 0) as bar:

        def progress(done: int, total: int) -> None:
            if done == 0:  # The trainers have come.
                bar.reset(total)
            bar.update(done - bar.n)

        comm.transfer(want=want, cast=True, fills=fills, progress=progress)

    expected = comm.broadcast(None)
    for key, leaf in want.items():
        whole = expected["weights"][key]
        if isinstance(leaf, treecomm.Part):
            box = zip(leaf.offset, leaf.tensor.shape, strict=True)
            leaf, whole = leaf.tensor, whole[tuple(slice(start, start + n) for start, n in box)]
        assert torch.equal(leaf.view(torch.int16), whole.view(torch.int16)), key
    ours, theirs = (
        (logits - expected["f32"]).norm() / expected["f32"].norm()
        for logits in (engine.logits(expected["ids"], servers), expected["bf16"])
    )
    assert ours < 2 * theirs, (ours, theirs)
    if servers.rank == 0:
        print(f"All {len(want)} weights are bit-exact.")
        print(f"Logits differ from f32's by {ours:.2%}, and transformers' in bf16 by {theirs:.2%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["train", "serve"])
    parser.add_argument("--model", default=MODEL, help="a Llama model's name or folder")
    parser.add_argument("--address", default="127.0.0.1:29600", help="of the first trainer")
    parser.add_argument("--trainers", type=int, default=2)
    parser.add_argument("--servers", type=int, default=3)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()

    dist.init_process_group("gloo")
    rank = dist.get_rank() + (args.trainers if args.job == "serve" else 0)
    comm = treecomm.connect(args.address, rank, args.trainers + args.servers)
    (train if args.job == "train" else serve)(comm, args.model)
    comm.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
