"""Who may feed which probe."""

import logging
from collections.abc import Mapping

import numpy as np

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Configure
from sonostream.engine.pipeline import Pipeline
from sonostream.stream import protocol
from sonostream.stream.server.probe import ProbeState
from sonostream.stream.server.sessions import Entry, Session

MAX_PROBES = 16
_MAX_SESSIONS = 256
_ACTIVE_S = 5.0

log = logging.getLogger("sonostream")


class Roster:
    """configs: for senders that bring none, by probe. The one under None serves every other probe."""

    def __init__(self, configs: Mapping[str | None, Config], model: BoneModel) -> None:
        self.probes: dict[str, ProbeState] = {}
        self.sessions: dict[str, Session] = {}
        self._configs, self._model = configs, model

    def admit(self, hello: protocol.Hello, route: bytes, now: float) -> Session:
        session = self.sessions.get(hello.sender)
        if session is None or session.probe != hello.probe:
            self._prepare(hello, now)
            if len(self.sessions) >= _MAX_SESSIONS:
                del self.sessions[min(self.sessions.values(), key=lambda other: other.heard_at).sender]
            session = self.sessions[hello.sender] = Session(hello.sender, hello.probe, route, now)
            log.info("A %s sender joined probe %s.", hello.source, hello.probe)
        session.route, session.heard_at = route, now
        session.received_seq = max(session.received_seq, hello.next_seq - 1)
        return session

    def new_probe(self, name: str, source: protocol.Source, config: Config, now: float) -> ProbeState:
        return ProbeState(name, source, Pipeline(config, self._model), now)

    def find(self, name: str | None) -> ProbeState:
        """The named probe, or else the only one with frames."""
        probes = list(self.probes.values())
        if name is None:
            matches = (
                [p for p in probes if p.pipeline.compounded] or [p for p in probes if p.counts().received] or probes
            )
        else:
            matches = [probe for probe in probes if probe.name == name]
        if len(matches) == 1:
            return matches[0]
        if not probes:
            raise SonostreamError("No probe has sent anything to this server yet.")
        problem = "Several probes have frames" if name is None else f"There is no probe {name}"
        raise SonostreamError(f"{problem}. Choose one with --probe: {', '.join(self.probes)}.")

    def _prepare(self, hello: protocol.Hello, now: float) -> None:
        own = self._configs.get(hello.probe) or self._configs.get(None) or Config()
        config = own if hello.config is None else parse_config(hello.config)
        if clashes := [
            name for name in _differing(config, own) if name in config.transforms and name in own.transforms
        ]:
            raise SonostreamError(
                f"The sender's calibration conflicts with the server's: {', '.join(clashes)} differs."
            )
        probe = self.probes.get(hello.probe)
        if probe is None:
            if len(self.probes) >= MAX_PROBES:
                raise SonostreamError(f"The server already has its limit of {MAX_PROBES} probes.")
            self.probes[hello.probe] = self.new_probe(hello.probe, hello.source, config, now)
            self.probes[hello.probe].add(Entry(Configure(config), now))
            return
        differing = _differing(config, probe.config)
        if probe.source == hello.source and not differing:
            return
        senders = [session for session in self.sessions.values() if session.probe == probe.name]
        if probe.pipeline.compounded or probe.queue or any(now - s.heard_at < _ACTIVE_S for s in senders):
            clash = f"has another calibration or configuration ({', '.join(differing)} differs or is missing)"
            if probe.source != hello.source:
                clash = f"holds {probe.source} frames, and live and replayed frames never mix"
            raise SonostreamError(
                f"Probe {probe.name} {clash}. Name another with --probe, or clear it with `sonostream reset`."
            )
        for session in senders:
            del self.sessions[session.sender]
        probe.source, probe.config = hello.source, config
        probe.add(Entry(Configure(config), now))


def _differing(a: Config, b: Config) -> list[str]:
    names = [
        name
        for name in a.transforms | b.transforms
        if not np.allclose(a.transforms.get(name, np.inf), b.transforms.get(name, np.inf), 1e-5, 1e-7, equal_nan=True)
    ]
    return names + [
        key for key in Config.__struct_fields__ if key != "transforms" and getattr(a, key) != getattr(b, key)
    ]
