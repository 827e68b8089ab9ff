"""A job that kills its process. It has a module of its own, since each worker must import it."""

import os
from dataclasses import dataclass

from sonostream.clients.jobs.job import Job, Outcome


@dataclass(frozen=True)
class Crashing(Job):
    def writes(self):
        return []

    def work(self, bar):
        if self.input.read_text() == "crash":
            os._exit(9)
        return Outcome(None, "", {"text": self.input.read_text()})
