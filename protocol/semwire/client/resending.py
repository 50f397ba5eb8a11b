"""Delivering what an earlier program left in a spool."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from semwire.client.session import Session
from semwire.client.spool import read_spool
from semwire.errors import InputError, ProtocolError, SemwireError
from semwire.wire.codec import decode_request
from semwire.wire.messages import MEASUREMENTS, DeleteRun, Write


def resend(own: Session, spool: Path) -> int:
    """Once, and then delete it. Returns its number of writes."""
    own.flush()
    count = 0
    try:
        with own.aside() as session:
            try:
                for write in map(decode_request, read_spool(spool)):
                    assert isinstance(write, Write)
                    if not isinstance(write, MEASUREMENTS):
                        session.flush()  # closing a field would shut out what was refused before
                    # Judged afresh, a deletion by name alone could hit a later run.
                    session.write(replace(write, again=bool(write.identity) or not isinstance(write, DeleteRun)))
                    count += 1
            except InputError, ProtocolError:
                session.flush()
                raise
            session.flush()
    except SemwireError as error:
        error.add_note(f"{spool} is kept; resending it again doubles nothing")
        raise
    spool.unlink()
    return count


def spools_for(folder: Path, identities: Collection[str]) -> list[Path]:
    """Those that start with a write to one of these fields, the oldest first."""
    found = []
    for spool in sorted(folder.glob("*.spool"), key=lambda path: path.stat().st_mtime):
        try:
            first = decode_request(next(read_spool(spool)))
        except SemwireError, StopIteration, FileNotFoundError:
            continue
        if isinstance(first, Write) and first.identity in identities:
            found.append(spool)
    return found
