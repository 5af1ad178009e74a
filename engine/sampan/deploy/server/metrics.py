"""What the server counts. Every label has few values, whatever clients send."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["route", "model"]
        self.requests = Counter("sampan_requests", "Requests for inference", [*labels, "status"], registry=registry)
        self.request_seconds = Histogram(
            "sampan_request_seconds",
            "From a request's headers to its answer",
            labels,
            registry=registry,
            buckets=_SECONDS,
        )
        self.run_seconds = Histogram(
            "sampan_run_seconds", "A worker's time for one batch", labels, registry=registry, buckets=_SECONDS
        )
        self.batch_size = Histogram(
            "sampan_batch_size", "Requests in one batch", labels, registry=registry, buckets=[2**n for n in range(8)]
        )
        self.queued = Gauge("sampan_queued_requests", "Requests that hold a place in the queue", registry=registry)
