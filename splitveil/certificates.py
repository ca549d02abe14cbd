"""A small certificate authority. Keys are P-256, and readable by their owner only."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from splitveil.errors import BadInput
from splitveil.files import read_or_create, write_private

LOOPBACK = ("localhost", "127.0.0.1", "::1")
AUTHORITY_DAYS = 3650
LEAF_DAYS = 365
PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    """One end of a connection, in PEM: its key, its certificate, and the authority that it trusts."""

    key: bytes
    certificate: bytes
    authority: bytes


class Authority:
    def __init__(self, folder: Path) -> None:
        self._key = _key_at(folder / "ca.key")
        self._folder = folder
        path = folder / "ca.pem"
        if not path.exists():
            name = _name("splitveil authority")
            draft = _draft(name, name, self._key.public_key(), AUTHORITY_DAYS)
            draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            write_private(path, draft.sign(self._key, hashes.SHA256()).public_bytes(PEM))
        self.pem = path.read_bytes()

    def server(self, hosts: Sequence[str] = LOOPBACK, days: int = LEAF_DAYS) -> Identity:
        key = _key_at(self._folder / "server.key")
        draft = self._leaf(_name("splitveil node"), key.public_key(), ExtendedKeyUsageOID.SERVER_AUTH, days)
        draft = draft.add_extension(x509.SubjectAlternativeName([_host(host) for host in hosts]), critical=False)
        return Identity(_pem(key), draft.sign(self._key, hashes.SHA256()).public_bytes(PEM), self.pem)

    def issue(self, request_pem: bytes, name: str, days: int = LEAF_DAYS) -> bytes:
        """A client's certificate, followed by this authority's."""
        try:
            request = x509.load_pem_x509_csr(request_pem)
        except ValueError:
            raise BadInput("that file is not a certificate request") from None
        key = request.public_key()
        if not request.is_signature_valid or not isinstance(key, ec.EllipticCurvePublicKey):
            raise BadInput("the certificate request is not signed by its own elliptic-curve key")
        draft = self._leaf(_name(name), key, ExtendedKeyUsageOID.CLIENT_AUTH, days)
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM) + self.pem

    def enrol(self, folder: Path, name: str) -> Identity:
        """Give the client in `folder` a certificate, unless it has a current one from this authority."""
        path = folder / "client.pem"
        if not path.exists() or not path.read_bytes().endswith(self.pem) or _expired(path.read_bytes()):
            write_private(path, self.issue(request_certificate(folder).read_bytes(), name))
        return client_identity(folder)

    def _leaf(
        self, name: x509.Name, key: ec.EllipticCurvePublicKey, usage: x509.ObjectIdentifier, days: int
    ) -> x509.CertificateBuilder:
        draft = _draft(name, x509.load_pem_x509_certificate(self.pem).subject, key, days)
        draft = draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        return draft.add_extension(x509.ExtendedKeyUsage([usage]), critical=False)


def request_certificate(folder: Path) -> Path:
    """Write a request for an authority to sign. The private key stays in `folder`."""
    draft = x509.CertificateSigningRequestBuilder().subject_name(_name("splitveil client"))
    path = folder / "client.csr"
    write_private(path, draft.sign(_key_at(folder / "client.key"), hashes.SHA256()).public_bytes(PEM))
    return path


def client_identity(folder: Path) -> Identity:
    path = folder / "client.pem"
    try:
        certificate, authority = x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise BadInput(f"{path} must hold a client's certificate and its authority's") from None
    if _expired(certificate.public_bytes(PEM)):
        raise BadInput(f"the certificate in {path} has expired; have a new one issued")
    return Identity(_pem(_key_at(folder / "client.key")), certificate.public_bytes(PEM), authority.public_bytes(PEM))


def _draft(subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    # Two hosts' clocks may disagree.
    start = now - timedelta(days=2)
    return x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), start, now + timedelta(days=days))


def _expired(pem: bytes) -> bool:
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc < datetime.now(UTC)


def _name(common: str) -> x509.Name:
    if not 0 < len(common.encode()) <= 64:
        raise BadInput("a certificate's name must have 1 to 64 bytes")
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _key_at(path: Path) -> ec.EllipticCurvePrivateKey:
    pem = read_or_create(path, lambda: _pem(ec.generate_private_key(ec.SECP256R1())))
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise BadInput(f"{path} is not an elliptic-curve key")
    return key


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
