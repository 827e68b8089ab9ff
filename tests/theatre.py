"""Two balls of bone, each at a known pose, and tools that go wherever a test puts them."""

import msgspec
import numpy as np

from sonostream import Config, Control, Pose, SonostreamError, Volume
from sonostream.engine.arrays import affine, transform_points
from sonostream.engine.navigation.figures import Landmark, Screw
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream import protocol
from sonostream.stream.parts import flattened
from sonostream.stream.services.messages import RegistrationReport

from scenes import eventually, plate_frame
from wire import TOKEN, Wire

RADIUS_MM = 15.0
CENTRES_MM = {"L3": np.array([10.0, 20, 140]), "L4": np.array([10.0, 20, 100])}
TRUTH = {"L3": rigid((10, 20, 30), (40, -5, 12)), "L4": rigid((11, 19, 31), (42, -6, 11))}
FORWARDS = np.array([0.0, 1, 0])
BACKS_MM = {bone: centre - RADIUS_MM * FORWARDS for bone, centre in CENTRES_MM.items()}
SCREWS = [Screw(f"{bone} screw", tuple(BACKS_MM[bone].tolist()), tuple(CENTRES_MM[bone].tolist())) for bone in TRUTH]
LANDMARKS = [Landmark(f"{bone} back", tuple(back.tolist())) for bone, back in BACKS_MM.items()]
REFERENCE_TO_TRACKER = rigid((-30, 5, 70), (100, -200, 1500))
TIPS = {"StylusTipToStylus": rigid((0, 0, 0), (160, 0, 0)), "NeedleTipToNeedle": rigid((0, 0, 0), (12, 0, -110))}
SHAFTS = {"Stylus": (1, 0, 0), "Needle": (0, 0, -1)}
CONFIG = Config({name: matrix.tolist() for name, matrix in TIPS.items()})


def ball(centre_mm, radius_mm=RADIUS_MM, count=3000):
    heights = np.linspace(-1, 1, count + 2)[1:-1]
    turns = np.arange(count) * np.pi * (3 - 5**0.5)
    normals = np.column_stack([np.cos(turns), np.sin(turns), heights])
    normals[:, :2] *= np.sqrt(1 - heights**2)[:, None]
    return Surface(centre_mm + radius_mm * normals, normals)


BALLS = Surface.of_bones({bone: ball(centre) for bone, centre in CENTRES_MM.items()})


def balls_ct():
    """A CT of the two balls, whose voxels differ so that a wrong order would show."""
    voxel_to_ct = affine(np.eye(3), (-15, -5, 75))
    points_mm = transform_points(voxel_to_ct, np.stack(np.indices((90, 50, 50))[::-1], axis=-1))
    inside = np.any([np.linalg.norm(points_mm - centre, axis=-1) < RADIUS_MM for centre in CENTRES_MM.values()], axis=0)
    return Volume((500 * inside + points_mm.sum(axis=-1) / 8).astype(np.int16), voxel_to_ct)


def registration(ct_to_reference, trusted=True):
    weakest = Weakest((1, 0, 0), 0.1, (1, 0, 0), 0.1)
    doubts = [] if trusted else ["Too little was scanned."]
    return Registration(ct_to_reference.tolist(), trusted, doubts, 0.2, 1.0, weakest, None, 9.0, 0.4, 0.8)


def markers(bone, tip_mm, direction=FORWARDS, tool="Stylus"):
    """What a tracker reports of a tool whose tip is truly at this point of a bone's CT."""
    from scipy.spatial.transform import Rotation

    tip_to_ct = np.eye(4)
    tip_to_ct[:3, :3] = Rotation.align_vectors([direction], [SHAFTS[tool]])[0].as_matrix()
    tip_to_ct[:3, 3] = tip_mm
    tip_to_tracker = REFERENCE_TO_TRACKER @ TRUTH[bone] @ tip_to_ct
    marker = tip_to_tracker @ np.linalg.inv(TIPS[f"{tool}TipTo{tool}"])
    return {f"{tool}ToTracker": marker, "ReferenceToTracker": REFERENCE_TO_TRACKER}


