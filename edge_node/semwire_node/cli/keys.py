"""`semwire keys`"""

from argparse import Namespace
from pathlib import Path

from semwire_node.worker.config import HOME
from semwire_node.worker.keyring import Keyring


def run(args: Namespace) -> None:
    folder = args.keys_dir or HOME / "keys"
    keyring = Keyring(folder)
    if args.name is None:
        for client in sorted(keyring.clients().values(), key=lambda client: client.name):
            print(f"{'read-only ' if client.read_only else 'read-write'}  {client.name}")
    elif args.revoke:
        keyring.revoke(args.name)
        print(f"revoked the key of {args.name}")
    else:
        out = args.out or Path("".join(c if c.isalnum() or c in "-_" else "_" for c in args.name) + ".key")
        keyring.issue(args.name, args.read_only, out)
        print(
            f"wrote {out}; move it to the client and keep it secret\n"
            f"  worker: semwire serve --endpoint tcp://0.0.0.0:5555 --keys-dir {folder}\n"
            f"  client: semwire.connect('tcp://HOST:5555', key='{out.name}'), or --key {out.name}"
        )
