"""What a registration reports. It is also the JSON output and the wire's form."""

import msgspec

from sonostream.engine.config import Rows


class Weakest(msgspec.Struct, frozen=True):
    """The unit direction in the reference frame that the fit holds least, and its standard deviations."""

    direction: tuple[float, float, float]
    uncertainty_mm: float
    rotation_axis: tuple[float, float, float]
    uncertainty_deg: float


class Registration(msgspec.Struct, frozen=True):
    """doubts: why it is not trusted.

    residual_mm: the scan's median distance from the CT.
    fitting_share: the share of the scan within 2 mm of the CT.
    rival_ratio, mirror_ratio: how many times worse the best other pose fits, and the best mirrored one.
        The first is None where every pose tried ended in the same place.
    """

    ct_to_reference: Rows
    trusted: bool
    doubts: list[str]
    residual_mm: float
    fitting_share: float
    weakest: Weakest
    rival_ratio: float | None
    mirror_ratio: float
