"""The play, pause, step and seek of anything that has a timeline. There is no Qt here."""


class Transport:
    """What the user has asked of a timeline. The window sets it, and a thread carries it out.

    position: where that thread is, from 0 to `length`.
    sought: where it has been asked to go, until it is there.
    moments: places worth going to, and what happened at each.
    note: something that the user should know.
    problem: why it has stopped for good, if it has.
    """

    def __init__(self, length: int) -> None:
        self.length = length
        self.position = 0
        self.sought: int | None = None
        self.playing = False
        self.speed = 1.0
        self.moments: list[tuple[int, str]] = []
        self.note = ""
        self.problem = ""

    @property
    def destination(self) -> int:
        """The position that a seek is on its way to, or else the present one."""
        sought = self.sought
        return self.position if sought is None else sought

    def progress(self) -> str:
        """The position and the length, as the user sees them."""
        raise NotImplementedError

    def seek(self, position: int) -> None:
        self.sought = min(max(position, 0), self.length)

    def end_seek(self, reached: int) -> None:
        if self.sought == reached:  # The user may have begun another seek meanwhile.
            self.sought = None

    def step(self) -> None:
        """Pause, and go on by one position."""
        self.playing = False
        self.seek(self.destination + 1)

    def toggle(self) -> None:
        """Pause or play. At the end, start again."""
        if self.position >= self.length:
            self.seek(0)
        self.playing = not self.playing
