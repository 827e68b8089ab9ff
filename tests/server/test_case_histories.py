"""Random histories of a real hub: no patient appears in another's case, and nothing reported saved is lost.

Each patient has a place of their own along the S axis, and a mark that is in every byte string made for them.
"""

import itertools
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from sonostream import Pipeline, SonostreamError, read_volume
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.volume.dense import BRICK, Bricks, assemble
from sonostream.engine.volume.pages import brick_positions
from sonostream.stream import protocol
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.outgoing import SlicerStreams
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.recording.reader import Recording
from sonostream.stream.results import Update
from sonostream.stream.services.messages import RegistrationReport
from sonostream.stream.storage.page_files import PageReader
from sonostream.stream.storage.saved_case import read_latest

from faulty_disk import FaultyDisk
from scenes import SCALE, plate_image
from wire import HELLO, TOKEN, Wire

PLACE_MM = 1000
MARKS = re.compile(rb"PATIENT-(\d\d\d)")


def mark(number):
    return b"PATIENT-%03d" % number


def marked(array, number):
    """The array with the patient's mark in its first bytes."""
    array.reshape(-1).view(np.uint8)[: len(mark(number))] = list(mark(number))
    return array


def patients_at(s_mm):
    return set(np.rint(np.ravel(s_mm) / PLACE_MM).astype(int).tolist())


@dataclass
class Patient:
    """What the test knows of one case. The `saved` things are those that the server has said are on the disk."""

    number: int
    id: str
    folder: str
    frames: int = 0
    saved_scans: dict = field(default_factory=dict)
    saved_ct: bytes | None = None
    saved_files: list = field(default_factory=list)
    saved_compounded: int = 0
    used: bool = False


