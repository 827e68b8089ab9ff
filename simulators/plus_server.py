"""Stands in for PlusServer: plays frames to OpenIGTLink clients, with the same names and metadata."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet
from sonostream.stream.igtl.listener import Listener


class PlusServer:
    """With a configuration, images carry their pose, as `Image_Reference`. Without, they are `Image_Image`.

    Like the real one, it sends an image whose pose is invalid, and waits for its slowest client.
    """

    def __init__(self, address: tuple[str, int], config: Config | None) -> None:
        self._listener, self._config = Listener(address), config
        self._graph = TransformGraph(config) if config else None
        self.port, self._untimed = self._listener.port, 0

    def wait_for_client(self) -> None:
        while not self._listener.accept(0.2):
            pass
        time.sleep(0.3)  # It may be about to ask for metadata.

    def send(self, event: Frame | Pose) -> None:
        self._listener.accept()
        if not event.time_s:  # On the wire zero means unset, and the real one always sets it.
            self._untimed += 1
            event = replace(event, time_s=1e-4 * self._untimed)
        packets, fields = [], {}
        for name, matrix in event.transforms.items():
            status = fields[f"{name}TransformStatus"] = event.statuses.get(name, "OK")
            metadata = {
                "IGTL_DEVICE_NAME": name,
                "TransformStatus": status,
                "TransformValid": str(status == "OK").lower(),
            }
            packets.append(Packet("TRANSFORM", name, contents.write_transform(matrix), event.time_s, metadata))
        if isinstance(event, Frame):
            packets.append(
                replace(self._image(event), metadata=fields | {"ImageStatus": "OK" if event.image_valid else "INVALID"})
            )
        for client in self._listener.clients:
            for packet in packets:
                if client.version > 1 or packet.metadata.get("TransformStatus", "OK") == "OK":
                    client.offer(packet)
            client.drain()

    def close(self) -> None:
        self._listener.close()

    def _image(self, frame: Frame) -> Packet:
        name, matrix = "Image_Image", np.eye(4)
        if self._config and self._graph and frame.transforms:
            name = f"Image_{self._config.reference_frame}"
            with suppress(UnusableFrameError):
                matrix = self._graph.image_to_reference(frame.transforms, {})
        return Packet("IMAGE", name, contents.write_image(frame.pixels[None], matrix), frame.time_s)
