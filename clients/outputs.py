"""The files made from a volume, the same way whether it is live or offline."""

from collections.abc import Callable
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.dense import Channel, Volume
from sonostream.stream.formats.files.outputs import check_output, keep_inputs
from sonostream.stream.formats.geometry import meshes
from sonostream.stream.formats.volumes import images as volumes


class Outputs:
    """Checks the names when it is made, so that a wrong one costs no work."""

    def __init__(
        self,
        volume: Path,
        channel: Channel,
        surface: Path | None = None,
        points: Path | None = None,
        inputs: tuple[Path | None, ...] = (),
    ) -> None:
        self._volume, self._channel, self._surface, self._points = volume, channel, surface, points
        if surface and surface == points:
            raise SonostreamError("Give --surface and --points different names.")
        for path, suffixes in ((volume, volumes.SUFFIXES), (surface, meshes.OUTPUT_SUFFIXES), (points, [".ply"])):
            if path:
                keep_inputs(path, *inputs)
                check_output(path, suffixes)

    def write(self, snapshot: Callable[[Channel], Volume]) -> str:
        """Returns a line that names the files."""
        volume = snapshot(self._channel)
        volumes.write_volume(self._volume, volume)
        if self._surface or self._points:
            from sonostream.engine.volume.ridge import ridge_surface

            try:
                mesh = ridge_surface(volume if self._channel == "bone" else snapshot("bone"))
            except SonostreamError as error:
                raise SonostreamError(f"Saved {self._volume}, but no surface. {error}") from error
            if self._surface:
                meshes.write_mesh(self._surface, mesh)
            if self._points:
                meshes.write_mesh(self._points, Mesh(mesh.vertices))
        return "Saved " + ", ".join(str(path) for path in (self._volume, self._surface, self._points) if path)
