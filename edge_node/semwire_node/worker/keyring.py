"""The worker's own key and the list of clients it admits: one small file each, so no name is a path."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import zmq

from semwire.errors import InputError
from semwire.wire.checks import check_name
from semwire.wire.keys import Key, write_private

_OWN = "worker.key"


@dataclass(frozen=True)
class Client:
    name: str
    public: str
    read_only: bool


class Keyring:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def own(self) -> Key:
        if not (self._folder / _OWN).exists():
            raise InputError("bad_file", f"{self._folder} holds no keys; make them with `semwire keys NAME`")
        return Key.read(self._folder / _OWN)

    def clients(self) -> dict[str, Client]:
        """By public key. A file that cannot be read admits nobody."""
        clients = {}
        for file in self._folder.glob("client-*.json"):
            try:
                saved = json.loads(file.read_bytes())
                clients[saved["public"]] = Client(saved["name"], saved["public"], saved["read_only"] is not False)
            except OSError, ValueError, KeyError, TypeError:
                continue
        return clients

    def issue(self, name: str, read_only: bool, out: Path) -> None:
        """Admit a new client, and write the key that it needs to `out`."""
        check_name("key", name)
        if self._file(name).exists():
            raise InputError("bad_value", f"there is a key for {name} already; use another name, or --revoke it first")
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self._folder / _OWN).exists():
            public, secret = (part.decode() for part in zmq.curve_keypair())
            Key(public, secret, public).write(self._folder / _OWN)
        public, secret = (part.decode() for part in zmq.curve_keypair())
        Key(public, secret, self.own().public).write(out)
        write_private(self._file(name), {"format_version": 1, **vars(Client(name, public, read_only))})

    def revoke(self, name: str) -> None:
        if not self._file(name).exists():
            raise InputError("bad_value", f"there is no key for {name} in {self._folder}")
        self._file(name).unlink()

    def _file(self, name: str) -> Path:
        return self._folder / f"client-{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
