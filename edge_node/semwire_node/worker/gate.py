"""Who may connect, and what they may do. Without keys only loopback is served; with them, only the list."""

import ipaddress
import logging
from urllib.parse import urlsplit

import zmq
from zmq.utils import z85

from semwire.errors import InputError
from semwire_node.worker.keyring import Client, Keyring

log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_endpoint(endpoint: str, has_keys: bool) -> None:
    try:
        scheme = urlsplit(endpoint).scheme
        host = urlsplit(endpoint).hostname or ""
    except ValueError:
        scheme = host = ""
    if scheme != "tcp" or not host:
        raise InputError("bad_endpoint", f"endpoint {endpoint} must be written like tcp://127.0.0.1:5555")
    if not has_keys and not is_loopback(host):
        raise InputError(
            "bad_endpoint",
            f"endpoint {endpoint} is not loopback, so clients need keys; make one with `semwire keys NAME` "
            "and serve with --keys-dir",
        )


class Gate:
    """Answers ZeroMQ's authentication requests (ZAP) for a CURVE server."""

    def __init__(self, keyring: Keyring, router: zmq.Socket) -> None:
        self._keyring = keyring
        self.clients: dict[str, Client] = keyring.clients()
        own = keyring.own()
        self.socket: zmq.Socket = router.context.socket(zmq.REP)
        self.socket.bind("inproc://zeromq.zap.01")
        router.curve_secretkey = own.secret.encode()
        router.curve_publickey = own.public.encode()
        router.curve_server = True
        # Without both, a connection that finds no handler is let in.
        router.zap_domain = b"semwire"
        router.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)

    def reload(self) -> None:
        self.clients = self._keyring.clients()

    def answer(self) -> None:
        version, request, _, address, _, mechanism, *credentials = self.socket.recv_multipart()
        public = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        self.reload()
        admitted = public.decode() in self.clients
        if not admitted:
            log.warning("unknown key turned away", extra={"address": address.decode()})
        self.socket.send_multipart([version, request, b"200" if admitted else b"400", b"", public, b""])
