import json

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
    measure_head,
    read_scan,
    write_volume,
)
from sonostream.clients.datasets import annotated_volumes
from sonostream.engine.arrays import transform_points
from sonostream.engine.fetal.context import Expectation
from sonostream.engine.fetal.evaluation import FetalScore
from sonostream.engine.fetal.growth import CHARTS
from sonostream.engine.fetal.model import SHIPPED, load_fetal_model
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.formats.geometry.markups import read_markups, write_markups
from sonostream.stream.formats.volumes.scans import read_scans

from scenes import eventually, plate_frame, plate_image


@pytest.fixture(scope="module")
def scan():
    return simulate_scan(7001, 24, shape=(110, 130, 140), atrium_mm=14)


@pytest.fixture(scope="module")
def findings(scan):
    return detect(scan.volume, weeks=24).result.findings


def test_unseen_heads_are_found_and_measured():
    score = FetalScore()
    for seed in range(7100, 7112):
        one = simulate_scan(seed, shape=None)
        score.add(detect(one.volume).result, one.annotation, one.circumference_mm)
    for errors in score.summary().values():
        assert errors["measured"] >= errors["annotated"] - 2
        assert errors["plane_mm"]["mean"] < 1.5 and errors["plane_deg"]["mean"] < 6
    assert all(
        score.summary()[key]["scale_mm"]["mean"] < 1 for key in ("cerebellum", "cisterna_magna", "lateral_ventricles")
    )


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


def test_the_shipped_model_is_small_and_a_wrong_file_is_explained(tmp_path):
    assert SHIPPED.stat().st_size < 10_000_000
    np.savez(tmp_path / "other.npz", weights=np.zeros(3))
    with pytest.raises(SonostreamError, match="not a model made by"):
        load_fetal_model(tmp_path / "other.npz")


def test_training_on_a_users_volumes_gives_a_model_that_loads_and_has_learned_their_context(cli, tmp_path):
    pytest.importorskip("torch")
    for seed in range(7):
        one = simulate_scan(seed, 17, shape=(70, 70, 70))
        write_volume(tmp_path / f"own/{seed}.nrrd", one.volume)
        write_markups(tmp_path / f"own/{seed}.mrk.json", one.annotation)
    cli("train", "fetal", "--data", "own", "--simulated", 0, "--steps", 3, "-o", "mine.npz")
    mine = load_fetal_model(tmp_path / "mine.npz")
    assert "7 annotated volumes" in mine.provenance
    assert mine.detectors["cerebellum"].contexts["head"].mean[:3] == pytest.approx([-0.22, 0, -0.21], abs=0.05)

    # Three steps teach the networks nothing, but the context is fitted in full, and holds for a head that it never saw.
    unseen = simulate_scan(20, 17, shape=(70, 70, 70)).annotation
    expected = Expectation([(mine.detectors["cerebellum"].contexts["head"], unseen["head"][0])]).box
    assert np.linalg.norm(expected.centre - unseen["cerebellum"][0].centre) < 0.08 * unseen["head"][0].size

    score = FetalScore()
    for volume, annotation in annotated_volumes(tmp_path / "own"):
        score.add(detect(volume, "all", model=mine).result, annotation)
    scores = json.loads(cli("evaluate", "fetal", "--data", "own", "--model", "mine.npz", "--json"))["anatomies"]
    assert scores == score.summary()
    assert scores["head"]["annotated"] == 7
    assert scores["cerebellum"]["measured"] == 0  # The shipped model measures them all.
