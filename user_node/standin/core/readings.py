"""The names that a model reads out of the stand-in of an e-mail address or a host, as it would out of a real one."""

import re
from collections.abc import Iterator

from user_node.standin.kinds import Kind
from user_node.standin.text.matcher import Entry

_EMAIL = re.compile(r"(?P<local>(?P<given>[a-z]+)\.(?P<surname>[a-z]+))@example\.com")
_HOST = re.compile(r"(?P<name>[a-z]+)\.example\.com")
_IN_ADDRESS = re.compile(r"[\w.+-]{0,64}@|\.ex")


def readings(real: str, stand_in: str) -> Iterator[Entry]:
    """Gives entries from each such name to what the real address has in its place, which may be nothing.

    The names depend on the stand-in alone, since later messages are searched for them.
    """
    if host := _HOST.fullmatch(stand_in):
        yield Entry(host["name"].title(), Kind.ORGANISATION, "", _stands_alone)
    elif email := _EMAIL.fullmatch(stand_in):
        local = real.rpartition("@")[0]
        words = re.split("[._-]", local.partition("+")[0].title())
        words = words if all(map(str.isalpha, words)) else [""]
        given, surname = email["given"].title(), email["surname"].title()
        names = {f"{given} {surname}": " ".join(words), given: words[0], surname: words[-1] * (len(words) > 1)}
        for name, meant in names.items():
            yield Entry(name, Kind.PERSON, meant * (len(meant) > 1), _stands_alone)
        yield Entry(email["local"], Kind.CODE, local, _stands_alone)


def _stands_alone(text: str, start: int, end: int) -> bool:
    """In an address that the model has changed, it must stay, so that a tool call with that address is withheld."""
    return not _IN_ADDRESS.match(text, end)
