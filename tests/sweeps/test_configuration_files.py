import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Config, SonostreamError, read_config
from sonostream.engine.config import Fan, Probe
from sonostream.stream.formats.configurations.config_file import write_config

XML = """<PlusConfiguration>
  <Device><VolumeReconstruction OutputSpacing="0.8 0.8 1" ReferenceCoordinateFrame="Tracker"
    ClipRectangleOrigin="10 20" ClipRectangleSize="100 200"
    FanAngles="30 -30" FanOrigin="60 5" FanDepth="180"/></Device>
  <ScanConversion TransducerGeometry="CURVILINEAR" RadiusStartMm="40" RadiusStopMm="100" ThetaStartDeg="-25"
    ThetaStopDeg="25" TransducerCenterPixel="320 10" OutputImageSpacingMmPerPixel="0.2 0.3"/>
  <CoordinateDefinitions>
    <Transform From="Image" To="Probe" Error="0.8" Matrix="0.2 0 0 1  0 0.2 0 2  0 0 0 3  0 0 0 1"/>
  </CoordinateDefinitions>
</PlusConfiguration>"""


OTHER = '<Transform From="Image" To="Probe" Matrix="0.3 0 0 1  0 0.3 0 2  0 0 0 3  0 0 0 1"/>'


def test_plus_xml_and_toml_give_the_same_configuration(tmp_path):
    (tmp_path / "c.XML").write_text(" " + XML, encoding="utf-8")
    config = read_config(tmp_path / "c.XML")
    assert (config.spacing_mm, config.reference_frame, config.clip_px) == (0.8, "Tracker", (10, 20, 101, 201))
    assert config.fan == Fan((60, 5), (0, 180), (-30, 30))
    assert config.probe == Probe("curvilinear", (320, 10), 60, None, 40, (-25, 25))
    assert config.transforms["ImageToProbe"][1] == (0, 0.2, 0, 2)
    assert (config.pixel_mm, config.calibration_error_mm) == ((0.2, 0.3), 0.5)
    write_config(toml := tmp_path / "c.toml", config)
    toml.write_text(toml.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_config(toml) == config


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.toml", "spacing = 1", "unknown field `spacing`"),
        ("c.toml", "spacing_mm = 0,5", "line 1"),
        ("c.toml", "spacing_mm = 0.0005", "0.1 to 5 mm"),
        ("c.xml", XML.replace("0.2 0 0 1", "0,2 0 0 1"), "decimal points"),
        ("c.xml", XML[:-5], "not valid XML"),
        ("c.xml", '<!DOCTYPE a [<!ENTITY b "c">]>' + XML, "entities"),
        ("c.xml", XML.replace("<Transform", f"{OTHER}<Transform"), "ImageToProbe twice"),
        ("c.toml", "a = " + "[" * 5000, "not valid TOML"),
        ("c.yaml", "a: 1", r"\.toml, or a PLUS device-set \.xml"),
    ],
)
def test_bad_configurations_name_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(SonostreamError, match=cause):
        read_config(tmp_path / name)


@given(
    st.booleans(),
    st.integers(0, 700),
    st.integers(0, 8),
    st.sampled_from([b"", b"0", b"-", b"1e99", b"nan", b'"', b" "]) | st.binary(max_size=4),
)
@pytest.mark.parser
def test_a_damaged_configuration_is_read_or_refused(tmp_path, as_toml, at, length, junk):
    (path := tmp_path / "c.xml").write_text(XML)
    if as_toml:
        write_config(tmp_path / "c.toml", read_config(path))
        path = tmp_path / "c.toml"
    content = path.read_bytes()
    path.write_bytes(content[:at] + junk + content[at + length :])
    with contextlib.suppress(SonostreamError):
        assert 0.1 <= read_config(path).spacing_mm <= 5


def read_xml(tmp_path, elements):
    (tmp_path / "c.xml").write_text(f"<PlusConfiguration>{elements}</PlusConfiguration>")
    return read_config(tmp_path / "c.xml")


@pytest.mark.parametrize(
    "attributes",
    [
        'ClipRectangleOrigin="-1 -1" ClipRectangleSize="-1 -1"',
        'ClipRectangleOrigin="-1 -1 -1" ClipRectangleSize="-1 -1 -1"',
        'ClipRectangleOrigin="5 5" ClipRectangleSize="0 0 1"',
        'ClipRectangleSize="" OutputSpacing="0 0 0"',
        'FanAnglesDeg="0 0" FanRadiusStopPixel="0"',
        'FanAnglesDeg="-1 -1" FanOriginPixel="-1 -1"',
    ],
)
def test_what_plus_writes_for_not_set_sets_nothing(tmp_path, attributes):
    assert read_xml(tmp_path, f"<VolumeReconstruction {attributes}/>") == Config()


def test_a_clip_may_be_set_along_one_axis_alone(tmp_path):
    config = read_xml(tmp_path, '<VolumeReconstruction ClipRectangleOrigin="-1 10" ClipRectangleSize="-1 99"/>')
    assert config.clip_px == (0, 10, 4096, 100)


@pytest.mark.parametrize("error", ["-1", "-1.#IND", "nan", ""])
def test_a_calibration_may_be_repeated_and_have_no_error(tmp_path, error):
    transform = OTHER.replace("Matrix", f'Error="{error}" Matrix')
    config = read_xml(tmp_path, f"<CoordinateDefinitions>{transform}{transform}</CoordinateDefinitions>")
    assert config.calibration_error_mm == 0
    assert config.transforms["ImageToProbe"][0] == (0.3, 0, 0, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_configuration_reads_the_same_however_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "c.toml").write_text("# Größe\nspacing_mm = 0.25\n", encoding, newline="\r\n")
    assert read_config(tmp_path / "c.toml") == Config(spacing_mm=0.25)
