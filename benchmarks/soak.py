"""Four senders, a server that is killed again and again, and an archive that is down for a while.

python -m benchmarks.soak [SERIES KILLS]

The kills fall among the first two thirds of the series. One process then sees the rest through,
and its memory is watched. It needs Linux, DCMTK and Orthanc.
"""

import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.nodes import Server, by_series, free_port, orthanc, series, store, until

AHEAD = 8  # senders keep near the server, so that kills meet every stage of its work
TABLES = {"scanner": {"kind": "identity", "noise_std": 30}, "method": {"name": "tv", "steps": 20}}


def resident_mb(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


def soak(folder, count, kills):
    """The faults, counted by kind, and the last process's memory as it went on."""
    rng, port = random.Random(0), free_port()
    scans = [series(folder / "sent" / str(n), n, rng.randint(3, 12), 64) for n in range(count)]
    server = Server(folder, "--send", f"PACS@127.0.0.1:{port}", tables=TABLES, settle=0.5)
    lives, memory = [0], []

    def send(number):
        until(lambda: number < len(server.held("done")) + AHEAD, 900)
        until(lambda: store(server.port, scans[number]), 300)

    def kill(times):
        for _ in range(times):
            until(lambda: len(server.held("done")) >= lives[0] * count / (1.5 * kills), 900)
            time.sleep(rng.uniform(0, 1))
            server.kill()
            server.start()
            lives[0] += 1

    def is_finished():
        memory.append((len(server.held("done")), resident_mb(server)))
        idle = not server.held("waiting") and not server.held("outbox")
        return idle and all(each.done() for each in sending)

    with server, ThreadPoolExecutor(4) as senders:
        sending = [senders.submit(send, number) for number in range(count)]
        with orthanc(folder / "archive", port):
            kill(kills // 3)
        kill(kills // 3)
        with orthanc(folder / "archive", port):
            kill(kills - lives[0])
            until(is_finished, 900)
    faults = Counter(failed=len(server.held("failed")))
    for place in (folder / "archive").glob("*/*/*"), server.out.glob("*/image-*.dcm"):
        sizes = {f"1.2.3.2.{number}": [] for number in range(count)}
        for images in by_series(place).values():
            sizes[images[0].RelatedSeriesSequence[0].SeriesInstanceUID].append(len(images))
        for files, found in zip(scans, sizes.values(), strict=True):
            faults["lost"] += not found
            faults["in part"] += any(size != len(files) for size in found)
            faults["under two UIDs"] += len(found) > 1
    return faults, dict(memory)


if __name__ == "__main__":
    total, kills = map(int, sys.argv[1:] or (300, 30))
    with tempfile.TemporaryDirectory() as name:
        faults, memory = soak(Path(name), total, kills)
        log = (Path(name) / "out" / "serve.log").read_text()
    print(f"{total} series, {kills} kills, {log.count('not sent')} failed sends:", dict(faults))
    marks = list(memory.items())
    shown = [*marks[:: max(1, len(marks) // 6)], marks[-1]]
    print("Memory:", ", ".join(f"{mb:.0f} MB at {done}" for done, mb in shown))
    sys.exit(faults.total() > 0 or marks[-1][1] > 1.1 * marks[len(marks) // 4][1])
