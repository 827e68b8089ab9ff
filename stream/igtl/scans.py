"""Makes 3-D scans from one connection's images and poses, by the same rules as frames."""

from collections.abc import Sequence

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.events import Frame, Pose, Scan
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.engine.volume.dense import Volume
from sonostream.stream.igtl.assembler import ArrivedImage, Assembler


class ScanAssembler:
    """An assembler of its own for 3-D images, whose voxels pass through it in the place of a frame's pixels.

    Any 3-D image has a matrix, if only for its voxel size. That is taken for a pose only if the name says so,
    as PLUS's `Image_Reference` does, or if it is turned off the axes or has been seen to move.
    """

    def __init__(self, graph: TransformGraph) -> None:
        self._assembler = Assembler(graph)
        self._matrix: Matrix | None = None
        self._moves = False

    def add_pose(self, pose: Pose) -> list[Scan | Pose]:
        """Any scan that this pose completes. The pose itself is sent on with the frames'."""
        events = self._assembler.add_pose(pose)
        return self._as_scans([event for event in events if isinstance(event, Frame)])

    def add_picture(self, picture: ArrivedImage) -> list[Scan | Pose]:
        events = self.release()
        matrix = picture.plane.matrix
        if self._matrix is not None and not np.array_equal(self._matrix, matrix):
            self._moves |= np.allclose(_voxel_mm(self._matrix), _voxel_mm(matrix), rtol=1e-3)
        self._matrix = matrix
        is_turned = np.count_nonzero(np.abs(matrix[:3, :3]) > 1e-6) > 3
        if not ("_" in picture.name or is_turned or self._moves):
            picture = picture._replace(plane=picture.plane._replace(matrix=np.eye(4)))
        return events + self._as_scans(self._assembler.add_picture(picture))

    def release(self) -> list[Scan | Pose]:
        """Stops waiting for the transforms of a scan that is held."""
        return self._as_scans(self._assembler.release())

    def _as_scans(self, events: Sequence[Frame | Pose]) -> list[Scan | Pose]:
        scans: list[Scan | Pose] = []
        for event in events:
            if isinstance(event, Pose):
                scans.append(event)
                continue
            assert self._matrix is not None
            volume = Volume(event.pixels, self._matrix)
            scans.append(Scan(volume, event.transforms, event.time_s, event.statuses, event.image_valid))
        return scans


def _voxel_mm(matrix: Matrix) -> Matrix:
    return np.asarray(np.linalg.norm(matrix[:3, :3], axis=0))
