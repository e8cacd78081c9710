"""How ranks of separate jobs find each other through a store, and the store that rank 0 serves.

Each rank takes a numbered ticket, and counts up a heartbeat while it waits for rank 0's answer.
Rank 0 answers once the tickets are complete or conflict, and all their hearts still beat. So what
an earlier process left in the store, at whatever point it was killed, does no harm.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import ctypes
import datetime
import errno
import json
import os
import socket
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch.distributed as dist

from ._errors import Error, make_error
from ._gloo import pause
from ._torch_groups import Group

# A rank whose heart stands still for this long must take a new ticket.
_SILENCE_SECONDS = 2.0
# For one attempt to reach rank 0.
_DIAL_SECONDS = 5.0
# How often a waiting rank looks for Ctrl-C, and how long it then takes to give up its ticket.
_SIGNAL_SECONDS = 0.05
_FAREWELL_SECONDS = 0.5
_STORE_TIMEOUT = datetime.timedelta(minutes=5)
_MOST_NAMED_RANKS = 16


class Request(NamedTuple):
    """What a rank has asked for."""

    rank: int
    size: int
    device: str


class _Answer(NamedTuple):
    code: str  # "OK", "AGAIN", or that of an error.
    text: str = ""  # With "OK", the prefix of the new group's keys.


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_abandoned = False  # Ends the thread that waits, at its next pause.
        self._start = time.monotonic()

    def left(self) -> float:
        return self.seconds - (time.monotonic() - self._start)

    def pause(self) -> None:
        pause(time.monotonic() - self._start)
        if self.is_abandoned:
            raise SystemExit

    def message(self, why: str) -> str:
        return f"not every rank came within {self.seconds:g}s: {why}"


def _conflict(mine: Request, requests: Iterable[Request]) -> str | None:
    seen = set()
    for theirs in sorted(requests):
        for name in "size", "device":
            if (value := getattr(theirs, name)) != getattr(mine, name):
                own = f"rank {mine.rank} gave {getattr(mine, name)!r}"
                return f"ranks disagree on the {name}: {own}, and rank {theirs.rank} gave {value!r}"
        if theirs.rank in seen:
            return f"rank {theirs.rank} was taken twice"
        seen.add(theirs.rank)
    return None


class _Ticket:
    """One rank's wait for an answer."""

    def __init__(self, store: Any, request: Request, deadline: Deadline) -> None:
        self._store, self._request, self._deadline = store, request, deadline
        self._number: int = store.add("tickets", 1)
        store.set(f"request/{self._number}", json.dumps(request))
        self._waiting: dict[int, Request] = {}  # By ticket, this one too.
        self._unread: list[int] = []
        self._newest = 0

    def wait(self) -> _Answer:
        try:
            while not self._is_answered(self._number):
                self._deadline.pause()
                self._beat()
                if self._request.rank == 0:
                    self._decide()
                if self._deadline.left() <= 0 and not self._is_answered(self._number):
                    self._time_out()
        except (KeyboardInterrupt, SystemExit):  # Rank 0 need not wait for this heart.
            with contextlib.suppress(RuntimeError):
                self._answer([self._number], _Answer("AGAIN"))
            raise
        answer = _Answer(*json.loads(self._store.get(f"answer/{self._number}")))
        with contextlib.suppress(RuntimeError):  # Rank 0 ends its store once all have said this.
            self._store.set(f"read/{self._number}", "1")
        return answer

    def _beat(self) -> None:
        self._store.add(f"beats/{self._number}", 1)

    def _is_answered(self, ticket: int) -> bool:
        return bool(self._store.check([f"answer/{ticket}"]))

    def _answer(self, tickets: Iterable[int], answer: _Answer) -> None:
        for ticket in list(tickets):
            self._store.set(f"answer/{ticket}", json.dumps(answer))
            self._waiting.pop(ticket, None)

    def _read_requests(self) -> None:
        newest = self._store.add("tickets", 0)
        tickets = [*self._unread, *range(self._newest + 1, newest + 1)]
        self._unread, self._newest = [], newest
        for ticket in tickets:
            if not self._store.check([f"request/{ticket}"]):
                self._unread.append(ticket)
            elif not self._is_answered(ticket):
                self._waiting[ticket] = Request(*json.loads(self._store.get(f"request/{ticket}")))

    def _drop_silent(self) -> None:
        """Forgets the ranks that have left or died since they took their tickets."""
        silent = {ticket: self._store.add(f"beats/{ticket}", 0) for ticket in self._waiting}
        patience = Deadline(_SILENCE_SECONDS)
        while silent and patience.left() > 0:
            self._beat()
            patience.pause()
            for ticket, beats in list(silent.items()):
                if self._is_answered(ticket):
                    del silent[ticket], self._waiting[ticket]
                elif self._store.add(f"beats/{ticket}", 0) != beats:
                    del silent[ticket]
        self._answer(silent, _Answer("AGAIN"))

    def _can_decide(self) -> bool:
        complete = len(self._waiting) == self._request.size
        return complete or _conflict(self._request, self._waiting.values()) is not None

    def _decide(self) -> None:
        self._read_requests()
        if not self._can_decide():
            return
        self._drop_silent()
        if self._number not in self._waiting or not self._can_decide():
            return
        if why := _conflict(self._request, self._waiting.values()):
            self._fail_all(_Answer("FAILED_PRECONDITION", why))
        else:
            self._store.set("met", "1")
            self._answer(self._waiting, _Answer("OK", f"group/{self._number}"))

    def _fail_all(self, answer: _Answer) -> None:
        """It waits for the others to read this, since the store may end with this process."""
        keys = [f"read/{ticket}" for ticket in self._waiting if ticket != self._number]
        self._answer({*self._waiting, self._number}, answer)
        patience = Deadline(_SILENCE_SECONDS)
        while keys and not self._store.check(keys) and patience.left() > 0:
            patience.pause()

    def _time_out(self) -> None:
        """Rank 0 ends everybody's wait. Any other ends its own, and may come again."""
        self._read_requests()
        came = {r.rank for ticket, r in self._waiting.items() if not self._is_answered(ticket)}
        missing = [str(rank) for rank in range(self._request.size) if rank not in came]
        names = ", ".join(missing[:_MOST_NAMED_RANKS])
        if len(missing) > _MOST_NAMED_RANKS:
            names += f" and {len(missing) - _MOST_NAMED_RANKS} more"
        why = f"ranks {names} have not come" if missing[1:] else f"rank {names} has not come"
        if not missing:
            why = "the last came too late, or one has ended since it came"
        elif 0 not in came and self._store.check(["met"]):
            why += (
                f"; ranks have met here before, so either rank {self._request.rank} was taken "
                "twice, or they have yet to connect again"
            )
        if not self._is_answered(self._number):
            answer = _Answer("DEADLINE_EXCEEDED", self._deadline.message(why))
            if self._request.rank == 0:
                self._fail_all(answer)
            else:
                self._answer([self._number], answer)


