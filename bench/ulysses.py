"""Measures Ulysses attention on the CPU, as ratios within one run.

    torchrun --nproc-per-node 4 bench/ulysses.py [memory] [time]

time: `seq_to_heads` and `heads_to_seq` with their backward passes, beside `all_to_all_single`.
memory: what a training step adds to a rank's resident memory under `enable_ulysses`, beside what it
adds to one process. It needs Linux and glibc.
"""

import argparse
import ctypes
from typing import Any

import torch
import torch.distributed as dist
import treecomm
from measuring import added_memory, median_seconds

# Tokens, query heads and KV heads for each rank, and the width of a head.
SHAPES = [(64, 2, 1, 64), (256, 4, 1, 64), (1024, 4, 1, 128), (1024, 8, 8, 128)]


class AllToAll(torch.autograd.Function):  # type: ignore[misc]
    """Trades the equal parts along dim 0. It is its own backward pass."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        received = torch.empty(x.shape, dtype=x.dtype)
        dist.all_to_all_single(received, x.contiguous())
        return received

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        return AllToAll.forward(ctx, grad)


def recipe_to_heads(qkv: list[torch.Tensor], ranks: int) -> list[torch.Tensor]:
    """One packing copy and one call for all of Q, K and V. The results are views."""
    parts = [x.unflatten(1, (ranks, -1)).transpose(0, 1) for x in qkv]
    received = AllToAll.apply(torch.cat(parts, 2)).flatten(0, 1)
    return list(received.split([part.shape[2] for part in parts], 1))


def recipe_to_rows(output: torch.Tensor, ranks: int) -> torch.Tensor:
    """One call and one unpacking copy."""
    return AllToAll.apply(output.unflatten(0, (ranks, -1))).transpose(0, 1).flatten(1, 2)


def time_exchanges(comm: treecomm.Communicator, shape: tuple[int, ...], turns: int) -> None:
    """Nothing is computed between the exchanges: their inputs and gradients are made beforehand."""
    rows, queries, keys, width = shape
    ranks, length = comm.size, rows * comm.size
    split = treecomm.SequenceSplit.balanced(length, ranks)
    by_rows = [torch.randn(rows, n * ranks, width) for n in (queries, keys, keys, queries)]
    by_heads = [torch.randn(length, n, width) for n in (queries, keys, keys, queries)]
    *qkv, output = inputs = [x.requires_grad_() for x in (*by_rows[:3], by_heads[3])]
    grads = [*by_heads[:3], by_rows[3]]

    def ours() -> list[torch.Tensor]:  # The calls of enable_ulysses.
        results = comm.seq_to_heads(qkv, split, queries=[0])
        results.append(comm.heads_to_seq(output, split, heads=[queries] * ranks))
        return [*results, *torch.autograd.grad(results, inputs, grads)]

    def recipe() -> list[torch.Tensor]:
        results = [*recipe_to_heads(qkv, ranks), recipe_to_rows(output, ranks)]
        return [*results, *torch.autograd.grad(results, inputs, grads)]

    torch.testing.assert_close(ours(), recipe(), rtol=0, atol=0)
    a, b = (1e6 * seconds for seconds in median_seconds(comm, [ours, recipe], turns))
    if comm.rank == 0:
        name = f"{length} tokens, {queries * ranks} and {keys * ranks} heads of {width}"
        print(f"{name}: treecomm {a:,.0f} us, all_to_all_single {b:,.0f} us: {b / a:.1f}x")


def set_malloc_threshold(size: int) -> None:
    """Blocks of this size go back to the system when they are freed."""
    m_trim_threshold, m_mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(m_mmap_threshold, size)
    ctypes.CDLL(None).mallopt(m_trim_threshold, 2 * size)


def peak_of_step(comm: treecomm.Communicator, model: Any, ids: torch.Tensor) -> int:
    def step(ids: torch.Tensor) -> None:
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()

    step(ids[:, :64])  # Loads the code, and allocates the parameters' gradients.
    return added_memory(comm, lambda: step(ids))


def measure_memory(comm: treecomm.Communicator, length: int, layers: int) -> None:
    from transformers import LlamaConfig, LlamaForCausalLM
    from treecomm.transformers import disable_ulysses, enable_ulysses

    set_malloc_threshold(2**16)  # A freed tensor leaves memory at once.
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=2048,
        hidden_size=256,
        intermediate_size=896,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=4,
        max_position_embeddings=length,
    )
    model, ids = LlamaForCausalLM(config).train(), torch.randint(2048, (1, length))
    for name in "all activations kept", "activation checkpointing":
        if name == "activation checkpointing":
            model.gradient_checkpointing_enable()
        enable_ulysses(model, comm)
        rank = comm.all_reduce(peak_of_step(comm, model, ids), "max")
        disable_ulysses(model)
        if comm.rank == 0:
            alone = peak_of_step(comm, model, ids)
            sizes = f"a rank {rank / 2**20:,.0f} MiB, one process {alone / 2**20:,.0f} MiB"
            print(f"{length} tokens, {name}: {sizes}: {rank / alone:.2f}")
        comm.barrier()
    set_malloc_threshold(2**25)  # The highest that glibc reaches by itself, for the timings.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="time, memory, or by default both")
    parser.add_argument("--turns", type=int, default=50, help="timings of each shape")
    parser.add_argument("--length", type=int, default=8192, help="tokens, for memory")
    parser.add_argument("--layers", type=int, default=4, help="layers, for memory")
    options = parser.parse_args()
    parts = options.parts or ["time", "memory"]
    if not set(parts) <= {"time", "memory"}:
        parser.error("the parts are time and memory")

    comm = treecomm.from_torch(device="cpu")
    if comm.rank == 0:
        print(f"{comm.size} ranks on {comm.backend}, float32")
    if "memory" in parts:  # First, since malloc would reuse and keep what the timings freed.
        measure_memory(comm, options.length, options.layers)
    if "time" in parts:
        for shape in SHAPES:
            time_exchanges(comm, shape, options.turns)


if __name__ == "__main__":
    main()
