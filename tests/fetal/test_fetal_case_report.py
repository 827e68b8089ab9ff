"""The user's corrections, in the report on a server's case."""

import re

import numpy as np

from sonostream import Control, Volume
from sonostream.clients.fetal.review import Review, Structure
from sonostream.clients.report.case_report import write_report

import fetus


def test_corrections_and_the_age_reach_the_report_on_their_own_scan_only(serving, model, tmp_path):
    volume = fetus.scan().volume
    with serving(record=True) as server, Control(server.address, 60) as control:
        control.send_volume(Volume(np.roll(volume.voxels, 3, axis=0), volume.voxel_to_reference))
        _, detection = control.detect(["TCD", "CM"])
        review = Review(control.held_volume(1), detection)
        control.send_volume(volume)
        _, untouched = control.detect(["TCD"])
        recording = tmp_path / "cases" / control.status().case.file
    automatic = detection.result.findings["cerebellum"]
    ends_mm = automatic.center_mm + np.outer([-15.65, 15.65], automatic.axes[0])
    review.place(Structure("cerebellum"), ends_mm, automatic.view)
    review.put(Structure("cisterna_magna"), None)
    review.set_age(23.0)

    def sections(name):
        page = write_report(recording, tmp_path / name, model)[0].read_text(encoding="utf-8")
        return [re.sub(r"(\s*<[^>]+>\s*)+", "|", part) for part in page.split("<h3>")]

    _, first, second = sections("corrected")
    assert first.startswith("Scan 1, with the user") and "at 23.0 weeks" in first
    assert re.search(r"Transcerebellar diameter\|31\.3\|\+\d\.\d\|over 99\|corrected by the user", first)
    assert "marked as not visible: Cisterna magna" in first
    assert second.startswith("Scan 2|") and f"|{untouched.result.findings['cerebellum'].value_mm:.1f}|" in second

    review.path.write_text("{")
    before, *scans = sections("damaged")
    assert "Scan 1 is shown without any correction" in before and "damaged" in before
    assert "corrected by the user" not in "".join(scans)
