"""The backend for a split model: it renders the chat, keeps the limits, and decodes the protocol's tokens."""

from collections.abc import Generator, Iterator, Sequence
from copy import copy
from itertools import count, islice, pairwise

from tokenizers.decoders import DecodeStream

from splitveil.errors import BadInput, TooLong
from splitveil.model.sampling import check_sampling, sample
from splitveil.progress import Progress
from splitveil.v1.provider_pb2 import Sampling
from user_node.backend import MarkedMessage, ReplyInfo, ReplyOptions, SentMessage
from user_node.messages.marks import Marked
from user_node.protocol import InferenceProtocol, ProtocolContext
from user_node.records.ledger import ConversationEntry
from user_node.remote.connection import Connection
from user_node.rng import KeyedRandom
from user_node.sealed.template import check_template
from user_node.settings import ConversationSettings
from user_node.split.constraint import Constraint
from user_node.split.inference import SplitInference
from user_node.split.loops import LoopWatch
from user_node.split.prompt import MASK, Placed, Prompt, placed_in, render, withheld
from user_node.split.speculation import SpeculativeInference
from user_node.text import Outgoing

LONGEST_TOKEN = 32  # characters, on average, in even the most compressible message
LOOPED = "The reply was cut because the model kept repeating itself exactly."


class SplitBackend:
    """It serves one conversation. It sends only `outgoing` text, and keeps real text in the user's files."""

    def __init__(self, context: ProtocolContext) -> None:
        self._key, self._client_model, self._sampling = context.key, context.client_model, context.sampling
        self._link, self._ledger = context.link, context.link.ledger
        self._protocol = start_protocol(context)
        self._limit, self._limit_name = self._find_limit(
            bool(context.scheme.trainer and context.scheme.trainer.bounded)
        )
        model_info = self._client_model.model_info
        self._entry = ConversationEntry(settings=context.settings, model=model_info.model, split=model_info.split)
        self._entry.edition = context.scheme.edition
        if self._key:
            self._entry.key, self._entry.recipe = self._key.id, self._key.config
        self._recorded = 0  # how many of the conversation's messages the ledger has
        self._prompt, self._options = Prompt([]), ReplyOptions(None)
        self._tokens, self._edges = list[int](), [0]  # of the reply, and where each token's text begins and ends
        self._constraint: Constraint | None = None

    def close(self) -> None:
        self._protocol.close()
        self._link.close()
        self._ledger.close()

    def report_to(self, progress: Progress) -> None:
        self._link.progress = progress

    def check_size(self, messages: Sequence[MarkedMessage]) -> None:
        """Refuses text that could never fit, before the slow detectors read it."""
        if (size := sum(len(each.marked.text) for each in messages)) > LONGEST_TOKEN * self._limit:
            raise BadInput(f"a message of {size} characters is past {self._limit_name}")
        slack = 1.25 * self._limit  # A text step may shorten the text a little.
        if sum(len(each.marked.text.encode(errors="replace")) for each in messages) > slack:  # A token is some bytes.
            length = sum(len(self._client_model.chat.encode(each.marked.text)) for each in messages)
            if length > slack:
                self._check_length(length)

    def open_turn(self, history: Sequence[SentMessage], turn: int, options: ReplyOptions) -> None:
        """Nothing is sent yet, so it may refuse with `BadInput`."""
        prompt, rendering = render(history, self._client_model.chat, options.tools)
        if self._protocol.hides_text and not self._client_model.pinned:
            check_template(self._client_model.chat, prompt.messages, options.tools)
        self._constraint = None if options.schema is None else Constraint(options.schema, self._client_model)
        self._check_length(self._protocol.length(prompt))
        self._protocol.open_turn(prompt)
        self._prompt, self._options, self._tokens, self._edges = prompt, options, [], [0]
        self._ledger.open_turn(self._entry, turn)
        for number, (role, marked, outgoing, generated) in enumerate(history[self._recorded :], self._recorded):
            placed = placed_in(rendering, number)
            tokens = [Placed(self._protocol.place(position), *rest) for position, *rest in placed]
            # An assistant message that the user supplied is scored as the user's own text, secrets and all.
            role = "history" if role == "assistant" and not generated else role
            self._ledger.add_message(role, marked, outgoing, tokens)
        self._recorded = len(history) + 1  # `close_turn` adds the reply.

    def reply(self, outcome: ReplyInfo) -> Generator[str, None, None]:
        chat, protocol, tokens, edges = self._client_model.chat, self._protocol, self._tokens, self._edges
        left = self._limit - protocol.length(self._prompt) + 1
        room, start = min(self._options.max_tokens or left, left), len(self._prompt.tokens)
        decoder = DecodeStream(skip_special_tokens=True)
        watch, looped, pieces = LoopWatch(left), False, list[str]()
        outcome.prompt_tokens, outcome.reply_tokens, protocol.reply_end = start, 0, start + room
        protocol.may_run_ahead = not self._options.stop
        for token in islice(self._generate(), room):
            pieces.append(piece := decoder.step(chat.backend, token) or "")
            tokens.append(token)
            edges.append(edges[-1] + len(piece))
            outcome.reply_tokens += 1
            if not protocol.ready:  # Tokens that came together are one piece, since each piece may cost a message.
                yield "".join(pieces)
                pieces.clear()
            if looped := watch.loops_with(token):
                break
        yield "".join(pieces) + chat.decode(tokens, skip_special=True)[edges[-1] :]
        outcome.finish = "length" if looped or len(tokens) == room else "stop"
        if looped:
            outcome.warnings.append(LOOPED)
        elif outcome.finish == "length" and room != self._options.max_tokens:
            outcome.warnings.append(f"The reply was cut at {self._limit_name}.")

    def close_turn(self, sent: str, restored: str) -> Outgoing:
        """Takes as much of the model's words as is kept, and gives what later turns send for this reply."""
        outgoing, size = Outgoing(sent), len(sent)
        # A stop string's tokens are no part of the reply.
        placed = [
            Placed(self._protocol.place(index), token, start, min(end, size))
            for index, token, (start, end) in zip(count(len(self._prompt.tokens)), self._tokens, pairwise(self._edges))
            if start < size or end <= size
        ]
        if not self._protocol.feeds_back:
            outgoing, place = withheld(restored), self._protocol.place(len(self._prompt.tokens))
            placed = [Placed(place, self._client_model.chat.encode(MASK)[-1], 0, len(MASK))]
        self._ledger.add_message("assistant", Marked(restored), outgoing, placed)
        return outgoing

    def _generate(self) -> Iterator[int]:
        """Yields the reply up to a stop token. Each token is fed back only when the next is asked for."""
        tokens, stop_tokens = list(self._prompt.tokens), set(self._client_model.model_info.stop_tokens)
        with self._link.replying():
            while True:
                answer = self._protocol.step(tokens)
                if self._constraint:
                    answer = self._constraint.masked(answer)
                token = answer if isinstance(answer, int) else sample(answer.cpu(), self._sampling, len(tokens))
                if token in stop_tokens:
                    return
                if self._constraint:
                    self._constraint.take(token)
                tokens = [*tokens, token]
                yield token

    def _find_limit(self, bounded: bool) -> tuple[int, str]:
        context = self._client_model.model_info.context
        room = context - self._protocol.prefix_length
        if (limit := self._protocol.limit) is not None and limit < room:
            return limit, f"the {limit} tokens that this scheme can hold with this provider"
        if bounded and self._key and (length := self._key.config.length) < room:
            further = f"`splitveil train {self._key.config.scheme} --length N --steps {2 * self._key.done}`"
            return length, f"the {length} tokens that the key was trained for ({further} trains it for more)"
        return room, f"the model's context of {context} positions"

    def _check_length(self, length: int) -> None:
        if length > self._limit:
            raise TooLong(
                f"the conversation would have {length} tokens, past {self._limit_name}; this turn was not sent"
            )


def start_protocol(context: ProtocolContext) -> InferenceProtocol:
    # With only a text step, the provider can read the sent text anyway, so guesses from it give nothing away.
    default = SpeculativeInference if context.scheme.changes_only_text else SplitInference
    return context.scheme.make(context.scheme.protocol or default, context)


def sampling_for(settings: ConversationSettings, remote: Connection, rng: KeyedRandom) -> Sampling:
    if settings.temperature is None:
        sampling = copy(remote.model_info.sampling)
        with remote.distrusted():
            check_sampling(sampling)
        # Fields that this node does not know would otherwise go back with each request, and could tag it.
        sampling.DiscardUnknownFields()
        if "top_p" in settings.decoding():
            sampling.top_p = settings.top_p
    else:
        sampling = Sampling(temperature=settings.temperature, top_p=settings.top_p)
    if not sampling.temperature:
        return Sampling()
    sampling.seed = rng.child("sampling").getrandbits(63)
    return sampling
