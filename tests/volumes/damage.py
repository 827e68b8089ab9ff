"""Small random damage to a file, for the parsers' tests."""

from hypothesis import strategies as st

_JUNK = st.sampled_from([b"", b"0", b"-", b"9999", b"1e99", b"nan", b" ", b"\n", b"\xff\xff"]) | st.binary(max_size=4)
DAMAGE = st.tuples(st.integers(0, 3000), st.booleans(), _JUNK, st.integers(0, 9))


def damaged(content, damage):
    """Overwrite bytes, or insert them, and one time in ten cut the rest off."""
    place, overwrites, junk, cut = damage
    place %= len(content)
    rest = content[place + max(len(junk), 1) :] if overwrites else content[place:]
    return content[:place] + junk + (rest if cut < 9 else b"")
