"""A client's key file: its CURVE key pair, and the public key of the worker that issued it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from zmq.utils import z85

from semwire.errors import InputError

FORMAT_VERSION = 1


def write_private(path: Path, values: dict[str, object]) -> None:
    """A new file that only its owner can read."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as file:
        json.dump(values, file, indent=1)


@dataclass(frozen=True)
class Key:
    public: str
    secret: str = field(repr=False)
    worker: str

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Key:
        try:
            values = json.loads(Path(path).read_bytes())
            if values.pop("format_version") != FORMAT_VERSION or {len(z85.decode(v)) for v in values.values()} != {32}:
                raise ValueError
            return cls(**values)
        except ValueError, TypeError, KeyError, AttributeError:
            raise InputError("bad_file", f"{path} is not a key file from `semwire keys`") from None

    def write(self, path: Path) -> None:
        write_private(path, {"format_version": FORMAT_VERSION, **vars(self)})
