"""The skull's outer ellipse in one plane.

The skull is a bright ridge. Ellipses through random ridge points are scored by how much of their length runs
along one; the best are refined on rays across the ridge, and the last fit goes to the ridge's outer edge.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse

_WORKING_SIDE = 200
_TRIALS = 3000
_RAYS = 120
_LENGTH_MM = (16.0, 140.0)
_ROUNDEST, _FLATTEST = 1.0, 0.6
_OUTER_LEVEL = 0.6  # The outer edge is where the ridge has fallen to this share of its height.


@dataclass(frozen=True)
class Skull:
    """ellipse: in pixels (x, y). support: the share of it along which bone can be seen."""

    ellipse: Ellipse
    support: float


def find_skull(image: Array, pixel_mm: float) -> Skull | None:
    """image: (rows, columns), with square pixels."""
    step = max(max(image.shape) / _WORKING_SIDE, 1)
    small = ndimage.zoom(
        ndimage.gaussian_filter(image.astype(np.float32), step / 2.5), 1 / step, order=1, grid_mode=True, mode="nearest"
    )
    strength, normals = _ridges(small)
    rough = _proposals(strength, normals, np.array(_LENGTH_MM) / 2 / pixel_mm / step)
    scale = image.shape[0] / small.shape[0]
    fits = [fit_skull(image, replace(e, centre=(e.centre + 0.5) * scale - 0.5, radii=e.radii * scale)) for e in rough]
    fits = [fit for fit in fits if fit and _LENGTH_MM[0] < 2 * fit.ellipse.radii[0] * pixel_mm < _LENGTH_MM[1]]

    def merit(skull: Skull) -> float:
        return skull.support * float(skull.ellipse.radii[1]) ** 0.2

    return max(filter(None, fits), key=merit, default=None)


def fit_skull(image: Array, start: Ellipse) -> Skull | None:
    """From an ellipse that is within about a tenth of its size of the skull."""
    radius = float(start.radii.mean())
    smooth, ellipse = ndimage.gaussian_filter(image.astype(np.float32), radius / 90, truncate=2.5), start
    offsets = np.linspace(-0.3, 0.3, 91) * radius
    for reach in (0.13, 0.07, 0.05):
        points, normals = ellipse.outline(_RAYS)
        samples = points[:, None] + offsets[:, None] * normals[:, None]
        profiles = ndimage.map_coordinates(smooth, (samples[..., 1], samples[..., 0]), order=1, mode="constant")
        profiles = ndimage.uniform_filter1d(profiles, 3, axis=0, mode="wrap")
        inner, outer = (np.roll(profiles, shift, axis=1) for shift in (12, -12))
        height = profiles - 0.65 * inner - 0.35 * outer
        peak = (height * np.exp(-0.5 * (offsets / (reach * radius)) ** 2) * (np.abs(offsets) < 0.2 * radius)).argmax(
            axis=1
        )
        tall = height[np.arange(_RAYS), peak].clip(0)
        weights = np.minimum(tall / (np.percentile(tall, 75) + 1e-6), 1)
        fitted, agreeing = _robust(points + offsets[peak, None] * normals, weights, radius)
        if fitted is None or not _FLATTEST < fitted.radii[1] / fitted.radii[0] <= _ROUNDEST:
            return None
        ellipse = fitted

    # Bone stands out from the brain's own texture, and a chance ridge in speckle does not.
    texture = np.median(np.abs(height[:, 13:24])) + 0.01 * (smooth.max() - smooth.min()) + 1e-6
    shows = agreeing * np.clip(tall / texture / 2 - 1, 0, 1)
    edges = _outer_edges(profiles, peak, offsets)
    thickness = np.average(
        np.minimum(edges - offsets[peak], 2 * np.median(edges - offsets[peak])), weights=shows * weights + 1e-9
    )
    return Skull(replace(ellipse, radii=ellipse.radii + thickness), float(shows.mean()))


def _outer_edges(profiles: Array, peak: Array, offsets: Array) -> Array:
    beyond = np.take_along_axis(profiles, np.minimum(peak[:, None] + np.arange(14), len(offsets) - 1), axis=1)
    level = beyond.min(axis=1) + _OUTER_LEVEL * (beyond[:, 0] - beyond.min(axis=1))
    after = np.maximum((beyond <= level[:, None]).argmax(axis=1), 1)
    high, low = (np.take_along_axis(beyond, (after - back)[:, None], axis=1)[:, 0] for back in (1, 0))
    return offsets[peak] + (after - np.clip((level - low) / (high - low + 1e-6), 0, 1)) * (offsets[1] - offsets[0])


def _robust(points: Array, weights: Array, radius: float) -> tuple[Ellipse | None, Array]:
    """The fit, and how well each point agrees with it."""
    agreeing = np.ones(len(points))
    for tolerance in (0.06, 0.04, 0.03, 0.03):
        if (ellipse := Ellipse.fit(points, np.sqrt(weights * agreeing))) is None:
            return None, agreeing
        misses = (
            np.linalg.norm((points - ellipse.centre) @ ellipse.axes.T / ellipse.radii, axis=1) - 1
        ) * ellipse.radii.mean()
        agreeing = 1 / (1 + (misses / (tolerance * radius)) ** 4)
    return ellipse, agreeing


def _ridges(image: Array) -> tuple[Array, Array]:
    """Each pixel's ridge strength, from 0 to 1, and the unit normal (x, y) across the ridge."""
    yy, xy, xx = (
        ndimage.gaussian_filter(np.sqrt(image - image.min()), 1.6, order) for order in ((2, 0), (1, 1), (0, 2))
    )
    strength = np.maximum(np.hypot((xx - yy) / 2, xy) - (xx + yy) / 2, 0) * np.sqrt(image - image.min())
    angle = np.arctan2(-2 * xy, yy - xx) / 2
    return np.sqrt(np.minimum(strength / (np.percentile(strength, 98) + 1e-9), 1)), np.stack(
        [np.cos(angle), np.sin(angle)], axis=-1
    )


