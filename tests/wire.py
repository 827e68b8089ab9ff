"""Raw protocol messages, and a hub to say them to."""

import msgpack

from sonostream.stream.server.hub import Hub
from sonostream.stream.server.settings import Settings

from scenes import SCALE, plate_image

HELLO = {"v": 1, "type": "hello", "sender": "s", "probe": "p", "source": "live"}


def frame_message(seq, **changes):
    transforms = {"ImageToReference": SCALE.ravel().tolist()}
    header = {"v": 1, "type": "frame", "sender": "s", "seq": seq, "shape": [200, 160], "transforms": transforms}
    return [msgpack.packb(header | changes), plate_image(seed=seq).tobytes()]


class Outlet:
    endpoint, publish_port = None, 0

    def __init__(self):
        self.replies = []

    def reply(self, route, parts):
        self.replies.append(msgpack.unpackb(parts[0]))

    def publish(self, topic, parts):
        raise AssertionError("Nobody has subscribed.")

    def wanted(self, topic):
        return False


class Wire:
    """A hub with no sockets, on a clock that the test sets."""

    def __init__(self, model, settings=None):
        outlet = Outlet()
        self.replies, self.hub = outlet.replies, Hub(outlet, model, settings or Settings(), 0.0)
        self.say([msgpack.packb(HELLO)])

    def say(self, parts, now=0.0):
        self.hub.receive(b"route", parts, now)
        return self.replies[-1]

    def settle(self, now=0.0):
        while not self.hub.step(now):
            pass
        return self.hub.status(now).probes["p"]
