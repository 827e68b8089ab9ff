import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from sonostream import (
    Control,
    Sender,
    SonostreamError,
    Subscriber,
    Volume,
    detect,
    measure_at,
    measure_head,
    measure_plane,
    read_scan,
    write_volume,
)
from sonostream.engine.arrays import transform_points
from sonostream.engine.fetal.anatomy import ANATOMIES, STANDARD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.evaluation import FetalScore
from sonostream.engine.fetal.growth import CHARTS
from sonostream.engine.fetal.locate import locate_head
from sonostream.engine.fetal.measuring import Measurer
from sonostream.engine.fetal.model import SHIPPED, load_fetal_model
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.fetal.planes import planes_of
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.formats.geometry.markups import read_markups
from sonostream.stream.formats.volumes.scans import read_scans

from scenes import eventually, plate_frame, plate_image


@pytest.fixture(scope="module")
def scan():
    return simulate_scan(7001, 24, shape=(110, 130, 140), atrium_mm=14, side_on=True)


@pytest.fixture(scope="module")
def result(scan):
    return detect(scan.volume, "all", weeks=24).result


@pytest.fixture(scope="module")
def findings(result):
    return result.findings


def test_all_ten_anatomies_of_unseen_heads_are_found_and_only_five_are_measured():
    score = FetalScore()
    for seed in range(7100, 7110):
        one = simulate_scan(seed, 17 + seed % 10 * 1.8, shape=None, side_on=True)
        score.add(detect(one.volume, "all").result, one.annotation, one.circumference_mm)
    assert list(score.summary()) == list(ANATOMIES)
    for key, errors in score.summary().items():
        assert errors["found"] >= errors["annotated"] - 2
        assert errors["position_mm"]["mean"] < 2.5
        assert errors["plane_mm"]["mean"] < 1.5
        assert errors["plane_deg"]["mean"] < 7
        if key in (*STANDARD, "cavum"):
            assert errors["measured"] >= 0.6 * errors["annotated"]
            assert errors["scale_mm"]["mean"] < 1.2
        else:
            assert errors["measured"] == 0


def test_a_query_locates_only_what_it_needs_and_gets_the_same_answer(scan, findings):
    model = load_fetal_model()
    for key, detector in model.detectors.items():
        if key not in ("head", "cerebellum", "cisterna_magna"):
            model.detectors[key] = replace(detector, trees=[], refiner_onnx=b"")  # Any use of it fails.
    alone = detect(scan.volume, "CM", weeks=24, model=model).result.findings
    assert alone == {"cisterna_magna": findings["cisterna_magna"]}
    assert list(detect(scan.volume).result.findings) == list(STANDARD)


def test_the_head_s_pose_and_the_planes_are_the_true_ones(scan, result, findings):
    (head,) = scan.annotation["head"]
    assert Box.from_pose(result.head_pose).angle_deg(head) < 7
    assert findings["cerebellum"].view == findings["cisterna_magna"].view
    for key in ("vermis", "corpus_callosum"):
        assert abs(findings[key].axes[2] @ head.axes[1]) > np.cos(np.radians(7))
    sides = {side.side: head.local(np.array(side.center_mm))[1] for side in findings["sylvian_fissure"].sides}
    assert sides["left"] > 10 and sides["right"] < -10
    assert result.models["detector"] == hashlib.sha256(SHIPPED.read_bytes()).hexdigest()


def test_every_value_has_an_uncertainty_that_covers_its_error(scan, findings):
    for key in ("cerebellum", "cisterna_magna", "lateral_ventricles", "cavum"):
        (measurement,) = findings[key].measurements
        assert 0.1 < measurement.uncertainty_mm < 2
        assert abs(measurement.value_mm - scan.annotation[key][0].size) < 3 * measurement.uncertainty_mm
    assert [(one.name, one.uncertainty_mm > 0) for one in findings["head"].measurements] == [
        ("head", True),
        ("bpd", True),
        ("ofd", True),
    ]


def test_a_chosen_plane_is_measured_as_it_is(scan, result):
    (truth,) = scan.annotation["cerebellum"]
    for head in (result.head_pose, None):
        on_it = measure_at(scan.volume, "cerebellum", truth.centre, truth.axes, head=head).result.findings["cerebellum"]
        assert on_it.value_mm == pytest.approx(truth.size, abs=1.5)
        assert truth.local(np.array(on_it.calipers_mm))[:, 2] == pytest.approx(0, abs=0.01)
    above = measure_at(scan.volume, "TCD", truth.centre + 30 * truth.axes[2], truth.axes, head=result.head_pose)
    assert above.result.findings["cerebellum"].value_mm is None
    assert above.pictures["cerebellum"].std() > 10


