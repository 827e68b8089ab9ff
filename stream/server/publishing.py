"""What the server publishes of each probe. It makes no message that nobody has subscribed to."""

import logging
import math

from sonostream.engine.pipeline import Result
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.sessions import Queued
from sonostream.stream.parts import array_bytes
from sonostream.stream.protocol import encode
from sonostream.stream.server import readout
from sonostream.stream.server.outlet import Outlet

log = logging.getLogger("sonostream")


def publish_result(outlet: Outlet, case: Case, probe: str, queued: Queued, result: Result) -> None:
    """Publishes a frame's map, with and without the frame."""
    result_topic = f"result/{probe}/".encode()
    frame_topic = f"frame/{probe}/".encode()
    result_wanted = outlet.wanted(result_topic)
    frame_wanted = outlet.wanted(frame_topic)
    if result.map is None or not (result_wanted or frame_wanted):
        return
    header, arrays = readout.result_message(case, probe, queued, result)
    parts = [*encode(header), *arrays]
    if result_wanted:
        outlet.publish(result_topic, parts)
    if frame_wanted and result.grey is not None:
        outlet.publish(frame_topic, [*parts, array_bytes(result.grey)])


def publish_raw(outlet: Outlet, case: Case, probe: str, queued: Queued) -> None:
    """Publishes a frame or a pose that has just arrived."""
    topic = f"raw/{probe}/".encode()
    message = queued.message
    if not outlet.wanted(topic):
        return
    if isinstance(message, protocol.PoseHeader):
        outlet.publish(topic, encode(protocol.RawHeader(probe, case.info.id, message)))
    elif isinstance(message, protocol.FrameHeader) and len(queued.data):
        outlet.publish(topic, [*encode(protocol.RawHeader(probe, case.info.id, message)), queued.data])


class ToolPublisher:
    """Publishes the tools of one case's probes."""

    def __init__(self, outlet: Outlet, case: Case) -> None:
        self._outlet = outlet
        self._case = case
        self._published: dict[str, float] = {}  # By each probe that has had a tool, the arrival of the last pose.
        self._has_failed = False

    def publish(self, now: float, only_news: bool) -> None:
        """Publishes each probe's tools, which time alone can make stale.

        only_news: leave out the probes that have had no pose since the last time.
        """
        for name, probe in self._case.roster.probes.items():
            heard_at = probe.tracker.heard_at
            topic = f"navigation/{name}/".encode()
            if (only_news and heard_at == self._published.get(name, -math.inf)) or not self._outlet.wanted(topic):
                continue
            if name not in self._published and not probe.tracker.tools():
                continue
            self._published[name] = heard_at
            try:
                self._outlet.publish(topic, encode(readout.navigation_message(self._case, probe, now)))
            except Exception:  # A fault of ours must not stop the frames. Silence withdraws the guidance.
                if not self._has_failed:
                    log.exception("The tools of %s could not be published.", name)
                self._has_failed = True
