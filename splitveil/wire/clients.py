"""A provider or a dealer remembers the clients that it has met, those that it has withdrawn, and its grants."""

import hashlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import PublicFormat
from cryptography.x509.oid import NameOID

from splitveil.errors import BadInput
from splitveil.files import write_private
from splitveil.wire.certificates import PEM, Authority


class KnownClient(NamedTuple):
    name: str
    # This hashes the public key and not the certificate, since anyone can alter an ECDSA signature and keep it valid.
    key: str
    issuer: str
    expires: datetime

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "KnownClient":
        key = hashlib.sha256(certificate.public_key().public_bytes(PEM, PublicFormat.SubjectPublicKeyInfo))
        name, issuer = _common_name(certificate.subject), _common_name(certificate.issuer)
        return cls(name, key.hexdigest()[:32], issuer, certificate.not_valid_after_utc)


class Clients:
    """Each client has a file in the server's `tls` folder, so that commands and a running server need no lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known, self._withdrawn, self._granted = folder / "clients", folder / "withdrawn", folder / "sealed"

    def issue(self, request_pem: bytes, name: str) -> bytes:
        chain = Authority(self._folder).issue(request_pem, name)
        certificate = x509.load_pem_x509_certificate(chain)
        if KnownClient.of(certificate).key in self.withdrawn():
            raise BadInput("that key was withdrawn; the user must remove client.key and client.pem, and ask again")
        self.remember(certificate)
        return chain

    def remember(self, certificate: x509.Certificate) -> None:
        path, pem = self._known / f"{KnownClient.of(certificate).key}.pem", certificate.public_bytes(PEM)
        if not path.exists() or path.read_bytes() != pem:
            write_private(path, pem)

    def known(self) -> list[KnownClient]:
        return sorted(
            KnownClient.of(x509.load_pem_x509_certificate(path.read_bytes())) for path in self._known.glob("*.pem")
        )

    def withdrawn(self) -> frozenset[str]:
        with suppress(FileNotFoundError):
            return frozenset(path.name for path in self._withdrawn.iterdir())
        return frozenset()

    def withdraw(self, name_or_key: str) -> list[KnownClient]:
        for client in (found := self._named(name_or_key)):
            write_private(self._withdrawn / client.key, b"")
        return found

    def is_granted(self, key: str) -> bool:
        return (self._granted / key).exists()

    def grant(self, name_or_key: str) -> list[KnownClient]:
        """The grant goes to a key, since another authority could give a stranger the same name."""
        found = [client for client in self._named(name_or_key) if client.key not in self.withdrawn()]
        if len(found) != 1:
            raise BadInput(f"{len(found)} keys in use have the name {name_or_key!r}; give one from `splitveil clients`")
        write_private(self._granted / found[0].key, b"")
        return found

    def revoke(self, name_or_key: str) -> list[KnownClient]:
        for client in (found := self._named(name_or_key)):
            (self._granted / client.key).unlink(missing_ok=True)
        return found

    def _named(self, name_or_key: str) -> list[KnownClient]:
        if not (found := [client for client in self.known() if name_or_key in (client.name, client.key)]):
            raise BadInput(f"no client has the name or key {name_or_key!r}; `splitveil clients` lists them")
        return found


def _common_name(name: x509.Name) -> str:
    return next((str(each.value) for each in name.get_attributes_for_oid(NameOID.COMMON_NAME)), name.rfc4514_string())
