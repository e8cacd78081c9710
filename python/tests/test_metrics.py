"""torchmetrics, synced by treecomm, against one process that saw every update."""

import sys

import pytest
import torch
import torchmetrics as tm
import treecomm
import treecomm.torch
from checks import mismatch, on, refused
from processes import run, run_all


def collection(**options):
    classes = {"task": "multiclass", "num_classes": 4, **options}
    return tm.MetricCollection(
        {
            "accuracy": tm.Accuracy(**classes),
            "precision": tm.Precision(average="macro", **classes),
            "recall": tm.Recall(average="macro", **classes),
            "confusion": tm.ConfusionMatrix(**classes),
            "auroc": tm.AUROC(**classes),
            "by class": tm.ClasswiseWrapper(tm.F1Score(average=None, **classes)),
        }
    )


def batches(rank):
    """Rank 0 has none, and the others differ in their number and size."""
    generator = torch.Generator().manual_seed(rank)
    for size in range(7, 7 + 2 * rank):
        scores = torch.rand(size, 4, generator=generator).softmax(1)
        yield scores, torch.randint(4, [size], generator=generator)


def updated(metric, ranks, change=lambda *batch: batch):
    for rank in ranks:
        for batch in batches(rank):
            metric.update(*change(*batch))
    return metric


@on(3)
def test_a_collection_takes_one_call_and_gives_the_result_of_one_process(comm):
    mine = updated(collection(), [comm.rank])
    rounds = comm.stats().rounds
    with treecomm.torch.sync_metrics(mine, comm=comm):
        torch.testing.assert_close(mine.compute(), updated(collection(), range(3)).compute())
    assert comm.stats().rounds - rounds == 1
    # Each rank goes on from its own states.
    got, want = updated(mine, [3]).compute(), updated(collection(), [comm.rank, 3]).compute()
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize(
    "make",
    [
        tm.PearsonCorrCoef,
        tm.SpearmanCorrCoef,
        tm.R2Score,
        lambda: tm.MeanSquaredError() + tm.MeanAbsoluteError(),
    ],
)
def test_states_of_every_kind(make):
    def pair(scores, labels):
        return scores[:, 0], labels.float()

    def body(comm):
        with treecomm.torch.sync_metrics(updated(make(), [comm.rank], pair), comm=comm) as synced:
            return synced.compute()

    want = updated(make(), range(3), pair).compute()
    torch.testing.assert_close(treecomm.simulate(3, body), [want] * 3)


@on(2)
def test_mistakes_of_one_rank_are_errors_on_all(comm):
    with mismatch(comm, "ranks 0 and 1", "max_value"):
        treecomm.torch.sync_metrics(
            [tm.MinMetric, tm.MaxMetric][comm.rank](), comm=comm
        ).__enter__()
    ragged = tm.CatMetric()
    ragged.value = [torch.ones(1, 2), torch.ones(1, 2 + comm.rank)]
    with refused(comm, "rank 1", "Sizes of tensors"):
        treecomm.torch.sync_metrics(ragged, comm=comm).__enter__()


def on_processes(comm):
    adopted = updated(collection(dist_sync_fn=treecomm.torch.dist_sync_fn), [comm.rank + 1])
    with treecomm.torch.sync_metrics(updated(collection(), [comm.rank + 1])) as synced:
        return adopted.compute(), synced.compute()


def test_both_ways_on_the_default_group():
    want = updated(collection(), [1, 2]).compute()
    torch.testing.assert_close(run("shm", 2, on_processes), [(want, want)] * 2)


def test_importing_treecomm_loads_no_torchmetrics():
    script = "import sys, treecomm.torch; print('torchmetrics' in sys.modules)"
    assert run_all([([sys.executable, "-c", script], {})]).strip() == "False"


@on(2)
def test_ranks_that_found_different_compute_groups(comm):
    kind = tm.classification.BinaryAccuracy
    metrics = tm.MetricCollection({"a": kind(threshold=0.3), "b": kind(threshold=0.7)})
    metrics.update(torch.tensor([[0.9], [0.5]][comm.rank]), torch.tensor([1]))
    with treecomm.torch.sync_metrics(metrics, comm=comm):
        assert metrics.compute() == {"a": 1.0, "b": 0.5}
    assert len(metrics.compute_groups) == [1, 2][comm.rank]
    with (
        refused(comm, "rank 1", "named_modules"),
        treecomm.torch.sync_metrics([metrics, None][comm.rank], comm=comm),
    ):
        pass
