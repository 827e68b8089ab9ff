"""The case's CTs as the monitor holds them: each bone's surface, the CT's picture, and where they now lie."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sonostream.clients.monitor.sections import CuttableSurface
from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.volume.dense import Volume
from sonostream.stream import protocol, results
from sonostream.stream.control import Control
from sonostream.stream.status import LiveRegistration

_MOST_POINTS = 150_000
_POINT_GAP_MM = 1.5
_TRANSFER_PATIENCE_S = 30.0


class BoneSurface(CuttableSurface):
    """One bone of a CT. points_mm: (n, 3), few enough to draw."""

    def __init__(self, rows: Array) -> None:
        from scipy.spatial import KDTree

        super().__init__(rows)
        few = thinned(rows)
        self.points_mm = few[:, :3]
        self._few_normals = few[:, 3:]
        self._tree = KDTree(self.points_mm, balanced_tree=False, compact_nodes=False)

    def distances_mm(self, points_mm: Array) -> Array:
        """Each of the (n, 3) points' distance: along the normal, or from the edge where the surface has ended."""
        straight_mm, nearest = self._tree.query(points_mm)
        along_normal_mm = np.abs(np.sum((points_mm - self.points_mm[nearest]) * self._few_normals[nearest], axis=1))
        return np.asarray(np.maximum(along_normal_mm, straight_mm - _POINT_GAP_MM))


class PlacedBone(NamedTuple):
    """A bone that has a registration, trusted or not.

    ct: the id of its CT, which other bones may share.
    probe: the one whose volume it is registered to.
    picture: the CT's greys. Only a CT with a picture is known to lie along the patient's axes.
    """

    name: str
    ct: str
    probe: str | None
    surface: BoneSurface
    picture: Volume | None
    ct_to_reference: Matrix
    trusted: bool


class BoneStore:
    """Fetches each CT once, and lets go of it when the server does."""

    def __init__(self) -> None:
        self._surfaces: dict[str, dict[str, BoneSurface]] = {}
        self._pictures: dict[str, Volume] = {}

    def placed(self, control: Control, registrations: Iterable[LiveRegistration]) -> dict[str, PlacedBone]:
        """The bones that have a result, by name."""
        registrations = list(registrations)
        self._surfaces = {live.ct: self._surfaces[live.ct] for live in registrations if live.ct in self._surfaces}
        self._pictures = {
            live.image: self._pictures[live.image] for live in registrations if live.image in self._pictures
        }
        bones = {}
        for live in registrations:
            if live.result is None:
                continue
            if live.ct not in self._surfaces:
                self._surfaces[live.ct] = _fetch_surfaces(control, live)
            if live.image and live.image not in self._pictures:
                self._pictures[live.image] = control.ct_image(live.bone)
            if live.bone not in self._surfaces[live.ct]:  # The CT was replaced meanwhile.
                continue
            bones[live.bone] = PlacedBone(
                name=live.bone,
                ct=live.ct,
                probe=live.probe,
                surface=self._surfaces[live.ct][live.bone],
                picture=self._pictures.get(live.image),
                ct_to_reference=np.array(live.result.ct_to_reference),
                trusted=live.result.trusted,
            )
        return bones


def thinned(points: Array) -> Array:
    """A copy of evenly chosen rows, no more than can be drawn quickly."""
    return points[:: len(points) // _MOST_POINTS + 1].copy()


def _fetch_surfaces(control: Control, live: LiveRegistration) -> dict[str, BoneSurface]:
    """The surface of each bone of this registration's CT that has a pose of its own."""
    header, parts = control.request(protocol.GetCt(live.bone), protocol.CtHeader, patience_s=_TRANSFER_PATIENCE_S)
    if header.ct != live.ct:
        return {}
    rows = results.surface_from_wire(parts[0])
    names = [run.name for run in header.plan.bones] if header.plan.each_bone else [live.bone]
    return {name: BoneSurface(rows[header.plan.rows_of(name, len(rows))]) for name in names}
