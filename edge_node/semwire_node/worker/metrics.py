"""What the worker counts, for Prometheus and for `semwire status`."""

import time
from collections import deque
from collections.abc import Iterable

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from semwire.messages import Refusal, Reply
from semwire_node.engine.field import Field
from semwire_node.engine.strip import Strip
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
    "subscribers": "Connected",
    "memory_bytes": "Resident",
    "journal_bytes": "On disk",
    "disk_free_bytes": "Where the journal is",
    "disk_full": "1 while the journal cannot be written",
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
        self._started_s = time.monotonic()
        self._history: deque[tuple[float, float]] = deque()
        self._unreflected: dict[Field | Strip, deque[tuple[int, float]]] = {}
        self._counted: dict[Field | Strip, tuple[int, int]] = {}
        self._total_points = 0

    def received(self, fields: Iterable[Field | Strip], arrived_s: float) -> None:
        """Note the input that these live fields have recorded since they were last seen."""
        for field in fields:
            received = field.record.received
            points, tiles = self._counted.get(field, (field.record.published.points, field.record.published.tiles))
            if (received.points, received.tiles) != (points, tiles):
                self._counted[field] = received.points, received.tiles
                self._points.inc(received.points - points)
                self._tiles.inc(received.tiles - tiles)
                self._total_points += received.points - points
                self._unreflected.setdefault(field, deque()).append((received.writes, arrived_s))

    def published(self, fields: Iterable[Field | Strip]) -> None:
        for field in fields:
            waiting, oldest_s = self._unreflected.get(field, deque()), None
            while waiting and waiting[0][0] <= field.record.published.writes:
                delay_s = time.monotonic() - waiting.popleft()[1]
                self._latency.observe(delay_s)
                oldest_s = oldest_s or delay_s
            if oldest_s:
                self._gauges["latency_seconds"].set(oldest_s)
            if not field.live:
                self._unreflected.pop(field, None)
                self._counted.pop(field, None)

    def replied(self, reply: Reply) -> None:
        if isinstance(reply, Refusal):
            self._refusals.inc()

    def update(self, dispatcher: Dispatcher, backlog_messages: int) -> None:
        now_s, live = time.monotonic(), dispatcher.engine.live_fields
        self._history.append((now_s, self._total_points))
        while now_s - self._history[0][0] > _RATE_WINDOW_S:
            self._history.popleft()
        since_s, points_then = self._history[0]
        runs = dispatcher.engine.runs.values()
        values = {
            "uptime_seconds": now_s - self._started_s,
            "points_per_second": (self._total_points - points_then) / max(now_s - since_s, 0.25),
            "backlog_points": sum(field.record.received.points - field.record.published.points for field in live),
            "backlog_messages": backlog_messages,
            "runs": len(runs),
            "fields": sum(len(run.fields) for run in runs),
            "fields_in_memory": len(live),
            "fields_failed": sum(field.record.state == "failed" for run in runs for field in run.fields.values()),
            "subscribers": len(dispatcher.subscribers),
            "memory_bytes": psutil.Process().memory_info().rss,
            "journal_bytes": dispatcher.journal.size_bytes,
            "disk_free_bytes": psutil.disk_usage(str(dispatcher.journal.path.parent)).free,
            "disk_full": dispatcher.ledger.disk_full,
        }
        for name, value in values.items():
            self._gauges[name].set(value)

    def values(self) -> dict[str, float]:
        samples = (sample for metric in self.registry.collect() for sample in metric.samples if not sample.labels)
        return {s.name.removeprefix("semwire_"): s.value for s in samples if not s.name.endswith("_created")}