@pytest.mark.parametrize(
    ("shift", "turn_deg", "factor"), [(0.1, 0, 1), (0, 40, 1), (0, 0, 1.45)], ids=["place", "direction", "size"]
)
def test_calipers_that_disagree_with_the_detector_give_no_value(scan, shift, turn_deg, factor):
    head = locate_head(Pyramid(scan.volume), load_fetal_model())
    assert Measurer(head).finding("cerebellum")[0].value_mm
    (location,) = head.anatomy("cerebellum")
    other = location.box.stepped(np.array([shift, 0, 0, np.log(factor), 0, 0, np.radians(turn_deg)]), head.box.size)
    head.anatomy = lambda key: [location._replace(box=other)]
    finding, _ = Measurer(head).finding("cerebellum")
    assert finding.found and finding.value_mm is None


def test_a_picture_gives_what_its_plane_shows_and_no_more(scan):
    ventricular, cerebellar = planes_of(scan, np.random.default_rng(0))[1:3]
    found = measure_plane(ventricular.pixels, ventricular.pixel_mm).result.findings
    assert [key for key in found if found[key].found] == ["head", "lateral_ventricles", "cavum"]
    assert found["lateral_ventricles"].value_mm == pytest.approx(14, abs=1.5)
    found = measure_plane(cerebellar.pixels, cerebellar.pixel_mm, ["TCD", "atrium", "vermis"]).result.findings
    assert [key for key in found if found[key].found] == ["cerebellum"]
    assert found["cerebellum"].value_mm == pytest.approx(scan.annotation["cerebellum"][0].size, abs=1.5)
    with pytest.raises(SonostreamError, match="pixel size of 25 mm"):
        measure_plane(cerebellar.pixels, 25)


def test_a_14_mm_atrium_reads_as_14_and_the_head_gives_the_age(scan, findings):
    atrium, head = findings["lateral_ventricles"], findings["head"]
    assert atrium.value_mm == pytest.approx(14, abs=0.8) and atrium.centile > 99
    assert np.linalg.norm(np.subtract(*atrium.calipers_mm)) == pytest.approx(atrium.value_mm, abs=0.01)
    assert np.linalg.det(atrium.axes) == pytest.approx(1, abs=1e-3)
    assert head.value_mm == pytest.approx(scan.circumference_mm, abs=5)
    assert head.head.age_weeks == pytest.approx(CHARTS["head"].age_weeks(scan.circumference_mm), abs=0.6)


def test_orientation_voxel_shape_and_number_type_do_not_matter(scan, findings):
    pose = random_pose(np.random.default_rng(0))
    voxels = scan.volume.voxels[::-1, :, ::2].transpose(2, 0, 1) * np.float32(0.004) - 3
    new_to_old = np.array([[0, 0, 2, 0], [1, 0, 0, 0], [0, -1, 0, 109], [0, 0, 0, 1]])
    moved = detect(Volume(voxels, pose @ scan.volume.voxel_to_reference @ new_to_old), "TCD").result.findings[
        "cerebellum"
    ]
    assert np.allclose(moved.center_mm, transform_points(pose, np.array(findings["cerebellum"].center_mm)), atol=1.2)
    assert moved.value_mm == pytest.approx(findings["cerebellum"].value_mm, abs=1)


def test_an_erased_cerebellum_is_not_filled_in_from_the_prior(scan):
    (box,) = scan.annotation["cerebellum"]
    points = transform_points(
        scan.volume.voxel_to_reference, np.moveaxis(np.indices(scan.volume.voxels.shape)[::-1], 0, -1)
    )
    voxels = np.where(np.linalg.norm(points - box.centre, axis=-1) < 0.75 * box.size, 40, scan.volume.voxels)
    result = detect(Volume(voxels, scan.volume.voxel_to_reference)).result.findings
    assert result["cerebellum"].value_mm is None and result["cisterna_magna"].value_mm is None


def test_no_head_gives_no_finding(reconstructed):
    to_mm = np.diag([0.7, 0.7, 0.7, 1])
    noise, blank = np.random.default_rng(0).random((120, 120, 120)), np.zeros((40, 40, 40))
    volumes = [Volume(noise, to_mm), Volume(blank, to_mm), simulate_scan(1, 25, None, with_head=False).volume]
    for volume in (*volumes, reconstructed.volume.snapshot("intensity"), reconstructed.volume.snapshot()):
        assert not any(finding.found for finding in detect(volume).result.findings.values())


@pytest.mark.parametrize("lost", [0.33, 0.37, 0.41])
def test_a_head_that_is_cut_off_has_no_circumference(scan, lost):
    plane = planes_of(scan, np.random.default_rng(0))[0]
    assert measure_head(plane.pixels, plane.pixel_mm).result.findings["head"].value_mm
    column = round(lost * plane.pixels.shape[1])
    blackened = plane.pixels.copy()
    blackened[:, :column] = 0
    for pixels in (plane.pixels[:, column:], blackened):
        assert measure_head(pixels, plane.pixel_mm).result.findings["head"].value_mm is None


