"""OpenIGTLink messages of known content, and what a feed of them comes to."""

import contextlib
import socket
import struct
import threading
from dataclasses import replace

import numpy as np

from sonostream import Config, Frame, Pose
from sonostream.engine.screening import Screening
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet, Unpacker, pack
from sonostream.stream.igtl.translator import Translator

from scenes import SCALE, plate_image

POSE = rigid((0, 0, 90), (10, 20, 30))
CALIBRATED = Config({"ImageToProbe": SCALE.tolist()})


def image_packet(name="Image_Reference", matrix=POSE @ SCALE, seed=0, **fields):
    return Packet("IMAGE", name, contents.write_image(plate_image(seed=seed)[None], matrix), **fields)


def transform_packet(name, matrix, time_s, **fields):
    return Packet("TRANSFORM", name, contents.write_transform(matrix), time_s, **fields)


def frame_fields(transforms, statuses=None):
    fields = {}
    for name, matrix in transforms.items():
        fields[f"{name}Transform"] = " ".join(f"{number:.9g}" for number in matrix.ravel())
        fields[f"{name}TransformStatus"] = (statuses or {}).get(name, "OK")
    return fields


def tracked_frame(fields, matrix=None, image_type=1):
    elements = "".join(f'<FrameField Name="{name}" Value="{value}"/>' for name, value in fields.items())
    xml = f"<TrackedFrame>{elements}</TrackedFrame>".encode()
    header = struct.pack(">6HIIH", 3, 1, image_type, 160, 200, 1, 32000, len(xml), 5)
    embedded = (np.eye(4) if matrix is None else matrix).astype("<f4").tobytes()
    return Packet("TRACKEDFRAME", "", header + embedded + xml + plate_image().tobytes())


def on_the_wire(packets, version=2):
    return b"".join(pack(replace(packet, version=version)) for packet in packets)


def translated(data, config=None, translator=None):
    translator = translator or Translator(config or Config())
    events = [event for packet in Unpacker().feed(data) for event in translator.translate(packet, 7.0)]
    return [*events, *translator.release()]


def judged(events, config=None):
    """Each frame's `image_to_reference`, or its problem. As in the server, a frame waits for the poses after it."""
    screening = Screening(config or Config())
    queue = list(events)
    found = []
    while queue:
        event = queue[0]
        if isinstance(event, Frame) and screening.poses.is_behind(event):
            event = next((other for other in queue[:12] if isinstance(other, Pose)), event)
        del queue[next(index for index, other in enumerate(queue) if other is event)]
        if isinstance(event, Pose):
            screening.poses.add(event)
        elif isinstance(event, Frame):
            located, problem, _ = screening.screen(event)
            screening.count(problem)
            found.append(problem or located.pose)
    return found


def error_mm(found, expected, shape=(200, 160)):
    """The furthest that two poses put three corners of an image apart."""
    rows, columns = shape
    corners = np.array([[0, 0, 0, 1], [columns - 1, 0, 0, 1], [0, rows - 1, 0, 1]]).T
    return np.linalg.norm((found - np.asarray(expected)) @ corners, axis=0).max()


@contextlib.contextmanager
def scanner(*connections):
    """Serves each of these byte strings on one connection, and keeps the last open. Yields the port and the input."""
    heard = bytearray()

    def serve():
        with contextlib.suppress(OSError):
            for index, data in enumerate(connections):
                with listening.accept()[0] as link:
                    heard.extend(link.recv(1 << 16))
                    link.sendall(data)
                    if index < len(connections) - 1:
                        link.shutdown(socket.SHUT_WR)
                    while chunk := link.recv(1 << 16):
                        heard.extend(chunk)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=serve, daemon=True).start()
        yield listening.getsockname()[1], heard
