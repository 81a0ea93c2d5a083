"""Print proxedge's speed, size and memory beside its peers', as a Markdown table."""

import argparse
import platform
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.scoring import print_table
from benchmarks.speed import install, networks, processes, reconstructions
from benchmarks.speed.bench import HEADER, Bench
from benchmarks.speed.clock import CLOCKS
from benchmarks.speed.peers import Peers
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.engine.nvidia import driver
from proxedge.runtime.engine.providers import BUILDS, PROVIDERS, installed

ROWS = {
    rows.__name__: rows
    for rows in (
        reconstructions.lpn,
        reconstructions.tv,
        reconstructions.dncnn,
        reconstructions.diffusion,
        networks.networks,
        reconstructions.gram,
        processes.start,
        install.size,
        processes.memory,
        processes.scaling,
    )
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--device", choices=["auto", *PROVIDERS], default="auto")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu suits a busy machine")
    parser.add_argument("--small", action="store_true", help="tiny images: only see that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    return arguments


def main() -> None:
    arguments = _arguments()
    engine, rows = choose_engine(arguments.device), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with closing(Peers(folder, engine.device, engine.threads, arguments.clock)) as peers:
            versions = installed(*BUILDS) | peers.ask("versions")
            for name in arguments.rows or ROWS:
                fresh = replace(engine)  # with none of the last row's graphs
                for row in ROWS[name](
                    Bench(fresh, peers, folder, arguments.clock, arguments.small)
                ):
                    print(f"{row.work}: {row.ratio or row.ours}", file=sys.stderr)
                    rows.append(row)
                peers.ask("forget")
    machine = platform.machine() if engine.device == "cpu" else driver().gpu
    print(
        f"{engine.device} ({machine}), threads: {engine.threads}, {arguments.clock} time, float32"
    )
    print(", ".join(f"{name} {version}" for name, version in versions.items()), end="\n\n")
    print_table(HEADER, [row.cells() for row in rows])
    print(*(f"- {row.note}" for row in rows if row.note), sep="\n")


if __name__ == "__main__":
    main()