def ring():
    """A skull whose outer edge is an ellipse of 72 by 56 mm, in pixels of 0.2 mm, with two gaps."""
    y, x = np.mgrid[-220:220, -300:300] * 0.2
    level = np.hypot((0.94 * x + 0.34 * y) / 36, (0.94 * y - 0.34 * x) / 28)
    grey = np.where((level > 0.93) & (level < 1) & (np.abs(y) > 4), 200, np.where(level < 1, 35, 70))
    return (grey * np.random.default_rng(0).uniform(0.7, 1.25, grey.shape)).astype(np.uint8)


def test_the_head_is_measured_on_one_plane():
    # At 22 weeks the median circumference is 196.3 mm, the BPD 55.0 and the OFD 69.2.
    dated = measure_head(ring(), 0.2, weeks=22).result.findings["head"]
    assert (dated.centile, dated.head.bpd_centile, dated.head.ofd_centile) == pytest.approx((76, 66, 82), abs=13)
    assert not any(
        measure_head(p, 0.2).result.findings["head"].found for p in (plate_image(), np.zeros((300, 300), np.uint8))
    )


def test_lines_alone_named_by_their_files_give_the_planes(scan, tmp_path):
    for key, name in (("head", "Head_1"), ("cerebellum", "TCD")):
        points = [{"position": point} for point in scan.annotation[key][0].calipers[::-1].tolist()]
        (tmp_path / f"{name}.mrk.json").write_text(
            json.dumps({"markups": [{"type": "Line", "coordinateSystem": "RAS", "controlPoints": points}]})
        )
    read = read_markups(tmp_path.glob("*.json"))
    assert read["head"][0].angle_deg(scan.annotation["head"][0]) < 0.1
    assert abs(read["cerebellum"][0].axes[2] @ scan.annotation["cerebellum"][0].axes[2]) > np.cos(np.radians(12))


@pytest.mark.parametrize("spacing", [1, 0.0005, 12])
def test_an_unbelievable_voxel_size_is_refused_until_one_is_given(tmp_path, spacing):
    write_volume(path := tmp_path / "v.nrrd", Volume(np.ones((60, 60, 60), np.uint8), np.diag([spacing] * 3 + [1])))
    with pytest.raises(SonostreamError, match="--voxel-mm"):
        read_scan(path)
    assert read_scan(path, [0.5, 0.4, 1]).spacing_mm == pytest.approx([0.5, 0.4, 1])


def test_dicom_volumes_are_read_but_kretz_data_and_its_preview_are_not(tmp_path):
    image = sitk.GetImageFromArray(np.ones((50, 60, 70), np.uint8))
    image.SetSpacing((0.5, 0.6, 0.7))
    sitk.WriteImage(image, path := tmp_path / "volume.dcm")
    assert read_scan(path).spacing_mm == pytest.approx([0.5, 0.6, 0.7])
    path.write_bytes(path.read_bytes() + b"\xe1\x7f\x11\x00\x08\x00\x00\x00KRETZ_US")
    (tmp_path / "scan.vol").write_bytes(b"KRETZFILE 1.0   ")
    for private in (path, tmp_path / "scan.vol", tmp_path):
        with pytest.raises(SonostreamError, match=r"Kretz.*Cartesian"):
            read_scan(private)


def test_a_server_keeps_every_volume_answers_queries_and_publishes(cli, address, scan, findings, tmp_path):
    blank = Volume(np.zeros((40, 40, 40), np.int16), np.diag([0.6, 0.6, 0.6, 1]))
    series = sitk.JoinSeries([sitk.GetImageFromArray(blank.voxels)] * 4)
    series.SetSpacing((0.6, 0.6, 0.6, 1))
    sitk.WriteImage(series, tmp_path / "series.nii")
    write_volume(tmp_path / "head.mha", scan.volume)
    assert len(list(read_scans(tmp_path / "series.nii"))) == 4
    assert "no volume" in cli("detect", "--server", address, fails=True)
    for name in ("series.nii", "head.mha"):
        cli("replay", name, "--speed", "max", "--server", address)
    with Subscriber(address) as subscriber, Control(address) as control, Sender(server=address) as sender:
        assert [held.number for held in control.status().volumes] == [1, 2, 3, 4, 5]
        sender.send(plate_frame())
        answer = json.loads(cli("detect", "Cisterna", "Magna", "--server", address, "--json"))["findings"]
        assert answer["cisterna_magna"]["value_mm"] == pytest.approx(findings["cisterna_magna"].value_mm, abs=0.05)
        number, published = eventually(lambda: subscriber.receive(0.1) is None and subscriber.detection)
        assert number == 5 and published.pictures["cisterna_magna"].std() > 10
        assert not control.detect("head", volume=4)[1].result.findings["head"].found
        assert np.array_equal(control.held_volume(1).voxels, blank.voxels)
        with pytest.raises(SonostreamError, match=r"no volume 6|1 to 5"):
            control.detect(volume=6)
    assert sender.fates == {"compounded": 1}
