"""Next-token loss under a scheme beside plain, on the tokens that both send unchanged."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import stats

from provider_node.model import Model
from splitveil.chat import Message
from splitveil.errors import BadInput
from splitveil.progress import Progress, tracked
from user_node.client import Client
from user_node.draws import Draws
from user_node.keys import Key
from user_node.marks import parse_marks
from user_node.scheme import Scheme
from user_node.standin.policy import Policy

PIECE_TOKENS, LONGEST_PIECE = 256, 1024

Predictions = dict[tuple[int, int, int], tuple[float, int]]
"""By message, offset in the real text and token: the loss, and the token that the model expected."""


def compare_loss(
    documents: Sequence[Sequence[Message]],
    scheme: Scheme,
    policy: Policy,
    key: Key | None,
    client: Client,
    model: Model,
    progress: Progress,
) -> dict[str, Any]:
    limit = key.recipe.length if key else model.stack.context
    pieces = [piece for document in documents for piece in _pieces(document, model, limit if key else PIECE_TOKENS)]
    rows = []
    for piece in tracked(pieces, f"Measuring {scheme.name} beside plain", progress):
        plain = _predict_plain(tuple(piece), client, model)
        own = plain if scheme.name == "plain" else _predict(piece, scheme, policy, key, client, model, limit)
        if pairs := [(own[at][0], plain[at][0], own[at][1] == plain[at][1], 1) for at in plain if at in own]:
            rows.append(np.sum(pairs, axis=0))
    if not rows:
        raise BadInput("the text is too short to measure")
    loss, plain_loss, agreed, count = np.sum(rows, axis=0).tolist()
    gap, spread = (loss - plain_loss) / count, None
    if len(rows) > 1:
        error = np.std([row[0] - row[1] - gap * row[3] for row in rows], ddof=1) * len(rows) ** 0.5 / count
        spread = float(stats.t.ppf(0.975, len(rows) - 1) * error)
    figures = {"loss": loss / count, "plain_loss": plain_loss / count, "loss_gap": gap, "loss_gap_error": spread}
    return figures | {"agreement": agreed / count, "tokens": int(count)}


def _pieces(document: Sequence[Message], model: Model, length: int) -> Iterator[list[Message]]:
    """Runs of messages, each begun by the user, that are about long enough to fill `length` tokens."""
    piece: list[Message] = []
    size = sum(len(model.chat.encode(message.content)) for message in document)
    for message in document:
        if message.role == "user" and piece and len(model.chat.render(piece).tokens) > length and size > length:
            yield piece
            piece = []
        piece.append(message)
    yield piece


@lru_cache(16)  # An audit compares each of its schemes with plain on the same text.
def _predict_plain(messages: tuple[Message, ...], client: Client, model: Model) -> Predictions:
    return _predict(messages, client.scheme("plain"), Policy(), None, client, model, LONGEST_PIECE)


@torch.no_grad()
def _predict(
    messages: Sequence[Message],
    scheme: Scheme,
    policy: Policy,
    key: Key | None,
    client: Client,
    model: Model,
    limit: int,
) -> Predictions:
    draws = Draws.fresh()
    step, encoder = scheme.start_text_step(policy, draws), scheme.start_encoder(client.shared, key, draws)
    hidden = [step.hide(parse_marks(message.content)) for message in messages]
    rendering = model.chat.render([Message(each.role, out.text) for each, out in zip(messages, hidden, strict=True)])
    tokens = rendering.tokens[: min(limit, model.stack.context - encoder.position(0), LONGEST_PIECE)]
    logits = model.stack.logits(encoder.encode(tokens, 0)[None], encoder.layer)[0]
    before = logits[[encoder.position(index) for index in range(len(tokens) - 1)]].cpu()
    losses = torch.nn.functional.cross_entropy(before, torch.tensor(tokens[1:], dtype=torch.long), reduction="none")
    found: Predictions = {}
    for token, place, loss, expected in zip(tokens[1:], rendering.places[1:], losses, before.argmax(-1), strict=False):
        swaps = hidden[place.message].swaps if place else ()
        if place and not any(swap.sent.start < place.end and place.start < swap.sent.end for swap in swaps):
            shift = next((swap.real.end - swap.sent.end for swap in reversed(swaps) if swap.sent.end <= place.start), 0)
            found[place.message, place.start + shift, token] = float(loss), int(expected)
    return found
