"""Groups of bones that move against each other. In each, +y points into the body and z runs along the sweep."""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array, Matrix, affine, transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.poses import moves_about, translation
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.shapes import vertebrae

LEVEL_MM = 33.0
HIP_CENTRES = {"left femur": np.array([-85.0, 45, -60]), "right femur": np.array([85.0, 45, -60])}
_VOXEL_MM = 2.0


def spine(seed: int, levels: int = 5) -> dict[str, Mesh]:
    """Vertebrae that are much alike, named L1 and on."""
    bones = {}
    for level in range(levels):
        height_mm = (level - (levels - 1) / 2) * LEVEL_MM
        vertebra = vertebrae(100 * seed + level, levels=1)
        bones[f"L{level + 1}"] = vertebra.moved(translation(np.array([0, 0, height_mm])))
    return bones


def hips(seed: int, whole_femurs: bool = False) -> dict[str, Mesh]:
    """A pelvis and both femurs, or their upper halves. Their heads lie at `HIP_CENTRES`."""
    rng = np.random.default_rng(seed)
    pelvis = []
    bones = {}
    for name, head in HIP_CENTRES.items():
        side = np.array([np.sign(head[0]), 1, 1, 1])

        def chain(*balls: tuple[float, float, float, float], side: Array = side) -> Array:
            return _chain(np.array(balls) * side + rng.uniform(-1, 1, (len(balls), 4)) * [3, 3, 3, 1])

        crest = chain((112, 12, 10, 8), (128, 40, 45, 8), (105, 80, 68, 8), (45, 110, 50, 9))
        pelvis += [_chain(np.array([ball, side * (78, 55, -20, 13)])) for ball in crest[::5]]
        pelvis.append(chain((78, 50, -25, 16), (55, 25, -52, 11), (10, 8, -78, 10), (0, 8, -85, 10)))
        pelvis.append(chain((70, 75, -35, 14), (58, 85, -105, 13), (12, 20, -100, 7)))
        pelvis.append(chain((45, 110, 45, 14), (0, 105, 40, 20), (0, 125, -20, 10)))
        neck = _chain(np.array([[*head, 15], side * (122, 52, -92, 16)]))
        shaft = chain((135, 58, -72, 13), (126, 54, -105, 21), (120, 46, -160, 15), (108, 38, -270, 14))
        lesser_trochanter = chain((120, 55, -125, 12), (102, 64, -130, 7))
        femur = [np.array([[*head, 23]]), neck, shaft, lesser_trochanter]
        if whole_femurs:
            femur.append(chain((108, 38, -270, 14), (95, 42, -380, 15), (86, 48, -440, 21)))
            femur.append(chain((95, 44, -440, 16), (106, 48, -470, 18), (108, 68, -468, 14)))
            femur.append(chain((80, 48, -440, 16), (64, 54, -474, 17), (62, 72, -470, 14)))
        bones[name] = _moulded(np.vstack(femur))
    sockets = np.array([[*head, 26] for head in HIP_CENTRES.values()])
    return {"pelvis": _moulded(np.vstack(pelvis), sockets), **bones}


def joined(bones: dict[str, Mesh]) -> Mesh:
    """The bones as one mesh."""
    meshes = list(bones.values())
    firsts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = [mesh.faces + first for mesh, first in zip(meshes, firsts, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))


def moved_surface(surface: Surface, move: Matrix) -> Surface:
    """One bone's surface after a rigid move."""
    return Surface(transform_points(move, surface.points), surface.normals @ move[:3, :3].T)


def random_move(rng: np.random.Generator, pivot: Array, turn_deg: float, shift_mm: float) -> Matrix:
    """A turn about the pivot and a shift, of these sizes, in random directions."""
    directions = rng.normal(size=(2, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.asarray(moves_about(pivot, turn_deg * directions[:1], shift_mm * directions[1:])[0])


def _chain(balls: Array) -> Array:
    """Many overlapping balls along a few. Each is x, y, z and a radius."""
    along = np.arange(0, len(balls) - 0.99, 0.04)
    return np.column_stack([np.interp(along, np.arange(len(balls)), column) for column in balls.T])


def _moulded(balls: Array, hollows: Array | None = None) -> Mesh:
    """The smoothed surface of overlapping balls, less the hollow ones."""
    low = (balls[:, :3] - balls[:, 3:]).min(axis=0) - 4 * _VOXEL_MM
    high = (balls[:, :3] + balls[:, 3:]).max(axis=0) + 4 * _VOXEL_MM
    inside = np.zeros(np.ceil((high - low) / _VOXEL_MM).astype(int), np.float32)
    for value, group in ((1, balls), (0, balls[:0] if hollows is None else hollows)):
        for ball in group:
            centre = (ball[:3] - low) / _VOXEL_MM
            radius = ball[3] / _VOXEL_MM
            ends = np.clip([centre - radius, centre + radius + 1], 0, inside.shape).astype(int)
            box = tuple(slice(first, end) for first, end in ends.T)
            squares = sum((axis - middle) ** 2 for axis, middle in zip(np.ogrid[box], centre, strict=True))
            inside[box][squares <= radius**2] = value
    return Mesh.from_level(ndimage.gaussian_filter(inside.T, 1.0), 0.5, affine(np.eye(3) * _VOXEL_MM, low))
