"""Checks treecomm.from_torch against PyTorch's own collectives, under torchrun."""

import argparse
import io
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import treecomm

ELEMENTS = 1 << 22


def check_values(comm: treecomm.Communicator) -> None:
    def batch(device: str) -> dict[str, Any]:
        numbers = torch.arange(35, device=device).reshape(5, 7)
        dtypes = torch.bool, torch.int16, torch.bfloat16, torch.float32, torch.complex64
        return {"leaves": [numbers.to(dtype).T for dtype in dtypes], "empty": numbers[:0], "n": 1}

    for device in comm.device, "cpu":
        got = comm.broadcast(batch(device) if comm.rank == 0 else None)
        torch.testing.assert_close(got, batch(comm.device), rtol=0, atol=0)
        torch.save(got, io.BytesIO())

    mine = (torch.arange(ELEMENTS, device=comm.device) % 1000 + comm.rank).float()
    want = mine.clone()
    dist.all_reduce(want)
    assert torch.equal(comm.all_reduce({"x": mine})["x"], want)
    assert torch.equal(comm.all_reduce(mine, async_op=True).wait(), want)
    with torch.inference_mode():
        assert torch.equal(comm.all_reduce(mine), want)

    try:
        comm.all_reduce({f"key {comm.rank}": mine})
    except treecomm.MismatchError:
        return
    assert comm.size == 1, "different keys gave no error"


def check_gradients(comm: treecomm.Communicator) -> None:
    shape = 2 * comm.size + 1, comm.size, 3
    whole = torch.arange(torch.Size(shape).numel(), device=comm.device).reshape(shape).float()
    rows, split = comm.dispatch(whole.requires_grad_())
    squares = comm.heads_to_seq(comm.seq_to_heads(rows, split).square(), split)
    comm.undispatch(squares, split).sum().backward()
    assert torch.equal(whole.grad, 2 * whole.detach())


def check_allocator(comm: treecomm.Communicator) -> None:
    mine = torch.ones(ELEMENTS, device=comm.device)
    comm.all_reduce(mine)
    comm.synchronize()
    before = torch.cuda.memory_allocated()
    total = comm.all_reduce(mine)
    assert torch.cuda.memory_allocated() - before >= total.nbytes


def check_record_stream(comm: treecomm.Communicator) -> None:
    """A result's memory is not used again while a stream that was recorded still reads it."""
    mine = torch.ones(ELEMENTS, device=comm.device)
    total = comm.all_reduce(mine)
    comm.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        copy = total.clone()
    total.record_stream(side)
    del total
    others = [torch.zeros_like(mine) for _ in range(8)]
    side.synchronize()
    assert copy.eq(comm.size).all() and not any(other.any() for other in others)


def check_no_stall(comm: treecomm.Communicator) -> None:
    """A checked call returns while the GPU is still busy with what came before it."""
    mine = torch.ones(ELEMENTS, device=comm.device)
    comm.all_reduce(mine)
    comm.synchronize()
    torch.cuda._sleep(2_000_000_000)
    slept = torch.cuda.Event()
    slept.record()
    total = comm.all_reduce(mine)
    assert not slept.query(), "the call waited for the GPU"
    assert total.eq(comm.size).all()


def check_streams(comm: treecomm.Communicator) -> None:
    """An unchecked call does not wait, so only the stream's order gives it its input."""
    mine = torch.zeros(ELEMENTS, device=comm.device)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        assert comm.all_reduce(mine.fill_(1), check=False).eq(comm.size).all()
        prepared = comm.prepare_all_reduce(mine)
        prepared.run()
        comm.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        prepared.run()
    mine.fill_(2)
    graph.replay()
    assert prepared.result.eq(2 * comm.size).all()
    del graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--store", type=Path, help="a new file to meet through, without torchrun")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    if options.store is not None:
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            init_method=options.store.resolve().as_uri(),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
    comm = treecomm.from_torch(device=options.device, timeout=30)
    checks = [check_values, check_gradients]
    if on_gpu:
        checks += [check_allocator, check_record_stream, check_no_stall, check_streams]
    for check in checks:
        check(comm)
    comm.barrier()
    if comm.rank == 0:
        print(f"PASSED on {comm.size} ranks of {comm.backend}, with PyTorch {torch.__version__}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
