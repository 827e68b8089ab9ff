"""The server's heartbeat, as Prometheus metrics. They carry no case name."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sonostream.engine.errors import SonostreamError
from sonostream.stream.protocol import Status


class _Heartbeat(Collector):
    def __init__(self, latest: Callable[[], Status | None]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        if (status := self._latest()) is None:
            return
        frames = CounterMetricFamily(
            "sonostream_frames", "Frames by fate, since the last reset.", labels=["probe", "fate"]
        )
        for probe, counts in status.probes.items():
            for fate, count in {"compounded": counts.compounded, **counts.skipped}.items():
                frames.add_metric([probe, fate], count)
        yield frames
        for name, meaning, label, values in (
            ("waiting_frames", "Frames in the queue.", "probe", {p: c.waiting for p, c in status.probes.items()}),
            ("idle_seconds", "Time since the last frame.", "probe", {p: d.idle_s for p, d in status.details.items()}),
            ("volume_bytes", "The volume's memory.", "probe", {p: d.volume_bytes for p, d in status.details.items()}),
            ("scanner_connected", "1 while connected.", "address", {s.address: s.connected for s in status.scanners}),
        ):
            gauge = GaugeMetricFamily(f"sonostream_{name}", meaning, labels=[label])
            for key, value in values.items():
                gauge.add_metric([key], value)
            yield gauge
        yield GaugeMetricFamily("sonostream_recording", "1 while recording.", status.case.recording)
        yield CounterMetricFamily("sonostream_rejected_messages", "Malformed messages.", status.rejected_messages)


def serve_metrics(address: tuple[str, int], latest: Callable[[], Status | None]) -> None:
    registry = CollectorRegistry()
    registry.register(_Heartbeat(latest))
    ProcessCollector(registry=registry)
    try:
        start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise SonostreamError(f"Cannot serve metrics at {address[0]}:{address[1]}: {error.strerror}.") from error
