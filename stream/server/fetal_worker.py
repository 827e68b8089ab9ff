"""The process that answers fetal queries, one at a time."""

import sys

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.detect import detect
from sonostream.engine.fetal.model import load_fetal_model
from sonostream.stream import protocol
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.results import volume_from_wire
from sonostream.stream.server.workers import become_worker


def main(model_path: str) -> None:
    (token, server), model = become_worker(), load_fetal_model(model_path or None)
    with Control(server, timeout_s=600) as control:
        while True:
            try:
                job, parts = control.request(protocol.GetJob(token), protocol.Job)
            except NoServerError:
                continue  # Nobody has asked for anything.
            try:
                detection = detect(volume_from_wire(job.volume, parts[0]), job.query.keywords, job.query.weeks, model)
            except SonostreamError as error:
                control.request(protocol.PostFindings(token, None, str(error)), protocol.Done)
            else:
                control.request(
                    protocol.PostFindings(token, detection.result, ""), protocol.Done, *detection.pictures.values()
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
