"""The header of OptiTrack Motive's CSV export, which spreads each column's name over several rows."""

import itertools
from collections.abc import Sequence

from sonostream.stream.formats.poses.cells import TableRow


def motive_names(rows: Sequence[TableRow]) -> list[str] | None:
    """One name for each column, such as `Probe rotation X`, if the last of these rows ends such a header.

    Above the row of axes come the quantity, and before it the type and the name of each column's object.
    """
    if len(rows) < 4 or not {"rotation", "position"} <= {cell.lower() for cell in rows[-2].cells}:
        return None
    starts = [index for index, row in enumerate(rows[:-3]) if "rigid body" in map(str.lower, row.cells)]
    if not starts:
        return None
    types = rows[starts[0]].cells
    objects = rows[starts[0] + 1].cells
    names = []
    for kind, name, quantity, axis in itertools.zip_longest(
        types, objects, rows[-2].cells, rows[-1].cells, fillvalue=""
    ):
        if not quantity:
            names.append(axis)
        elif kind.lower() == "rigid body" and axis:
            names.append(f"{name} {quantity} {axis}")
        else:
            names.append("-")
    return names
