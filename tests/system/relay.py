"""A TCP relay on loopback that can swallow data and break its connections."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, endpoint):
        self._target = ("127.0.0.1", int(endpoint.rsplit(":", 1)[1]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.swallow = None
        self.swallowed = threading.Event()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                for route in ((near, far, "requests"), (far, near, "replies")):
                    threading.Thread(target=self._pump, args=route, daemon=True).start()

    def _pump(self, source, sink, direction):
        broken = False
        with suppress(OSError):
            while data := source.recv(1 << 16):
                broken |= self.swallow == direction
                if broken:
                    self.swallowed.set()
                else:
                    sink.sendall(data)

    def cut(self):
        sockets, self._sockets, self.swallow = self._sockets, [], None
        for each in sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._listener.close()
        self.cut()
