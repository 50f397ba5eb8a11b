"""The socket thread. It decodes requests, answers pings at once, and passes the rest to the engine thread."""

import queue
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace

import zmq

from semwire.errors import InputError, WorkerError
from semwire.wire import limits
from semwire.wire.codec import Malformed, decode_request, encode
from semwire.wire.messages import (
    VERSION,
    GetStatus,
    Goodbye,
    Hello,
    Ping,
    Pong,
    Refusal,
    Reply,
    Request,
    Status,
    Subscribe,
    Suggest,
    Unsubscribe,
    Welcome,
    Write,
)
from semwire_node.inference.bundle import Bundle
from semwire_node.routes import ROUTES, Service
from semwire_node.worker.arrivals import Arrival, Inbox, refusal
from semwire_node.worker.dispatch import Dispatcher
from semwire_node.worker.gate import Gate, check_endpoint
from semwire_node.worker.keyring import Keyring
from semwire_node.worker.loop import EngineLoop
from semwire_node.worker.metrics import Metrics
from semwire_node.worker.writers import WINDOW_BYTES, WINDOW_MESSAGES

_RECEIVE_AT_ONCE = 128
# Each wake of the socket thread takes the GIL from the engine, so under load it lets messages gather.
_COALESCE_S = 0.0015
_ROUNDS_S = 2.0


