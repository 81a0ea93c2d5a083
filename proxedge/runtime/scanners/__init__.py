"""Scanners: the `[scanner]` table of a protocol. A new one is a module here, and a line below."""

from proxedge.runtime.scanners.base import Scanner
from proxedge.runtime.scanners.ct.cone import ConeCT
from proxedge.runtime.scanners.ct.fan import FanCT
from proxedge.runtime.scanners.ct.image import CtImage
from proxedge.runtime.scanners.ct.parallel import ParallelCT
from proxedge.runtime.scanners.custom import Custom
from proxedge.runtime.scanners.imaging.blur import Blur
from proxedge.runtime.scanners.imaging.downsample import Downsample
from proxedge.runtime.scanners.imaging.identity import Identity
from proxedge.runtime.scanners.imaging.inpaint import Inpaint
from proxedge.runtime.scanners.imaging.sensing import CompressedSensing
from proxedge.runtime.scanners.mri.cartesian import Mri
from proxedge.runtime.scanners.mri.noncartesian import NonCartesian

SCANNERS: tuple[type[Scanner], ...] = (
    ParallelCT,
    FanCT,
    ConeCT,
    CtImage,
    Mri,
    NonCartesian,
    Blur,
    CompressedSensing,
    Inpaint,
    Downsample,
    Identity,
    Custom,
)
