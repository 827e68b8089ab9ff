"""A disk that fills up, stalls or dies when a test says so."""

import errno
import threading

from sonostream.stream.storage import disk


class FaultyDisk:
    """Stands between a server and its files.

    full: writes fail, though files can still be deleted.
    fuse: after this many more changes the process is dead: that write is torn, and nothing changes any more.
    moving: writes wait while it is clear.
    """

    def __init__(self, monkeypatch):
        self.full = False
        self.fuse = None
        self.dead = False
        self.moving = threading.Event()
        self.moving.set()
        self._lock = threading.Lock()
        self._write = disk.write
        monkeypatch.setattr(disk, "write", self.write)
        monkeypatch.setattr(disk, "sync", lambda file: None)  # A killed process loses nothing that it has written.
        for name in ("rename", "remove", "remove_folder"):
            monkeypatch.setattr(disk, name, self._unless_dead(getattr(disk, name)))

    def revive(self):
        self.dead = False
        self.fuse = None

    def write(self, file, content):
        self.moving.wait(60)
        content = memoryview(content).cast("B")
        with self._lock:
            was_alive = not self.dead
            if self._burn() or self.full:
                if was_alive:
                    self._write(file, content[: len(content) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")
            self._write(file, content)

    def _burn(self):
        if self.fuse is not None:
            self.dead |= self.fuse == 0
            self.fuse = max(self.fuse - 1, 0)
        return self.dead

    def _unless_dead(self, change):
        def guarded(*paths):
            with self._lock:
                if not self._burn():
                    change(*paths)
                elif len(paths) > 1:
                    raise OSError(errno.EIO, "The process is dead")

        return guarded
