"""The client's end of the socket."""

import itertools
import math
import time
from contextlib import suppress

import zmq

from semwire.errors import InputError, WorkerTimeout
from semwire.wire.codec import decode_reply
from semwire.wire.keys import Key
from semwire.wire.messages import Reply

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
# How long a client hears nothing before it asks whether the worker is there.
QUIET_S = 1.0


class Link:
    def __init__(self, endpoint: str, key: Key | None = None) -> None:
        self.endpoint = endpoint
        self.refs = itertools.count(1)
        self._key = key
        self._heard_at: float | None = None
        self._socket = self._connect()

    @property
    def closed(self) -> bool:
        return self._socket.closed

    @property
    def silent_s(self) -> float:
        return math.inf if self._heard_at is None else time.perf_counter() - self._heard_at

    def twin(self) -> Link:
        return Link(self.endpoint, self._key)

    def send(self, frame: bytes) -> None:
        """Never waits. As on any broken connection, the frame may be lost; callers resend."""
        self._check_open()
        try:
            self._socket.send(frame, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            # After a refused handshake ZeroMQ gives the socket up, and would block here for ever.
            self._socket.close(linger=0)
            self._socket = self._connect()
            with suppress(zmq.Again):
                self._socket.send(frame, zmq.NOBLOCK, copy=False)

    def receive(self, wait_s: float) -> Reply | None:
        self._check_open()
        if not self._socket.poll(math.ceil(max(0.0, wait_s) * 1000)):
            return None
        self._heard_at = time.perf_counter()
        return decode_reply(self._socket.recv())

    def timeout(self, waited_for: str, timeout_s: float) -> WorkerTimeout:
        if self._heard_at is None:
            seen = "it has never answered; start one with `semwire serve`, or check the endpoint and the key"
        elif (silent_s := self.silent_s) < 2 * QUIET_S:
            seen = f"it last answered {silent_s:.1f} s ago, so it may be busy; raise timeout_s"
        else:
            seen = f"it has been silent for {silent_s:.1f} s; check that it is running, and still admits the key"
        return WorkerTimeout(
            "timeout", f"waited {timeout_s:g} s for {waited_for} from the worker at {self.endpoint}: {seen}"
        )

    def close(self) -> None:
        self._socket.close()

    def _connect(self) -> zmq.Socket:
        socket = zmq.Socket(zmq.Context.instance(), zmq.DEALER)
        socket.linger = 100
        socket.reconnect_ivl = 20
        socket.reconnect_ivl_max = 500
        # The write window bounds what is queued. A high-water mark would only block or drop.
        socket.sndhwm = 0
        socket.rcvhwm = 0
        socket.ipv6 = "[" in self.endpoint
        if self._key:
            socket.curve_publickey = self._key.public.encode()
            socket.curve_secretkey = self._key.secret.encode()
            socket.curve_serverkey = self._key.worker.encode()
        try:
            socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            socket.close()
            raise InputError(
                "bad_endpoint", f"cannot use endpoint {self.endpoint!r} ({error}); write it like {DEFAULT_ENDPOINT}"
            ) from None
        return socket

    def _check_open(self) -> None:
        if self.closed:
            raise InputError("disconnected", f"the connection to {self.endpoint} was closed; connect again")
