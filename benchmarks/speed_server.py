"""Latency and throughput over ZeroMQ and OpenIGTLink. The sender, the server and the subscriber are three processes."""

import itertools
import logging
import multiprocessing
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import numpy as np

from sonostream import Control, Sender, Subscriber
from sonostream.simulators.plus_server import PlusServer

from timing import free_port, heading, memory_mb, real_or_simulated, row, serving, simulated, to_and_fro

FRAMES = 1200


def at_60_hz(frames, count=FRAMES):
    start = time.monotonic()
    for n, frame in enumerate(itertools.islice(to_and_fro(frames), count)):
        time.sleep(max(start + n / 60 - time.monotonic(), 0))
        yield replace(frame, time_s=time.time())


def subscribe(address):
    with Subscriber(address) as subscriber:
        yield
        updates = iter(lambda: subscriber.receive(3), None)
        yield from (update.time_s for update in updates if update.fate == "compounded")


def bare_zeromq(port):
    import zmq

    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.bind(f"tcp://127.0.0.1:{port}")
        yield
        while router.poll(2000):
            yield float(router.recv_multipart(copy=False)[1].bytes)


def pyigtl_client(port):
    import pyigtl

    logging.disable()
    client = pyigtl.OpenIGTLinkClient("127.0.0.1", port)
    yield
    yield from (message.timestamp for message in iter(lambda: client.wait_for_message("Image", 2), None))
    client.stop()


def _receive(receiver, where, pipe):
    stamps = receiver(where)
    pipe.send(next(stamps))
    pipe.send([1000 * (time.time() - time_s) for time_s in stamps])


@contextmanager
def measured(name, receiver, where, sent=FRAMES, server=None):
    """Prints the latencies that another process sees of the frames sent in the block."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=_receive, args=(receiver, where, theirs), daemon=True)).start()
    ours.recv()
    yield
    latencies = ours.recv()
    peak = memory_mb(server.pid, "VmHWM") if server else ""
    row(name, np.median(latencies), np.percentile(latencies, 99), f"{len(latencies)} of {sent}", peak)
    process.join()


def over_zeromq(name, phantom, frames, probes=1, options=(), prepare=None):
    with serving(*options) as (server, address), ExitStack() as stack:
        if prepare:
            stack.enter_context(prepare(address))
        senders = [stack.enter_context(Sender(phantom.config, address, f"probe{n}")) for n in range(probes)]
        with measured(name, subscribe, address, FRAMES * probes, server):
            for frame in at_60_hz(frames):
                for sender in senders:
                    sender.send(frame)


@contextmanager
def detecting(address):
    from sonostream.simulators.fetal.scan import simulate_scan

    stop = threading.Event()
    with Control(address) as control:
        control.send_volume(simulate_scan(7000).volume)
        control.detect()

        def ask():
            for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                control.detect(weeks=20 + n / 100)

        (thread := threading.Thread(target=ask)).start()
        yield
        stop.set()
        thread.join()


@contextmanager
def registering(address):
    from sonostream.engine.registration.surfaces import from_mesh

    with Control(address) as control:
        control.load_ct(from_mesh(simulated()[0].mesh))
        yield
        assert control.status().registration.result.trusted


def over_openigtlink(phantom, frames):
    plus = PlusServer(("127.0.0.1", 0), phantom.config)
    with closing(plus), serving("--igtl", f"127.0.0.1:{plus.port}") as (server, address):
        plus.wait_for_client()
        with measured("From OpenIGTLink", subscribe, address, server=server):
            for frame in at_60_hz(frames):
                plus.send(frame)


def peers(frames):
    import pyigtl
    import zmq

    bare = measured("Bare ZeroMQ, the frame alone", bare_zeromq, port := free_port(), 300)
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer, bare:
        dealer.connect(f"tcp://127.0.0.1:{port}")
        for frame in at_60_hz(frames, 300):
            dealer.send_multipart([repr(frame.time_s).encode(), frame.pixels])
    logging.disable()
    server = pyigtl.OpenIGTLinkServer(port := free_port(), local_server=True)
    with measured("pyigtl, the frame alone", pyigtl_client, port, 300):
        for frame in at_60_hz(frames, 300):
            image = pyigtl.ImageMessage(frame.pixels[None], timestamp=frame.time_s, device_name="Image")
            server.send_message(image, wait=False)
    with suppress(OSError):
        server.stop()


def throughput(name, phantom, frames, count, *options):
    with serving(*options) as (server, address), Sender(phantom.config, address, source="replay") as sender:
        start = time.perf_counter()
        for frame in itertools.islice(to_and_fro(frames), count):
            sender.send(frame)
        sender.flush()
        row(name, round(count / (time.perf_counter() - start)), memory_mb(server.pid, "VmHWM"))
        assert sender.fates["compounded"] >= 0.99 * count  # The real sweep has gaps, which are leaps when reversed.


def main():
    standard = real_or_simulated()
    large = simulated((1080, 1920))
    recording = ("--record", "cases")
    heading(
        "Sender to subscriber at 60 Hz", "Median ms", "99th percentile ms", "Arrived and compounded", "Server's peak MB"
    )
    over_zeromq("Real, 640 x 480", *standard)
    over_zeromq("Recording, while detecting", *standard, 1, recording, detecting)
    over_zeromq("Simulated, recording, while registering", *simulated(), 1, recording, registering)
    over_zeromq("Four probes at once", *standard, 4)
    over_zeromq("1920 x 1080", *large)
    over_openigtlink(*standard)
    peers(standard[1])
    heading("Sustained, sender included", "Frames a second", "Server's peak MB")
    throughput("640 x 480, 10,000 frames", *standard, 10_000)
    throughput("The same, 240 frames", *standard, 240)
    throughput("The same, recording 2,000", *standard, 2000, *recording)
    throughput("256 x 256", *simulated((256, 256)), 2000)
    throughput("1920 x 1080", *large, 1000)
    throughput("Curvilinear", *simulated(fan=True), 1000)
