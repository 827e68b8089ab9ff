"""Compares what a release stored with what today's code makes of it."""


def assert_holds(new, old):
    """Maps may gain keys. Nothing else may change."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys()
        for key in old:
            assert_holds(new[key], old[key])
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_holds(new_item, old_item)
    else:
        assert new == old
