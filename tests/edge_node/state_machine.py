"""Two clients write at random while the worker is killed, stopped, starved and filled. It must equal a simple model.

The model holds only what was acknowledged. Maps are checked against a calm worker that gets just that input.
"""

import itertools
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import numpy as np

from semwire import Band, Flag
from semwire.maps.mirror import Mirror
from semwire.wire import messages as m
from semwire.wire.codec import encode
from semwire_node.engine.host import Address
from semwire_node.engine.schedule import Room
from semwire_node.instruments.simulator import simulate
from semwire_node.instruments.timber import simulate_timber
from semwire_node.stages.pipeline import Pipeline
from semwire_node.worker.journal.reserve import DiskReserve
from tests.edge_node.in_memory import exchange, started

SHAPE = (32, 48)
WOOD = simulate_timber(0, (512, 96)).image[:, : SHAPE[1]]
ROCK = simulate(2, SHAPE)
RUNS, FIELDS = ("r", "s"), ("A", "B", "C")
CORRECTIONS = (m.SplitPhase, m.TeachPhase, m.UnteachPhase)
ON_CLOSE = ({"type": "split"},)
STAGES = ((), ({"type": "split", "lifetime": 0.5},), ({"type": "objects"},))


class Killed(BaseException):
    pass


@dataclass
class ModelTarget:
    opening: m.FieldWrite
    inputs: list = field(default_factory=list)
    closed: bool = False
    stages: tuple | None = None
    """Those that must show; None where that depends on when passes ran."""

    @property
    def is_strip(self):
        return isinstance(self.opening, m.OpenStrip)


@dataclass
class ModelRun:
    start: m.StartRun
    targets: dict = field(default_factory=dict)
    names: dict = field(default_factory=dict)
    is_taught: bool = False


class Model:
    def __init__(self):
        self.runs = {}

    def certain_refusal(self, write):
        """The code that this write must be refused with, if any."""
        run = self.runs.get(write.run)
        if isinstance(write, m.StartRun):
            return None
        if run is None:
            return "unknown_run"
        if isinstance(write, m.OpenField | m.OpenStrip) or not isinstance(write, m.FieldWrite):
            if write.identity not in ("", m.identity_of(run.start)):
                return "unknown_run"
            return "field_exists" if getattr(write, "field", None) in run.targets else None
        target = run.targets.get(write.field)
        if target is None or write.identity not in ("", m.identity_of(target.opening)):
            return "unknown_field"
        if isinstance(write, m.CloseField | m.DiscardField):
            return None
        if isinstance(write, m.Refine):
            return "bad_value" if target.is_strip else None
        if target.closed and (target.is_strip or not isinstance(write, m.AddLines | m.AddProfiles)):
            return "field_closed"
        return "bad_value" if isinstance(write, m.AddLines | m.AddProfiles) != target.is_strip else None

    def accept(self, write):
        run = self.runs.get(write.run)
        match write:
            case m.StartRun():
                self.runs.setdefault(write.run, ModelRun(write))
            case m.DeleteRun():
                del self.runs[write.run]
            case m.RenamePhase():
                run.names[write.phase] = write.name
            case m.TeachPhase() | m.UnteachPhase():
                run.is_taught = isinstance(write, m.TeachPhase)
            case m.OpenField() | m.OpenStrip():
                run.targets[write.field] = ModelTarget(write)
            case m.DiscardField():
                del run.targets[write.field]
            case m.CloseField():
                run.targets[write.field].closed = True
            case m.Refine() if run.targets[write.field].closed and write.stages:
                run.targets[write.field].stages = tuple(stage["type"] for stage in write.stages)
            case m.Refine():
                run.targets[write.field].stages = None
            case m.FieldWrite():
                run.targets[write.field].inputs.append(write)


