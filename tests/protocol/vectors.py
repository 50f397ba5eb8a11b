"""One example of every message. `python -m tests.protocol.vectors` writes them to protocol/vectors/."""

import json
from pathlib import Path

import numpy as np

from semwire.wire import messages as m
from semwire.wire.codec import encode, optional_keys

FILE = Path(__file__).parents[2] / "protocol" / "vectors" / "messages.json"
_FIELD = ("c1", 3, "block-7", "A1")
_BLOCK = np.arange(256).reshape(1, 16, 16)

EXAMPLES = [
    m.Hello(1, m.VERSION),
    m.Ping(2),
    m.StartRun("c1", 1, "block-7", 3.5, m.EnergyAxis(-0.25, 0.01, 3000), "counts", 22.5),
    m.StartRun("c1", 1, "Zürich", 0.5, ("height",), "values"),
    m.OpenField(*_FIELD, (20, 30), (-500, 0)),
    m.AddTile(*_FIELD, (4, 8), np.array([[1, 256, 65535], [4, 5, 6]], np.uint16)),
    m.AddPoints(*_FIELD, np.array([[1.5, 2.25]], np.float32), np.array([[0, 7, 255]], np.uint8)),
    m.SetMask(*_FIELD, np.packbits(np.eye(20, 30, dtype=bool))),
    m.ExcludePixels(*_FIELD, np.packbits(np.tri(20, 30, -15, dtype=bool))),
    m.OpenStrip(*_FIELD, 3, 1 << 40, 250.5, True, (-800, 2), 512, 0.25, None),
    m.AddLines(*_FIELD, 1 << 40, np.array([[1, 2, 255]], np.uint8), 12.5),
    m.AddProfiles(*_FIELD, np.array([5], np.int32), np.array([0, 2], np.int32), np.array([[1.5, -2.25]], np.float32)),
    m.GetRows(11, "block-7", "A1", 16, True, False),
    m.GetPicture(12, "block-7", "A1", 16, 17, 2),
    m.Picture(12, np.array([[[1], [255]]], np.uint8)),
    m.Rows(
        *(11, 0, "block-7", "A1", 3, 500.5, 250.5, 4, "open", 16, 17, 100, False),
        classes=(m.Phase(0, "Clear wood", "#f2b134"), m.Phase(1, "Knot", "#4e9fe5")),
        lengths=np.array([2, 1], np.uint16),
        labels=np.array([0, 1], np.int16),
        confidence=np.array([255, 204], np.uint8),
        flags=np.array([4], np.uint8),
        defects=np.array([[1, 1, 4, 16, 2, 17, 3, 4.125, 1.25, 0.25, 0.5, 0.125, 0.75, 0]]),
    ),
    m.Refine(*_FIELD, ({"type": "split", "lifetime": 0.25}, {"type": "consensus", "fields": ("A2",)})),
    m.CloseField(*_FIELD),
    m.DiscardField(*_FIELD, identity="5f1c9e0a7b3d2c48"),
    m.AddPoints(*_FIELD, np.array([[1, 2]], np.int32), np.array([[7]], np.uint8), continues=True, more_points=900),
    m.ListRuns(9, "block-7", limit=100, after="5f1c9e0a7b3d2c48", acknowledged=("c1", 3)),
    m.Goodbye("c1"),
    m.Ack(9, identity="5f1c9e0a7b3d2c48", lost=(4, 8)),
    m.RenamePhase("c1", 4, "block-7", 2, "Quartz"),
    m.MergePhases("c1", 5, "block-7", 2, None),
    m.SplitPhase("c1", 5, "block-7", 2),
    m.TeachPhase("c1", 5, "block-7", "Garnet", np.array([900.0, 40.0]), 12, (0.5, 0.25), {"SiO2": 37.5}),
    m.UnteachPhase("c1", 5, "block-7", "Garnet"),
    m.Ack(5, phase=7),
    m.SetWeight("c1", 6, "block-7", 2, 2.5),
    m.DeleteRun("c1", 7, "block-7"),
    m.Suggest(6, "block-7", "A1", 50, 0.25, 0.5),
    m.Suggest(6, "block-7", "A1", 1, 0.25, 0.5, timing=m.Timing(0.125, 2.5, 600.5), reserve=1),
    m.Suggestions(6, np.eye(2, dtype=np.int32), dwell_s=np.array([0.5, 2], np.float32), reserve=1, solid_px=9.5),
    m.AddPoints(*_FIELD, np.eye(2, dtype=np.int32), np.eye(2, dtype=np.uint8), dwell_s=np.array([0.5, 2], np.float32)),
    m.GetPhases(7, "block-7"),
    m.GetInputs(8, "block-7", "A1", 12, "AddTile"),
    m.ListRuns(9, "block-7"),
    m.GetStatus(10),
    m.ListModels(10),
    m.StartRun("c1", 1, "boards", 0.5, (), model="timber"),
    m.Suggestions(6, np.array([[3, 4]], np.int32), m.Estimate(0.05, 0.03, 0.08, 300)),
    m.Phases(
        7,
        (m.Phase(2, "Quartz", "#d1495b", "suggested", ("Si", "O"), ("Quartz",), (5,), wt_pct={"Si": 46.75}),),
        np.array([9]),
        np.array([[0.5, 70]]),
        np.array([[0.5, 60]]),
        np.array([2]),
    ),
    m.Inputs(8, 14, np.array([8]), np.frombuffer(bytes.fromhex("789c030000000001"), np.uint8)),
    m.Runs(
        9,
        (
            m.RunInfo(
                "block-7",
                3.5,
                ("Si", "Fe"),
                "counts",
                None,
                (-2, 0),
                "class-free",
                "",
                "0.1.0",
                1,
                1,
                9,
                (m.FieldInfo("A1", (20, 30), (0, 0), "open", 9, dwell_s=0.5),),
            ),
        ),
    ),
    m.Models(10, ("class-free", "timber")),
    m.Status(10, {"points_per_second": 499.5}),
    m.GetResult(4, "block-7", "A1", 2),
    m.Subscribe(5, "block-7"),
    m.Credit(5, 1),
    m.Unsubscribe(),
    m.Welcome(1, "w1", "j1", "demo", "cpu", False, 256, 1 << 25),
    m.Pong(2, "w1", "j1", 17, 5),
    m.Ack(3, ("a note",)),
    m.Refusal("outside_field", "point 0 lies outside field A1", seq=3),
    m.Change(
        ref=5,
        number=1,
        run="block-7",
        field="A1",
        shape=(20, 30),
        origin=(0, 0),
        pixel_um=3.5,
        offset=(0, 0),
        tiles=1,
        since=0,
        revision=2,
        state="open",
        points=1,
        reflects={"c1": 3},
        blocks=np.array([[1, 0]], np.int32),
        labels=(_BLOCK % 2 - 1).astype(np.int16),
        confidence=_BLOCK.astype(np.uint8),
        measured=(_BLOCK == 17).astype(np.uint8),
        suggested=np.array([[3, 4]], np.int32),
        classes=(m.Phase(0, "Quartz", "#4e9fe5"),),
    ),
]


def plain(value):
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
    return vars(value)


def as_json(message):
    defaults = optional_keys(type(message))
    keys = {
        key: value
        for key, value in vars(message).items()
        if key not in defaults or isinstance(value, np.ndarray) or value != defaults[key]
    }
    return json.loads(json.dumps({"type": type(message).__name__, **keys}, default=plain))


def vectors():
    return [{"message": as_json(message), "frame": encode(message).hex()} for message in EXAMPLES]


if __name__ == "__main__":
    FILE.write_text("[\n" + ",\n".join(map(json.dumps, vectors())) + "\n]\n")