def in_reference(bone, point_mm):
    return transform_points(TRUTH[bone], np.asarray(point_mm, float))


class Theatre(Control):
    """A hub without sockets, on the test's own clock, with the client's calls. The test plays the registration."""

    def __init__(self, model, folder, config=CONFIG, **settings):
        self.wire = Wire(model, folder, hello=False, subscribed=True, configs={"": config}, **settings)
        self.now = 0.0
        self._joined_case = None
        self._seen_case = None
        self._seqs = {}
        self._frames = 0

    def request(self, request, expected, *arrays, patience_s=0):
        fields = msgspec.to_builtins(request)
        del fields["id"], fields["token"]
        parts = protocol.encode(request, *arrays)[1:]
        answer = self.wire.ask(fields.pop("type"), *parts, now=self.now, **fields)
        if answer["type"] == "error":
            raise SonostreamError(answer["message"])
        return msgspec.convert(answer, expected), answer["parts"]

    def close(self):
        self.wire.close(self.now)

    def prepare(self):
        self.scan()
        self.load_ct(BALLS, each_bone=True)
        self.register()
        self.load_plan(SCREWS)
        self.load_landmarks(LANDMARKS)

    def send(self, event, probe="p", source="live", token=TOKEN):
        sender = f"{probe} {id(self)} {self.wire.hub.case.info.id}"
        if sender not in self._seqs:
            hello = protocol.Hello(sender, probe, source, token=token)
            assert self.wire.say(protocol.encode(hello), self.now, sender.encode())["type"] == "welcome"
        seq = self._seqs[sender] = self._seqs.get(sender, 0) + 1
        fields = {"time_s": self.now, "transforms": flattened(event.transforms), "statuses": event.statuses}
        if isinstance(event, Pose):
            parts = protocol.encode(protocol.PoseHeader(sender, seq, **fields))
        else:
            parts = protocol.encode(protocol.FrameHeader(sender, seq, event.pixels.shape, **fields), event.pixels)
        self.wire.say(parts, self.now, sender.encode())
        self.wire.hub.step(self.now)
        self.now += 0.05

    def scan(self, count=3):
        for _ in range(count):
            self._frames += 1
            self.send(plate_frame(self._frames, self._frames))

    def register(self, poses=TRUTH, untrusted=()):
        probe = self.wire.hub.case.roster.probes["p"]
        results = {bone: registration(pose, bone not in untrusted) for bone, pose in poses.items()}
        ct = self.status().registration.ct
        version = probe.pipeline.volume.version
        report = RegistrationReport("", ct, "p", probe.epoch, version, results.pop("", None), bones=results)
        self.wire.hub.step(self.now)
        self.wire.workers["registration"].tell(report)
        self.wire.hub.step(self.now)
        eventually(self.wire.hub.case.navigator.anatomy().done)

    def show(self, bone, tip_mm, direction=FORWARDS, tool="Stylus", statuses=None, **sender):
        """Puts a tool somewhere, and returns what the server says of it."""
        self.send(Pose(markers(bone, tip_mm, direction, tool), 0.0, statuses or {}), **sender)
        return self.navigation().tools[tool]

    def hold(self, bone, tip_mm, tool="Stylus"):
        for _ in range(13):
            self.send(Pose(markers(bone, tip_mm, tool=tool), 0.0))

    def touch(self, bone, off_mm=0.0, tool="Stylus"):
        """Checks a bone's landmark, with the tip this far to its right."""
        self.hold(bone, BACKS_MM[bone] + (off_mm, 0, 0), tool)
        return self.check_landmark(f"{bone} back", tool).check

    def trusted(self):
        return [bone for bone, live in self.status().registrations.items() if live.result and live.result.trusted]
