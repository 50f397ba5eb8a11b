"""Well-formed requests with odd values, against a worker that holds something of everything."""

import dataclasses
import logging
from collections import Counter

import numpy as np

from semwire import InputError
from semwire.wire import messages as m
from semwire.wire.codec import Malformed, decode_reply, decode_request, encode
from semwire_node.engine.schedule import Room
from semwire_node.routes import ROUTES, Service
from tests.edge_node.in_memory import exchange, started

SIDE = 12
INTEGERS = (0, 1, -1, 2, 3, 11, 12, 13, 255, 257, 1000, 16385, 2**31, -(2**31), 2**48, 2**53 - 1, -(2**53) + 1)
FLOATS = (0.0, -0.0, 0.5, 1.0, -1.0, 3.0, 1e-300, 1e300, float("nan"), float("inf"), float("-inf"))
TEXTS = ("", "r", "open", "closed", "strip", "x", "../x", "\0", "é" * 200, "x" * 201, "values", "counts", "AddTile")
STAGES = ("split", "objects", "edges", "consensus", "regions", "obstacles")
DTYPES = ("uint8", "uint16", "uint32", "int16", "int32", "int64", "float32", "float64")


def examples(bundle):
    """Writes that fill a worker, and one sound request of each type that reaches the dispatcher."""
    is_timber = bundle.manifest.name == "timber"
    rng = np.random.default_rng(0)
    start = m.StartRun("", 0, "r", 1.0, *((("height",), "values") if is_timber else (("Si", "Fe"),)))
    image = rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    points = rng.integers(0, SIDE, (6, 2)), rng.integers(0, 300, (6, len(start.channels)))
    to_field, to_strip = ("", 0, "r", "open"), ("", 0, "r", "strip")
    filling = [start, m.OpenStrip(*to_strip, SIDE), m.AddLines(*to_strip, 0, image)]
    for name in ("closed", "open"):
        head = "", 0, "r", name
        filling += [m.OpenField(*head, (SIDE, SIDE)), m.AddTile(*head, (0, 0), image), m.AddPoints(*head, *points)]
    filling.append(m.CloseField("", 0, "r", "closed"))
    stages = ({"type": "split", "lifetime": 0.1}, {"type": "consensus", "fields": ("closed",), "spread_px": 1.0})
    obstacles = {
        "type": "obstacles",
        "plane": (1.0, 0.0, 0.0),
        "focal_px": 1.0,
        "baseline_m": 1.0,
        "centre_px": (0.0, 0.0),
    }
    sound = [
        *filling[:6],
        m.AddTile(*to_field, (0, 0), image),
        m.AddPoints(*to_field, *points),
        m.AddPoints(*to_field, *points, dwell_s=np.full(len(points[0]), 1e-4), unplanned=True),
        m.SetMask(*to_field, np.packbits(np.ones((SIDE, SIDE), bool))),
        m.ExcludePixels(*to_field, np.packbits(np.eye(SIDE, dtype=bool))),
        m.AddProfiles(*to_strip, np.arange(2), np.arange(3), np.ones((2, 3), np.float32)),
        m.Refine(*to_field, stages),
        m.Refine("", 0, "r", "closed", ({"type": "objects", "min_area_px": 1}, obstacles)),
        m.CloseField(*to_field),
        m.DiscardField("", 0, "r", "x"),
        m.DeleteRun("", 0, "x"),
        m.RenamePhase("", 0, "r", 0, "x"),
        m.MergePhases("", 0, "r", 1, 0),
        m.SplitPhase("", 0, "r", 0),
        m.TeachPhase("", 0, "r", "x", np.array([9.0, 400.0]), 3, (0.5, 0.1), {"SiO2": 99.0}),
        m.UnteachPhase("", 0, "r", "x"),
        m.SetWeight("", 0, "r", 0, 2.0),
        m.GetResult(1, "r", "open"),
        m.GetInputs(1, "r", "closed", 0, "AddTile"),
        m.Suggest(1, "r", "open", 3),
        m.Suggest(1, "r", "open", 3, timing=m.Timing(beam_s=1.0), reserve=5, wait=True),
        m.GetRows(1, "r", "strip"),
        m.GetPicture(1, "r", "strip", 0, 5),
        m.GetPhases(1, "r"),
        m.ListRuns(1, "r", limit=2),
        m.ListModels(1),
        m.Subscribe(1, "r", None, True, (("r", "strip", 3),), identities=("x",)),
        m.Credit(1, 1),
        m.Unsubscribe(),
        m.Goodbye("x"),
    ]
    assert {type(each) for each in sound} == {kind for kind in ROUTES if ROUTES[kind].handler is not Service.SOCKET}
    return filling, sound


