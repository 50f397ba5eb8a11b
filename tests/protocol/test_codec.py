import dataclasses
import json
import re
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semwire import InputError
from semwire.wire import limits
from semwire.wire import messages as m
from semwire.wire.codec import Malformed, decode_reply, decode_request, encode
from tests.protocol.vectors import EXAMPLES, FILE, as_json, vectors

ROOT = Path(__file__).parents[2]
SPEC = (ROOT / "protocol" / "SPEC.md").read_text(encoding="utf-8")


def frame(header, tail=b""):
    packed = msgpack.packb(header)
    return len(packed).to_bytes(4, "little") + packed + tail


def test_vectors_cover_every_message_and_are_current():
    assert {type(message) for message in EXAMPLES} == {*m.REQUESTS, *m.REPLIES}
    assert json.loads(FILE.read_text()) == vectors()


@pytest.mark.parametrize("message", EXAMPLES, ids=lambda message: type(message).__name__)
def test_round_trip(message):
    decode = decode_request if isinstance(message, m.Request) else decode_reply
    assert as_json(decode(encode(message))) == as_json(message)


@pytest.mark.parametrize("kind", m.REQUESTS + m.REPLIES)
def test_spec_lists_each_key_in_order(kind):
    keys = re.search(rf"^\| `{kind.__name__}` \|([^|]*)\|", SPEC, re.MULTILINE)[1]
    shared = {
        field.name for base in (m.Write, m.Query, m.RunQuery) for field in dataclasses.fields(base) if field.kw_only
    }
    assert all(re.search(rf"^\| `{name}`\? \|", SPEC, re.MULTILINE) for name in shared)
    own = [each.name for each in dataclasses.fields(kind) if issubclass(kind, m.Reply) or each.name not in shared]
    assert re.findall(r"`(\w+)`", keys) == own


def test_spec_lists_each_code_that_a_worker_sends():
    node = ROOT / "edge_node" / "semwire_node"
    files = [
        ROOT / "protocol/semwire/wire/checks.py",
        node / "inference/offer.py",
        *(file for folder in ("engine", "fields", "strips") for file in node.glob(f"{folder}/*.py")),
        *(node / "worker" / name for name in ("sequencer.py", "server.py", "journal/database.py", "journal/log.py")),
    ]
    codes = {code for file in files for code in re.findall(r'(?:Error|Refusal)\(\s*"(\w+)"', file.read_text("utf-8"))}
    assert len(codes) > 10
    assert {code for code in codes if f"`{code}`" not in SPEC} == {
        "bad_endpoint",
        "bad_file",
        "in_use",
    }  # raised before the start


def test_big_endian_and_strided_arrays_are_sent_by_value():
    image = np.arange(24, dtype=">u2").reshape(4, 6).T[::2]
    np.testing.assert_array_equal(decode_request(encode(m.AddTile("c", 1, "r", "f", (0, 0), image))).image, image)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
def test_short_spectra_cross_the_wire_sparse(dtype):
    counts = np.random.default_rng(0).poisson(0.01, (50, 3000)).astype(dtype)
    counts[10:20] = 0
    sparse = encode(m.AddPoints("c", 1, "r", "f", np.zeros((50, 2), np.int32), counts), sparse="data")
    assert len(sparse) < counts.nbytes / 25
    np.testing.assert_array_equal(decode_request(sparse).data, counts)


def test_oversize_request_is_refused_before_it_is_sent():
    with pytest.raises(InputError, match="limit"):
        encode(m.AddTile("c", 1, "r", "f", (0, 0), np.zeros((limits.MESSAGE_BYTES, 1), np.uint8)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "header"),
        (b"GET / HTTP/1.1", "header of"),
        (frame([1, 2]), "must be a map"),
        (frame({"type": "Ack", "seq": 1}), "type is one of"),
        (frame({"type": "Ping"}), "lacks ref"),
        (frame({"type": "Ping", "ref": "1"}), "Ping.ref: expected an integer"),
        (frame({"type": "Subscribe", "ref": 1, "feild": "A1"}), "no key 'feild'"),
        (frame({"type": "Ping", "ref": 1}, b"x"), "1 bytes follow"),
        (frame({"type": "AddTile", "arrays": [["image", "object", [1]]]}), "object"),
        (frame({"type": "AddTile", "arrays": [["image", "uint8", [1 << 40, 1 << 40]]]}), "past the end"),
        (frame({"type": "AddTile", "arrays": [["image", "uint8", [1 << 40], 0]]}), "larger than a message"),
        (frame({"type": "AddTile", "arrays": [["image", "uint8", [3], 1]]}, bytes([9] * 30)), "run past its end"),
        (frame({"type": "AddTile", "arrays": [["image", "uint8", [3], 2]]}, bytes(30)), "repeat an entry"),
    ],
)
def test_malformed_frames_name_their_cause(data, cause):
    with pytest.raises(Malformed, match=cause):
        decode_request(data)


@settings(max_examples=1000)
@given(st.sampled_from(EXAMPLES), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4))
def test_damaged_frames_decode_or_are_malformed(message, damage):
    data = bytearray(encode(message))
    for position, value in damage:
        data[position % len(data)] = value
    try:
        assert isinstance(decode_request(bytes(data)), m.Request)
    except Malformed as error:
        assert error.code == "bad_message"
