"""The gRPC server that Unity calls. The trainer asks it for the next call, and answers when it is ready."""

import contextlib
import errno
import ipaddress
import logging
import queue
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import grpc

from gearstick.unity.errors import UnityEnvironmentException, UnityWorkerInUseException
from gearstick.unity.replies import GOODBYE

logger = logging.getLogger(__name__)

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
_PATH = f"/{SERVICE}/{METHOD}".encode()
MAX_MESSAGE_BYTES = 1 << 29
_INTERNALS = (
    *(f"Server.{name}" for name in ("register_completion_queue", "add_http2_port", "start", "request_call")),
    *("Server.shutdown", "Server.cancel_all_calls", "Call.start_server_batch", "CallError.ok", "CompletionQueue.poll"),
    *("RequestCallEvent.call_details", "BatchOperationEvent.batch_operations", "ReceiveMessageOperation.message"),
)
_FLUSH_SECONDS = 1.0
_IDLE_SECONDS = 0.5


def _options() -> tuple[tuple[str, int], ...]:
    return (
        ("grpc.so_reuseport", 0),  # or two trainers would share a port, and each other's players
        # gRPC does not tell us the size of what it refuses, so a near miss is left to `Connection`, which can.
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES + MAX_MESSAGE_BYTES // 16),
        ("grpc.compression_enabled_algorithms_bitset", 1),  # none, as Unity sends
        ("grpc.enable_channelz", 0),
    )


class Call(NamedTuple):
    port: int
    request: bytes | None  # None if it was too large to take, or broke off
    answer: Callable[[bytes], object]


class Server(Protocol):
    def listen(self, port: int, addresses: list[str]) -> None: ...

    def poll(self, timeout: float) -> Call | None:
        """The next call on any port, or None after `timeout` seconds."""

    def close(self) -> None:
        """Deliver the answers already given, and free the ports."""


def open_server() -> Server:
    try:
        return DirectServer()
    except (ImportError, AttributeError, TypeError):
        logger.warning("grpcio %s has new internals, so talking to Unity will be slower.", grpc.__version__)
        return ThreadedServer()


class DirectServer:
    """Drives gRPC's completion queue from the caller's thread.

    `grpc.server` passes each call to and fro between three Python threads, which costs more than all the rest
    of a small step. This uses the layer beneath it, which grpcio does not promise to keep.
    """

    def __init__(self) -> None:
        from grpc._cython import cygrpc

        self._core = cygrpc
        self._queue = cygrpc.CompletionQueue()
        self._servers: dict[int, Any] = {}
        self._outstanding = 0
        # Find out now, rather than in mid-run, whether this grpcio still has what we use.
        self._reply_operations(b"", cygrpc.StatusCode.ok)
        attrgetter(*_INTERNALS)(cygrpc)
        cygrpc.ReceiveMessageOperation(0)
        cygrpc.Server(_options(), False).destroy()

        self._lock, self._closed = threading.RLock(), threading.Event()
        self._polled = False
        self._early_calls: deque[Call] = deque()
        threading.Thread(target=self._stand_in, daemon=True).start()

    def listen(self, port: int, addresses: list[str]) -> None:
        server = self._core.Server(_options(), False)
        server.register_completion_queue(self._queue)
        bound = [server.add_http2_port(address.encode()) for address in addresses]
        server.start()
        with self._lock:
            self._servers[port] = server
            self._await_call(port)
        if not all(bound):
            raise _busy(port)

    def poll(self, timeout: float) -> Call | None:
        with self._lock:
            self._polled = True
            return self._early_calls.popleft() if self._early_calls else self._next_call(timeout)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        servers, self._servers = self._servers, {}
        for server in servers.values():
            server.shutdown(self._queue, ("stopped", 0, None))
            self._outstanding += 1
        self._drain()
        for server in servers.values():
            server.cancel_all_calls()
        self._drain()
        if not self._outstanding:  # or `destroy` would wait for ever
            for server in servers.values():
                server.destroy()

    def _stand_in(self) -> None:
        """Poll while the trainer is busy. Older grpcio accepts no connection otherwise, and Unity dials once."""
        while not self._closed.wait(_IDLE_SECONDS):
            with self._lock:
                if not (self._polled or self._closed.is_set()) and (call := self._next_call(0.005)):
                    self._early_calls.append(call)
                self._polled = False

    def _next_call(self, timeout: float) -> Call | None:
        deadline = time.time() + timeout
        while (event := self._next_event(deadline)) is not None:
            stage, port, call = event.tag
            if stage == "called" and event.success:
                self._await_call(port)
                if event.call_details.method == _PATH:
                    self._start(event.call, (self._core.ReceiveMessageOperation(0),), "received", port)
                else:
                    self._answer(event.call, b"", self._core.StatusCode.unimplemented)
            elif stage == "received":
                return Call(port, event.batch_operations[0].message(), partial(self._answer, call))
        return None

    def _drain(self) -> None:
        deadline = time.time() + _FLUSH_SECONDS
        while self._outstanding and self._next_event(deadline) is not None:
            pass

    def _next_event(self, deadline: float) -> Any:
        event = self._queue.poll(deadline)
        if event.tag is None:
            return None
        self._outstanding -= 1
        return event

    def _await_call(self, port: int) -> None:
        self._servers[port].request_call(self._queue, self._queue, ("called", port, None))
        self._outstanding += 1

    def _answer(self, call: Any, reply: bytes, status: int = 0) -> None:
        with self._lock:
            self._start(call, self._reply_operations(reply, status), "answered", 0)

    def _start(self, call: Any, operations: tuple[Any, ...], stage: str, port: int) -> None:
        if call.start_server_batch(operations, (stage, port, call)) == self._core.CallError.ok:
            self._outstanding += 1

    def _reply_operations(self, reply: bytes, status: int) -> tuple[Any, ...]:
        core = self._core
        return (
            core.SendInitialMetadataOperation(None, 0),
            core.SendMessageOperation(reply, 0),
            core.SendStatusFromServerOperation(None, status, b"", 0),
            core.ReceiveCloseOnServerOperation(0),
        )


