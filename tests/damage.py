"""Small random damage to a file, for the parsers' tests."""

import copy
import math

from hypothesis import strategies as st

_JUNK = st.sampled_from([b"", b"0", b"-", b"9999", b"1e99", b"nan", b" ", b"\n", b"\xff\xff"]) | st.binary(max_size=4)
DAMAGE = st.tuples(st.integers(0, 3000), st.booleans(), _JUNK, st.integers(0, 9))
JSON_ODDITIES = (None, True, 0, -1, 3, 2**62, 0.5, 1e-300, 1e9, -1e300, "", "L4", "\0<é", "x" * 300, [], [0], {})
ODDITIES = (*JSON_ODDITIES, math.nan, math.inf, b"\xff")


def anywhere(content):
    """As `DAMAGE`, but also past the start of a long file."""
    return st.tuples(st.integers(0, len(content)), st.booleans(), _JUNK, st.integers(0, 9))


def damaged(content, damage):
    """Overwrite bytes, or insert them, and one time in ten cut the rest off."""
    place, overwrites, junk, cut = damage
    place %= len(content)
    rest = content[place + max(len(junk), 1) :] if overwrites else content[place:]
    return content[:place] + junk + (rest if cut < 9 else b"")


def with_odd_value(document, data, odd=JSON_ODDITIES):
    """A copy of nested lists and maps, in which one value, at any depth, is missing or odd. data: from `st.data()`."""
    changed = copy.deepcopy(document)
    parent, key = data.draw(st.sampled_from(list(_places(changed))))
    if data.draw(st.integers(0, 9)) == 9:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(data.draw(st.sampled_from(odd)))
    return changed


def _places(parent):
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(value, dict | list):
            yield from _places(value)
