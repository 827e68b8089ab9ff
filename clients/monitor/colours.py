"""The monitor's colours. Each has one meaning, and no meaning rests on colour alone.

They differ in lightness or along blue to yellow, so they stay apart with red-green colour blindness.
"""

GOOD = "#2fd6a3"
"""A state in which all is well."""
WARNING = "#fff066"
"""A state that needs attention."""
BAD = "#d91e36"
"""Something that is wrong or not to be trusted. It is a fill, under white text."""
BAD_TEXT = "#ff7b7b"
"""The same, for text on the background."""

BONE = "#ff9626"
"""What the ultrasound has found: the bone, or a phantom's wires."""
CT = "#2f7dff"
"""The model that it is compared with: the CT's bone."""
TOOL = "#8ff6ff"
"""A tracked tool."""
PLAN = "#ea68c0"
"""Where the hand should go: a trajectory, a landmark or a caliper."""
PROBE = "#c3cad6"
"""The probe's plane and path."""

TEXT = "#e8ecf2"
DIM = "#9aa4b5"
PANEL = "#232a35"
BACKGROUND = "#101318"
PICTURE_BACKGROUND = "#000000"


def rgb(colour: str) -> tuple[int, int, int]:
    """The red, green and blue of one of these colours, from 0 to 255."""
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return red, green, blue
