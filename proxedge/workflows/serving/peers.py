"""The other DICOM nodes, as users name them."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

from proxedge.errors import ProxedgeError

_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
_ARCHIVE = re.compile(r"(.+)@\s*(?:\[([\w:.%]+)\]|([\w.-]+))\s*:\s*(\d{1,5})", re.ASCII)


def checked_title(text: str) -> str:
    if not _TITLE.fullmatch(title := text.strip()):
        raise ProxedgeError(
            f"'{text}' is not a valid AE title. Give 1 to 16 ASCII characters, with no backslash."
        )
    return title


@dataclass(frozen=True)
class Archive:
    title: str
    host: str
    port: int

    @classmethod
    def parsed(cls, text: str) -> "Archive":
        """
        >>> Archive.parsed("PACS@[::1]:104")
        Archive(title='PACS', host='::1', port=104)
        """
        if not (found := _ARCHIVE.fullmatch(text.strip())) or not 0 < int(found[4]) < 2**16:
            raise ProxedgeError(f"--send {text} is not AET@HOST:PORT. Give it as PACS@archive:104.")
        return cls(checked_title(found[1]), found[2] or found[3], int(found[4]))


@dataclass(frozen=True)
class Callers:
    """A caller must have one of the titles, if there are any, and likewise one of the addresses."""

    titles: list[str]
    networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network]

    @classmethod
    def parsed(cls, texts: Iterable[str]) -> "Callers":
        callers = cls([], [])
        for text in (part.strip() for each in texts for part in each.split(",")):
            try:
                callers.networks.append(ipaddress.ip_network(text, strict=False))
            except ValueError:
                if re.fullmatch(r"[\d*]+(\.[\d*]*)+(/.*)?|.*@.*", text):
                    raise ProxedgeError(
                        f"--allow {text} is not a valid address. Give a title, an address or a "
                        "network such as 10.1.2.0/24, each with its own --allow."
                    ) from None
                callers.titles.append(checked_title(text))
        return callers

    def may_connect(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return not self.networks or any(address in network for network in self.networks)
