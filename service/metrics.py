"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from frcnn.model.stopwatch import Stopwatch

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
BATCH_SIZES = (1, 2, 4, 8, 16)


class Metrics:
    """One app's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "frcnn_requests", "Requests answered.", ["route", "status", "model"], registry=registry
        )
        self.queue_depth = Gauge(
            "frcnn_queue_depth", "Requests that wait for a worker or for memory.", registry=registry
        )
        self._stages = Histogram(
            "frcnn_stage_seconds",
            "The time that a request spent in each stage.",
            ["stage", "model"],
            buckets=SECONDS,
            registry=registry,
        )
        self._batches = Histogram(
            "frcnn_batch_size",
            "The size of the batch that each image ran in.",
            ["model"],
            buckets=BATCH_SIZES,
            registry=registry,
        )

    def observe(self, model: str, timed: Stopwatch) -> None:
        """Record one image's run."""
        self._batches.labels(model).observe(timed.batch_size)
        for stage, seconds in timed.seconds.items():
            self._stages.labels(stage, model).observe(seconds)
