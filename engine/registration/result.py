"""What a registration reports. It is also the JSON output and the wire's form."""

import msgspec

from sonostream.engine.config import Rows


class Weakest(msgspec.Struct, frozen=True):
    """The unit direction in the reference frame that the fit holds least, and its standard deviations."""

    direction: tuple[float, float, float]
    uncertainty_mm: float
    rotation_axis: tuple[float, float, float]
    uncertainty_deg: float


class Movement(msgspec.Struct, frozen=True):
    """How far a bone has moved since the CT, against the bone that the scan holds best. The shift is at its middle."""

    against: str
    shift_mm: float
    turn_deg: float


class Checks(msgspec.Struct, frozen=True):
    """What the scan's checks of itself found. A value is None unless it explains the scan clearly better.

    lag_s: how late the images are. It was corrected.
    sound_speed_m_s: the tissue's, if the scanner assumes 1540. It was corrected.
    image_scale: the pixels' true size, over the calibration's.
    ct_scale: the CT's size, over the scanned bone's.
    calibration_shift_mm: how far the probe's calibration misplaces the image, as far as the scan shows it.
    moved_at_frame, moved_mm: the first frame after the reference marker moved, and how far that took the bone.
        The second is None if the bone's new place was not found.
    not_made: the checks that this kind of scan does not allow.
    """

    lag_s: float | None = None
    sound_speed_m_s: float | None = None
    image_scale: float | None = None
    ct_scale: float | None = None
    moved_at_frame: int | None = None
    moved_mm: float | None = None
    not_made: list[str] = []
    calibration_shift_mm: float | None = None


class Registration(msgspec.Struct, frozen=True):
    """Where a CT lies in the reference frame, and whether to trust that.

    doubts: why it is not trusted.
    residual_mm: the scan's median distance from the CT. It is not the error, which is often ten times as much.
    fitting_share: the share of the scan within 2 mm of the CT.
    rival_ratio, mirror_ratio: how many times worse the best other pose fits, and the best mirrored one.
        The first is None where every pose tried ended in the same place.
    expected_error_mm, error_bound_mm: the root-mean-square error, and the one exceeded one time in twenty.
        They hold at `target_mm` or else over the scanned bone, and only for a trusted result. 0.1.0 stored neither.
    target_mm: a point of the CT.
    notes: what was corrected, left out or not checked.
    movement: only where each bone has its own pose.
    """

    ct_to_reference: Rows
    trusted: bool
    doubts: list[str]
    residual_mm: float
    fitting_share: float
    weakest: Weakest
    rival_ratio: float | None
    mirror_ratio: float
    expected_error_mm: float | None = None
    error_bound_mm: float | None = None
    target_mm: tuple[float, float, float] | None = None
    notes: list[str] = []
    checks: Checks = Checks()
    movement: Movement | None = None
