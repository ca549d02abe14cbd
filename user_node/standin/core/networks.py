"""The stand-in of a detected IP address or network. As in Crypto-PAn, two that share their first bits still do."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from user_node.rng import KeyedRandom

Network = IPv4Network | IPv6Network

_PRIVATE = {4: 10, 6: 0xFD}  # Every stand-in has this first byte, so none names a real host.
_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}(?:\.\d{1,3}){3}|(?:[\da-f]{0,4}:){2,7}[\da-f]{0,4})(?:/\d{1,3})?", re.I)


def as_network(value: str) -> Network | None:
    """An address is a network of one. One of 8 bits or fewer has nothing that a stand-in would keep."""
    with suppress(ValueError):
        return network if (network := ip_network(value)).prefixlen > 8 else None
    return None


def networks_in(text: str) -> Iterator[tuple[re.Match[str], Network]]:
    return ((each, network) for each in _ADDRESS.finditer(text) if (network := as_network(each[0])))


def in_other_network(value: str, rng: KeyedRandom) -> str:
    network = ip_network(value)
    real, sent = network.network_address.packed, [_PRIVATE[network.version]]
    for at in range(1, len(real)):
        sent.append(_permuted(real[at], rng.child(real[:at].hex()), is_last=at == len(real) - 1))
    moved = ip_network((ip_address(bytes(sent)), network.prefixlen), strict=False)
    return str(moved if "/" in value else moved.network_address)


def _permuted(byte: int, rng: KeyedRandom, *, is_last: bool) -> int:
    """Each bit is flipped or not, by a coin that the bits before it choose."""
    coins = bytearray(rng.randbytes(256))
    # The last bytes 0, 1 and 255 stay, since they name the network, its usual gateway and its broadcast address.
    for depth in range(8) if is_last else ():
        coins[1 << depth] = coins[(2 << depth) - 1] = 0
    return byte ^ sum((coins[(256 + byte) >> (bit + 1)] & 1) << bit for bit in range(8))