class ThreadedServer:
    """The same on grpcio's public interface, so that no release of it can stop a run."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._servers: list[Any] = []

    def listen(self, port: int, addresses: list[str]) -> None:
        # As a stream, since a unary handler never hears of a request that gRPC refused.
        methods = {METHOD: grpc.stream_unary_rpc_method_handler(partial(self._exchange, port))}
        handler = grpc.method_handlers_generic_handler(SERVICE, methods)
        server = grpc.server(ThreadPoolExecutor(2), [handler], options=_options())
        self._servers.append(server)
        try:
            for address in addresses:
                server.add_insecure_port(address)
        except RuntimeError as error:
            raise _busy(port) from error
        finally:
            server.start()  # only a started server frees its ports when it stops

    def poll(self, timeout: float) -> Call | None:
        try:
            return self._calls.get(timeout=timeout)
        except queue.Empty:
            return None

    def close(self) -> None:
        for stopped in [server.stop(_FLUSH_SECONDS) for server in self._servers]:
            stopped.wait()
        self._servers = []

    def _exchange(self, port: int, requests: Iterator[bytes], context: Any) -> bytes:
        request = None
        with contextlib.suppress(grpc.RpcError):
            request = next(requests, None)
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._calls.put(Call(port, request, replies.put))
        # Python joins pool threads before it runs exit handlers, so this wait must end by itself.
        while context.is_active() and threading.main_thread().is_alive():
            with contextlib.suppress(queue.Empty):
                return replies.get(timeout=0.2)
        return GOODBYE


def free_addresses(port: int, listen_address: str | None) -> list[str]:
    """Where to listen, checked to be free: on loopback, which players dial, and on `listen_address`."""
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
                raise _busy(port) from None
            raise UnityEnvironmentException(
                f"Cannot listen on port {port} of {host}: {error}. Choose another port or address."
            ) from None
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in hosts]


def any_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _try_binding(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    socket.create_server((host, port), family=family).close()


def _has_ipv6_loopback() -> bool:
    try:
        _try_binding("::1", 0)
    except OSError:
        return False
    return True


def _busy(port: int) -> UnityWorkerInUseException:
    return UnityWorkerInUseException(
        f"Port {port} is in use, perhaps by another trainer. Stop that program, or for a built player "
        "choose another base port."
    )
