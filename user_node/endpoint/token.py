"""The endpoint's API key."""

import secrets
from pathlib import Path

from splitveil.errors import BadInput
from splitveil.files import read_or_create

LEAST_CHARACTERS = 20


def endpoint_token(folder: Path) -> str:
    """Made on first use and then kept, so that an application's settings outlast a restart."""
    path = folder / "token"
    token = read_or_create(path, lambda: f"sv-{secrets.token_urlsafe(32)}".encode()).decode().strip()
    if len(token) < LEAST_CHARACTERS:
        raise BadInput(f"{path} is shorter than {LEAST_CHARACTERS} characters; remove it to have a new one made")
    return token
