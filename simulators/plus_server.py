"""Stands in for PlusServer 2.9: plays frames to OpenIGTLink clients, with the same order, names and metadata."""

import threading
import time
from dataclasses import replace

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame, Pose, Scan
from sonostream.engine.scans.placement import scan_placement
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import NAME_BYTES, Packet
from sonostream.stream.igtl.listener import Listener

_KEEP_ALIVE_S = 0.25
_GREETING_S = 0.3


class PlusServer:
    """With a configuration, images carry their pose, as `Image_Reference`. Without, they are `Image_Image`.

    Like the real one, it sends an image even when its pose is invalid, then the valid transforms, all under one
    timestamp. It sends metadata only to a client that has spoken version 2, waits for its slowest client, and sends
    a STATUS whenever it has had nothing else to send.

    valid_only: PLUS's `SendValidTransformsOnly`. If it is false, an invalid transform is sent as the identity.
    """

    def __init__(self, address: tuple[str, int], config: Config | None, valid_only: bool = True) -> None:
        self._listener = Listener(address)
        self.port = self._listener.port
        self._graph = TransformGraph(config) if config else None
        self._valid_only = valid_only
        self._untimed = 0
        self._sent_at = time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def wait_for_client(self) -> None:
        while not self._listener.accept(0.2):
            pass
        time.sleep(_GREETING_S)  # It may be about to ask for metadata.

    def send(self, event: Frame | Scan | Pose) -> None:
        """Send an event to every client, and wait until they have all taken it."""
        self._listener.accept()
        packets = self.packets(event)
        for client in self._listener.clients:
            for packet in packets:
                client.offer(packet)
            client.drain()
        self._sent_at = time.monotonic()

    def packets(self, event: Frame | Scan | Pose) -> list[Packet]:
        """The messages for one event, with the metadata that a version-2 client gets."""
        if not event.time_s:  # On the wire zero means unset, and the real one always sets it.
            self._untimed += 1
            event = replace(event, time_s=1e-4 * self._untimed)
        packets = [self._image(event)] if isinstance(event, Frame | Scan) else []
        for name, matrix in event.transforms.items():
            status = event.statuses.get(name, "OK")
            if status == "OK" or not self._valid_only:
                packets.append(_transform(name, matrix, status, event.time_s))
        return packets

    def close(self) -> None:
        self._closed.set()
        self._listener.close()

    def _image(self, frame: Frame | Scan) -> Packet:
        name = "Image_Image"
        matrix = np.eye(4)
        if isinstance(frame, Scan) and not frame.transforms:
            matrix = frame.volume.voxel_to_reference
        elif self._graph and frame.transforms:
            name = f"Image_{self._graph.config.reference_frame}"
            try:
                if isinstance(frame, Scan):
                    matrix = scan_placement(frame, self._graph.at(replace(frame, statuses={})))
                else:
                    matrix = self._graph.image_to_reference(frame.transforms, statuses={})
            except UnusableFrameError:
                matrix = np.eye(4)
        fields = {"Timestamp": repr(float(frame.time_s))}
        for tool, pose in frame.transforms.items():
            fields[f"{tool}Transform"] = " ".join(f"{number:.9g}" for number in np.ravel(pose).tolist())
            fields[f"{tool}TransformStatus"] = frame.statuses.get(tool, "OK")
        if not frame.image_valid:
            fields["ImageStatus"] = "INVALID"
        voxels = frame.volume.voxels if isinstance(frame, Scan) else frame.pixels[None]
        return Packet("IMAGE", name, contents.write_image(voxels, matrix), frame.time_s, fields)

    def _keep_alive(self) -> None:
        while not self._closed.wait(_KEEP_ALIVE_S):
            if time.monotonic() - self._sent_at >= _KEEP_ALIVE_S:
                for client in self._listener.clients:
                    client.offer(Packet("STATUS", "", contents.write_status()))


def _transform(name: str, matrix: Matrix, status: str, time_s: float) -> Packet:
    valid = status == "OK"
    metadata = {"TransformStatus": status, "TransformValid": "1" if valid else "0"}
    if len(name.encode()) > NAME_BYTES:
        metadata["IGTL_DEVICE_NAME"] = name
    return Packet("TRANSFORM", name, contents.write_transform(matrix if valid else np.eye(4)), time_s, metadata)
