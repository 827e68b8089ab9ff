"""A case's probes and senders, and who may feed which.

An operator may feed any probe, and takes it over. Anyone else may feed only the probes that they made, and has
limits of their own, so that they can neither disturb another's probe nor crowd it out.
"""

import logging
from collections.abc import Callable, Mapping

import numpy as np

from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.sessions import Session
from sonostream.stream.storage.state import Recalibration

OPERATOR = "operator"
"""The owner of what the server's own account, or any operator's key, has made."""
MAX_PROBES = 16
_MAX_SESSIONS = 256
_ACTIVE_S = 5.0

log = logging.getLogger("sonostream")

StartProbe = Callable[[protocol.Hello, str, Config, float], object]
"""Makes the probe of a hello, or replaces an empty one. It is also given the owner, the configuration and the time."""


class Roster:
    """Who is in a case.

    configs: by probe, for senders that send no configuration. The one under "" serves every other probe.
    """

    def __init__(self, configs: Mapping[str, Config], start_probe: StartProbe) -> None:
        self.probes: dict[str, ProbeQueue] = {}
        self.sessions: dict[str, Session] = {}
        self.reserved: dict[str, str] = {}
        """The owners of probes that are expected, by name."""
        self.recalibrations: dict[str, Recalibration] = {}
        """By probe. Its senders need not know of one."""
        self._configs = configs
        self._start_probe = start_probe

    def admit(self, hello: protocol.Hello, owner: str, route: bytes, now: float) -> Session:
        """The sender's session, which is made if it is new. Raises SonostreamError if it may not join."""
        session = self.sessions.get(hello.sender)
        if session and session.owner not in ("", owner):
            raise SonostreamError(f"The name {hello.sender} belongs to another sender.")
        if session is None or session.probe != hello.probe:
            self._prepare_probe(hello, owner, now)
            self._make_room_for_session(owner)
            session = self.sessions[hello.sender] = Session(hello.sender, hello.probe, owner)
            log.info("A %s sender joined probe %s.", hello.source, hello.probe)
        session.owner = owner
        session.route = route
        session.heard_at = now
        session.has_left = False
        session.keeps = hello.keeps
        session.received_seq = max(session.received_seq, hello.next_seq - 1)
        return session

    def find(self, name: str | None) -> ProbeQueue:
        """The named probe, or else the only one with frames. Another's probe never makes an operator's ambiguous."""
        if not self.probes:
            raise SonostreamError("No probe has sent anything to this server yet.")
        choice = f"Choose one with --probe: {', '.join(self.probes)}."
        if name is not None:
            if name not in self.probes:
                raise SonostreamError(f"There is no probe {name}. {choice}")
            return self.probes[name]
        operators = [probe for probe in self.probes.values() if probe.owner == OPERATOR and probe.used]
        probes = operators or list(self.probes.values())
        compounding = [probe for probe in probes if probe.pipeline.compounded]
        receiving = [probe for probe in probes if probe.counts().received]
        candidates = compounding or receiving or probes
        foremost = max(candidates, key=lambda probe: (probe.owner == OPERATOR, probe.pipeline.compounded))
        matches = [probe for probe in candidates if probe.owner == foremost.owner]
        if len(matches) > 1:
            raise SonostreamError(f"Several probes have frames. {choice}")
        return matches[0]

    def note_calibration(self, probe: ProbeQueue, config: Config) -> None:
        """Gives a probe's tools, and its later senders, a new configuration."""
        earlier = self.recalibrations.get(probe.name)
        self.recalibrations[probe.name] = Recalibration(sent=earlier.sent if earlier else probe.config, current=config)
        probe.configure_tools(config)

    def add(self, probe: ProbeQueue) -> None:
        """Adds a probe, or replaces one. A calibration that it does not have is forgotten."""
        self.probes[probe.name] = probe
        if probe.name in self.recalibrations and differing(probe.config, self.recalibrations[probe.name].current):
            del self.recalibrations[probe.name]

    def newer_tip_at(self, probe: ProbeQueue, tip: str) -> str | None:
        """Another probe at which a tool has been calibrated again, while this one has the calibration from before."""
        own = probe.config.transforms.get(tip)
        for name, recalibration in self.recalibrations.items():
            before = recalibration.sent.transforms.get(tip)
            after = recalibration.current.transforms.get(tip)
            if name == probe.name or not (own and before and after):
                continue
            if np.allclose(own, before) and not np.allclose(own, after):
                return name
        return None

    def owners_of_live_probes(self) -> dict[str, str]:
        """Who owns each live probe that still has a sender, and so will join the next case."""
        fed = {session.probe for session in self.sessions.values() if not session.has_left}
        return {name: probe.owner for name, probe in self.probes.items() if probe.origin == "live" and name in fed}

    def _prepare_probe(self, hello: protocol.Hello, owner: str, now: float) -> None:
        config = self._config_for(hello)
        probe = self.probes.get(hello.probe)
        if probe is None:
            if owner != OPERATOR and self.reserved.get(hello.probe, owner) != owner:
                raise SonostreamError(f"Probe {hello.probe} belongs to another sender. Choose another name.")
            self._make_room_for_probe(owner)
        elif owner == OPERATOR and probe.owner not in ("", OPERATOR) and not probe.used and probe.is_idle:
            self._dismiss_senders(probe)  # Nobody reserves a name by saying hello.
        elif owner != OPERATOR and probe.owner not in ("", owner):
            raise SonostreamError(f"Probe {probe.name} belongs to another sender. Choose another name.")
        elif not _clash(probe, hello, config):
            if probe.owner not in ("", owner):  # An operator takes it over.
                self._dismiss_senders(probe)
            probe.owner = owner
            return
        else:
            self._refuse_unless_idle(probe, _clash(probe, hello, config), now)
            self._dismiss_senders(probe)
        self._start_probe(hello, owner, config, now)

    def _config_for(self, hello: protocol.Hello) -> Config:
        own = self._configs.get(hello.probe) or self._configs.get("") or Config()
        recalibration = self.recalibrations.get(hello.probe)
        if hello.config is None:
            return recalibration.current if recalibration else own
        config = parse_config(hello.config)
        if recalibration and not (differing(config, recalibration.sent) and differing(config, recalibration.current)):
            return recalibration.current
        clashes = [name for name in differing(config, own) if name in config.transforms and name in own.transforms]
        if clashes:
            names = ", ".join(clashes)
            raise SonostreamError(f"The sender's calibration conflicts with the server's: {names} differs.")
        return config

    def _refuse_unless_idle(self, probe: ProbeQueue, clash: str, now: float) -> None:
        is_fed = any(now - session.heard_at < _ACTIVE_S for session in self._senders_of(probe))
        if probe.is_idle and not (probe.pipeline.compounded or is_fed):
            return
        advice = "Name another with --probe, or clear it with `sonostream reset`."
        raise SonostreamError(f"Probe {probe.name} {clash}. {advice}")

    def _make_room_for_probe(self, owner: str) -> None:
        own = [probe for probe in self.probes.values() if probe.owner == owner]
        if len(own) < MAX_PROBES:
            return
        unused = [probe for probe in own if not probe.used and probe.is_idle]
        if not unused:
            raise SonostreamError(f"The server already has its limit of {MAX_PROBES} probes.")
        self._dismiss_senders(unused[0])
        del self.probes[unused[0].name]

    def _make_room_for_session(self, owner: str) -> None:
        own = [session for session in self.sessions.values() if session.owner == owner]
        if len(own) >= _MAX_SESSIONS:
            del self.sessions[min(own, key=lambda session: session.heard_at).sender]

    def _senders_of(self, probe: ProbeQueue) -> list[Session]:
        return [session for session in self.sessions.values() if session.probe == probe.name]

    def _dismiss_senders(self, probe: ProbeQueue) -> None:
        for session in self._senders_of(probe):
            del self.sessions[session.sender]


def _clash(probe: ProbeQueue, hello: protocol.Hello, config: Config) -> str:
    """Why a sender's frames cannot share a probe's volume, or "" if they can."""
    if probe.origin != hello.source:
        return f"holds {probe.origin} frames, and live and replayed frames never mix"
    if names := differing(config, probe.config):
        return f"has another calibration or configuration ({', '.join(names)} differs or is missing)"
    if probe.doubt != hello.doubt:
        return "holds other frames, and those of a recording whose landmark check failed never mix with others"
    return ""


def differing(one: Config, other: Config) -> list[str]:
    """The transforms and the settings in which two configurations differ."""
    names = []
    for name in one.transforms | other.transforms:
        first = one.transforms.get(name, np.inf)
        second = other.transforms.get(name, np.inf)
        if not np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True):
            names.append(name)
    for key in Config.__struct_fields__:
        if key != "transforms" and getattr(one, key) != getattr(other, key):
            names.append(key)
    return names
