"""Scanners: the `[scanner]` table of a protocol. A new one is a line below."""

from proxedge.runtime.ct.cone import ConeCT
from proxedge.runtime.ct.fan import FanCT
from proxedge.runtime.ct.helical.scanner import HelicalCT
from proxedge.runtime.ct.images.scanner import CtImage
from proxedge.runtime.ct.parallel import ParallelCT
from proxedge.runtime.imaging.blur import Blur
from proxedge.runtime.imaging.custom import Custom
from proxedge.runtime.imaging.downsample import Downsample
from proxedge.runtime.imaging.identity import Identity
from proxedge.runtime.imaging.inpaint import Inpaint
from proxedge.runtime.imaging.sensing import CompressedSensing
from proxedge.runtime.mri.cartesian import Mri
from proxedge.runtime.mri.noncartesian import NonCartesian
from proxedge.runtime.scanner import Scanner

SCANNERS: tuple[type[Scanner], ...] = (
    ParallelCT,
    FanCT,
    ConeCT,
    HelicalCT,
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
