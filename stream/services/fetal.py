"""The process that answers fetal queries, one at a time."""

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.detect import detect
from sonostream.engine.fetal.model import load_fetal_model
from sonostream.stream.control import Control
from sonostream.stream.protocol import array_bytes
from sonostream.stream.services.messages import FetalQuery, FetalReport
from sonostream.stream.services.processes import Post, run_worker


def main() -> None:
    post: Post[str] = Post(str)
    model = load_fetal_model(post.setup or None)
    with Control(post.server, timeout_s=60) as control:
        while True:
            query = post.order(FetalQuery)
            try:
                detection = detect(control.held_volume(query.volume), query.keys, query.weeks, model)
            except SonostreamError as error:
                post.report(FetalReport(None, problem=str(error)))
                continue
            shown = [key for key, finding in detection.result.findings.items() if finding.view]
            pictures = b"".join(array_bytes(detection.pictures[key]) for key in shown)
            post.report(FetalReport(detection.result, pictures))


if __name__ == "__main__":
    run_worker(main)
