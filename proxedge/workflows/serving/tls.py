"""TLS for the listener and for the archive."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from proxedge.errors import ProxedgeError


@dataclass(frozen=True)
class Credentials:
    certificate: Path | None
    key: Path | None

    def for_listening(self, callers: Path | None) -> ssl.SSLContext | None:
        """With the authority of `callers`, each must show a certificate that it signed."""
        if self.certificate is None and (callers or self.key):
            raise ProxedgeError(
                "--tls-key and --tls-callers need --tls-certificate. Give that too."
            )
        return self._context(ssl.PROTOCOL_TLS_SERVER, callers) if self.certificate else None

    def for_sending(self, archive: Path | None) -> ssl.SSLContext | None:
        return self._context(ssl.PROTOCOL_TLS_CLIENT, archive) if archive else None

    def _context(self, side: ssl._SSLMethod, authority: Path | None) -> ssl.SSLContext:
        context, file = ssl.SSLContext(side), authority
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            if authority:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(authority)
            if file := self.certificate:
                context.load_cert_chain(file, self.key, password="")
        except OSError as error:
            raise ProxedgeError(
                f"TLS cannot use {file} ({error.strerror}). Give PEM files, with a key that fits "
                "the certificate and has no password."
            ) from error
        return context
