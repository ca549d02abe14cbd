"""Where only a prompt's last state is sent, the provider is assumed to know the wording around its secrets.

An application's system prompt and forms are the same for all of its users, and the provider can be one of them.
"""

from typing import NamedTuple

DIGITS, ANY_TOKEN = -2, -3


class Surroundings(NamedTuple):
    opening: tuple[int, ...]  # the tokens before the first user message, less any secret
    skipped: int  # how many of this turn's own tokens come before its last message
    prompt: tuple[int, ...]  # with DIGITS or ANY_TOKEN in place of each token of a secret
    gaps: dict[int, int]  # for each such position, its index among this turn's own tokens
