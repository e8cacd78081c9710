"""bench/compare: its check, its ratios, and a run on small trees."""

import importlib.util
import json
import os
import subprocess
import sys
import xml.etree.ElementTree
from pathlib import Path

import pytest
import torch
import treecomm
from processes import PACKAGE, mpiexec

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "bench"))

from compare import report, timing, values, workloads  # noqa: E402
from compare.contender import Contender  # noqa: E402

RIGHT = {"a": [torch.zeros(2)]}


@pytest.mark.parametrize(
    "wrong",
    [
        None,
        {},
        {"a": []},
        {"a": [torch.zeros(2)], "b": torch.zeros(2)},
        {"a": [torch.tensor([0.0, -0.0])]},
        {"a": [torch.zeros(1, 2)]},
        {"a": [torch.zeros(2, dtype=torch.int32)]},
    ],
)
@pytest.mark.parametrize("right_calls", [0, 3])
def test_a_wrong_result_ends_the_run(wrong, right_calls):
    results = iter([RIGHT] * right_calls)
    contender = Contender("faulty", lambda tree: next(results, wrong))
    with pytest.raises(timing.WrongResultError, match="faulty gave"):
        timing.measure([contender], lambda _: (None, RIGHT), timing.Schedule(0, 2), timing.Ranks())


def test_work_in_place_is_checked_on_a_fresh_input():
    increments = iter([1])
    lazy = Contender("lazy", lambda x: x.add_(next(increments, 0)), load=torch.clone)
    case = torch.zeros(2), torch.ones(2)
    with pytest.raises(timing.WrongResultError, match="lazy gave"):
        timing.measure([lazy], lambda _: case, timing.Schedule(0, 2), timing.Ranks())


def test_the_sequence_workload_tells_which_rows_each_rank_took(monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    jobs = []
    for rank in range(2):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        jobs.append(workloads.WORKLOADS["sequence"](4096))

    def body(comm):
        tree, expected = jobs[comm.rank].case(0)
        assert not values.difference(jobs[comm.rank].with_treecomm(comm, tree), expected)
        assert values.difference(tree, expected)
        assert values.difference(comm.undispatch(*comm.dispatch(tree, sizes=[2, 3])), expected)

    treecomm.simulate(2, body)


def test_ratios_are_against_the_fastest_baseline():
    def times(**medians):
        labels = {"gloo": report.ON_GLOO, "mpi": report.ON_MPI}
        return {
            labels.get(k, k): {"median": m, "q1": m - 1, "q3": m + 1} for k, m in medians.items()
        }

    ratios = report.compare(
        {
            "faster": times(gloo=10, mpi=2, recipe=90, peer=80),
            "slower": times(gloo=20, mpi=11, recipe=10, peer=30),
        }
    )
    assert ratios["fastest"] == {"faster": "peer", "slower": "recipe"}
    assert ratios["means"] == pytest.approx({report.ON_GLOO: 2, report.ON_MPI: (400 / 11) ** 0.5})
    assert ratios["slower"] == {report.ON_GLOO: ["slower"], report.ON_MPI: []}


@pytest.mark.skipif(torch.__version__ < "2.11", reason="the tensordict that it measures needs 2.11")
def test_smoke(tmp_path):
    try:
        launcher = mpiexec()[0]
    except pytest.skip.Exception:
        launcher = None
    flags = ["--mpiexec", launcher] if launcher else ["--no-mpi"]
    path = os.pathsep.join([str(ROOT / "bench"), str(PACKAGE.parent)])
    subprocess.run(
        [sys.executable, "-m", "compare", "--smoke", "--out", tmp_path, *flags],
        env={**os.environ, "PYTHONPATH": path},
        check=True,
    )
    results = json.loads((tmp_path / "compare.json").read_text())
    table = (tmp_path / "compare.md").read_text()
    labels = [node.text for node in xml.etree.ElementTree.parse(tmp_path / "compare.svg").iter()]
    assert (len(results["workloads"]), len(results["packing"])) == (15, 8)
    assert list(results["overheads"]) == ["tiny_tree", "metrics"]
    assert list(results["ratios"]["means"])[:2] == [report.DEFAULT, report.ON_GLOO]
    assert (report.ON_MPI in results["ratios"]["means"]) == bool(launcher)
    assert all(f"| `{name}` |" in table and name in labels for name in results["workloads"])
    missing = [name for name in ("tensordict", "accelerate") if not importlib.util.find_spec(name)]
    assert (f"not compared: {', '.join(missing)}." in table) == bool(missing)
