"""What the tests share: exact comparison of trees, and the check of an error."""

import contextlib

import numpy as np
import pytest
import torch
import treecomm


def bits(array):
    if isinstance(array, torch.Tensor):
        flat = torch.empty(array.shape, dtype=array.dtype).copy_(array).flatten()
        return flat.view(torch.uint8).tolist()
    return array.tobytes()


def assert_same(got, want):
    """The same types, key order, dtypes, shapes and bits."""
    assert type(got) is type(want), (got, want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()))
    elif isinstance(want, list | tuple):
        for a, b in zip(got, want, strict=True):
            assert_same(a, b)
    elif isinstance(want, torch.Tensor | np.ndarray):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (got, want)
        assert bits(got) == bits(want), (got, want)
    else:
        assert got == want, (got, want)


@contextlib.contextmanager
def refused(comm, *words, code="INVALID_ARGUMENT"):
    """An error with these words on this rank, after which the communicator works."""
    with pytest.raises(treecomm.Error) as raised:
        yield raised
    assert raised.value.code == code, raised.value
    assert isinstance(raised.value, treecomm.MismatchError) == (code == "FAILED_PRECONDITION")
    for word in words:
        assert word in str(raised.value), raised.value
    assert comm.all_reduce(1) == comm.size


def mismatch(comm, *words):
    return refused(comm, *words, code="FAILED_PRECONDITION")


def on(ranks):
    """Makes a test of a function of a communicator. It keeps `ranks` and `body`."""

    def wrap(body):
        def test():
            treecomm.simulate(ranks, body)

        test.ranks, test.body = ranks, body
        return test

    return wrap


def line(comm, *placements):
    return treecomm.Layout(treecomm.Mesh(range(comm.size)), placements)


def iota(*shape, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype)
