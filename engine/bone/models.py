"""Bone models: which cues are pooled, and with what weights."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import near_surface
from sonostream.engine.bone.cues import Terms, classic_terms, visibility
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.bone.network import Network
from sonostream.engine.bone.paper import paper_maps
from sonostream.engine.bone.pools import log_odds, probability_of
from sonostream.engine.errors import SonostreamError
from sonostream.engine.geometry.grid import ScanGrid

SHIPPED = Path(__file__).with_name("weights")
POOL_KEY = "sonostream.pool.1"  # In a network's metadata. The number changes whenever the terms do.

Cues = Callable[[], dict[str, Array]]


class Pool(msgspec.Struct, frozen=True):
    """Fitted weights. The local cues are pooled first, since the continuity cue works on their result.

    weights: for each cue, one weight per term.
    typical: each cue's mean evidence, which is taken out when its own map is shown.
    final: the weights of the local log-odds and of the continuity cue's, and a constant.
    """

    prior: float
    weights: dict[str, list[float]]
    typical: dict[str, float]
    final: tuple[float, float, float]

    def evidence(self, terms: Terms) -> dict[str, Array]:
        evidence = {}
        for cue, weights in self.weights.items():
            evidence[cue] = terms[cue][0] * np.float32(weights[0])
            for weight, term in zip(weights[1:], terms[cue][1:], strict=True):
                evidence[cue] += term * np.float32(weight)
        return evidence

    def local(self, evidence: dict[str, Array]) -> Array:
        return np.asarray(sum(evidence.values(), np.float32(self.prior)))


# For a network that brings no weights: believe it, and let continuity count as much.
_NETWORK_ALONE = Pool(0.0, {"learned": [1.0]}, {"learned": 0.0}, (0.5, 0.5, 0.0))


def cue_terms(lines: ScanLines, network: Network | None) -> Terms:
    return classic_terms(lines) | ({"learned": [network(lines)]} if network else {})


class BoneModel:
    """With no pool this is the paper's model: three cues and a prior of one half."""

    def __init__(self, pool: Pool | None = None, network: Network | None = None) -> None:
        self._pool, self._network = pool, network

    def map(self, grey: Array, grid: ScanGrid, prior: Array | None = None) -> BoneMap:
        """grey: (rows, columns) uint8. prior: further evidence per cell, as log-likelihood ratios."""
        lines = ScanLines(grid.sample(grey), grid.depth_mm, grid.line_mm)
        probability, cues = self._pooled(self._pool, lines, prior) if self._pool else self._paper(lines, prior)
        probability *= grid.inside
        return BoneMap(grid, probability, visibility(lines, probability) * grid.inside, cues)

    def _paper(self, lines: ScanLines, prior: Array | None) -> tuple[Array, Cues]:
        maps = paper_maps(lines)
        pooled = maps.pooled()
        return pooled if prior is None else probability_of(log_odds(pooled) + prior), maps._asdict

    def _pooled(self, pool: Pool, lines: ScanLines, prior: Array | None) -> tuple[Array, Cues]:
        evidence = pool.evidence(cue_terms(lines, self._network))
        if prior is not None:
            evidence["ct"] = prior
        local = pool.local(evidence)
        continuity = near_surface(lines, local)
        local_weight, continuity_weight, constant = pool.final
        probability = probability_of(local_weight * local + continuity_weight * log_odds(continuity) + constant)

        def cues() -> dict[str, Array]:
            own = {cue: probability_of(e - pool.typical.get(cue, 0.0)) for cue, e in evidence.items()}
            return {"denoised": lines.denoised, **own, "continuity": continuity}

        return probability, cues


def load_model(name: str | Path = "default") -> BoneModel:
    """`default`, `classic`, `paper`, or the path of an ONNX file."""
    if name == "paper":
        return BoneModel()
    if name == "classic":
        return BoneModel(msgspec.json.decode((SHIPPED / "classic.json").read_bytes(), type=Pool))
    path = SHIPPED / "bone.onnx" if name == "default" else Path(name)
    if not path.is_file():
        raise SonostreamError(f"There is no model {name}. Use default, classic, paper or an .onnx file.")
    network = Network(path.read_bytes(), str(path))
    if POOL_KEY not in network.metadata:
        return BoneModel(_NETWORK_ALONE, network)
    try:
        return BoneModel(msgspec.json.decode(network.metadata[POOL_KEY], type=Pool), network)
    except msgspec.DecodeError as error:
        raise SonostreamError(f"The pool weights in {path} are damaged: {error}") from error
