"""The limits that decide trust, in one place."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.registration.evidence import roughness_mm
from sonostream.engine.registration.explanations import Explanation, Fault
from sonostream.engine.registration.result import Weakest
from sonostream.engine.registration.splits import Divide, Split

WORST_RESIDUAL_MM = 2.5
WORST_UNCERTAINTY_MM = 4.0
WORST_UNCERTAINTY_DEG = 6.0

# A lead is a ratio of distances, and its size in standard errors.
CLEAR_LEAD = (1.12, 3.0)
STEADY_LEAD = (1.06, 4.0)  # Also enough for a scattered scan, whose scatter narrows every lead.
CORRECTION_LEAD = (1.04, 3.0)
SCALE_LEAD = (1.05, 3.0)
PART_LEAD = (1.25, 3.0)
SIDE_LEAD = (1.25, 3.5)  # The best of many ways to divide a scan gains more by chance.
REFINEMENT_LEAD = (1.015, 3.0)
GROSS_LAG_LEAD = (1.5, 3.0)
GROSS_RATIO = 1.2

# What a stretch of frames must gain from a pose of its own, as a multiple of what chance allows.
SUSPECT_STRENGTH = 1.0
CLEAR_STRENGTH = 1.8
CERTAIN_STRENGTH = 3.0
SLIDE_MM = 2.5
NEIGHBOUR_MM = 12.0  # From this far on, a neighbouring bone could pass for the moved one.

# Poses closer than this are one pose. Those farther than this from the user's start are not wanted.
SAME_POSE_MM = 5.0
SAME_POSE_DEG = 8.0
START_MM = 35.0
START_DEG = 50.0

HARMLESS_SHIFT_MM = 1.8
HARMLESS_BONE_SHIFT_MM = 1.2
HARMLESS_JOINT_MOVE_MM = 2.0  # Over the whole of a bone, against the bone that the scan holds best.

# As logarithms. Smaller errors of scale are within what a segmentation and a bone model disagree by.
_HARMLESS_SIZE = {Fault.CT_SCALE: 0.02, Fault.IMAGE_SCALE: 0.07, Fault.SOUND_SPEED: 0.02}
_HARMLESS_APART_MM = 2.3
_WORST_CALIBRATION_MM = 2.0
_CALIBRATION_PER_ROUGHNESS = 8.0
_SLIDE_FRAMES = 16
_LEAST_SLIDE_SHARE = 0.25
_LARGE_SIZE = 0.06
_ROUGH_MM = 0.6
_MOST_SOUND_SPEED = 0.115
_OFFSET_HANDICAP = 0.02  # Bone at one depth cannot tell an offset from a speed of sound, which is the likelier.
_OUTDOING_RATIO = 1.02
_STRAIN_RATIO = 1.09
_SPLIT_DISCOUNT = 0.85  # Two poses have six more numbers to fit with, and a fault only one.


def can_slide(weakest: Weakest) -> bool:
    """Whether a scan holds its pose too loosely to be trusted."""
    return weakest.uncertainty_mm > WORST_UNCERTAINTY_MM or weakest.uncertainty_deg > WORST_UNCERTAINTY_DEG


def slide_strength(frame_count: int) -> float:
    """What so many frames must gain from a move of over `SLIDE_MM`. The more they are, the less chance gives them."""
    return SUSPECT_STRENGTH * float(np.clip(np.sqrt(_SLIDE_FRAMES / frame_count), _LEAST_SLIDE_SHARE, 1))


def is_miscalibrated(shift_mm: float, distances_mm: Array) -> bool:
    """Whether a fitted shift of the image is beyond a sound calibration's, and beyond what a rough scan mimics.

    distances_mm: of the scan from the CT, with the shift undone.
    """
    return shift_mm > max(_WORST_CALIBRATION_MM, _CALIBRATION_PER_ROUGHNESS * roughness_mm(distances_mm, least_mm=0))


def matters(fault: Explanation | Split) -> bool:
    """Whether a fault explains the scan clearly better, and is large enough to do harm."""
    if isinstance(fault, Split):
        return is_clear(fault) and fault.shift_mm > HARMLESS_SHIFT_MM
    if fault.fault is Fault.DEPTH_OFFSET:
        is_large = is_miscalibrated(abs(fault.correction.depth_offset_mm), fault.layout.distances_mm)
        return is_large and fault.lead.exceeds(*SCALE_LEAD)
    size = abs(np.log(fault.factor))
    ratio, significance = CORRECTION_LEAD if is_correctable(fault) else SCALE_LEAD
    if size < _LARGE_SIZE:
        ratio = _for_roughness(ratio, roughness_mm(fault.layout.distances_mm))
    if not fault.lead.exceeds(ratio, significance):
        return False
    if fault.fault not in _HARMLESS_SIZE:
        return True
    return bool(size > _HARMLESS_SIZE[fault.fault] or fault.shift_mm > HARMLESS_SHIFT_MM)


def is_clear(split: Split) -> bool:
    """Whether two parts of a scan clearly disagree, even if one pose between them would do little harm."""
    ratio, significance = SIDE_LEAD if split.divide is Divide.PLACE else PART_LEAD
    is_large = split.apart_mm > _HARMLESS_APART_MM
    return is_large and split.lead.exceeds(_for_roughness(ratio, split.roughness_mm), significance)


def is_strained(gain_ratio: float, scan_roughness_mm: float) -> bool:
    """Whether a scan's slabs gain more from poses of their own than its errors would give them."""
    return gain_ratio > _for_roughness(_STRAIN_RATIO, scan_roughness_mm)


def outdoes_correction(split: Split) -> bool:
    """Whether a bump explains a scan better than the correction that it was compared with, and would do harm."""
    return split.overall_ratio > _OUTDOING_RATIO and split.apart_mm > _HARMLESS_APART_MM


def _for_roughness(ratio: float, scan_roughness_mm: float) -> float:
    """A rough scan is also warped, so a slight fault fits it better by chance. It must show a greater lead."""
    return 1 + (ratio - 1) * float(np.clip(scan_roughness_mm / _ROUGH_MM, 1, 2.2))


def explanatory_power(fault: Explanation | Split) -> float:
    """A figure by which faults of different kinds can be ranked."""
    if isinstance(fault, Split):
        return _SPLIT_DISCOUNT * float(np.log(fault.overall_ratio))
    if fault.fault is Fault.DEPTH_OFFSET:
        return float(np.log(fault.lead.ratio)) - _OFFSET_HANDICAP
    return float(np.log(fault.lead.ratio))


def is_correctable(fault: Explanation) -> bool:
    """A lag is, and so is a speed of sound that tissue can have."""
    if fault.fault is Fault.SOUND_SPEED:
        return bool(abs(np.log(fault.correction.depth_factor)) <= _MOST_SOUND_SPEED)
    return fault.fault in (Fault.LAG_S, Fault.LAG_FRAMES)