class Server:
    def __init__(self, endpoint: str, keyring: Keyring | None) -> None:
        check_endpoint(endpoint, keyring is not None)
        self.metrics = Metrics()
        self.inbox = Inbox()
        self._id = uuid.uuid4().hex
        self._outbox: queue.SimpleQueue[list[tuple[bytes, bytes]]] = queue.SimpleQueue()
        self._subscriptions: dict[bytes, tuple[int, str]] = {}
        """Each subscribing peer's reference and key."""
        self._stopping = False
        self._context = zmq.Context()
        self._context.linger = 0
        self._router: zmq.Socket = self._context.socket(zmq.ROUTER)
        self._router.maxmsgsize = limits.MESSAGE_BYTES
        self._router.rcvhwm = 64
        # Otherwise a reply to a peer that has left, or is full, vanishes without a word.
        self._router.router_mandatory = True
        self._router.ipv6 = "[" in endpoint
        try:
            self._gate = Gate(keyring, self._router) if keyring else None
            self._router.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            self._context.destroy()
            raise InputError(
                "bad_endpoint", f"cannot listen on {endpoint}: {error.strerror}; use another --endpoint"
            ) from None
        self.endpoint = self._router.getsockopt_string(zmq.LAST_ENDPOINT)

    def stop(self) -> None:
        """Make `serve` return; safe from a signal handler or another thread."""
        self._stopping = True

    def close(self) -> None:
        self._context.destroy(linger=200)

    def serve(self, dispatcher: Dispatcher, bundle: Bundle) -> None:
        """From here on the dispatcher is the engine thread's, and this thread keeps no hold of it."""
        self._loop = EngineLoop(dispatcher, self.inbox, self.metrics)
        identities = self._id, dispatcher.journal.identity
        self._welcome = Welcome(
            0, *identities, bundle.manifest.name, bundle.provider, False, WINDOW_MESSAGES, WINDOW_BYTES
        )
        bell = self._context.socket(zmq.PAIR)
        doorbell = self._context.socket(zmq.PAIR)
        bell.hwm = doorbell.hwm = 0
        bell.bind("inproc://replies")
        doorbell.connect("inproc://replies")

        def hand_over(frames: list[tuple[bytes, bytes]]) -> None:
            if frames:
                self._outbox.put(frames)
                doorbell.send(b"")

        computing = threading.Thread(target=self._loop.run, args=(hand_over,), name="engine")
        computing.start()
        poller = zmq.Poller()
        next_round_s = 0.0
        gathering_until_s = 0.0
        for socket in (bell, *([self._gate.socket] if self._gate else [])):
            poller.register(socket, zmq.POLLIN)
        try:
            while not self._stopping:
                if not computing.is_alive():
                    raise WorkerError("internal", "the engine thread died; its traceback is above")
                listening = self.inbox.has_room and time.perf_counter() >= gathering_until_s
                poller.register(self._router, zmq.POLLIN if listening else 0)
                ready = dict(poller.poll(100 if listening else 1))
                self._send_waiting(bell)
                if self._gate and self._gate.socket in ready:
                    self._gate.answer()
                if self._router in ready:
                    if self._loop.is_busy:
                        gathering_until_s = time.perf_counter() + _COALESCE_S
                    self._receive_waiting()
                if time.perf_counter() >= next_round_s:
                    next_round_s = time.perf_counter() + _ROUNDS_S
                    self._do_rounds()
        finally:
            self._loop.stop()
            computing.join()
            self._send_waiting(bell)

    def _do_rounds(self) -> None:
        """Find the subscribers that have vanished, which only sending shows, or whose key was revoked."""
        if self._gate:
            self._gate.reload()
        for peer, (_, key) in list(self._subscriptions.items()):
            if self._gate and key not in self._gate.clients:
                self._drop(peer)
            self._send(peer, encode(self._answer(peer, Ping(0), False)))

    def _send_waiting(self, bell: zmq.Socket) -> None:
        for _ in range(self._outbox.qsize()):
            bell.recv()
            for peer, frame in self._outbox.get():
                self._send(peer, frame)

    def _receive_waiting(self) -> None:
        with suppress(zmq.Again):
            for _ in range(_RECEIVE_AT_ONCE):
                peer = self._router.recv(zmq.NOBLOCK)
                frame = self._router.recv(copy=False)
                more = self._router.recv_multipart(copy=False) if frame.more else ()
                self._receive(peer, str(frame.get("User-Id")) if self._gate else "", frame.bytes, len(more))
                if not self.inbox.has_room:
                    break

    def _receive(self, peer: bytes, key: str, frame: bytes, more_frames: int) -> None:
        try:
            if more_frames:
                raise Malformed("bad_message", f"a message is one frame, not {1 + more_frames}; use a DEALER socket")
            request = decode_request(frame)
        except Malformed as error:
            return self._reply(peer, Refusal(error.code, error.message[:2000], error.seq, error.ref))
        client = self._gate.clients.get(key) if self._gate else None
        read_only = bool(client and client.read_only)
        if self._gate and (not client or (read_only and isinstance(request, Write | Suggest | Goodbye))):
            reason = f"key {client.name} is read-only" if client else "this key has been revoked"
            return self._reply(
                peer, refusal(InputError("forbidden", f"{reason}; get another with `semwire keys`"), request)
            )
        if ROUTES[type(request)].handler is Service.SOCKET:
            return self._reply(peer, self._answer(peer, request, read_only))
        if isinstance(request, Subscribe):
            self._subscriptions[peer] = request.ref, key
        elif isinstance(request, Unsubscribe):
            self._subscriptions.pop(peer, None)
        self.inbox.put(Arrival.of(peer, request, frame, time.perf_counter()))

    def _answer(self, peer: bytes, query: Request, read_only: bool) -> Reply:
        if isinstance(query, Ping):
            subscription, _ = self._subscriptions.get(peer, (0, ""))
            return Pong(query.ref, self._id, self._welcome.journal, self._loop.revision, subscription)
        if isinstance(query, GetStatus):
            return Status(query.ref, self.metrics.values())
        assert isinstance(query, Hello)
        if query.version != VERSION:
            message = f"the client speaks protocol {query.version} but this worker speaks {VERSION}"
            return Refusal("bad_version", message, ref=query.ref)
        return replace(self._welcome, ref=query.ref, read_only=read_only)

    def _reply(self, peer: bytes, reply: Reply) -> None:
        self.metrics.replied(reply)
        self._send(peer, encode(reply))

    def _send(self, peer: bytes, frame: bytes) -> None:
        try:
            self._router.send(peer, zmq.SNDMORE | zmq.NOBLOCK)
        except zmq.ZMQError:
            # A writer will resend, and a subscriber will learn from its next ping to start over.
            self._drop(peer)
        else:
            self._router.send(frame, 0, copy=len(frame) < 1 << 20)

    def _drop(self, peer: bytes) -> None:
        if self._subscriptions.pop(peer, None):
            self.inbox.put(Arrival(peer, Unsubscribe()))
