"""Measures `transfer` from FSDP2 in f32 to tensor-parallel bf16 with fused weights, on Linux.

    torchrun --standalone --nproc-per-node 3 bench/transfer.py
    torchrun --standalone --nproc-per-node 5 bench/transfer.py --trainers 2

The first ranks train and the last ones serve, so in the first command each does both. The models
are those of examples/send_weights.py.
"""

import argparse
import copy
import math
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers
import treecomm
from measuring import added_memory, median_seconds
from torch.distributed.device_mesh import DeviceMesh

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/send_weights.py"))
MIB = 1 << 20


class Weights:
    """What this rank has and wants. Without a `name`, the weights are random."""

    def __init__(self, config: Any, name: str | None, trainers: Any, servers: range) -> None:
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        # A tied head is listed once.
        self.shapes = {key: x.shape for key, x in model.named_parameters()}
        self.have: dict[str, Any] = {}
        self.want: dict[str, Any] = {}
        self.fills: dict[str, Any] = {}
        if trainers.get_coordinate() is not None:
            if name is not None:
                model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
            EXAMPLE["shard"](model, trainers)
            if name is None:
                model.to_empty(device="cpu")
                for x in model.state_dict().values():
                    x.to_local().uniform_()
            self.have = model.state_dict()
        if dist.get_rank() in servers:
            place = servers.index(dist.get_rank()), len(servers)
            engine = EXAMPLE["Engine"](config, *place)
            self.want, self.fills = EXAMPLE["wanted"](engine.weights, config, *place)
        # By name: a wanted tensor, and its slices of the whole.
        self.boxes: dict[str, tuple[torch.Tensor, tuple[slice, ...]]] = {}
        for key in self.shapes if self.want else ():
            x = self.want[key]
            x, offset = (x.tensor, x.offset) if isinstance(x, treecomm.Part) else (x, (0,) * x.ndim)
            self.boxes[key] = (
                x,
                tuple(slice(o, o + n) for o, n in zip(offset, x.shape, strict=True)),
            )

    def prepare(self, comm: treecomm.Communicator) -> treecomm.Prepared:
        return comm.prepare_transfer(self.have, self.want, cast=True, fills=self.fills)

    def elements_from(self, trainer: int, trainers: int) -> int:
        """How many of the wanted elements that trainer has."""
        total = 0
        for key, (x, box) in self.boxes.items():
            chunk = -(-self.shapes[key][0] // trainers)
            rows = range(
                max(box[0].start, trainer * chunk), min(box[0].stop, (trainer + 1) * chunk)
            )
            total += len(rows) * math.prod(x.shape[1:])
        return total


def gathering_loop(weights: Weights, trainers: int, servers: range) -> Callable[[], None]:
    """Cast, `full_tensor()` and slice. Servers that do not train get a broadcast in between."""
    receivers = [rank for rank in servers if rank >= trainers]
    group = dist.new_group([0, *receivers]) if receivers else None

    def run() -> None:
        for key, shape in weights.shapes.items():
            if weights.have:
                whole = weights.have[key].bfloat16().full_tensor()
            else:
                whole = torch.empty(shape, dtype=torch.bfloat16)
            if receivers and dist.get_rank() in (0, *receivers):
                dist.broadcast(whole, 0, group)
            if weights.want:
                x, box = weights.boxes[key]
                x.copy_(whole[box])

    return run


def flat_buffers(comm: treecomm.Communicator, arriving: list[int]) -> Callable[[], None]:
    """One cast of all that a rank supplies, and one buffer to each other rank."""
    leaving = comm.all_to_all(arriving)
    wide = torch.rand(sum(leaving))
    narrow = wide.bfloat16()
    sent = list(narrow.split(leaving))
    received = [torch.zeros(count, dtype=torch.bfloat16) for count in arriving]
    sent[comm.rank] = received[comm.rank] = torch.zeros(0, dtype=torch.bfloat16)
    exchange = comm.prepare_all_to_all(sent, out=received)

    def run() -> None:
        narrow.copy_(wide)
        exchange.run()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=EXAMPLE["MODEL"])
    parser.add_argument("--trainers", type=int, help="all ranks by default")
    parser.add_argument("--servers", type=int, default=3)
    parser.add_argument("--staging-bytes", type=int, default=64 * MIB)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--larger", type=float, default=10, help="the second model's size, or 0")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    comm = treecomm.from_torch(device="cpu", staging_bytes=args.staging_bytes)
    trainers = DeviceMesh("cpu", list(range(args.trainers or comm.size)))
    servers = range(comm.size - args.servers, comm.size)
    if not (0 <= servers.start <= trainers.size() <= comm.size):
        parser.error(f"each of the {comm.size} ranks must train, serve or both")

    def report(measure: str, text: str) -> None:
        if comm.rank == 0:
            print(f"{measure:<38}{text}", flush=True)

    def report_memory(weights: Weights) -> None:
        extra = comm.all_reduce(added_memory(comm, lambda: weights.prepare(comm).run()), "max")
        report(
            f"Extra memory, {sum(map(math.prod, weights.shapes.values())) / 1e6:,.0f}M parameters",
            f"{extra / args.staging_bytes:.2f}x staging_bytes ({extra / MIB:.1f} MiB)",
        )

    config = transformers.AutoConfig.from_pretrained(args.model)
    weights = Weights(config, args.model, trainers, servers)
    report("Ranks", f"{comm.size}, of which {trainers.size()} train and {len(servers)} serve")
    report_memory(weights)

    loop, prepared = gathering_loop(weights, trainers.size(), servers), weights.prepare(comm)
    loop()
    expected = [x.clone() for x, _ in weights.boxes.values()]
    for x, _ in weights.boxes.values():
        x.fill_(torch.nan)
    before = comm.stats()
    prepared.run()
    received = (comm.stats() - before).bytes_received
    for (key, (x, _)), same in zip(weights.boxes.items(), expected, strict=True):
        assert torch.equal(x.view(torch.int16), same.view(torch.int16)), key

    arriving = [weights.elements_from(rank, trainers.size()) for rank in range(comm.size)]
    pairs = comm.all_gather((received, 2 * (sum(arriving) - arriving[comm.rank])))
    got, lacked = map(sum, zip(*pairs, strict=True))
    verdict = "equal on every rank" if all(a == b for a, b in pairs) else "NOT equal on every rank"
    report("Bytes received, over those lacked", f"{got / max(lacked, 1):.3f}x ({got:,}; {verdict})")

    def unprepared(weights: Weights = weights) -> None:
        comm.transfer(weights.have, weights.want, cast=True, fills=weights.fills)

    ways = [prepared.run, loop, flat_buffers(comm, arriving), unprepared]
    ours, looped, flat, plain = (1e3 * s for s in median_seconds(comm, ways, args.turns))
    report("Prepared transfer", f"{ours:.1f} ms, bit-exact")
    report("Speed, over the full_tensor() loop", f"{looped / ours:.2f}x ({looped:.1f} ms)")
    report("Time, over flat buffers and a cast", f"{ours / flat:.2f}x ({flat:.1f} ms)")
    report("Unprepared, over prepared", f"{plain / ours:.2f}x ({plain:.1f} ms)")

    if args.larger:
        sizes = {key: math.prod(shape) for key, shape in weights.shapes.items()}
        layer = sum(size for key, size in sizes.items() if ".layers.0." in key)
        config = copy.deepcopy(config)
        config.num_hidden_layers += math.ceil((args.larger - 1) * sum(sizes.values()) / layer)
        del weights, loop, prepared, unprepared, ways, expected
        report_memory(Weights(config, None, trainers, servers))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
