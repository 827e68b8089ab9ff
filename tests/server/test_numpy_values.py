import numpy as np

from sonostream import Config, Control, Landmark, Screw, Sender, read_config
from sonostream.stream import protocol
from sonostream.stream.formats.configurations.config_file import write_config

from scenes import SCALE, plate_frame

CONFIG = Config({"ImageToProbe": SCALE}, spacing_mm=np.float32(0.5))


def test_a_configuration_of_numpy_values_is_sent_and_saved(serving, tmp_path):
    write_config(tmp_path / "c.toml", CONFIG)
    assert np.array_equal(read_config(tmp_path / "c.toml").transforms["ImageToProbe"], SCALE)
    with serving() as server, Control(server.address) as control:
        with Sender(CONFIG, server.address, source="replay") as sender:
            sender.send(plate_frame())
        assert sender.fates == {"compounded": 1}
        assert control.config() == read_config(tmp_path / "c.toml")


def test_a_plan_and_landmarks_of_numpy_points_cross_the_wire():
    point_mm = np.array([1.0, 2.5, -3.0])
    plan = protocol.decode_request(protocol.encode(protocol.LoadPlan([Screw("left", point_mm, tuple(2 * point_mm))])))
    assert plan.screws == [Screw("left", (1, 2.5, -3), (2, 5, -6))]
    landmarks = protocol.LoadLandmarks([Landmark("tip", point_mm.astype(np.float32))], np.float64(2))
    assert protocol.decode_request(protocol.encode(landmarks)).landmarks == [Landmark("tip", (1, 2.5, -3))]
