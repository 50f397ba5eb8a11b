"""Doing things to a worker's process, and talking to it without the client."""

import itertools
from contextlib import contextmanager

import psutil
import zmq

from semwire.wire.codec import decode_reply, encode


def kill(spawned):
    spawned.process.kill()
    spawned.process.wait()


def stop(spawned):
    spawned.process.terminate()
    assert spawned.process.wait() == 0


@contextmanager
def paused(spawned):
    process = psutil.Process(spawned.process.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


class RawClient:
    def __init__(self, endpoint, name="raw"):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.rcvtimeo, self.socket.linger = 60_000, 0
        self.socket.connect(endpoint)
        self.name, self.seqs = name, itertools.count(1)

    def write(self, kind, *values):
        self.socket.send(encode(kind(self.name, next(self.seqs), *values)))

    def replies(self, count):
        return [decode_reply(self.socket.recv()) for _ in range(count)]

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.socket.close()
