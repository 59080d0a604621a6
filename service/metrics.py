"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from frcnn.model.stopwatch import Stopwatch

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """One app's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "frcnn_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.queue_depth = Gauge("frcnn_queue_depth", "Requests waiting.", registry=registry)
        self._stages = Histogram(
            "frcnn_stage_seconds", "Time in a stage.", ["stage"], buckets=SECONDS, registry=registry
        )
        self._batches = Histogram(
            "frcnn_batch_size", "Of each image's batch.", buckets=(1, 2, 4, 8), registry=registry
        )

    def observe(self, timed: Stopwatch) -> None:
        """Record one image's run."""
        self._batches.observe(timed.batch_size)
        for stage, seconds in timed.seconds.items():
            self._stages.labels(stage).observe(seconds)
