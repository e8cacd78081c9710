"""Times treecomm.torch.sync_metrics beside torchmetrics' own sync, under torchrun."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchmetrics as tm
import treecomm.torch

TURNS = 200


def main() -> None:
    comm = treecomm.from_torch(device="cpu")
    kinds: list[Any] = [tm.Accuracy, tm.Precision, tm.Recall, tm.F1Score, tm.Specificity]
    kinds += [tm.ConfusionMatrix, tm.CohenKappa, tm.AUROC]
    metrics = tm.MetricCollection([kind(task="multiclass", num_classes=10) for kind in kinds])
    for _ in range(4):
        metrics.update(torch.rand(64, 10).softmax(1), torch.randint(10, [64]))

    def ours() -> None:
        with treecomm.torch.sync_metrics(metrics):
            pass

    def theirs() -> None:
        for metric in metrics.values(copy_state=False):
            with metric.sync_context():
                pass

    times: dict[Callable[[], None], list[float]] = {ours: [], theirs: []}
    for _ in range(TURNS):
        for sync, samples in times.items():
            comm.barrier()
            start = time.perf_counter()
            sync()
            samples.append(comm.all_reduce(time.perf_counter() - start, "max"))
    a, b = (1e6 * statistics.median(samples) for samples in times.values())
    if comm.rank == 0:
        print(f"sync_metrics {a:,.0f} us, torchmetrics {b:,.0f} us: {b / a:.1f}x")


if __name__ == "__main__":
    main()
