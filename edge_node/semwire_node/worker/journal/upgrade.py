"""Format 1 of the journal to format 2, inside one transaction. Input and results stay as they are."""

import sqlite3
import time
from typing import Any

from semwire.wire.codec import decode_reply
from semwire.wire.messages import Refusal, Write, identity_of
from semwire_node.packing import pack, unpack

# Format 1 remembered a client's refusals for this many writes, and assumed this much memory for a point.
_REMEMBERED_WRITES = 256
_POINT_BYTES = 1000


def upgrade_from_format_1(db: sqlite3.Connection) -> None:
    for row, packed in db.execute("SELECT rowid, record FROM fields").fetchall():
        db.execute("UPDATE fields SET record = ? WHERE rowid = ?", (pack(_target(unpack(packed))), row))
    for client, packed in db.execute("SELECT client, state FROM writers").fetchall():
        old = unpack(packed)
        writer = {
            "seq": old["seq"],
            "unknown_until": max(0, old["seq"] - _REMEMBERED_WRITES),
            "runs": None,
            "written_at_s": time.time(),
        }
        db.execute("UPDATE writers SET state = ? WHERE client = ?", (pack(writer), client))
        for seq, reply in old["remarks"].items():
            lasts = isinstance(decode_reply(reply), Refusal)
            db.execute("INSERT INTO replies VALUES (?, ?, ?, ?)", (client, seq, lasts, reply))


def _target(old: dict[str, Any]) -> dict[str, Any]:
    opening = old["opening"]
    identity = identity_of(Write(opening["client"], opening["seq"], opening["run"]))
    if "frontier" in old:
        return {"kind": "strip", "identity": identity, "record": old}
    return {"kind": "field", "identity": identity, "record": _field(old)}


def _field(old: dict[str, Any]) -> dict[str, Any]:
    # Records from before stages existed lack their keys.
    old = {"stages": (), "refinement": "", "stage_error": None, "relabelled": False} | old
    overlay = None
    if old["refinement"] == "shown":
        overlay = {"base_revision": old["revision"], "relabelled": old["relabelled"]}
    elif old["stage_error"]:
        overlay = {"base_revision": old["revision"], "error": old["stage_error"]}
    return {
        "opening": old["opening"],
        "received": old["received"],
        "shown": {
            "progress": old["published"],
            "registration": {"shift": old["offset"]},
            "class_ids": old["class_ids"],
        },
        "state": "closing" if old["closing"] and old["state"] == "open" else old["state"],
        "error": old["error"],
        "revision": old["revision"],
        "whole_revision": old["map_revision"],
        "base_revision": old["revision"],
        "image_channels": old["image_channels"],
        "measured_bytes": _POINT_BYTES * old["received"]["points"],
        "audit": {"estimate": old["estimate"], "pairs": old["audits"], "pixels": old["audited_pixels"]},
        "stages": old["stages"] if old["refinement"] or overlay else (),
        "overlay": overlay,
    }
