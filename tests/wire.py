"""Raw protocol messages, and a hub without sockets to say them to."""

import time
from collections import deque

import msgpack

from sonostream.engine.state import pack_state
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.server.access import Access
from sonostream.stream.server.hub import IDLE_S, Hub
from sonostream.stream.server.settings import Settings

from scenes import SCALE, plate_image

TOKEN = "the token"
HELLO = {"v": 1, "type": "hello", "sender": "s", "probe": "p", "source": "live"}


def frame_message(seq, z_mm=None, **changes):
    """A plate, a little further on in each frame."""
    pose = rigid((0, 0, 0), (0, 0, seq / 10 if z_mm is None else z_mm)) @ SCALE
    transforms = {"ImageToReference": pose.ravel().tolist()}
    header = {"v": 1, "type": "frame", "sender": "s", "seq": seq, "shape": [200, 160], "transforms": transforms}
    return [msgpack.packb(header | changes), plate_image(seed=seq).tobytes()]


class Outlet:
    """Keeps what a hub sends. replies: their headers. sent, published: whole messages, with their route or topic."""

    port = 1
    publish_port = 2

    def __init__(self, subscribed=False):
        self.replies = []
        self.sent = []
        self.published = []
        self._subscribed = subscribed

    def reply(self, route, parts):
        self.replies.append(msgpack.unpackb(parts[0]))
        self.sent.append((route, parts))

    def has_room(self, route):
        return True

    def wanted(self, topic):
        return self._subscribed

    def publish(self, topic, parts):
        self.published.append((topic, parts))


class ScriptedWorker:
    """A worker whose reports the test makes."""

    def __init__(self):
        self.orders = []
        self.problem = "It has not started."
        self._reports = deque()

    def start(self):
        self.problem = ""
        self._reports.clear()

    def stop(self):
        self.problem = self.problem or "It was stopped."

    def failure(self):
        return self.problem

    def send(self, order):
        self.orders.append(order)

    def report(self):
        return self._reports.popleft() if self._reports else None

    def tell(self, report):
        self._reports.append(pack_state(report))


class Wire:
    """A hub on a clock that the test sets. workers: the current case's, by name."""

    def __init__(self, model, folder, hello=True, subscribed=False, **settings):
        self.outlet = Outlet(subscribed)
        self.replies = self.outlet.replies
        self.workers = {}
        self._last_id = 0
        self.hub = Hub(self.outlet, Access(token=TOKEN), self._new_worker, model, Settings(folder, **settings), 0.0)
        if hello:
            self.say([msgpack.packb(HELLO)])

    def say(self, parts, now=0.0, route=b"route"):
        """Returns the last reply so far."""
        self.hub.receive(route, parts, now)
        return self.replies[-1] if self.replies else None

    def ask(self, kind, *parts, now=0.0, **fields):
        """Makes a request as the server's own account, and waits for its reply."""
        self._last_id += 1
        header = {"v": 1, "type": kind, "id": self._last_id, "token": TOKEN, **fields}
        first = len(self.replies)
        self.hub.receive(b"control", [msgpack.packb(header), *parts], now)
        while True:
            for reply, (_, sent) in zip(self.replies[first:], self.outlet.sent[first:], strict=True):
                if reply["id"] == self._last_id:
                    return reply | {"parts": sent[1:]}
            time.sleep(min(self.hub.step(now), 0.001))

    def settle(self, now=0.0):
        """Works until only frames that wait for poses are left. Returns the probe's counts."""
        for _ in range(2):
            while (wait_s := self.hub.step(now)) < IDLE_S and (wait_s == 0 or not self._frames_wait()):
                time.sleep(min(wait_s, 0.001))
        return self.hub.status(now).probes.get("p")

    def close(self, now=0.0):
        return self.hub.close(lambda: now)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close(now=1e6)

    def _frames_wait(self):
        return any(probe.queue for probe in self.hub.case.roster.probes.values())

    def _new_worker(self, module, setup):
        self.workers[module] = ScriptedWorker()
        return self.workers[module]