def _proposals(strength: Array, normals: Array, radius_range: Array) -> list[Ellipse]:
    """Three ridge points and their tangents overdetermine a conic, so each triple gives one by least squares."""
    rng = np.random.default_rng(0)
    y, x = np.nonzero((strength > 0.4) & (strength >= ndimage.uniform_filter(strength, 3)))
    if len(x) < 30:
        return []
    points, directions, side = np.column_stack([x, y]).astype(float), normals[y, x], max(strength.shape)
    chances = strength[y, x].astype(float) ** 2
    picks = rng.choice(len(x), (40 * _TRIALS, 3), p=chances / chances.sum())
    # On a head, every normal points roughly at the middle, and the points lie well apart.
    spokes = points[picks] - points[picks].mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(spokes, axis=2) + 1e-9
    facing = np.abs(np.sum(spokes * directions[picks], axis=2)) / lengths
    picks = picks[
        (facing.min(axis=1) > 0.75) & (lengths.min(axis=1) > np.maximum(0.45 * lengths.max(axis=1), 0.06 * side))
    ][:_TRIALS]
    (u, v), (tv, tu) = np.moveaxis(points[picks] / side, 2, 0), np.moveaxis(directions[picks] * [1, -1] * 0.15, 2, 0)
    through = np.stack([u * u - v * v, 2 * u * v, u, v, np.ones_like(u), -(u * u + v * v)], axis=2)
    tangent = np.stack([2 * (u * tu - v * tv), 2 * (u * tv + v * tu), tu, tv, 0 * u, -2 * (u * tu + v * tv)], axis=2)
    rows = np.concatenate([through, tangent], axis=1)
    skew, shear, *linear, constant = np.linalg.solve(
        rows[..., :5].mT @ rows[..., :5] + 1e-12 * np.eye(5), rows[..., :5].mT @ rows[..., 5:]
    )[..., 0].T
    forms = np.moveaxis(np.array([[1 + skew, shear], [shear, 1 - skew]]), 2, 0)
    plausible = np.hypot(skew, shear) < 0.42
    forms, constant = forms[plausible], constant[plausible]
    centres = np.linalg.solve(forms, np.array(linear).T[plausible, :, None])[..., 0] / -2
    values, axes = np.linalg.eigh(forms)
    radii = (
        np.sqrt(np.maximum(np.einsum("ni,nij,nj->n", centres, forms, centres) - constant, 1e-9)[:, None] / values)
        * side
    )

    angles = np.arange(64) * np.pi / 32
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline, outward = (
        centres[:, None] * side + (circle * radii[:, None]) @ axes.mT,
        (circle / radii[:, None]) @ axes.mT,
    )
    column, row = np.moveaxis(np.rint(outline).astype(int), 2, 0)
    inside = (row >= 0) & (row < len(strength)) & (column >= 0) & (column < strength.shape[1])
    row, column = row * inside, column * inside
    along = np.abs(np.sum(normals[row, column] * outward, axis=2)) / np.linalg.norm(outward, axis=2)
    scores = (strength[row, column] * along**6 * inside).mean(axis=1) * radii[:, 1] ** 0.25
    scores *= (radii[:, 0] > radius_range[0]) & (radii[:, 0] < radius_range[1])
    chosen: list[Ellipse] = []
    for n in np.argsort(-scores)[:60]:
        ellipse = Ellipse(centres[n] * side, axes[n].T, radii[n])
        apart = (
            np.abs(np.append(ellipse.centre - e.centre, ellipse.radii - e.radii)).max() > 0.08 * e.radii[1]
            for e in chosen
        )
        if scores[n] > 0 and len(chosen) < 4 and all(apart):
            chosen.append(ellipse)
    return chosen
