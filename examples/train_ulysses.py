"""Trains a small transformer with Ulysses attention, and checks it against one process.

    python examples/train_ulysses.py                    # 2 ranks, as threads
    torchrun --nproc-per-node 2 examples/train_ulysses.py

Each rank has some rows of the sequence. Around attention it trades them for all rows of some heads.
"""

import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import treecomm
from torch import nn

VOCABULARY, WIDTH, HEADS, KV_HEADS, HEAD_WIDTH, MAX_LENGTH, STEPS = 16, 32, 4, 2, 8, 32, 20

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Causal attention on [batch, rows, heads, width]."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)


def ulysses_attention(
    comm: treecomm.Communicator, split: treecomm.SequenceSplit, *qkv: torch.Tensor
) -> torch.Tensor:
    output = attention(*comm.seq_to_heads(qkv, split, head_dim=2))
    return comm.heads_to_seq(output, split, head_dim=2)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, (HEADS + 2 * KV_HEADS) * HEAD_WIDTH)
        )
        self.out = nn.Linear(HEADS * HEAD_WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, attend: Attention) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (-1, HEAD_WIDTH)).split([HEADS, KV_HEADS, KV_HEADS], 2)
        x = x + self.out(attend(q, k, v).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(MAX_LENGTH, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, batch: dict[str, Any], attend: Attention) -> dict[str, torch.Tensor]:
        """The loss and the accuracy: these rows' share of the mean over the whole batch."""
        x = self.tokens(batch["inputs"]["ids"]) + self.positions(batch["inputs"]["positions"])
        for block in self.blocks:
            x = block(x, attend)
        logits, labels = self.head(x).flatten(0, 1), batch["labels"].flatten()
        return {
            "loss": F.cross_entropy(logits, labels, reduction="sum") / batch["meta"]["tokens"],
            "accuracy": (logits.argmax(1) == labels).sum() / batch["meta"]["tokens"],
        }


def batches() -> Iterator[dict[str, Any]]:
    """Sequences that count up in steps of 1 or 2, with another length in each batch."""
    generator = torch.Generator().manual_seed(0)
    for step in range(STEPS):
        length = MAX_LENGTH - step * 7 % 16
        start, stride = torch.randint(VOCABULARY, (2, 8, 1), generator=generator)
        ids = (start + (1 + stride % 2) * torch.arange(length + 1)) % VOCABULARY
        yield {
            "inputs": {"ids": ids[:, :-1], "positions": torch.arange(length).expand(8, -1)},
            "labels": ids[:, 1:],
            "meta": {"tokens": 8 * length},
        }


def optimizer_of(model: Transformer) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.8)


def train_alone(model: Transformer) -> list[float]:
    optimizer, losses = optimizer_of(model), []
    for batch in batches():
        loss = model(batch, attention)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def train(comm: treecomm.Communicator, model: Transformer) -> list[dict[str, torch.Tensor]]:
    model.load_state_dict(comm.broadcast(model.state_dict()))
    optimizer, history = optimizer_of(model), []
    loader = batches() if comm.rank == 0 else iter(())
    # Only rank 0 has data. When that ends, every rank gets None.
    while (batch := comm.broadcast(next(loader, None))) is not None:
        local, split = comm.dispatch(batch, dim=1)
        metrics = model(local, partial(ulysses_attention, comm, split))
        optimizer.zero_grad()
        metrics["loss"].backward()
        gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
        comm.all_reduce(gradients, out=gradients)
        optimizer.step()
        history.append(comm.all_reduce(metrics, grad=False))
    return history


def run(comm: treecomm.Communicator, model: Transformer) -> None:
    expected = train_alone(copy.deepcopy(model)) if comm.rank == 0 else []
    history = train(comm, model)
    if comm.rank == 0:
        print(f"step  accuracy  loss on {comm.size} ranks  in one process")
        for step, (metrics, alone) in enumerate(zip(history, expected, strict=True)):
            print(f"{step:4}  {metrics['accuracy']:8.3f}  {metrics['loss']:15.6f}  {alone:14.6f}")
        losses = [metrics["loss"].item() for metrics in history]
        torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
        print("The losses match.")


if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.manual_seed(int(os.environ["RANK"]))
        run(treecomm.from_torch(device="cpu"), Transformer())
    else:
        torch.manual_seed(0)
        models = [Transformer(), Transformer()]  # They differ, until the broadcast.
        treecomm.simulate(2, lambda comm: run(comm, models[comm.rank]))
