import torch
import treecomm


def step(comm: treecomm.Communicator) -> None:
    batch = {"ids": torch.arange(5), "meta": {"epoch": 3}} if comm.rank == 0 else None
    batch = comm.broadcast(batch)  # Receivers need no keys, dtypes or shapes.
    local, split = comm.dispatch(batch)  # 5 rows on 2 ranks are 3 and 2.
    whole = comm.undispatch({"squares": local["ids"] ** 2}, split)
    metrics = comm.all_reduce({"loss": 1.0 + comm.rank}, "mean")
    if comm.rank == 1:
        print(whole, metrics)  # {'squares': tensor([ 0,  1,  4,  9, 16])} {'loss': 1.5}


treecomm.simulate(2, step)  # Under torchrun: step(treecomm.from_torch())
