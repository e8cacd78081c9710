"""Times treecomm.torch.sync_metrics beside torchmetrics' own sync, under torchrun."""

from typing import Any

import torch
import torchmetrics as tm
import treecomm.torch
from measuring import median_seconds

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

    a, b = (1e6 * seconds for seconds in median_seconds(comm, [ours, theirs], TURNS))
    if comm.rank == 0:
        print(f"sync_metrics {a:,.0f} us, torchmetrics {b:,.0f} us: {b / a:.1f}x")


if __name__ == "__main__":
    main()
