"""Playing conversations through the user node, and showing them."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime

from orchestration.script import Scripted
from orchestration.session import Chat, Session
from orchestration.terminal import err, note, progress_bars, show
from splitveil.errors import BadInput
from splitveil.v1.user_pb2 import ChatReply
from user_node.marks import parse_marks
from user_node.settings import DEFAULT_LENGTH, ConversationSettings, TrainingSettings

OPEN_AT_ONCE = 8
LONGEST_UNASKED, SPARE_TOKENS = 1024, 16


def new_run() -> str:
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]


def ensure_keys(session: Session, schemes: Sequence[str], tokens: int) -> None:
    """A missing key is trained for conversations of about so many tokens, within reason."""
    for scheme in session.untrained(schemes):
        length = min(tokens, LONGEST_UNASKED, session.status().provider.context - SPARE_TOKENS)
        settings = TrainingSettings(length=length if length > DEFAULT_LENGTH else None)
        with progress_bars() as progress:
            summary = session.train(scheme, settings, progress)
        note(f"Trained {summary}.")


def play(session: Session, script: Sequence[Scripted]) -> None:
    """Conversations take turns in a fixed order, so that a run with a seed leaves the same log again."""
    ensure_keys(session, sorted({settings.scheme for settings, _ in script}), max(map(_likely_tokens, script)))
    for first in range(0, len(script), OPEN_AT_ONCE):
        group = script[first : first + OPEN_AT_ONCE]
        with ExitStack() as stack:
            chats = [stack.enter_context(closing(session.chat(settings))) for settings, _ in group]
            for number in range(max(len(turns) for _, turns in group)):
                for chat, (settings, turns) in zip(chats, group, strict=True):
                    if number < len(turns):
                        place = f"{settings.index + 1}/{len(script)}, turn {number + 1}, {settings.scheme}"
                        show(f"\n{settings.name} ({place})", "bold")
                        _play_turn(chat, turns[number], f"{settings.name}, turn {number + 1}")


def converse(session: Session, settings: ConversationSettings) -> None:
    ensure_keys(session, [settings.scheme], 4 * settings.max_new_tokens)
    if "standin" in settings.scheme.split("+"):
        note("Mark what must be hidden as <secret>…</secret>; other names and numbers are hidden as best they can be.")
        note("The provider can read all the words around them, diagnoses included.")
    else:
        note(f"Under {settings.scheme}, assume that the provider can read everything; `splitveil audit` measures it.")
    note("End with Ctrl-D.")
    with closing(session.chat(settings)) as chat:
        while (message := _ask()) is not None:
            if not message.strip():
                continue
            try:
                done = _answer(chat, message)
            except BadInput as error:
                if chat.ended or not sys.stdin.isatty():
                    raise
                note(f"not sent: {error}", "red")
            else:
                for kind, real, sent in dict.fromkeys((swap.kind, swap.real, swap.sent) for swap in done.swaps):
                    note(f"  swapped {kind}: {real} → {sent}", "dim")


def _likely_tokens(scripted: Scripted) -> int:
    settings, turns = scripted
    written = len("".join([settings.system or "", *turns])) // 3
    return written + len(turns) * (settings.max_new_tokens + SPARE_TOKENS) + 2 * SPARE_TOKENS


def _ask() -> str | None:
    try:
        return err.input("you: ") if sys.stdin.isatty() else input()
    except EOFError:
        return None


def _play_turn(chat: Chat, message: str, place: str) -> None:
    text = parse_marks(message).text
    show(f"you: {text if len(text) < 2000 else text[:2000] + ' …'}", "cyan")
    try:
        _answer(chat, message)
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def _answer(chat: Chat, message: str) -> ChatReply.Done:
    done = chat.say(message, lambda piece: show(piece, end=""))
    show("")
    for warning in done.warnings:
        note(f"  warning: {warning}", "yellow")
    return done
