"""Averages DDP's gradients with treecomm while the backward pass runs, and checks against DDP.

    torchrun --nproc-per-node 2 examples/ddp_hook.py

DDP calls the hook with each bucket of gradients as soon as that is ready.
"""

import copy

import torch
import torch.distributed as dist
import treecomm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH, LAYERS, STEPS = 256, 8, 5


def mean_hook(
    comm: treecomm.Communicator, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    gradients = bucket.buffer()
    return comm.all_reduce(gradients, "mean", out=gradients, async_op=True).get_future()


def train(model: DistributedDataParallel) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for _ in range(STEPS):
        x = torch.randn(32, WIDTH, generator=generator)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()


def main() -> None:
    comm = treecomm.from_torch(device="cpu")
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(LAYERS))
    model = nn.Sequential(*layers)
    plain = DistributedDataParallel(model, bucket_cap_mb=0.5)
    hooked = DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=0.5)
    hooked.register_comm_hook(comm, mean_hook)

    train(plain)
    train(hooked)

    # On two ranks a mean has only one order of addition, so even the bits agree.
    tolerance = 0 if comm.size == 2 else 1e-6
    torch.testing.assert_close(hooked.state_dict(), plain.state_dict(), rtol=0, atol=tolerance)
    if comm.rank == 0:
        print(f"The weights equal DDP's after {STEPS} steps.")


if __name__ == "__main__":
    main()
