"""Methods: the `[method]` table of a protocol. A new one is a module here, and a line below."""

from proxedge.runtime.methods.admm import Admm
from proxedge.runtime.methods.base import Method
from proxedge.runtime.methods.diffusion import Diffusion
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.methods.hqs import Hqs
from proxedge.runtime.methods.pgd import Pgd
from proxedge.runtime.methods.tv import TotalVariation

METHODS: tuple[type[Method], ...] = (Direct, TotalVariation, Pgd, Admm, Hqs, Diffusion)
