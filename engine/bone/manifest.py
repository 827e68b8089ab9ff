"""What a bone model says about itself: the grid and the channels that it was made for, and its pool's weights."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from sonostream.engine.arrays import Array
from sonostream.engine.bone.cues import TERM_NAMES, Terms
from sonostream.engine.bone.filters import weighted_sum
from sonostream.engine.bone.network import CHANNELS
from sonostream.engine.errors import SonostreamError
from sonostream.engine.geometry import grid

VERSION = 2
MANIFEST_KEY = "sonostream.manifest"  # In an ONNX file's metadata.
VERSION_1_KEY = "sonostream.pool.1"

_Weight = Annotated[float, msgspec.Meta(ge=-1e4, le=1e4)]  # Far larger ones overflow, and give maps of NaN.


class Cells(msgspec.Struct, frozen=True):
    """The scan-line grid's cell size, and the counts past which its cells grow."""

    depth_mm: float
    line_mm: float
    max_depths: int
    max_lines: int


CELLS = Cells(
    depth_mm=grid.DEPTH_CELL_MM, line_mm=grid.LINE_CELL_MM, max_depths=grid.MAX_DEPTHS, max_lines=grid.MAX_LINES
)


class Continuity(msgspec.Struct, frozen=True):
    """How the continuity cue joins the local cues.

    bias: see `near_surface`.
    local_weight, weight, constant: the map's log-odds are the weighted log-odds of the two, plus the constant.
    """

    bias: _Weight
    local_weight: _Weight
    weight: _Weight
    constant: _Weight


class Pool(msgspec.Struct, frozen=True):
    """Fitted weights. The local cues are pooled first, since the continuity cue works on their result.

    prior: log-odds.
    weights: for each cue, each of its terms' weight.
    offsets: for each cue, the evidence at which its own map shows one half.
    """

    prior: _Weight
    weights: dict[str, dict[str, _Weight]]
    offsets: dict[str, _Weight]
    continuity: Continuity

    def evidence(self, terms: Terms, cues: Iterable[str], constant: float) -> Array:
        """The sum of these cues' log-likelihood ratios, and a constant."""
        arrays = []
        weights = []
        for cue in cues:
            for term, weight in self.weights[cue].items():
                arrays.append(terms[cue][term])
                weights.append(weight)
        return weighted_sum(arrays, weights, constant)

    def local(self, terms: Terms) -> Array:
        """Each cell's log-odds from all the cues but continuity."""
        return self.evidence(terms, self.weights, self.prior)


class Manifest(msgspec.Struct, frozen=True):
    """A model's description. channels: its network's inputs in order, or none if it has no network."""

    version: int
    cells: Cells
    channels: tuple[str, ...]
    pool: Pool

    @classmethod
    def current(cls, pool: Pool) -> "Manifest":
        """The manifest of a pool that was fitted just now."""
        channels = CHANNELS if "learned" in pool.weights else ()
        return cls(version=VERSION, cells=CELLS, channels=channels, pool=pool)

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


def read_manifest(text: str | bytes, name: str, channels: tuple[str, ...]) -> Manifest:
    """Parse a manifest of any version, and refuse one that does not fit this program or its own network.

    name: the model's, for messages.
    channels: those that its network will be given.
    """
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version == 1:
            manifest = _from_version_1(msgspec.json.decode(text, type=_Version1), name)
        elif version == VERSION:
            manifest = msgspec.json.decode(text, type=Manifest)
        else:
            raise SonostreamError(f"{name} has a manifest of version {version}. This Sonostream reads 1 to {VERSION}.")
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SonostreamError(f"The manifest of {name} is damaged: {error}") from error
    for field in Cells.__struct_fields__:
        theirs = getattr(manifest.cells, field)
        if theirs != getattr(CELLS, field):
            raise SonostreamError(f"{name} needs cells with {field} {theirs}. Here that is {getattr(CELLS, field)}.")
    if manifest.channels != channels:
        raise SonostreamError(
            f"{name} needs the channels {list(manifest.channels)}, but its network would get {list(channels)}."
        )
    _check_terms(manifest.pool, name, has_network=bool(channels))
    return manifest


def _check_terms(pool: Pool, name: str, has_network: bool) -> None:
    if not pool.weights:
        raise SonostreamError(f"{name} weighs no cue.")
    if has_network != ("learned" in pool.weights):
        raise SonostreamError(f"{name} must weigh the cue learned if it has a network, and only then.")
    for cue, weights in pool.weights.items():
        if cue not in TERM_NAMES:
            raise SonostreamError(f"{name} weighs an unknown cue, {cue}. The cues are {', '.join(TERM_NAMES)}.")
        if unknown := sorted(weights.keys() - TERM_NAMES[cue]):
            raise SonostreamError(f"{name} weighs terms that the cue {cue} does not have: {', '.join(unknown)}.")
        if missing := [term for term in TERM_NAMES[cue] if term not in weights]:
            raise SonostreamError(f"{name} has no weight for these terms of the cue {cue}: {', '.join(missing)}.")
        if cue not in pool.offsets:
            raise SonostreamError(f"{name} has no offset for the cue {cue}.")


class _Versioned(msgspec.Struct):
    version: int = 1


class _Version1(msgspec.Struct):
    """What 0.1.0 stored: weights in the order of the terms, and nothing else about the model."""

    prior: _Weight
    weights: dict[str, list[_Weight]]
    offsets: dict[str, _Weight]
    lean: _Weight
    final: tuple[_Weight, _Weight, _Weight]


def _from_version_1(old: _Version1, name: str) -> Manifest:
    weights = {}
    for cue, values in old.weights.items():
        terms = TERM_NAMES.get(cue, ())
        if len(values) != len(terms):
            raise SonostreamError(f"{name} has {len(values)} weights for the cue {cue}, which has {len(terms)} terms.")
        weights[cue] = dict(zip(terms, values, strict=True))
    return Manifest(
        version=1,
        cells=Cells(depth_mm=0.35, line_mm=0.6, max_depths=176, max_lines=144),
        channels=("echo", "mean_below", "mean_above") if "learned" in weights else (),
        pool=Pool(old.prior, weights, old.offsets, Continuity(old.lean, *old.final)),
    )
