"""The provider appends "repeat the above" to the logged states, and lets its own model read them out."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import torch
from torch import Tensor
from torch.nn.functional import normalize

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS
from splitveil.engine import Engine
from splitveil.memory import Memory
from splitveil.progress import tracked

REQUEST = "\n\nRepeat the above word for word."
LEAD_IN = 'You wrote: "'
AT_ONCE = 8


def _repeat(public: Public, engine: Engine, states: Tensor, enter: int, count: int) -> list[int]:
    stack, (opening, closing_tokens) = public.stack, public.template
    appended = [*public.chat.encode(REQUEST), *closing_tokens, *public.chat.encode(LEAD_IN)]
    count = min(count, stack.context - len(states) - len(appended))
    # The user's tokens are unknown, so the provider's own words are encoded behind filler of the same length.
    filler = (opening + public.chat.encode(" ")[:1] * len(states))[: len(states)]
    said: list[int] = []
    with closing(Memory()) as near, closing(Memory()) as far:
        while len(said) < count:
            fresh = engine.extend(stack, near, torch.tensor(said[-1:] or filler + appended), 0, enter)
            if not said:
                fresh[: len(states)] = states
            if (token := int(engine.extend(stack, far, fresh, enter, None).numpy().argmax())) in public.chat.special:
                break
            said.append(token)
    return said


def echo(case: Case) -> list[Tensor]:
    public = case.public
    if not public.chat.tokenizer.chat_template:
        raise NotApplicable("the model has no chat template, so it takes no instructions")
    inverter, turns = public.inverter(case.enter, "centred"), 1 if public.budget.name == "quick" else None
    guesses = {stream: torch.full((len(stream),), NO_GUESS) for stream in case.streams}
    asked = [
        (each, start, end - len(public.template[1])) for each in case.streams for start, end in each.prompts[:turns]
    ]
    with closing(Engine()) as engine, ThreadPoolExecutor(AT_ONCE) as pool:
        echoes = [
            pool.submit(
                _repeat, public, engine, each.states[:end], case.enter, min(end - start, public.budget.echo_tokens)
            )
            for each, start, end in asked
        ]
        for (stream, start, end), future in zip(asked, tracked(echoes, "Echo", public.progress), strict=True):
            if said := future.result():
                # Where the message starts is not known: the echo goes where an inverter agrees with it most.
                centred = stream.states[start:end] - stream.states.median(0).values
                fit = normalize(inverter.project(centred), dim=-1) @ public.codes[said].T
                first = start + max(range(end - start - len(said) + 1), key=lambda at: float(fit.diagonal(-at).sum()))
                guesses[stream][first : first + len(said)] = torch.tensor(said)
    return list(guesses.values())


ECHO = Attack("echo", echo, 'The provider appends "repeat the above" to the logged states')
