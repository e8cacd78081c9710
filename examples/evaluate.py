"""Distributed evaluation that gives the result of one process, on any number of ranks.

    torchrun --standalone --nproc-per-node 3 examples/evaluate.py

The sampler pads the dataset, generated ids differ in width, and some results are strings.
"""

from typing import Any

import torch
import torchmetrics
import treecomm.torch
from torch.utils.data import DataLoader, DistributedSampler

SAMPLES = 23
PAD = 0
CLASSES = 4


def dataset() -> list[dict[str, Any]]:
    return [{"prompt": i * 7 % 11 + 1, "label": i % CLASSES} for i in range(SAMPLES)]


def generate(prompts: torch.Tensor) -> torch.Tensor:
    """Stands for a model: it counts down from each prompt, so a batch is as wide as its longest."""
    return (prompts[:, None] - torch.arange(int(prompts.max()))).clamp(min=PAD)


def decode(ids: torch.Tensor) -> list[str]:
    return ["".join(chr(ord("a") + i) for i in row if i != PAD) for row in ids.tolist()]


def evaluate(loader: Any, metrics: Any, keep: int) -> dict[str, Any]:
    """This rank's rows. Only the first `keep` count for the metrics: the rest are padding."""
    rows: list[torch.Tensor] = []
    text: list[str] = []
    for batch in loader:
        ids = generate(batch["prompt"])
        if (real := keep - len(rows)) > 0:
            metrics.update((ids.sum(1) % CLASSES)[:real], batch["label"][:real])
        rows += ids.unbind()
        text += decode(ids)
    return {"ids": torch.nn.utils.rnn.pad_sequence(rows, True, PAD), "text": text}


def new_metrics() -> Any:
    kinds = torchmetrics.Accuracy, torchmetrics.F1Score, torchmetrics.ConfusionMatrix
    made = [kind("multiclass", num_classes=CLASSES, sync_on_compute=False) for kind in kinds]
    return torchmetrics.MetricCollection(made)


def main() -> None:
    comm = treecomm.from_torch(device="cpu")
    sampler = DistributedSampler(dataset(), comm.size, comm.rank, shuffle=False)
    metrics = new_metrics()
    own = len(range(comm.rank, SAMPLES, comm.size))
    mine = evaluate(DataLoader(dataset(), batch_size=3, sampler=sampler), metrics, own)

    results = comm.all_gather_concat(
        mine, lists="rows", order="interleaved", length=SAMPLES, pad=PAD
    )
    with treecomm.torch.sync_metrics(metrics, comm=comm):
        scores = metrics.compute()

    alone = new_metrics()
    expected = evaluate(DataLoader(dataset(), batch_size=3), alone, SAMPLES)
    assert results["text"] == expected["text"] and torch.equal(results["ids"], expected["ids"])
    torch.testing.assert_close(scores, alone.compute())
    if comm.rank == 0:
        accuracy = scores["MulticlassAccuracy"]
        print(f"{len(results['text'])} samples on {comm.size} ranks: accuracy {accuracy:.3f}")
        print("The ids, the text and the metrics equal those of one process.")


if __name__ == "__main__":
    main()
