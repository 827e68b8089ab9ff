"""Bone models: which cues are pooled, and with what weights."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import near_surface
from sonostream.engine.bone.cues import Terms, classic_terms, learned_terms, visibility
from sonostream.engine.bone.filters import weighted_sum
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.manifest import MANIFEST_KEY, VERSION_1_KEY, Continuity, Pool, read_manifest
from sonostream.engine.bone.maps import BoneMap, CueMaps
from sonostream.engine.bone.network import DisplayNetwork, GridNetwork, PictureFunction
from sonostream.engine.bone.paper import paper_maps
from sonostream.engine.bone.pictures import as_probability, on_cells
from sonostream.engine.bone.pools import log_odds, probability_of
from sonostream.engine.bone.runtime import OnnxNetwork
from sonostream.engine.bone.spec import ModelSpec
from sonostream.engine.errors import SonostreamError
from sonostream.engine.geometry.grid import ScanGrid

SHIPPED = Path(__file__).with_name("weights")
_SHIPPED_FILES = {"default": SHIPPED / "bone.onnx", "classic": SHIPPED / "classic.json"}

# Nothing was fitted for a user's network. It is believed, and continuity counts as much.
_UNFITTED = Pool(
    prior=0.0,
    weights={"learned": {"log_odds": 1.0}},
    offsets={"learned": 0.0},
    continuity=Continuity(bias=2.0, local_weight=0.5, weight=0.5, constant=0.0),
)
_CLASSIC_SHARE = 0.5  # The classic cues' weight beside a network on display pixels, which sees the same echoes.
_MOST_PICTURE_EVIDENCE = 7.0  # Such networks often answer 0 or 1, which no other cue could answer back to.


@dataclass(frozen=True)
class BoneModel:
    """Makes a bone map of each frame. `load_model` gives one.

    pool: the cues' weights. Without it the network or the function stands alone, and with none of the three this is
        the paper's model.
    name: for people to read.
    digest: the SHA-256 of its file and its options. Models with one digest give the same maps.
    spec: what `load_model` takes to load it again, from any folder. A Python function has none.
    """

    pool: Pool | None = None
    network: GridNetwork | None = None
    function: PictureFunction | None = None
    name: str = "paper"
    digest: str = ""
    spec: str = "paper"

    def map(self, grey: Array, grid: ScanGrid, prior: Array | None = None) -> BoneMap:
        """The bone map of one frame.

        grey: (rows, columns) uint8.
        prior: further evidence for each cell of the grid, as log-likelihood ratios.
        """
        if self.function and not self.pool:
            return self.map_from_picture(grey, grid, self.function(grey), prior)
        lines = ScanLines(grid.sample(grey), grid.depth_mm, grid.line_mm)
        learned = self._learned(grey, grid, lines)
        if self.pool:
            probability, cues = _pooled(self.pool, lines, learned, prior)
            return _finished(grid, lines, probability, cues)
        if learned is not None:
            return _alone(grid, lines, probability_of(learned), prior)
        maps = paper_maps(lines)
        return _finished(grid, lines, _updated(maps.pooled(), prior), maps._asdict)

    @staticmethod
    def map_from_picture(grey: Array, grid: ScanGrid, picture: Array, prior: Array | None = None) -> BoneMap:
        """A bone map of someone else's answer for a frame. No cue changes it.

        picture: the frame's (rows, columns), as floats from 0 to 1, booleans, or bytes in which 255 is certainty.
        Raises UnusableFrameError for any other picture.
        """
        probability = as_probability(picture, grey.shape)
        lines = ScanLines(grid.sample(grey), grid.depth_mm, grid.line_mm)
        bone = _alone(grid, lines, on_cells(probability, grid), prior)
        return replace(bone, picture=probability) if prior is None else bone

    def _learned(self, grey: Array, grid: ScanGrid, lines: ScanLines) -> Array | None:
        if self.network:
            return self.network(lines)
        if self.function:
            cells = on_cells(as_probability(self.function(grey), grey.shape), grid)
            return log_odds(cells).clip(-_MOST_PICTURE_EVIDENCE, _MOST_PICTURE_EVIDENCE)
        return None


def _pooled(pool: Pool, lines: ScanLines, learned: Array | None, prior: Array | None) -> tuple[Array, CueMaps]:
    weighs_classic_cues = pool.weights.keys() != {"learned"}
    terms = classic_terms(lines) if weighs_classic_cues else {}
    if learned is not None:
        terms |= learned_terms(learned)
    local = pool.local(terms)
    if prior is not None:
        local += prior
    chain = pool.continuity
    continuity = near_surface(lines, local, chain.bias)
    evidence = weighted_sum((local, log_odds(continuity)), (chain.local_weight, chain.weight), chain.constant)

    def cues() -> dict[str, Array]:
        for_comparison = {} if weighs_classic_cues else _own_maps(_classic_pool(), classic_terms(lines))
        return {"denoised": lines.denoised, **for_comparison, **_own_maps(pool, terms), "continuity": continuity}

    return probability_of(evidence), cues


def _own_maps(pool: Pool, terms: Terms) -> dict[str, Array]:
    return {cue: probability_of(pool.evidence(terms, [cue], -pool.offsets[cue])) for cue in pool.weights}


@cache
def _classic_pool() -> Pool:
    return read_manifest(_SHIPPED_FILES["classic"].read_bytes(), "classic", channels=()).pool


def _updated(probability: Array, prior: Array | None) -> Array:
    if prior is None:
        return probability
    return probability_of(log_odds(probability) + prior.astype(np.float32))


def _alone(grid: ScanGrid, lines: ScanLines, learned: Array, prior: Array | None) -> BoneMap:
    return _finished(grid, lines, _updated(learned, prior), lambda: {"denoised": lines.denoised, "learned": learned})


def _finished(grid: ScanGrid, lines: ScanLines, probability: Array, cues: CueMaps) -> BoneMap:
    probability = probability * grid.inside
    return BoneMap(grid, probability, visibility(lines, probability) * grid.inside, cues)


def load_model(name: str | Path | PictureFunction = "default", only: bool | None = None) -> BoneModel:
    """Load a bone model.

    name: `default`, `classic`, `paper` or a model's path, with any options that `ModelSpec` reads. Or a function from
        a frame's (rows, columns) uint8 pixels to their probabilities of bone.
    only: whether the network's or the function's answer is the map, rather than one cue among the others. By default
        a function's is, and a network's is not.
    """
    if callable(name):
        pool = _beside_classic_cues() if only is False else None
        return BoneModel(pool, function=name, name=getattr(name, "__name__", type(name).__name__), spec="")
    spec = ModelSpec.parse(name)
    if only is not None:
        spec = replace(spec, only=only)
    if spec.source == "paper":
        _refuse_options(spec)
        return BoneModel()
    path = _SHIPPED_FILES.get(spec.source, Path(spec.source))
    if not path.is_file():
        raise SonostreamError(f"There is no model {spec.source}. Use default, classic, paper or an .onnx file.")
    if path.suffix.lower() == ".json":
        _refuse_options(spec)
        model = BoneModel(read_manifest(path.read_bytes(), spec.source, channels=()).pool)
    else:
        model = _from_onnx(path, spec)
    source = spec.source if spec.source in _SHIPPED_FILES else str(path.absolute())
    return replace(
        model, name=Path(spec.source).name + spec.options, digest=_digest(path, spec), spec=source + spec.options
    )


def _refuse_options(spec: ModelSpec) -> None:
    if spec.options:
        raise SonostreamError(f"The model {spec.source} has no network to run alone or in another way.")


def _from_onnx(path: Path, spec: ModelSpec) -> BoneModel:
    onnx = OnnxNetwork(path, spec.source)
    if size := spec.size or onnx.size:
        return BoneModel(None if spec.only else _beside_classic_cues(), function=DisplayNetwork(onnx, size, spec))
    if spec.flip or not onnx.channels_first:
        raise onnx.refusal("its size is not fixed. For display pixels, give the size as in NET.onnx#size=128")
    stored = onnx.metadata.get(MANIFEST_KEY) or onnx.metadata.get(VERSION_1_KEY)
    network = GridNetwork(onnx, spec.bone_class, "logits" if stored else spec.scale)
    pool = read_manifest(stored, spec.source, network.channels).pool if stored else _UNFITTED
    return BoneModel(None if spec.only else pool, network)


def _beside_classic_cues() -> Pool:
    """The pool in which a user's network or function on display pixels is one cue."""
    classic = _classic_pool()
    weights = {
        cue: {term: _CLASSIC_SHARE * weight for term, weight in terms.items()} for cue, terms in classic.weights.items()
    }
    offsets = {cue: _CLASSIC_SHARE * offset for cue, offset in classic.offsets.items()}
    return Pool(
        prior=_CLASSIC_SHARE * classic.prior,
        weights=weights | _UNFITTED.weights,
        offsets=offsets | _UNFITTED.offsets,
        continuity=_UNFITTED.continuity,
    )


def _digest(path: Path, spec: ModelSpec) -> str:
    digest = hashlib.sha256(path.read_bytes())
    weights = path.with_name(path.name + ".data")  # Where PyTorch's exporter puts them by default.
    if weights.is_file():
        digest.update(weights.read_bytes())
    digest.update(spec.options.encode())
    return digest.hexdigest()