def meet(store: Any, request: Request, deadline: Deadline) -> Group:
    """Waits for every rank. The group's store has keys that no other meeting uses."""
    store = dist.PrefixStore("treecomm/rendezvous", store)
    while (answer := _Ticket(store, request, deadline).wait()).code == "AGAIN":
        pass
    if answer.code != "OK":
        raise make_error(answer.text, answer.code)
    return Group(tuple(range(request.size)), request.rank, {}, dist.PrefixStore(answer.text, store))


class _Server:
    """A TCPStore that listens on one address for as long as this object lives."""

    def __init__(self, address: str, host: str, port: int) -> None:
        try:
            family, *_, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(where, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            hint = "it must be an address of rank 0's machine"
            if error.errno == errno.EADDRINUSE:
                hint = "rank 0 was taken twice, or another program has that port"
            why = f"rank 0 cannot listen on {address}: {error.strerror}; {hint}"
            raise make_error(why, "UNAVAILABLE") from None
        self.descriptor = listener.detach()
        options = {
            "is_master": True,
            "wait_for_workers": False,
            "master_listen_fd": self.descriptor,
        }
        try:
            self.store = dist.TCPStore(where[0], port, **options)
        except NotImplementedError:  # In PyTorch 2.6, only the older server takes a socket.
            self.store = dist.TCPStore(where[0], port, **options, use_libuv=False)


# Communicators keep theirs, since `split` needs the store. A later `connect` shares it.
_servers: weakref.WeakValueDictionary[tuple[str, int], _Server] = weakref.WeakValueDictionary()


def _leave_servers_to_parent() -> None:
    """A forked child would keep their ports, and at its exit wait for threads that it lacks."""
    for server in list(_servers.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(server.store))
        os.close(server.descriptor)
    _servers.clear()


os.register_at_fork(after_in_child=_leave_servers_to_parent)


def _parse(address: str) -> tuple[str, int]:
    host, _, port = str(address).rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 1 << 16:
        raise make_error(f'the address is {address!r}, but must be "host:port"', "INVALID_ARGUMENT")
    return host, int(port)


def _dial(host: str, port: int, deadline: Deadline) -> Any:
    """A TCPStore's own wait for its server logs each try, and Ctrl-C does not end it."""
    seconds = min(max(deadline.left(), 0.1), _DIAL_SECONDS)
    with socket.create_connection((host, port), seconds) as probe:
        reached = probe.getpeername()[0]
    store = dist.TCPStore(reached, port, timeout=datetime.timedelta(seconds=_DIAL_SECONDS))
    store.set_timeout(_STORE_TIMEOUT)
    return store


def _dial_and_meet(address: str, request: Request, deadline: Deadline) -> Group:
    """Rank 0's store may start late, or end and start again."""
    while True:
        try:
            return meet(_dial(*_parse(address), deadline), request, deadline)
        except Error:
            raise
        except (OSError, RuntimeError) as error:
            if deadline.left() <= 0:
                why = f"rank 0 has not come to {address} ({str(error).splitlines()[0]})"
                raise make_error(deadline.message(why), "DEADLINE_EXCEEDED") from None
        deadline.pause()


def _meet_on_a_thread(address: str, request: Request, deadline: Deadline) -> Group:
    """No timeout or signal ends a TCPStore's call to a server that accepts but never answers."""
    met: concurrent.futures.Future[Group] = concurrent.futures.Future()

    def run() -> None:
        try:
            met.set_result(_dial_and_meet(address, request, deadline))
        except BaseException as error:
            met.set_exception(error)

    thread = threading.Thread(target=run, name="treecomm.connect", daemon=True)
    thread.start()
    try:
        while not concurrent.futures.wait([met], _SIGNAL_SECONDS).done:
            if deadline.left() < -_SILENCE_SECONDS:
                why = f"{address} does not answer; rank 0 is stopped, or another program is there"
                raise make_error(deadline.message(why), "DEADLINE_EXCEEDED")
        return met.result()
    finally:
        deadline.is_abandoned = True
        thread.join(_FAREWELL_SECONDS)


def meet_at(address: str, request: Request, deadline: Deadline) -> Group:
    """`meet`, through a store that rank 0 serves."""
    place = _parse(address)
    if request.rank != 0:
        return _meet_on_a_thread(address, request, deadline)
    server = _servers[place] = _servers.get(place) or _Server(address, *place)
    group = _dial_and_meet(address, request, deadline)
    group.server = server
    return group
