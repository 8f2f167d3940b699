"""The gRPC server that Unity calls. The trainer asks it for the next call, and answers when it is ready.

`grpc.server` passes each call through three Python threads, which costs more than all the rest of a small step
(see docs/benchmarks.md). So this drives `cygrpc`, the layer beneath it, from the caller's thread. That layer is
private, which is why pyproject.toml bounds grpcio's version on both sides.
"""

import errno
import ipaddress
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from grpc._cython import cygrpc

from gearstick.unity.errors import UnityEnvironmentException, UnityWorkerInUseException

MAX_MESSAGE_BYTES = 1 << 29
_METHOD = b"/communicator_objects.UnityToExternalProto/Exchange"
_FLUSH_SECONDS = 1.0


class Call(NamedTuple):
    port: int
    request: bytes | None  # None if it was too large to take, or broke off
    answer: Callable[[bytes], None]
    peer: Callable[[], bytes]  # the address and port that it came from


class Server:
    """Each operation that we start ends as an event on one queue, under our tag: (what happened, port, call)."""

    def __init__(self) -> None:
        self._queue = cygrpc.CompletionQueue()
        self._servers: dict[int, Any] = {}  # by port
        self._unfinished = 0  # operations whose event has not come yet

    def listen(self, port: int, listen_address: str | None) -> None:
        """On loopback, which players dial, and on `listen_address`."""
        addresses = _free_addresses(port, listen_address)
        options = (
            ("grpc.so_reuseport", 0),  # or two trainers would share a port, and each other's players
            # gRPC does not tell us the size of what it refuses, so a near miss is left to `Connection`, which can.
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES + MAX_MESSAGE_BYTES // 16),
            ("grpc.compression_enabled_algorithms_bitset", 1),  # none, as Unity sends
            ("grpc.enable_channelz", 0),
        )
        server = self._servers[port] = cygrpc.Server(options, False)
        server.register_completion_queue(self._queue)
        bound = [server.add_http2_port(address.encode()) for address in addresses]
        server.start()
        self._await_call(port)
        if not all(bound):
            raise _port_in_use(port)

    def poll(self, timeout: float) -> Call | None:
        """The next call on any port, or None after `timeout` seconds."""
        deadline = time.time() + timeout
        while (event := self._next_event(deadline)) is not None:
            happened, port, call = event.tag
            if happened == "called" and event.success:
                self._await_call(port)
                if event.call_details.method == _METHOD:
                    self._start(event.call, (cygrpc.ReceiveMessageOperation(0),), "received", port)
                else:
                    self._answer(event.call, b"", cygrpc.StatusCode.unimplemented)
            elif happened == "received":
                return Call(port, event.batch_operations[0].message(), partial(self._answer, call), call.peer)
        return None

    def close(self) -> None:
        """Deliver the answers already given, and free the ports."""
        for server in self._servers.values():
            server.shutdown(self._queue, ("stopped", 0, None))
            self._unfinished += 1
        self._flush()
        for server in self._servers.values():
            server.cancel_all_calls()
        self._flush()
        if not self._unfinished:  # or `destroy` would wait for ever
            for server in self._servers.values():
                server.destroy()
        self._servers = {}

    def _flush(self) -> None:
        deadline = time.time() + _FLUSH_SECONDS
        while self._unfinished and self._next_event(deadline) is not None:
            pass

    def _next_event(self, deadline: float) -> Any:
        event = self._queue.poll(deadline)
        if event.tag is None:  # timed out
            return None
        self._unfinished -= 1
        return event

    def _await_call(self, port: int) -> None:
        self._servers[port].request_call(self._queue, self._queue, ("called", port, None))
        self._unfinished += 1

    def _answer(self, call: Any, reply: bytes, status: int = cygrpc.StatusCode.ok) -> None:
        operations = (
            cygrpc.SendInitialMetadataOperation(None, 0),
            cygrpc.SendMessageOperation(reply, 0),
            cygrpc.SendStatusFromServerOperation(None, status, b"", 0),
            cygrpc.ReceiveCloseOnServerOperation(0),
        )
        self._start(call, operations, "answered", 0)

    def _start(self, call: Any, operations: tuple[Any, ...], when_done: str, port: int) -> None:
        if call.start_server_batch(operations, (when_done, port, call)) == cygrpc.CallError.ok:
            self._unfinished += 1


def _free_addresses(port: int, listen_address: str | None) -> list[str]:
    """Each is tried first, because gRPC does not say why it cannot bind one."""
    hosts = ["127.0.0.1", "::1"] if _has_ipv6_loopback() else ["127.0.0.1"]
    if listen_address not in (None, "localhost", *hosts):
        try:
            extra = ipaddress.ip_address(str(listen_address))
        except ValueError:
            raise UnityEnvironmentException(
                f"listen_address is {listen_address!r}. Give an IP address of this machine."
            ) from None
        hosts = [str(extra)] if extra.is_unspecified else [*hosts, str(extra)]
    for host in hosts:
        try:
            _try_binding(host, port)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise _port_in_use(port) from None
            raise UnityEnvironmentException(
                f"Cannot listen on port {port} of {host}: {error}. Choose another port or address."
            ) from None
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in hosts]


def _try_binding(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    socket.create_server((host, port), family=family).close()


def _has_ipv6_loopback() -> bool:
    try:
        _try_binding("::1", 0)
    except OSError:
        return False
    return True


def _port_in_use(port: int) -> UnityWorkerInUseException:
    return UnityWorkerInUseException(
        f"Port {port} is in use, perhaps by another trainer. Stop that program, or for a built player "
        "choose another base port."
    )