class Machine:
    def __init__(self, bundle, folder, seed):
        self.bundle, self.folder, self.rng = bundle, folder, np.random.default_rng(seed)
        self.has_strips = bundle.manifest.name == "timber"
        self.model, self.seen = Model(), Counter()
        self.seqs = {client: itertools.count(1) for client in "xy"}
        self.answered, self.refused, self.identities = [], [], defaultdict(list)
        self.highest_revisions = Counter()
        self.worker = None
        self.start()

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def start(self):
        if self.worker:
            self.worker.journal.close()
        room = Room(self.choose([2, 3, 64, 64]))
        self.worker = started(self.bundle, self.folder, room=room, pipeline=Pipeline(ON_CLOSE), idle_s=5)
        self.mirrors, self.maps, self.bands = defaultdict(Mirror), {}, defaultdict(list)
        self.worker.deliver(b"viewer", m.Subscribe(1))

    # Writing.

    def draw(self):
        client, run, name = self.choose("xy"), self.choose(RUNS), self.choose(FIELDS)
        head, rng = (client, next(self.seqs[client]), run), self.rng
        target = self.model.runs[run].targets.get(name) if run in self.model.runs else None
        kinds = [m.StartRun, m.DeleteRun, m.RenamePhase, m.MergePhases, m.SetWeight, m.OpenField, m.OpenStrip]
        kinds += [m.DiscardField, m.CloseField, m.Refine, m.AddTile, m.AddPoints, m.SetMask, m.AddLines, m.AddProfiles]
        kinds += [m.ExcludePixels]
        kinds += CORRECTIONS
        odds = np.array([1, 0.4, 1, 0.5, 0.5, 1, 1, 0.8, 2, 2, 1, 1, 1, 1, 1, 0.5, 1.5, 1.5, 1.5])
        if run not in self.model.runs:
            odds[0] = 30
        elif target is None:
            odds[5:7] = 15, 10 * self.has_strips
        elif not target.closed:
            odds[[13, 14] if target.is_strip else [10, 11]] = 14
        else:
            odds[7] = 4
        kind = kinds[rng.choice(len(kinds), p=odds / odds.sum())]
        if kind is m.StartRun:
            return m.StartRun(*head, 1.0, *((("height",), "values") if self.has_strips else (ROCK.channels,)))
        is_for_target = issubclass(kind, m.FieldWrite) and kind not in (m.OpenField, m.OpenStrip)
        known = self.identities[(run, name) if is_for_target else run]
        identity = self.choose(["", *known[-1:] * 6, *known[-2:]])
        names = (name,) if issubclass(kind, m.FieldWrite) else ()
        return kind(*head, *names, *self.values(kind, target), identity=identity)

    def values(self, kind, target):
        rng = self.rng
        lines = [each for each in (target.inputs if target else ()) if isinstance(each, m.AddLines)]
        line = max((each.line + len(each.image) for each in lines), default=0)
        top, yx = int(rng.integers(400)), rng.integers(0, SHAPE, (int(rng.integers(1, 40)), 2))
        data = rng.normal(size=(len(yx), 1)).astype(np.float32) if self.has_strips else ROCK.measure(yx, rng)
        return {
            m.RenamePhase: (int(rng.integers(2)), self.choose(["Mine", "Yours", None])),
            m.MergePhases: (1, self.choose([0, None, None])),
            m.SplitPhase: (int(rng.integers(6)), bool(rng.random() < 0.4)),
            m.TeachPhase: ("Taught", data.sum(axis=0, dtype=float), len(yx)),
            m.UnteachPhase: ("Taught",),
            m.SetWeight: (0, float(rng.integers(5))),
            m.OpenField: (SHAPE,),
            m.OpenStrip: (SHAPE[1], 0, None, False, (0, 0), 16, 1e9, None),
            m.Refine: (self.choose(STAGES),),
            m.AddTile: ((0, 0), WOOD[top : top + SHAPE[0]] if self.has_strips else ROCK.image),
            m.AddPoints: (yx, data),
            m.ExcludePixels: (np.packbits(rng.random(SHAPE) < 0.2), bool(rng.random() < 0.3)),
            m.SetMask: (np.packbits(rng.random(SHAPE) < 0.9),),
            m.AddLines: (line, WOOD[top : top + int(rng.integers(1, 112))]),
            m.AddProfiles: (np.array([line + 200]), np.arange(2), np.full((1, 2), np.nan, np.float32)),
        }.get(kind, ())

    def write(self):
        """One batch, which the clients offer until all of it is answered."""
        batch = [self.draw() for _ in range(self.choose([1, 1, 2, 4, 9]))]
        if self.refused and self.rng.random() < 0.3:
            batch.insert(0, replace(self.refused.pop(self.rng.integers(len(self.refused))), again=True))
        replies = self.offer_in_trouble(batch)
        if len(replies) < len(batch) or any(getattr(reply, "code", "") == "disk_full" for reply in replies):
            replies = self.offer_again(batch, replies)
        for write, reply in zip(batch, replies, strict=True):
            self.note(write, reply)

    def offer_in_trouble(self, batch):
        trouble = self.choose(["none"] * 8 + ["kill", "full disk"])
        if trouble == "full disk" and not any(isinstance(write, m.DeleteRun | m.DiscardField) for write in batch):
            with mock.patch.object(DiskReserve, "free_bytes", 0):
                return self.worker.deliver(b"writer", *batch)
        if trouble == "kill" and not batch[0].again:
            # At any statement on the journal.
            statements, fatal = itertools.count(), self.rng.integers(30)
            database = self.worker.journal._db
            database.set_trace_callback(lambda _: next(statements) == fatal and database.interrupt())
            with mock.patch("semwire_node.worker.journal.database.WorkerError", side_effect=Killed):
                try:
                    self.worker.deliver(b"writer", *batch)
                except Killed:
                    self.seen["killed in a commit"] += 1
            self.start()
            return []
        return self.worker.deliver(b"writer", *batch)

    def offer_again(self, batch, replies):
        assert all(reply.code == "disk_full" for reply in replies)
        self.seen["offered again"] += 1
        return self.worker.deliver(b"writer again", *batch)

    def note(self, write, reply):
        assert reply.lost is None
        expected = self.model.certain_refusal(write)
        self.seen[type(write).__name__ if isinstance(reply, m.Ack) else reply.code] += 1
        if isinstance(reply, m.Ack):
            assert expected is None, (write, expected)
            self.model.accept(write)
            self.seen["accepted at a second try"] += write.again
            if reply.identity:
                self.identities[write.run if isinstance(write, m.StartRun) else (write.run, write.field)].append(
                    reply.identity
                )
        elif isinstance(write, CORRECTIONS) and not expected:
            assert reply.code in ("unknown_phase", "bad_value", "model_mismatch"), (write, reply)
        else:
            # The model knows neither the limits nor the phases.
            assert reply.code in ((expected,) if expected else ("too_large", "unknown_phase", "model_mismatch")), (
                write,
                reply,
            )
            assert reply.code != "model_mismatch" or isinstance(write, m.OpenStrip)
            if reply.code == "too_large":
                self.refused.append(write)
        self.answered = [each for each in self.answered if (each[0].client, each[0].seq) != (write.client, write.seq)]
        self.answered.append((replace(write, again=False), type(reply)))

    def resend(self):
        if self.answered:
            write, outcome = self.choose(self.answered)
            assert [type(reply) for reply in self.worker.deliver(b"old", write)] == [outcome]

    # Everything else that happens to a worker.

    def compute(self):
        for _ in range(self.rng.integers(6)):
            self.worker.advance(self.choose([300, 20_000, 1 << 40]))
        self.follow([update for _, update in self.worker.take_updates()])

    def idle(self):
        self.worker.now_s += 10
        self.worker.engine.set_time(self.worker.now_s)
        self.worker.park_idle()

    def stop(self):
        self.worker.stop()
        self.start()

    def follow(self, replies):
        """Pass on the subscriber's updates, and return the rest."""
        updates = [reply for reply in replies if getattr(reply, "number", 0)]
        for update in updates:
            assert update.revision >= self.highest_revisions[update.identity]
            self.highest_revisions[update.identity] = update.revision
            if isinstance(update, m.Rows):
                self.bands[update.identity].append(Band(update))
            else:
                self.maps[update.identity] = self.mirrors[update.identity].apply(update)
        rest = [reply for reply in replies if not getattr(reply, "number", 0)]
        if updates:
            rest += self.follow(exchange(self.worker, b"viewer", m.Credit(1, updates[-1].number)))
        return rest

    def ask(self, query):
        (reply,) = self.follow(exchange(self.worker, b"reader", query))
        if getattr(reply, "code", "") == "too_large":
            self.idle()
            self.follow(exchange(self.worker, b"reader"))
            return self.ask(query)
        assert not isinstance(reply, m.Refusal), reply
        return reply

    # Comparing.

    def compare_input(self):
        runs = self.ask(m.ListRuns(1)).runs
        assert [(run.name, run.identity) for run in runs] == [
            (name, m.identity_of(run.start)) for name, run in self.model.runs.items()
        ]
        for info, run in zip(runs, self.model.runs.values(), strict=True):
            entries = self.ask(m.ListRuns(1, info.name)).runs[0].fields
            assert [entry.identity for entry in entries] == [
                m.identity_of(each.opening) for each in run.targets.values()
            ]
            assert info.points == sum(entry.points for entry in entries)
            for entry, target in zip(entries, run.targets.values(), strict=True):
                stored = self.worker.journal.inputs(Address(info.name, entry.name))
                assert list(map(encode, stored)) == list(map(encode, target.inputs))
                assert entry.points == sum(len(each.yx) for each in target.inputs if isinstance(each, m.AddPoints))
                assert entry.state == "open" or (entry.state == "closed" and target.closed)

    def compare_maps(self):
        self.compare_input()
        for name, run in self.model.runs.items():
            for target in run.targets.values():
                (self.compare_strip if target.is_strip else self.compare_field)(run, target)
            for phase in self.ask(m.GetPhases(1, name)).classes:
                if run.names.get(phase.id):
                    assert phase.name == run.names[phase.id]
                else:
                    assert phase.status != "named" or (phase.name.startswith("Taught") and run.is_taught)

    def calm(self, run, target, query):
        """What a worker that is left in peace makes of this target's input."""
        with tempfile.TemporaryDirectory() as folder:
            worker = started(self.bundle, Path(folder))
            writes = [run.start, target.opening, *target.inputs]
            if target.closed:
                writes.append(m.CloseField("", 0, *query_address(target)))
            writes = [replace(write, client="calm", seq=seq, identity="") for seq, write in enumerate(writes, 1)]
            reply = exchange(worker, b"calm", *writes, query)[-1]
            worker.journal.close()
        return reply

    def compare_field(self, run, target):
        query = m.GetResult(1, *query_address(target))
        ours = Mirror().apply(self.ask(query))
        points = [each.yx for each in target.inputs if isinstance(each, m.AddPoints)]
        has_image = any(isinstance(each, m.AddTile) for each in target.inputs)
        assert (ours.state, ours.points) == ("closed" if target.closed else "open", sum(map(len, points)))
        assert not ours.refining and (ours.error is None or not has_image or not target.closed), ours.error
        assert set(np.unique(ours.labels)) <= {-1, *ours.classes}
        if target.stages and has_image:
            assert ours.stages == target.stages
        excluded = np.zeros(SHAPE, bool)
        for write in (each for each in target.inputs if isinstance(each, m.ExcludePixels)):
            excluded[np.unpackbits(write.bits, count=excluded.size).reshape(SHAPE) > 0] = not write.undo
        assert (ours.labels[excluded] == -1).all()
        if ours.registration.is_identity:
            expected = {tuple(yx) for part in points for yx in part if not excluded[tuple(yx)]}
            assert set(map(tuple, np.argwhere(ours.measured))) == expected
        if self.has_strips and "objects" not in ours.stages:
            np.testing.assert_allclose(
                ours.confidence, Mirror().apply(self.calm(run, target, query)).confidence, atol=0.01
            )
        followed = self.maps[ours.identity]
        assert (followed.classes, followed.state, followed.stages) == (ours.classes, ours.state, ours.stages)
        np.testing.assert_array_equal(followed.labels, ours.labels)
        self.seen["fields compared"] += 1

    def compare_strip(self, run, target):
        query = m.GetRows(1, *query_address(target))
        ours = Band(self.ask(query))
        assert ours.state == ("closed" if target.closed else "open") and ours.error is None
        if target.closed:
            theirs = Band(self.calm(run, target, query))
            assert ours.region == theirs.region
            if lines_came_in_order(target):  # others are used or not by when they come
                assert not (ours.flags & Flag.DROPPED).any()
                np.testing.assert_allclose(ours.confidence, theirs.confidence, atol=0.01)
        np.testing.assert_array_equal(
            np.concatenate([band.confidence for band in self.bands[ours.identity]]), ours.confidence
        )
        self.seen["strips compared"] += 1


def query_address(target):
    return target.opening.run, target.opening.field


def lines_came_in_order(target):
    writes = [each for each in target.inputs if isinstance(each, m.AddLines)]
    return [each.line for each in writes] == [0, *itertools.accumulate(len(each.image) for each in writes)][:-1]


def run_machine(bundle, folder, seed, steps):
    """Returns how often each thing happened."""
    machine = Machine(bundle, folder, seed)
    actions = {
        machine.write: 12,
        machine.compute: 5,
        machine.resend: 1,
        machine.idle: 1,
        machine.start: 1.5,
        machine.stop: 0.5,
        machine.compare_input: 1,
        machine.compare_maps: 0.7,
    }
    odds = np.array(list(actions.values()))
    for index in machine.rng.choice(len(odds), steps, p=odds / odds.sum()):
        list(actions)[index]()
    machine.compare_maps()
    machine.worker.journal.close()
    return machine.seen
