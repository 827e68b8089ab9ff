"""Bone models: which cues are pooled, and with what weights."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import near_surface
from sonostream.engine.bone.cues import Terms, classic_terms, visibility
from sonostream.engine.bone.filters import weighted_sum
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
    offsets: the evidence at which each cue's own map shows one half.
    lean: see `near_surface`.
    final: the weights of the local log-odds and of the continuity cue's, and a constant.
    """

    prior: float
    weights: dict[str, list[float]]
    offsets: dict[str, float]
    lean: float
    final: tuple[float, float, float]

    def evidence(self, terms: Terms, constant: float) -> Array:
        """The sum of these cues' log-likelihood ratios, and a constant."""
        pairs = [pair for cue, own in terms.items() for pair in zip(own, self.weights.get(cue, ()), strict=False)]
        arrays, weights = zip(*pairs, strict=True)
        return weighted_sum(arrays, weights, constant)

    def local(self, terms: Terms) -> Array:
        return self.evidence(terms, self.prior)


# For a network that brings no weights: believe it, and let continuity count as much.
_NETWORK_ALONE = Pool(0.0, {"learned": [1.0]}, {"learned": 0.0}, 2.0, (0.5, 0.5, 0.0))


def cue_terms(lines: ScanLines, network: Network | None) -> Terms:
    return classic_terms(lines) | ({"learned": [network(lines)]} if network else {})


class BoneModel:
    """With no pool this is the paper's model: three cues and a prior of one half."""

    def __init__(
        self, pool: Pool | None = None, network: Network | None = None, name: str = "paper", digest: str = ""
    ) -> None:
        self._pool, self._network, self.name, self.digest = pool, network, name, digest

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
        terms = cue_terms(lines, self._network)
        local = pool.local(terms) if prior is None else pool.local(terms) + prior.astype(np.float32)
        continuity = near_surface(lines, local, pool.lean)
        *weights, constant = pool.final
        pooled = weighted_sum((local, log_odds(continuity)), weights, constant)
        probability = probability_of(pooled)

        def cues() -> dict[str, Array]:
            own = {
                cue: probability_of(pool.evidence({cue: terms[cue]}, -pool.offsets[cue]))
                for cue in terms
                if cue in pool.offsets
            }
            return {"denoised": lines.denoised, **own, "continuity": continuity}

        return probability, cues


def load_model(name: str | Path = "default") -> BoneModel:
    """`default`, `classic`, `paper`, or the path of a model that `sonostream train bone` or a user made."""
    if name == "paper":
        return BoneModel()
    path = {"default": SHIPPED / "bone.onnx", "classic": SHIPPED / "classic.json"}.get(str(name), Path(name))
    if not path.is_file():
        raise SonostreamError(f"There is no model {name}. Use default, classic, paper or an .onnx file.")
    network = None if path.suffix.lower() == ".json" else Network(path.read_bytes(), str(path))
    stored = network.metadata.get(POOL_KEY) if network else path.read_bytes()
    try:
        pool = _NETWORK_ALONE if stored is None else msgspec.json.decode(stored, type=Pool)
    except msgspec.DecodeError as error:
        raise SonostreamError(f"The pool weights in {path} are damaged: {error}") from error
    return BoneModel(pool, network, Path(name).name, hashlib.sha256(path.read_bytes()).hexdigest())
