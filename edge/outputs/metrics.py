"""Prometheus metrics."""

from typing import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from edge.board.telemetry import hottest_celsius
from edge.frames import Result
from edge.run_stats import RunStats

_LATENCY_BUCKETS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2.5)
# key in a source's summary: (metric family, name, help)
_PER_SOURCE = {
    "frames": (CounterMetricFamily, "frames", "Frames that went through the detector."),
    "dropped": (CounterMetricFamily, "dropped_frames", "Live frames that a newer one replaced."),
    "reconnects": (CounterMetricFamily, "reconnects", "Times that a lost source came back."),
    "healthy": (GaugeMetricFamily, "source_up", "1 while a source's frames are being processed."),
    "fps": (GaugeMetricFamily, "fps", "Frames a second through the detector, lately."),
}


class Metrics:
    def __init__(self, stats: RunStats) -> None:
        self._stats = stats
        self.registry = registry = CollectorRegistry()
        self._latency = Histogram(
            "yolov7sd_latency_seconds",
            "From a picture's arrival to its boxes.",
            ["source"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._detections = Counter(
            "yolov7sd_detections", "Boxes, summed over frames.", ["source", "label"], registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def add(self, result: Result) -> None:
        source = result.frame.source.name
        self._latency.labels(source).observe(result.latency)
        for label, count in result.counts().items():
            self._detections.labels(source, label).inc(count)

    def collect(self) -> Iterator[Metric]:
        sources = self._stats.summaries()
        for key, (family, name, description) in _PER_SOURCE.items():
            metric = family("yolov7sd_" + name, description, labels=["source"])
            for source in sources:
                metric.add_metric([source["name"]], float(source[key]))
            yield metric

        objects = GaugeMetricFamily("yolov7sd_objects", "Objects in view now.", labels=["source", "label"])
        for source in sources:
            for label, count in source["counts"].items():
                objects.add_metric([source["name"], label], count)
        yield objects

        stages = SummaryMetricFamily("yolov7sd_stage_seconds", "Time in each stage.", labels=["stage"])
        for stage, (frames, seconds) in list(self._stats.stage_totals.items()):
            stages.add_metric([stage], frames, seconds)
        yield stages

        drops = CounterMetricFamily(
            "yolov7sd_output_dropped_frames", "Results that an output was too slow for.", labels=["output"]
        )
        for output, count in list(self._stats.output_drops.items()):
            drops.add_metric([output], count)
        yield drops

        celsius = hottest_celsius()
        if celsius is not None:
            yield GaugeMetricFamily("yolov7sd_temperature_celsius", "The hottest sensor.", celsius)
