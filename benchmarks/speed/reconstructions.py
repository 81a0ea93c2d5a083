"""Whole reconstructions beside deepinv's, and the CT operator beside ASTRA's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.scoring import Tables
from benchmarks.speed import settings
from benchmarks.speed.bench import Bench, Row
from benchmarks.speed.clock import Timed
from benchmarks.speed.peers import Remote
from benchmarks.speed.scans import for_deepinv, phantom_scan, psnr, real_scan
from proxedge import Pipeline
from proxedge.runtime.methods.diffusion import Diffusion
from proxedge.runtime.methods.pgd import Pgd
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import HU

_TIMED_STEPS = 2


def _ours(bench: Bench, scan: Scan, tables: Tables, **method: Any) -> Timed:
    pipeline = Pipeline({**tables, "method": method}, device=bench.engine)
    scan = replace(scan, data=Stack.of(np.asarray(scan.data)), truth=None)
    pipeline.open(scan)  # the set-up is not timed, as the peers' is not
    return bench.timed(lambda: pipeline.run(scan).image)


def _theirs(bench: Bench, scan: Scan, tables: Tables, work: str, **arguments: Any) -> Remote:
    return bench.peers.prepare(
        work,
        sinogram=for_deepinv(scan, tables),
        size=tables["image"]["size"],
        options=settings.tomography(bench.engine.device),
        **arguments,
    )


def _named(tables: Tables) -> str:
    return f"{tables['image']['size']}², {tables['scanner']['views']} views"


def lpn(bench: Bench) -> Iterator[Row]:
    tables, steps = bench.ct(512, 200), Pgd(model="ct-lpn").steps
    slices = min(max(bench.engine.threads, 2), 8)  # deepinv's threads each take a slice
    scan = phantom_scan(tables, slices)
    ours = _ours(bench, scan, tables, name="pgd", model="ct-lpn", tolerance=0.0)
    theirs = _theirs(bench, scan, tables, "lpn_steps", steps=_TIMED_STEPS)
    yield bench.paired(ours, theirs, scales=(1 / slices, steps / _TIMED_STEPS / slices)).row(
        f"A slice with `ct-lpn`, {_named(tables)}, {steps} steps",
        "deepinv's PnP, same network",
        f"`ct-lpn`: deepinv is timed over {_TIMED_STEPS} identical steps, and scaled to {steps}.",
    )


def _equal_psnr(bench: Bench, name: str, work: str, **tuned: Any) -> Iterator[Row]:
    tables = bench.ct(256, 60)
    title = f"A slice to equal PSNR, {_named(tables)}"
    if not settings.DNCNN_WEIGHTS.exists():
        yield Row(title, name, "", "", "not run", f"{name}: set PROXEDGE_DATA.")
        return
    scan = real_scan(tables, "test")
    ours = _ours(bench, scan, tables, name="pgd", model="ct-lpn")
    theirs, each = _theirs(bench, scan, tables, work, **tuned), 1 / len(scan.data)
    pairing = bench.paired(ours, theirs, rounds=2, scales=(each, each))
    reached, wanted = psnr(HU.to_working(ours.result), scan), psnr(theirs.result, scan)
    note = f"{name} reaches {wanted:.2f} dB, and `ct-lpn` with its defaults {reached:.2f} dB."
    if reached < wanted:
        yield Row(title, name, "", "", "not reached", note)
    else:
        yield pairing.row(title, name, note)


def tv(bench: Bench) -> Iterator[Row]:
    return _equal_psnr(bench, "deepinv's tuned TV", "tv", **settings.TV)


def dncnn(bench: Bench) -> Iterator[Row]:
    tuned = {"weights": str(settings.DNCNN_WEIGHTS), **settings.DNCNN}
    return _equal_psnr(bench, "deepinv's PnP with `dncnn_25`", "dncnn_pnp", **tuned)


def diffusion(bench: Bench) -> Iterator[Row]:
    tables = bench.ct(128, 20)
    method = Diffusion(model="ct-diffusion", sampler="diffpir", samples=32)
    scan, shared = phantom_scan(tables, 1), method.model_dump(include={"samples", "cg_steps"})
    ours = _ours(bench, scan, tables, **method.model_dump())
    theirs = _theirs(bench, scan, tables, "diffpir_steps", steps=_TIMED_STEPS, **shared)
    theirs.seconds()
    yield bench.paired(ours, theirs, 5, scales=(1, method.steps / _TIMED_STEPS)).row(
        f"32 DiffPIR samples, {_named(tables)}, {method.steps} steps",
        "the same on deepinv and PyTorch",
        f"DiffPIR: the peer is timed over {_TIMED_STEPS} identical steps, and scaled to "
        f"{method.steps}.",
        valid=bool(np.isfinite(theirs.result).all()),
    )


def gram(bench: Bench) -> Iterator[Row]:
    """On one thread of the CPU, since ASTRA's CPU projectors use no more."""
    tables = bench.ct(512, 200)
    operator = Protocol.from_tables(tables).geometry().operator
    image = np.random.default_rng(0).random(operator.image_shape, np.float32)
    geometry = {key: tables["scanner"][key] for key in ("views", "detectors")}
    projectors = {
        bench.peers.prepare("astra_pair", image=image, projector=name, **geometry): name
        for name in ("line", "linear")
    }
    theirs = bench.fastest(list(projectors))
    yield bench.paired(bench.timed(lambda: operator.gram(image)), theirs, 5).row(
        f"`gram`, {_named(tables)}, one CPU thread",
        f"ASTRA's `{projectors[theirs]}` projection, forward and back",
    )
