"""What a server must know of a CT besides its points. It is stored in cases and sent on the wire."""

import msgspec


class BoneRun(msgspec.Struct, frozen=True):
    """A run of consecutive points of a surface that belong to one bone."""

    name: str
    count: int


class CtPlan(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a CT's points divide into bones, and what is wanted of them.

    bones: the bones to register, whose points come first. With none, the CT is one unnamed bone.
    rest: the bones that were not picked, whose points come last. They can expose a wrong level.
    each_bone: whether each bone gets a pose of its own.
    target_mm: the point of the CT at which the error is stated.
    """

    bones: list[BoneRun] = []
    rest: list[BoneRun] = []
    each_bone: bool = False
    target_mm: tuple[float, float, float] | None = None

    @property
    def rest_count(self) -> int:
        """How many of the last points belong to bones that were not picked."""
        return sum(run.count for run in self.rest)

    def rows_of(self, name: str, point_count: int) -> slice:
        """Which of the points get the pose of this name: that bone's, or else all that were picked."""
        first = 0
        for run in self.bones if self.each_bone else []:
            if run.name == name:
                return slice(first, first + run.count)
            first += run.count
        return slice(point_count - self.rest_count)