def mutated(value, rng):
    def choose(options):
        return options[rng.integers(len(options))]

    if isinstance(value, np.ndarray):
        shape = [choose([side, side, side, 0, 1, 2, side + 1]) for side in value.shape]
        shape = choose([shape, shape, shape, shape[:-1] or [1], [*shape, 1][:3]])
        array = np.resize(value, shape).astype(np.float64) if value.size else np.zeros(shape)
        if array.size and rng.random() < 0.5:
            array.flat[rng.integers(array.size)] = choose(INTEGERS + FLOATS)
        with np.errstate(all="ignore"):
            return array.astype(choose([value.dtype.name, choose(DTYPES)]))
    if isinstance(value, bool):
        return not value
    if isinstance(value, tuple) and value:
        index = rng.integers(len(value))
        if rng.random() < 0.2:
            return choose([(), value * 2, value[1:]])
        return (*value[:index], mutated(value[index], rng), *value[index + 1 :])
    if isinstance(value, dict):
        key = choose(list(value))
        return value | {key: choose(STAGES) if key == "type" else mutated(value[key], rng)}
    if dataclasses.is_dataclass(value):
        key = choose(list(vars(value)))
        return dataclasses.replace(value, **{key: mutated(getattr(value, key), rng)})
    if value is None or value == ():
        return choose([choose(INTEGERS), choose(FLOATS), choose(TEXTS), (choose(INTEGERS), 1), ("c", choose(INTEGERS))])
    return choose({int: INTEGERS, float: FLOATS, str: TEXTS}[type(value)])


def mutant_of(request, rng):
    """It has passed the codec, as all has that reaches the dispatcher."""
    keys = [
        each.name for each in dataclasses.fields(request) if each.name not in ("client", "seq") or rng.random() < 0.1
    ]
    # Another address is refused before any value is looked at, so it is changed less often.
    odds = np.array([0.15 if key in ("run", "field", "identity") else 1 for key in keys])
    while keys:
        changed = rng.choice(keys, rng.integers(1, 3), p=odds / odds.sum())
        try:
            return decode_request(
                encode(dataclasses.replace(request, **{key: mutated(getattr(request, key), rng) for key in changed}))
            )
        except Malformed, InputError:
            continue
    return request


def fingerprint(worker):
    """All that the worker holds, but for its notes on who has written what."""
    held = []
    for run in worker.engine.runs.values():
        held.append((run.identity, repr(run.classes.edits()), tuple(run.scope.model.classes.values())))
        for member in run.members.values():
            record = member.target.durable_state().record
            held.append(
                (member, worker.engine.roster.status(member), repr(record.get("stages")), repr(record.get("frontier")))
            )
    tables = ("log WHERE run IS NOT NULL", "spans", "snapshots", "fields", "runs")
    return held, [worker.journal._db.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables]


class ErrorLog(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.records = []

    def emit(self, record):
        self.records.append(record)


def mutation_trial(bundle, folder, seed, count):
    """Asserts that no request crashes or fails anything, and that a refusal changes nothing. Returns the outcomes."""
    rng, outcomes, errors = np.random.default_rng(seed), Counter(), ErrorLog()
    filling, sound = examples(bundle)
    worker = started(bundle, folder, room=Room(8, 2e9))
    worker.journal._db.execute("PRAGMA synchronous = OFF")  # nothing is killed here
    logging.getLogger("semwire_node").addHandler(errors)

    def numbered(request):
        if not isinstance(request, m.Write):
            return request
        return dataclasses.replace(request, client="c", seq=worker.sequencer.writers.last_seq("c") + 1)

    is_emptied = False
    for index in range(count):
        if index % 200 == 0 or is_emptied:
            deletions = [m.DeleteRun("", 0, name) for name in worker.engine.runs]
            exchange(worker, b"peer", m.Unsubscribe(), m.Goodbye("c"))
            for write in (*deletions, *filling):
                exchange(worker, b"filler", numbered(write))
            worker.sequencer.save(everything=True)
            before = fingerprint(worker)
        request = mutant_of(numbered(sound[rng.integers(len(sound))]), rng)
        replies = [decode_reply(encode(reply)) for reply in exchange(worker, index.to_bytes(4), request)]
        exchange(worker, index.to_bytes(4), m.Unsubscribe())
        assert not errors.records, (request, errors.records[0].getMessage(), errors.records[0].exc_info)
        assert not worker.has_queries, request
        code = next((reply.code for reply in replies if isinstance(reply, m.Refusal)), None)
        assert code not in ("internal", "field_failed", "journal_failed"), (request, replies)
        if not code:
            worker.sequencer.save(everything=True)
        after = fingerprint(worker)
        assert not code or after == before, request
        before = after
        is_emptied = not code and bool(replies) and isinstance(request, m.DeleteRun | m.DiscardField | m.CloseField)
        outcomes[code or ("taken" if replies else "no answer due")] += 1
    logging.getLogger("semwire_node").removeHandler(errors)
    worker.journal.close()
    return outcomes