class Theatre(RuleBasedStateMachine):
    """One scanner that follows the protocol page, an operator, and Slicer.

    No rule has a precondition. The state depends on how far the disk's threads have got, and Hypothesis fails a test
    in which the same steps lead to another choice of rules.
    """

    model = None

    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.disk = FaultyDisk(self.patch)
        self.folder = Path(tempfile.mkdtemp())
        self.clock = itertools.count(0.0, 0.01)
        self.seeds = itertools.count()
        self.patients = {}
        self.numbers = itertools.count(1)
        self.slicer = SlicerStreams(lambda packet: None)
        self.wire = None
        self.unreleased = {}  # The scanner's messages, by number.
        self.last_seq = 0
        self.last_pixels = None
        self.last_is_only_in_memory = False

    def teardown(self):
        self.disk.full = False
        self.disk.revive()
        if self.wire:
            assert self.wire.close(next(self.clock)) == ""
            self.check_disk()
        self.patch.undo()
        shutil.rmtree(self.folder)

    # The server and the scanner.

    def start(self, **options):
        self.wire = Wire(self.model, self.folder, hello=False, subscribed=True, **options)
        self.follow_case()

    def follow_case(self):
        case = self.wire.hub.status(next(self.clock)).case
        if case.id not in self.patients:
            self.patients[case.id] = Patient(next(self.numbers), case.id, case.folder)
        previous = getattr(self, "patient", None)
        self.patient = self.patients[case.id]
        self.check_wire()
        if self.patient is not previous:
            self.unreleased.clear()  # As the protocol says: frames from before are never resent.
        hello = HELLO | {"token": TOKEN, "keeps": True, "next_seq": min(self.unreleased, default=self.last_seq + 1)}
        self.wire.say([msgpack.packb(hello)], next(self.clock))
        for message in self.unreleased.values():
            self.wire.say(message, next(self.clock))
            self.wire.hub.step(next(self.clock))

    def send_image(self, pixels):
        self.last_seq += 1
        self.patient.frames += 1
        pose = SCALE.copy()
        pose[2, 3] = self.patient.number * PLACE_MM + self.patient.frames / 2
        header = {"v": 1, "type": "frame", "sender": "s", "seq": self.last_seq, "shape": pixels.shape}
        header["transforms"] = {"ImageToReference": pose.ravel().tolist()}
        self.unreleased[self.last_seq] = [msgpack.packb(header), pixels.tobytes()]
        self.wire.say(self.unreleased[self.last_seq], next(self.clock))
        self.patient.used = True
        self.wire.hub.step(next(self.clock))

    def ask(self, kind, *parts, **fields):
        return self.wire.ask(kind, *parts, now=next(self.clock), case=self.patient.id, **fields)

    def is_saved(self, reply):
        return reply["type"] != "error" and not reply["problem"] and not self.disk.dead

    def note_saved_frames(self):
        probes = self.wire.hub.status(next(self.clock)).probes
        self.patient.saved_compounded = probes["p"].compounded if probes else 0

    @initialize(record=st.booleans())
    def first_start(self, record):
        self.start(record=record)

    # What happens in a theatre.

    @rule(count=st.integers(1, 4))
    def scan_bone(self, count):
        for _ in range(count):
            pixels = marked(plate_image(seed=next(self.seeds)), self.patient.number)
            self.last_pixels = self.patient, pixels
            self.last_is_only_in_memory = False
            self.send_image(pixels)

    @rule()
    def stay_frozen(self):
        if not (self.last_pixels and self.last_pixels[0].saved_compounded):
            return
        owner, pixels = self.last_pixels
        if owner.saved_files or owner is self.patient:
            self.send_image(pixels)

    @rule()
    def send_a_scan(self):
        voxels = marked(
            np.random.default_rng(next(self.seeds)).integers(0, 255, (8, 8, 64), np.uint8), self.patient.number
        )
        placed = np.diag([0.5, 0.5, 0.5, 1]).ravel().tolist()
        reply = self.ask("put_volume", voxels.tobytes(), shape=voxels.shape, dtype="uint8", voxel_to_reference=placed)
        self.patient.used = True
        if self.is_saved(reply):
            self.patient.saved_scans[reply["volume"]] = voxels.tobytes()

    @rule()
    def load_a_ct(self):
        surface = np.random.default_rng(next(self.seeds)).random((100, 6), np.float32)
        surface[:, 2] += self.patient.number * PLACE_MM
        reply = self.ask("load_ct", surface.tobytes())
        self.patient.used = True
        self.patient.saved_ct = surface.tobytes() if self.is_saved(reply) else None

    @rule()
    def register(self):
        if not self.wire.hub.case.registrations.cts:
            return
        self.wire.hub.step(next(self.clock))
        bricks = self.ask("get_bricks", floor=2.0)
        pose = np.eye(4)
        pose[2, 3] = self.patient.number * PLACE_MM
        result = Registration(pose.tolist(), True, [], 0.1, 1.0, Weakest((1, 0, 0), 1, (1, 0, 0), 1), 2.0, 2.0)
        ct = self.ask("get_ct")["ct"]
        self.wire.workers["registration"].tell(
            RegistrationReport("", ct, "p", bricks["epoch"], bricks["version"], result)
        )
        self.wire.hub.step(next(self.clock))

    @rule(kind=st.sampled_from(["load_ct", "put_volume", "command", "new_case"]))
    def finish_a_request_from_an_earlier_case(self, kind):
        if len(self.patients) == 1:
            return
        earlier = next(patient for patient in self.patients.values() if patient is not self.patient)
        fields = {"shape": [8, 8, 64], "dtype": "uint8", "voxel_to_reference": np.eye(4).ravel().tolist()}
        part = marked(np.zeros(4096 if kind == "put_volume" else 2400, np.uint8), earlier.number).tobytes()
        reply = self.wire.ask(kind, part, case=earlier.id, action="reset", now=next(self.clock), **fields)
        assert "has ended" in reply["message"]

    @rule(action=st.sampled_from(["pause", "resume", "reset"]))
    def command(self, action):
        if action == "reset":
            self.patient.saved_compounded = 0
        reply = self.ask("command", action=action)
        if self.is_saved(reply):
            self.patient.saved_files += reply["saved"]
            self.note_saved_frames()

    @rule(on=st.booleans())
    def set_recording(self, on):
        if self.is_saved(self.ask("set_recording", on=on)):
            self.note_saved_frames()

    @rule(name=st.sampled_from([None, "same name"]))
    def new_case(self, name):
        before = self.wire.hub.status(next(self.clock))
        reply = self.ask("new_case", name=name)
        if reply["type"] == "error":
            assert self.disk.full or self.disk.dead
            after = self.wire.hub.status(next(self.clock))
            assert (after.case.id, after.probes, after.volumes) == (before.case.id, before.probes, before.volumes)
        else:
            self.patient.saved_files += reply["saved"]
            self.patient.saved_compounded = before.probes["p"].compounded
            assert reply["saved"] or not self.patient.saved_compounded
        self.follow_case()
        self.patient.used |= reply["type"] != "error"

    @rule()
    def wait_for_a_save(self):
        self.clock = itertools.count(next(self.clock) + 2, 0.01)
        self.wire.settle(next(self.clock))
        if not self.wire.hub.status(next(self.clock)).case.problem:
            self.note_saved_frames()

    @rule()
    def fill_or_clear_the_disk(self):
        self.disk.full = not self.disk.full

    @rule(
        fuse=st.integers(0, 25),
        during=st.sampled_from(["nothing", "scan_bone", "send_a_scan", "reset", "new_case", "set_recording"]),
        record=st.booleans(),
        plain_start_first=st.booleans(),
    )
    def crash_and_resume(self, fuse, during, record, plain_start_first):
        known = set(self.patients)
        self.disk.fuse = fuse
        if during == "scan_bone":
            self.scan_bone(2)
        elif during == "send_a_scan":
            self.send_a_scan()
        elif during == "reset":
            self.command("reset")
        elif during == "new_case":
            self.new_case(None)
        elif during == "set_recording":
            self.set_recording(True)
        self.disk.dead = True
        self.wire.close(next(self.clock))
        self.disk.revive()
        self.disk.full = False
        if self.last_is_only_in_memory:  # No server can know that image again.
            self.last_pixels = None
        expected = self.patient
        if plain_start_first:
            Wire(self.model, self.folder, hello=False).close()
        if not expected.used:
            self.start(record=record)
            return
        self.start(resume=True, record=record)
        # A new case that was never reported may stand, empty. The one before it is then whole on the disk.
        assert self.patient is expected or (during == "new_case" and self.patient.id not in known)
        self.patient.used = True
        self.check_nothing_lost()

    # What must hold.

    def check_nothing_lost(self):
        self.wire.settle(next(self.clock))
        status = self.wire.hub.status(next(self.clock))
        assert not [note for note in status.case.notes if "nothing is lost" not in note]
        assert status.probes["p"].compounded >= self.patient.saved_compounded
        assert bool(status.details["p"].volume_bytes) == bool(status.probes["p"].compounded)
        for number, voxels in self.patient.saved_scans.items():
            assert self.ask("get_volume", volume=number)["parts"] == [voxels]
        if self.patient.saved_ct:
            assert bytes(self.ask("get_ct")["parts"][0]) == self.patient.saved_ct

    @invariant()
    def check_wire(self):
        if not self.wire:
            return
        for reply in self.wire.replies:
            assert "Internal" not in reply.get("message", "")
            if reply["type"] == "released" and not self.disk.dead:
                if self.unreleased and self.wire.hub.case.saver.problem(0):  # A failed save releases frames too.
                    self.last_is_only_in_memory = True
                self.unreleased = {seq: message for seq, message in self.unreleased.items() if seq > reply["seq"]}
        self.wire.replies.clear()
        self.wire.outlet.sent.clear()
        self.wire.hub.heartbeat(next(self.clock))
        for _, parts in self.wire.outlet.published:
            self.check_publication(protocol.decode_reply(parts), parts)
        self.wire.outlet.published.clear()
        self.check_volume_and_slicer()

    def check_publication(self, message, parts):
        if isinstance(message, protocol.Status):
            self.slicer.follow_case(message.case.id)
            self.slicer.show_registrations({bone: live.result for bone, live in message.registrations.items()})
            return
        own = {self.patients[message.case].number}
        assert {int(number) for number in MARKS.findall(b"".join(parts))} <= own
        if isinstance(message, protocol.RawHeader):
            assert patients_at(message.event.transforms["ImageToReference"][11]) == own
            return
        assert patients_at(message.image_to_reference[11]) == own
        self.slicer.show_map(Update.from_wire(message, parts[1:]))

    def check_volume_and_slicer(self):
        own = {self.patient.number}
        reply = self.ask("get_bricks", floor=0.5)
        if reply["type"] == "bricks":
            positions = np.frombuffer(reply["parts"][0], np.int32).reshape(-1, 3)
            values = np.frombuffer(reply["parts"][1], np.float32).reshape(-1, BRICK, BRICK, BRICK)
            assert patients_at(positions[:, 2] * BRICK * reply["spacing_mm"]) <= own
            if len(values):
                self.slicer.show_volume(assemble([Bricks(positions[: len(values)], values)], reply["spacing_mm"]))
        for packet in self.slicer.latest.values():
            if packet.kind == "IMAGE" and (image := contents.read_image(packet.content)).voxels.any():
                assert patients_at(image.matrix[2, 3]) == own
            if packet.kind == "TRANSFORM":
                assert patients_at(contents.read_transform(packet.content)[2, 3]) <= own | {0}

    def check_disk(self):
        for patient in self.patients.values():
            folder = self.folder / patient.folder
            if not patient.used:
                continue
            own = {patient.number}
            for path in folder.iterdir():
                assert {int(number) for number in MARKS.findall(path.read_bytes())} <= own
                assert not any(other.encode() in path.read_bytes() for other in self.patients if other != patient.id)
            for path in patient.saved_files:
                assert patients_at(read_volume(path).voxel_to_reference[2, 3]) == own
            saved = read_latest(folder).saved
            for table in saved.volumes.values():
                pages = PageReader(folder, table)
                for batch in pages:
                    assert patients_at(brick_positions(batch.keys)[:, 2] * BRICK / 2) == own
                assert pages.lost == 0
            assert len(saved.state.scans.latest) >= len(patient.saved_scans)
            for path in folder.glob("*.mcap"):
                self.check_recording(path, patient)
        self.check_that_the_last_recording_stands_alone()

    def check_recording(self, path, patient):
        try:
            recording = Recording(path)
        except SonostreamError:
            assert path.stat().st_size < 400  # The server died as it began the file.
            return
        for record in recording.records():
            assert {int(number) for number in MARKS.findall(record.content())} <= {patient.number}
        assert not recording.damage

    def check_that_the_last_recording_stands_alone(self):
        status = self.wire.hub.last_heartbeat
        if not (status.case.recording and status.probes["p"].compounded):
            return
        pipeline = Pipeline(model=self.model)
        for event in RecordedSweep(self.folder / status.case.file).events(earlier_work=True):
            pipeline.handle(event)
        live = self.wire.hub.case.roster.probes["p"].pipeline
        assert (pipeline.compounded, pipeline.skipped) == (live.compounded, live.skipped)
        assert np.array_equal(pipeline.volume.snapshot().voxels, live.volume.snapshot().voxels)


@pytest.mark.parser
def test_no_history_mixes_patients_or_loses_what_was_saved(model, monkeypatch):
    monkeypatch.setattr(Theatre, "model", model)
    examples = settings.default.max_examples // 3
    # The disk's threads race, so a failure may not repeat, and shrinking it would be in vain.
    limits = settings(max_examples=min(examples, 400), stateful_step_count=45, phases=[Phase.generate])
    run_state_machine_as_test(Theatre, settings=limits)
