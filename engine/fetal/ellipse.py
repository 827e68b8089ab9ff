"""An ellipse in a plane."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array


@dataclass(frozen=True)
class Ellipse:
    """An ellipse, by its centre and its two radii.

    axes: rows are the unit directions of the long and the short radius.
    """

    centre: Array
    axes: Array
    radii: Array

    @classmethod
    def fit(cls, points: Array, weights: Array | None = None) -> "Ellipse | None":
        """The least-squares conic through (n, 2) points, if it is an ellipse."""
        weights = np.ones(len(points)) if weights is None else weights
        middle = points.mean(axis=0)
        x, y = (points - middle).T
        rows = np.column_stack([x * x - y * y, 2 * x * y, x, y, np.ones_like(x)]) * weights[:, None]
        skew, shear, *linear, constant = np.linalg.lstsq(rows, -(x * x + y * y) * weights)[0]
        form = np.array([[1 + skew, shear], [shear, 1 - skew]])
        values, vectors = np.linalg.eigh(form)
        if values[0] < 0.05:
            return None
        centre = np.linalg.solve(form, linear) / -2
        level = centre @ form @ centre - constant
        return cls(middle + centre, vectors.T, np.sqrt(level / values)) if level > 0 else None

    @classmethod
    def of_region(cls, points: Array, weights: Array | None = None) -> "Ellipse":
        """The filled ellipse that has the same mean and covariance as a region's (n, 2) points."""
        variances, directions = np.linalg.eigh(np.cov(points.T, aweights=weights, bias=True))
        radii = 2 * np.sqrt(variances[::-1].clip(1e-6))
        return cls(np.average(points, axis=0, weights=weights), directions.T[::-1], radii)

    def distance(self, points: Array) -> Array:
        """About how far (..., 2) points lie outside it. Inside is negative. It is exact only near the outline."""
        unit = (points - self.centre) @ self.axes.T / self.radii
        level = np.linalg.norm(unit, axis=-1) + 1e-9
        slope = np.linalg.norm(unit / self.radii, axis=-1) + 1e-9 / self.radii[1]
        return np.asarray((level - 1) * level / slope)

    @property
    def perimeter(self) -> float:
        """Ramanujan's approximation."""
        a, b = self.radii
        return float(np.pi * (3 * (a + b) - np.sqrt((3 * a + b) * (a + 3 * b))))

    def outline(self, count: int) -> tuple[Array, Array]:
        """Points around it, and the outward unit normal at each."""
        angles = np.arange(count) * 2 * np.pi / count
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        normals = circle / self.radii @ self.axes
        return self.centre + circle * self.radii @ self.axes, normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def diameter(self, axis: int) -> Array:
        """The two ends of the long (0) or short (1) diameter."""
        return self.centre + np.outer([-1, 1], self.axes[axis] * self.radii[axis])
