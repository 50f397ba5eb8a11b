"""A power cut at the moment that each Ack leaves, worked out from the worker's system calls.

A kill keeps all that was written; a power cut keeps only what was synced. So the journal is rebuilt from the writes
that a finished sync covers, and must hold the write that is being acknowledged.
"""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import semwire
from semwire.wire.codec import decode_reply
from semwire_node.inference.bundle import Bundle
from tests.edge_node.in_memory import started
from tests.edge_node.test_strips import LOG

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="strace is Linux's")
HEX = r"((?:\\x[0-9a-f]{2})*)"
CALL = re.compile(rf'(\w+)\(\d+<{HEX}[^,)]*(?:, "{HEX}")?(?:, (\d+))?(?:, (\d+))?')


def as_bytes(escaped):
    return bytes.fromhex((escaped or "").replace("\\x", ""))


def calls(trace):
    """Each call as its name, file name, data and two numbers. Sending counts as it begins, the rest as they end."""
    unfinished = {}
    for line in trace.read_text().splitlines():
        thread, text = line.split(maxsplit=1)
        if text.startswith("<..."):
            text = unfinished.pop(thread, "")
        elif text.endswith("<unfinished ...>") and not text.startswith("sendto"):
            unfinished[thread] = text
            continue
        if found := CALL.match(text):
            name, path, data, first, second = found.groups()
            yield name, Path(as_bytes(path).decode()).name, as_bytes(data), int(first or 0), int(second or 0)


def acknowledged(data):
    for found in re.finditer(rb"\xa4type\xa3Ack", data):
        start = found.start() - 5
        yield decode_reply(data[start : start + 4 + int.from_bytes(data[start : start + 4], "little")]).seq


def disks_at_each_ack(events):
    written, synced = defaultdict(bytearray), {}
    for name, file, data, first, second in events:
        if name == "sendto":
            yield from ((seq, dict(synced)) for seq in acknowledged(data))
        elif file in ("journal.sqlite", "journal.sqlite-wal"):
            content = written[file]
            if name == "pwrite64":
                content.extend(bytes(max(0, second - len(content))))
                content[second : second + first] = data
            elif name == "ftruncate":
                del content[first:]
            else:
                synced[file] = bytes(content)


def holds(disk, folder, bundle, client, seq):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file, content in disk.items():
        (folder / file).write_bytes(content)
    worker = started(bundle, folder)
    last_seq = worker.sequencer.writers.last_seq(client)
    worker.journal.close()
    return last_seq >= seq


def write_every_kind(worker):
    run = worker.start_run("run", pixel_um=500, channels=["height"], kind="values")
    field, strip = run.open_field("A", (32, 32)), run.open_strip("S", 32)
    for line in range(0, 80, 8):
        strip.add_lines(line, LOG.image[line : line + 8, :32])
        strip.add_profiles([line], [1, 2], [[0.5, 0.7]])
        field.add_points([[line // 8, 1]], [[0.5]])
        if line % 24 == 0:
            worker.flush()
    field.add_tile((0, 0), LOG.image[:32, :32])
    last = field.set_mask(LOG.labels[:32, :32] == 0)
    run.rename(1, "Mine")
    run.merge(1, into=0)
    run.set_weight(0, 2)
    field.close()
    field.refine(["objects"])
    field.discard()
    worker.delete_run("run")
    return last + 7


def test_no_ack_leaves_before_its_write_is_synced(tmp_path):
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", "99999", "-o", tmp_path / "trace"]
    tracer += ["-e", "trace=pwrite64,ftruncate,fsync,fdatasync,sendto"]
    serve = [sys.executable, "-m", "semwire_node.cli", "serve", "--model=timber", "--log-level=error", "--until-eof"]
    serve += ["--endpoint=tcp://127.0.0.1:*", f"--data-dir={tmp_path / 'data'}"]
    with (
        subprocess.Popen([*tracer, *serve], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        semwire.connect(process.stdout.readline().split()[2]) as worker,
    ):
        count = write_every_kind(worker)
    events, check = list(calls(tmp_path / "trace")), (tmp_path / "after", Bundle("timber"), worker.client)
    disks = dict(reversed(list(disks_at_each_ack(events))))
    assert sorted(disks) == list(range(1, count + 1))
    assert all(holds(disk, *check, seq) for seq, disk in disks.items())

    # The check can fail: here the worker seems to stop syncing after its first Ack.
    first_ack = next(
        index for index, event in enumerate(events) if event[0] == "sendto" and any(acknowledged(event[2]))
    )
    careless = events[:first_ack] + [event for event in events[first_ack:] if not event[0].endswith("sync")]
    seq, disk = list(disks_at_each_ack(careless))[5]
    assert not holds(disk, *check, seq)
