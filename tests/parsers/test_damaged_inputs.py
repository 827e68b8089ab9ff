"""Damage to users' models, labels, stacks, planes, lists and ages."""

import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from damage import DAMAGE, anywhere, damaged, with_odd_value
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from sonostream import SonostreamError, Volume, load_model, open_sweep, write_volume
from sonostream.clients.batch.paths import expand_inputs
from sonostream.clients.fetal.ages import parse_age
from sonostream.engine.bone.models import SHIPPED
from sonostream.stream.formats.sweeps.labels import read_labels
from sonostream.stream.formats.volumes.planes import PlaneFile, holds_planes
from sonostream.stream.formats.volumes.scans import read_scans

from exports import cine, region
from scenes import GRID, plate_image

pytestmark = pytest.mark.parser

POOL = (SHIPPED / "classic.json").read_bytes()
PLATE = plate_image()


def assert_maps_or_is_refused(path):
    with suppress(SonostreamError):
        probability = load_model(path).map(PLATE, GRID).probability
        assert ((probability >= 0) & (probability <= 1)).all()


@given(st.data(), st.booleans())
def test_a_damaged_bone_manifest_maps_or_is_refused(model, tmp_path, data, is_still_json):
    if is_still_json:
        (tmp_path / "pool.json").write_text(json.dumps(with_odd_value(json.loads(POOL), data)))
    else:
        (tmp_path / "pool.json").write_bytes(damaged(POOL, data.draw(DAMAGE)))
    assert_maps_or_is_refused(tmp_path / "pool.json")


def test_a_weight_that_would_overflow_is_refused(tmp_path):
    manifest = json.loads(POOL)
    manifest["pool"]["prior"] = -1e300
    (tmp_path / "pool.json").write_text(json.dumps(manifest))
    with pytest.raises(SonostreamError, match=r"is damaged.*pool\.prior"):
        load_model(tmp_path / "pool.json")


@given(DAMAGE)
def test_a_damaged_network_maps_or_is_refused(model, tmp_path, damage):
    image, answer = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, 32, 32]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Sigmoid", ["x"], ["y"])], "network", [image], [answer])
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (tmp_path / "net.onnx").write_bytes(damaged(network.SerializeToString(), damage))
    assert_maps_or_is_refused(tmp_path / "net.onnx")


@given(st.sampled_from([np.savez, np.savez_compressed]), DAMAGE)
@example(np.savez, (4, True, b"", 0))  # A lost byte, which makes zipfile seek to before the start.
def test_damaged_labels_are_read_or_refused(tmp_path, save, damage):
    archive = io.BytesIO()
    save(archive, row=np.full((2, 8), 20.0), facing=np.ones((2, 8), bool))
    (tmp_path / "labels.npz").write_bytes(damaged(archive.getvalue(), damage))
    with suppress(SonostreamError):
        assert len(list(read_labels(tmp_path / "labels.npz", frames=2))) == 2


@given(st.sampled_from(["stack.nii", "stack.nii.gz"]), DAMAGE)
def test_a_damaged_stack_is_read_as_frames_and_as_a_scan_or_refused(tmp_path, name, damage):
    write_volume(path := tmp_path / name, Volume(np.full((3, 4, 5), 9, np.uint8), np.diag([0.5, 0.5, 0.5, 1])))
    path.write_bytes(damaged(path.read_bytes(), damage))
    with suppress(SonostreamError):
        assert all(frame.pixels.ndim in (2, 3) for frame in open_sweep(path, as_frames=True))
    with suppress(SonostreamError):
        assert all(np.isfinite(scan.voxel_to_reference).all() for scan in read_scans(path))


@pytest.fixture(scope="module")
def dicom_plane():
    dataset = cine(PLATE[None, :16, :16], [region((0, 0, 15, 15), 0.2)])
    content = io.BytesIO()
    dataset.SOPInstanceUID = "1.2.3"
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


@pytest.mark.filterwarnings("ignore::UserWarning")  # As the reader does, where pytest does not undo it.
@given(st.data())
def test_a_damaged_plane_has_a_size_or_is_refused(tmp_path, dicom_plane, data):
    path = tmp_path / "plane.dcm"
    path.write_bytes(damaged(dicom_plane, data.draw(anywhere(dicom_plane))))
    with suppress(SonostreamError):
        if holds_planes(path):
            assert all(0 < plane.pixel_mm < np.inf and plane.pixels.size for plane in PlaneFile(path))


@given(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), DAMAGE)
def test_a_damaged_list_of_inputs_is_read_or_refused(tmp_path, encoding, damage):
    (tmp_path / "list.txt").write_bytes(damaged('a.mha\r\n"Zoë b.mha"\n\n'.encode(encoding), damage))
    with suppress(SonostreamError):
        assert all("\0" not in str(path) for path in expand_inputs([Path(f"@{tmp_path}/list.txt")]))


@given(st.text("012789+/.,wdeks ²٣", max_size=9))
def test_any_text_is_a_possible_age_or_refused(text):
    with suppress(SonostreamError):
        assert 8 <= parse_age(text) <= 44
