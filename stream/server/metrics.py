"""The server's heartbeat, as Prometheus metrics. They carry no case name."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sonostream.engine.errors import SonostreamError
from sonostream.stream.protocol import Status


class _Heartbeat(Collector):
    """Reads the latest heartbeat each time that Prometheus asks."""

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
        waiting = {probe: counts.waiting for probe, counts in status.probes.items()}
        yield _gauge("waiting_frames", "Frames in the queue.", "probe", waiting)
        idle_s = {probe: details.idle_s for probe, details in status.details.items()}
        yield _gauge("idle_seconds", "Time since the last frame.", "probe", idle_s)
        volume_bytes = {probe: details.volume_bytes for probe, details in status.details.items()}
        yield _gauge("volume_bytes", "The volume's memory.", "probe", volume_bytes)
        connected = {scanner.address: scanner.connected for scanner in status.scanners}
        yield _gauge("scanner_connected", "1 while connected.", "address", connected)
        running = {name: service.running for name, service in status.services.items()}
        yield _gauge("service_running", "1 while running.", "service", running)
        yield GaugeMetricFamily("sonostream_unsaved_seconds", "The oldest unsaved change.", status.case.unsaved_s)
        yield GaugeMetricFamily("sonostream_recording", "1 while recording.", status.case.recording)
        yield CounterMetricFamily("sonostream_rejected_messages", "Malformed messages.", status.rejected_messages)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"sonostream_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def serve_metrics(address: tuple[str, int], latest: Callable[[], Status | None]) -> None:
    """Serves the metrics on a thread, for the rest of this process. latest: gives the last heartbeat."""
    registry = CollectorRegistry()
    registry.register(_Heartbeat(latest))
    ProcessCollector(registry=registry)
    try:
        start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise SonostreamError(f"Cannot serve metrics at {address[0]}:{address[1]}: {error.strerror}.") from error
