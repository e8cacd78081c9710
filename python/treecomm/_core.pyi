# The types of python/native, as tools/python/stubs writes them. help() has the docstrings.

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, overload

from ._placements import Partial, Replicate, Shard
from ._reports import Stats
from ._simulator import Fault
from ._types import Layouts, Timeout, Tree

class Refusal:
    def __init__(self, why: str) -> None: ...

class Tracked:
    def __init__(self, tree: Tree) -> None: ...

class Structure:
    def unflatten(self, leaves: Iterable[Any]) -> Tree: ...
    def paths(self) -> list[tuple[str | int, ...]]: ...

def flatten(tree: Tree) -> tuple[list[Any], Structure]: ...

class Mesh:
    def __init__(self, ranks: Any, names: Sequence[str] | None = None) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ranks(self) -> tuple[int, ...]: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    def __contains__(self, value: int, /) -> bool: ...
    def coordinates(self, rank: int) -> tuple[int, ...] | None: ...
    def submesh(self, dims: str | int | Sequence[str | int], rank: int) -> Mesh: ...

class Layout:
    def __init__(
        self,
        mesh: Mesh,
        placements: Iterable[Shard | Replicate | Partial],
        shard_order: Mapping[int, Sequence[int]] | None = None,
    ) -> None: ...
    @property
    def mesh(self) -> Mesh: ...
    @property
    def placements(self) -> tuple[Shard | Replicate | Partial, ...]: ...
    @property
    def shard_order(self) -> dict[int, list[int]]: ...
    def box(
        self, global_shape: Iterable[int], rank: int
    ) -> tuple[tuple[int, ...], tuple[int, ...]] | None: ...

def parse_layouts(text: str, parts: Tree) -> Callable[[tuple[Any, ...], str, int], Layout]: ...

class SequenceSplit:
    def __init__(self, sizes: Iterable[int], dim: int = 0) -> None: ...
    @staticmethod
    def of_documents(
        cu_seqlens: Any,
        ranks: int,
        dim: int = 0,
        order: Literal["balanced", "zigzag", "interleaved"] = "balanced",
    ) -> SequenceSplit: ...
    def along(self, dim: int) -> SequenceSplit: ...
    @property
    def order(self) -> Literal["balanced", "zigzag", "interleaved", "sizes"]: ...
    @property
    def documents(self) -> tuple[int, ...] | None: ...
    @property
    def dim(self) -> int: ...
    @property
    def length(self) -> int: ...
    @property
    def sizes(self) -> list[int]: ...
    def ranges(self, rank: int) -> list[range]: ...
    @staticmethod
    def balanced(length: int, ranks: int, dim: int = 0) -> SequenceSplit: ...
    @staticmethod
    def zigzag(length: int, ranks: int, dim: int = 0) -> SequenceSplit: ...
    @staticmethod
    def interleaved(length: int, ranks: int, dim: int = 0) -> SequenceSplit: ...

def deal_heads(
    tensors: Sequence[tuple[int, bool]], ranks: int, groups: int | None, query_heads: int | None
) -> list[list[list[int]]]: ...

