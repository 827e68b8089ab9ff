"""A review as files: the report with the truth for training, and markups that were saved before."""

import itertools
from pathlib import Path

import numpy as np

from sonostream.clients.fetal.report import ReportSource, annotations, write_report
from sonostream.clients.fetal.review import Review, Structure
from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.findings import Origin
from sonostream.stream.formats.files.outputs import write_files
from sonostream.stream.formats.geometry import markups


def save_review(parent: Path, name: str, review: Review, writing: Array | None = None) -> str:
    """Write a new folder with the report and, for a volume, the scan and its truth. Returns what to tell the user.

    writing: of a 2-D plane, where there may be text.
    """
    from sonostream.stream.formats.volumes.images import write_volume

    folders = (parent / f"report-{number}" for number in itertools.count(1))
    folder = next(folder for folder in folders if not folder.exists())
    detection = review.corrected()
    head = detection.result.head_pose
    if review.is_flat:
        write_report(folder, ReportSource.of_planes(name, float(review.scan.spacing_mm[0]), writing), detection)
        return f"Saved {folder}"
    write_report(folder, ReportSource.of_volume(name, review.scan, head), detection)
    write_volume(folder / "volume.nrrd", review.scan)

    confirmed, automatic = annotations(detection.result)
    for key in detection.result.findings:
        if all(review.is_hidden(structure) for structure in review.sides_of(key)):
            confirmed[key] = []
    # Training takes a pair's missing side for hidden, so one that is merely unconfirmed stays, marked as such.
    partners = {key: boxes for key, boxes in automatic.items() if key in confirmed}
    if confirmed:
        write_files({folder / f"volume{markups.SUFFIX}": markups.markups_content(confirmed, partners)})
    truth = [key for key, boxes in confirmed.items() if boxes and key not in partners]
    message = f"Saved {folder}. Confirmed as truth: {', '.join(truth) or 'nothing'}."
    if not {HEAD, "cerebellum"} <= set(truth):
        message += " Training needs the head and the cerebellum."
    return message


def markups_beside(scan: Path) -> Path | None:
    """A volume's own markups: NAME.mrk.json, or the calipers of the report that it was saved with."""
    names = [Path(scan.name.removesuffix(".gz")).stem + markups.SUFFIX]
    if scan.name == "volume.nrrd":
        names.append(f"calipers{markups.SUFFIX}")
    return next((scan.with_name(name) for name in names if scan.with_name(name).is_file()), None)


def import_markups(review: Review, path: Path) -> None:
    """Take in a file's lines as edits. Only those that it marks as confirmed come in confirmed.

    0.1.0 saved automatic and corrected lines alike, so its files cannot say. A file holds no BPD, so the head's line
    is taken only beside an automatic one, and must be confirmed again.
    """
    nodes = [node for node in markups.read_nodes(path) if node.key]
    for node in nodes:
        assert node.key is not None
        if node.is_not_visible:
            for structure in review.sides_of(node.key):
                review.put(structure, None)
            continue
        if node.kind != "Line" or len(node.points) != 2 or node.is_automatic:
            continue
        centre_mm = node.points.mean(axis=0)
        structure = _structure_at(review, node.key, centre_mm)
        automatic = review.finding(structure)
        ends_mm = node.points
        if node.key == HEAD:
            if automatic.head is None:
                continue
            ends_mm = np.vstack([ends_mm, automatic.head.bpd_calipers_mm])
        implied = np.array(automatic.axes[2]) if automatic.axes else np.array([0.0, 0.0, 1.0])
        normal = markups.normal_of(node, nodes, implied, path)
        origin: Origin = "confirmed" if node.is_confirmed and node.key != HEAD else "automatic"
        review.place(structure, ends_mm, review.view_through(centre_mm, normal), origin)


def _structure_at(review: Review, key: str, centre_mm: Array) -> Structure:
    """Of a pair, the side that a point lies on or, without a head, the first that is free."""
    structures = review.sides_of(key)
    head = review.detection.result.head_pose
    if head and len(structures) == 2:
        return Structure(key, "left" if (centre_mm - head.center_mm) @ head.axes[1] > 0 else "right")
    return next((structure for structure in structures if not review.is_edited(structure)), structures[0])
