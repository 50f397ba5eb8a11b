"""What the worker counts, for Prometheus and for `semwire status`."""

import time
from collections import deque
from collections.abc import Mapping

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from semwire.wire.messages import CONCERN_CODES, Refusal, Reply
from semwire_node.engine.member import Member
from semwire_node.engine.target import Progress, TargetStatus
from semwire_node.worker.dispatch import Dispatcher

_RATE_WINDOW_S = 5.0
_GAUGES = {
    "uptime_seconds": "Time since the start",
    "points_per_second": "Over the last five seconds",
    "latency_seconds": "From the arrival of input to the latest map that reflects it",
    "backlog_points": "Recorded but not yet in a map",
    "backlog_messages": "Received but not yet recorded",
    "runs": "In the journal",
    "fields": "In the journal",
    "fields_in_memory": "Open and not idle",
    "fields_failed": "In the journal",
    **{f"fields_{code}": "In the journal, with this concern" for code in CONCERN_CODES},
    "subscribers": "Connected",
    "memory_bytes": "Resident",
    "journal_bytes": "On disk",
    "disk_free_bytes": "Where the journal is",
    "disk_full": "1 while the journal cannot be written",
    "writes_lost": "Found missing from the journal at the start",
}


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        where = {"namespace": "semwire", "registry": self.registry}
        self._gauges = {name: Gauge(name, meaning, **where) for name, meaning in _GAUGES.items()}  # type: ignore[arg-type]
        self._points = Counter("points", "Recorded", namespace="semwire", registry=self.registry)
        self._tiles = Counter("tiles", "Recorded", namespace="semwire", registry=self.registry)
        self._refusals = Counter("refusals", "Requests refused", namespace="semwire", registry=self.registry)
        self._latency = Histogram(
            "map_latency_seconds", "From input to a map", namespace="semwire", registry=self.registry
        )
        self._started_s = time.perf_counter()
        self._history: deque[tuple[float, float]] = deque()
        self._unreflected: dict[Member, deque[tuple[int, float]]] = {}
        self._counted: dict[Member, Progress] = {}
        self._total_points = 0

    def received(self, in_memory: Mapping[Member, TargetStatus], arrived_s: float) -> None:
        """Note the input that these targets have recorded since they were last seen."""
        for member, status in in_memory.items():
            received = status.received
            counted = self._counted.get(member, status.published)
            if (received.points, received.tiles) != (counted.points, counted.tiles):
                self._counted[member] = received
                self._points.inc(received.points - counted.points)
                self._tiles.inc(received.tiles - counted.tiles)
                self._total_points += received.points - counted.points
                self._unreflected.setdefault(member, deque()).append((received.writes, arrived_s))

    def published(self, revised: Mapping[Member, TargetStatus]) -> None:
        for member, status in revised.items():
            waiting = self._unreflected.get(member, deque())
            delays_s = []
            while waiting and waiting[0][0] <= status.published.writes:
                delays_s.append(time.perf_counter() - waiting.popleft()[1])
                self._latency.observe(delays_s[-1])
            if delays_s:
                self._gauges["latency_seconds"].set(delays_s[0])
            if not status.memory_bytes:
                self._unreflected.pop(member, None)
                self._counted.pop(member, None)

    def replied(self, reply: Reply) -> None:
        if isinstance(reply, Refusal):
            self._refusals.inc()

    def update(self, dispatcher: Dispatcher, backlog_messages: int) -> None:
        now_s = time.perf_counter()
        in_memory = dispatcher.engine.roster.in_memory.values()
        self._history.append((now_s, self._total_points))
        while now_s - self._history[0][0] > _RATE_WINDOW_S:
            self._history.popleft()
        since_s, points_then = self._history[0]
        runs = dispatcher.engine.runs.values()
        values = {
            "uptime_seconds": now_s - self._started_s,
            "points_per_second": (self._total_points - points_then) / max(now_s - since_s, 0.25),
            "backlog_points": sum(status.received.points - status.published.points for status in in_memory),
            "backlog_messages": backlog_messages,
            "runs": len(runs),
            "fields": sum(len(run.members) for run in runs),
            "fields_in_memory": len(in_memory),
            "fields_failed": sum(run.count("failed") for run in runs),
            **{f"fields_{code}": sum(run.count_concerns(code) for run in runs) for code in CONCERN_CODES},
            "subscribers": len(dispatcher.subscribers),
            "memory_bytes": psutil.Process().memory_info().rss,
            "journal_bytes": dispatcher.journal.size_bytes,
            "disk_free_bytes": dispatcher.journal.reserve.free_bytes,
            "disk_full": dispatcher.sequencer.failure is not None,
            "writes_lost": dispatcher.sequencer.writes_lost,
        }
        for name, value in values.items():
            self._gauges[name].set(value)

    def values(self) -> dict[str, float]:
        samples = (sample for metric in self.registry.collect() for sample in metric.samples if not sample.labels)
        return {s.name.removeprefix("semwire_"): s.value for s in samples if not s.name.endswith("_created")}