class Communicator:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def backend(self) -> str: ...
    @property
    def neighbours(self) -> list[int]: ...
    @property
    def device(self) -> str: ...
    @property
    def closed(self) -> bool: ...
    @property
    def timeout(self) -> float: ...
    @timeout.setter
    def timeout(self, value: float | timedelta, /) -> None: ...
    def stats(self) -> Stats: ...
    def history(self) -> str: ...
    def abort(self, reason: str = "abort was called") -> None: ...
    def release_memory(self) -> None: ...
    def _latest_collective(self) -> int: ...
    def _latest_sent(self, dst: int) -> int: ...
    def _latest_received(self, src: int) -> int: ...
    def broadcast(
        self,
        tree: Tree = None,
        root: int = 0,
        *,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_broadcast(
        self,
        tree: Tree = None,
        root: int = 0,
        *,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def all_reduce(
        self,
        tree: Tree,
        op: Tree = "sum",
        weight: Tree = None,
        missing: Literal["error", "skip"] = "error",
        *,
        default_op: str | None = None,
        deterministic: bool = False,
        fast_halves: bool = False,
        any_order: bool = False,
        out: Tree = None,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_all_reduce(
        self,
        tree: Tree,
        op: Tree = "sum",
        weight: Tree = None,
        missing: Literal["error", "skip"] = "error",
        *,
        default_op: str | None = None,
        deterministic: bool = False,
        fast_halves: bool = False,
        any_order: bool = False,
        out: Tree = None,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def reduce(
        self,
        tree: Tree,
        op: Tree = "sum",
        weight: Tree = None,
        missing: Literal["error", "skip"] = "error",
        root: int = 0,
        *,
        default_op: str | None = None,
        deterministic: bool = False,
        fast_halves: bool = False,
        any_order: bool = False,
        out: Tree = None,
        check: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_reduce(
        self,
        tree: Tree,
        op: Tree = "sum",
        weight: Tree = None,
        missing: Literal["error", "skip"] = "error",
        root: int = 0,
        *,
        default_op: str | None = None,
        deterministic: bool = False,
        fast_halves: bool = False,
        any_order: bool = False,
        out: Tree = None,
        check: bool = True,
        timeout: Timeout = None,
    ) -> Prepared: ...
    @overload
    def all_gather(
        self,
        tree: Tree,
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: Literal[False] = False,
    ) -> list[Tree]: ...
    @overload
    def all_gather(
        self,
        tree: Tree,
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: Literal[True],
    ) -> Work: ...
    def prepare_all_gather(
        self,
        tree: Tree,
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        check: bool = True,
        grad: bool | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...
    @overload
    def gather(
        self,
        tree: Tree,
        root: int = 0,
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        timeout: Timeout = None,
        async_op: Literal[False] = False,
    ) -> list[Tree] | None: ...
    @overload
    def gather(
        self,
        tree: Tree,
        root: int = 0,
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        timeout: Timeout = None,
        async_op: Literal[True],
    ) -> Work: ...
    def prepare_gather(
        self,
        tree: Tree,
        root: int = 0,
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def all_gather_concat(
        self,
        tree: Tree,
        dim: int = 0,
        *,
        lists: Literal["tree", "rows"] | None = None,
        order: Literal["rank", "interleaved"] | None = None,
        length: int | None = None,
        pad: Tree = None,
        out: Tree = None,
        copy: bool = False,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_all_gather_concat(
        self,
        tree: Tree,
        dim: int = 0,
        *,
        lists: Literal["tree", "rows"] | None = None,
        order: Literal["rank", "interleaved"] | None = None,
        length: int | None = None,
        pad: Tree = None,
        out: Tree = None,
        copy: bool = False,
        timeout: Timeout = None,
    ) -> Prepared: ...
    @overload
    def all_to_all(
        self,
        trees: Sequence[Tree],
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: Literal[False] = False,
    ) -> list[Tree]: ...
    @overload
    def all_to_all(
        self,
        trees: Sequence[Tree],
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: Literal[True],
    ) -> Work: ...
    def prepare_all_to_all(
        self,
        trees: Sequence[Tree],
        *,
        out: Sequence[Tree] | None = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...
    @overload
    def send(
        self, tree: Tree, dst: int, *, timeout: Timeout = None, async_op: Literal[False] = False
    ) -> None: ...
    @overload
    def send(
        self, tree: Tree, dst: int, *, timeout: Timeout = None, async_op: Literal[True]
    ) -> Work: ...
    def recv(
        self, src: int, *, out: Tree = None, timeout: Timeout = None, async_op: bool = False
    ) -> Tree: ...
    def send_recv(
        self,
        tree: Tree,
        dst: int,
        src: int,
        *,
        out: Tree = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_send_recv(
        self,
        tree: Tree,
        dst: int,
        src: int,
        *,
        out: Tree = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def split(
        self, color: int | None, key: int = 0, *, timeout: Timeout = None
    ) -> Communicator | None: ...
    def duplicate(self, *, timeout: Timeout = None) -> Communicator: ...
    @overload
    def barrier(self, *, timeout: Timeout = None, async_op: Literal[False] = False) -> None: ...
    @overload
    def barrier(self, *, timeout: Timeout = None, async_op: Literal[True]) -> Work: ...
    def synchronize(self, *, timeout: Timeout = None) -> None: ...
    def to_host(self, tree: Tree, *, timeout: Timeout = None) -> Tree: ...
    def to_device(self, tree: Tree) -> Tree: ...
    @overload
    def dispatch(
        self,
        tree: Tree,
        dim: Tree = ...,
        *,
        split: SequenceSplit | None = None,
        sizes: Sequence[int] | None = None,
        order: Literal["balanced", "zigzag", "interleaved"] = "balanced",
        documents: Any = None,
        seq_dim: int | None = None,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
        async_op: Literal[False] = False,
    ) -> tuple[Tree, SequenceSplit]: ...
    @overload
    def dispatch(
        self,
        tree: Tree,
        dim: Tree = ...,
        *,
        split: SequenceSplit | None = None,
        sizes: Sequence[int] | None = None,
        order: Literal["balanced", "zigzag", "interleaved"] = "balanced",
        documents: Any = None,
        seq_dim: int | None = None,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
        async_op: Literal[True],
    ) -> Work: ...
    @overload
    def scatter(
        self,
        tree: Tree = None,
        root: int = 0,
        dim: Tree = ...,
        *,
        split: SequenceSplit | None = None,
        sizes: Sequence[int] | None = None,
        order: Literal["balanced", "zigzag", "interleaved"] = "balanced",
        documents: Any = None,
        seq_dim: int | None = None,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: Literal[False] = False,
    ) -> tuple[Tree, SequenceSplit]: ...
    @overload
    def scatter(
        self,
        tree: Tree = None,
        root: int = 0,
        dim: Tree = ...,
        *,
        split: SequenceSplit | None = None,
        sizes: Sequence[int] | None = None,
        order: Literal["balanced", "zigzag", "interleaved"] = "balanced",
        documents: Any = None,
        seq_dim: int | None = None,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
        async_op: Literal[True],
    ) -> Work: ...
    def prepare_scatter(
        self,
        tree: Tree = None,
        root: int = 0,
        dim: Tree = ...,
        *,
        split: SequenceSplit | None = None,
        sizes: Sequence[int] | None = None,
        order: Literal["balanced", "zigzag", "interleaved"] = "balanced",
        documents: Any = None,
        seq_dim: int | None = None,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        grad: bool | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def undispatch(
        self,
        tree: Tree,
        split: SequenceSplit,
        dim: Tree = ...,
        *,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_undispatch(
        self,
        tree: Tree,
        split: SequenceSplit,
        dim: Tree = ...,
        *,
        lists: Literal["tree", "rows"] | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def seq_to_heads(
        self,
        tree: Tree,
        split: SequenceSplit,
        head_dim: int = 1,
        groups: int | None = None,
        *,
        queries: Any = None,
        query_heads: int | None = None,
        seq_dim: int | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_seq_to_heads(
        self,
        tree: Tree,
        split: SequenceSplit,
        head_dim: int = 1,
        groups: int | None = None,
        *,
        queries: Any = None,
        query_heads: int | None = None,
        seq_dim: int | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def heads_to_seq(
        self,
        tree: Tree,
        split: SequenceSplit,
        head_dim: int = 1,
        *,
        heads: Sequence[int] | None = None,
        seq_dim: int | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_heads_to_seq(
        self,
        tree: Tree,
        split: SequenceSplit,
        head_dim: int = 1,
        *,
        heads: Sequence[int] | None = None,
        seq_dim: int | None = None,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def reshard(
        self,
        tree: Tree,
        src: Layouts,
        dst: Layouts,
        *,
        global_shapes: Tree = None,
        deterministic: bool = False,
        fast_halves: bool = False,
        any_order: bool = False,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def prepare_reshard(
        self,
        tree: Tree,
        src: Layouts,
        dst: Layouts,
        *,
        global_shapes: Tree = None,
        deterministic: bool = False,
        fast_halves: bool = False,
        any_order: bool = False,
        out: Tree = None,
        copy: bool = False,
        check: bool = True,
        timeout: Timeout = None,
    ) -> Prepared: ...
    def distribute(
        self,
        tree: Tree,
        dst: Layouts,
        root: int = 0,
        *,
        out: Tree = None,
        copy: bool = False,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def collect(
        self,
        tree: Tree,
        src: Layouts,
        root: int | None = None,
        *,
        global_shapes: Tree = None,
        out: Tree = None,
        copy: bool = False,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def call_sharded(
        self,
        args: Tree,
        layouts: Layouts,
        *,
        local: Callable[[Tree], Tree],
        wanted: Callable[[Layout], Layouts],
        output_layout: Layout,
        output_schema: Tree,
        global_shapes: Tree = None,
        check: bool = True,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Tree: ...
    def transfer(
        self,
        have: Tree = None,
        want: Tree = None,
        *,
        cast: bool = False,
        unused: Literal["error", "ignore"] = "error",
        fills: Tree = None,
        progress: Callable[[int, int], object] | None = None,
        timeout: Timeout = None,
        async_op: bool = False,
    ) -> Any: ...
    def prepare_transfer(
        self,
        have: Tree = None,
        want: Tree = None,
        *,
        cast: bool = False,
        unused: Literal["error", "ignore"] = "error",
        fills: Tree = None,
        progress: Callable[[int, int], object] | None = None,
        timeout: Timeout = None,
    ) -> Prepared: ...

class Prepared:
    def run(self, *, timeout: Timeout = None, async_op: bool = False) -> Tree: ...
    @property
    def result(self) -> Tree: ...

class Work:
    def wait(self) -> Tree: ...
    def is_completed(self) -> bool: ...
    def get_future(self) -> Any: ...
    def _when_ended(self, callback: Callable[[], object]) -> None: ...

class Trace:
    def __init__(self) -> None: ...
    def to_json(self) -> str: ...
    def write(self, path: str | PathLike[str]) -> None: ...

class Options:
    def __init__(
        self, timeout: Timeout, staging_bytes: int | None, trace: Trace | None
    ) -> None: ...
    @property
    def timeout(self) -> float: ...

def simulate(
    ranks: int,
    run: Callable[[Communicator], str | None],
    seed: int | None,
    faults: Iterable[Fault],
    fault_rate: float,
    audit: bool,
    options: Options,
) -> None: ...

class HostTransport:
    @property
    def shared_memory_failure(self) -> str: ...
    def to_communicator(self, options: Options) -> Communicator: ...

def open_gloo(
    timeout: float,
    shared_memory: bool,
    rank: int,
    size: int,
    connect: Callable[..., tuple[Any, Any]],
) -> HostTransport: ...
def open_mpi(plugin: str, handle: int | None, options: Options) -> Communicator: ...
def open_nccl(
    plugin: str,
    options: Options,
    rank: int,
    size: int,
    gpu: int,
    share_id: Callable[[bytes], bytes],
    current_stream: Callable[[], int],
    allocate: Callable[[int], tuple[Any, int]],
    control: HostTransport | None,
) -> Communicator: ...
def explain(
    tree: Tree,
    operands: list[bytes],
    src: Layouts,
    dst: Layouts,
    ranks: int,
    gpus_per_node: int,
    options: Options,
) -> tuple[Any, ...]: ...
def explain_command(arguments: list[bytes]) -> str: ...
def parse_bytes(text: str) -> int: ...
def set_backward_of(call: int) -> int: ...
