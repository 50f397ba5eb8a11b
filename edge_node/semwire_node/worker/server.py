"""The worker's socket and its two threads.

The socket thread decodes requests and answers pings at once. All else goes to the engine thread,
which owns the engine and hands encoded replies back. Nothing is shared but the two queues.
"""

import ipaddress
import queue
import threading
import time
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

import zmq

from semwire import limits
from semwire.codec import Malformed, decode_request, encode
from semwire.errors import InputError, WorkerError
from semwire.messages import (
    VERSION,
    Hello,
    Ping,
    Pong,
    Refusal,
    Reply,
    Request,
    Subscribe,
    Unsubscribe,
    Welcome,
)
from semwire_node.engine import Engine
from semwire_node.worker.dispatch import WINDOW_BYTES, WINDOW_MESSAGES, Dispatcher

# About 2 ms of work between looks at the inbox.
_BUDGET = 20_000
_INBOX_MESSAGES = 1024
_RECEIVE_AT_ONCE = 128
# Each wake of the socket thread takes the GIL from the engine, so under load it lets messages gather.
_COALESCE_S = 0.0015


class Server:
    def __init__(self, engine: Engine, endpoint: str) -> None:
        _check_loopback(endpoint)
        self._id = uuid.uuid4().hex
        self._dispatcher = Dispatcher(engine)
        self._inbox: queue.SimpleQueue[tuple[bytes, Request] | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[list[tuple[bytes, bytes]]] = queue.SimpleQueue()
        self._subscriptions: dict[bytes, int] = {}
        self._stopping = False
        self._context = zmq.Context()
        self._context.linger = 0
        self._router = self._context.socket(zmq.ROUTER)
        self._router.maxmsgsize = limits.MESSAGE_BYTES
        # Otherwise a reply to a peer that has left, or is full, vanishes without a word.
        self._router.router_mandatory = True
        self._router.ipv6 = "[" in endpoint
        try:
            self._router.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            self._context.destroy()
            raise InputError(
                "bad_endpoint",
                f"cannot listen on {endpoint}: {error.strerror}; use another --endpoint",
            ) from None
        self.endpoint = self._router.getsockopt_string(zmq.LAST_ENDPOINT)

    def stop(self) -> None:
        """Make `serve` return; safe from a signal handler or another thread."""
        self._stopping = True

    def serve(self) -> None:
        outbox, doorbell = self._context.socket(zmq.PAIR), self._context.socket(zmq.PAIR)
        outbox.hwm = doorbell.hwm = 0
        outbox.bind("inproc://replies")
        doorbell.connect("inproc://replies")
        computing = threading.Thread(target=self._compute, args=(doorbell,), name="engine")
        computing.start()
        poller = zmq.Poller()
        poller.register(outbox, zmq.POLLIN)
        try:
            while not self._stopping:
                if not computing.is_alive():
                    raise WorkerError("internal", "the engine thread died; its traceback is above")
                has_room = self._inbox.qsize() < _INBOX_MESSAGES
                poller.register(self._router, zmq.POLLIN if has_room else 0)
                ready = dict(poller.poll(100 if has_room else 1))
                if outbox in ready:
                    self._send_waiting(outbox)
                if self._router in ready:
                    working = self._dispatcher.engine.busy
                    self._receive_waiting()
                    if working:
                        time.sleep(_COALESCE_S)
        finally:
            self._inbox.put(None)
            computing.join()
            self._context.destroy()

    def _send_waiting(self, outbox: zmq.Socket) -> None:
        for _ in range(self._outbox.qsize()):
            outbox.recv()
            for peer, frame in self._outbox.get():
                self._send(peer, frame)

    def _receive_waiting(self) -> None:
        with suppress(zmq.Again):
            for _ in range(_RECEIVE_AT_ONCE):
                peer, frame = self._router.recv(zmq.NOBLOCK), self._router.recv(copy=False)
                self._receive(peer, frame.bytes, *(self._router.recv_multipart() if frame.more else ()))

    def _receive(self, peer: bytes, *frames: bytes) -> None:
        try:
            if len(frames) != 1:
                raise Malformed("bad_message", f"a message is one frame, not {len(frames)}; use a DEALER socket")
            request = decode_request(frames[0])
        except Malformed as error:
            self._send(peer, encode(Refusal(error.code, error.message[:2000], error.seq, error.ref)))
            return
        if isinstance(request, Hello | Ping):
            self._send(peer, encode(self._answer(peer, request)))
            return
        if isinstance(request, Subscribe):
            self._subscriptions[peer] = request.ref
        elif isinstance(request, Unsubscribe):
            self._subscriptions.pop(peer, None)
        self._inbox.put((peer, request))

    def _answer(self, peer: bytes, query: Hello | Ping) -> Reply:
        if isinstance(query, Ping):
            return Pong(query.ref, self._id, self._id, self._dispatcher.revision, self._subscriptions.get(peer, 0))
        if query.version != VERSION:
            message = f"the client speaks protocol {query.version} but this worker speaks {VERSION}"
            return Refusal("bad_version", message, ref=query.ref)
        bundle = self._dispatcher.engine.bundle
        return Welcome(
            query.ref, self._id, self._id, bundle.manifest.name, bundle.provider, WINDOW_MESSAGES, WINDOW_BYTES
        )

    def _send(self, peer: bytes, frame: bytes) -> None:
        try:
            self._router.send(peer, zmq.SNDMORE | zmq.NOBLOCK)
        except zmq.ZMQError:
            # A writer will resend, and a subscriber will learn from its next ping to start over.
            if self._subscriptions.pop(peer, None) is not None:
                self._inbox.put((peer, Unsubscribe()))
        else:
            self._router.send(frame, 0, copy=len(frame) < 1 << 20)

    def _compute(self, doorbell: zmq.Socket) -> None:
        dispatcher = self._dispatcher
        while True:
            for _ in range(max(self._inbox.qsize(), not dispatcher.engine.busy)):
                if (entry := self._inbox.get()) is None:
                    return
                dispatcher.handle(*entry)
            dispatcher.advance(_BUDGET)
            if replies := dispatcher.take_replies(time.monotonic()):
                self._outbox.put([(peer, encode(reply)) for peer, reply in replies])
                doorbell.send(b"")


def _check_loopback(endpoint: str) -> None:
    try:
        parts = urlsplit(endpoint)
        host = parts.hostname or ""
        local = parts.scheme == "tcp" and (host == "localhost" or ipaddress.ip_address(host).is_loopback)
    except ValueError:
        local = False
    if not local:
        raise InputError(
            "bad_endpoint",
            f"endpoint {endpoint} is not a loopback TCP address; the worker does not authenticate clients, "
            "so it listens only on addresses like tcp://127.0.0.1:5555",
        )
