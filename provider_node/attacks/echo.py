"""The provider appends "repeat the above" to the logged states, and lets its own model read them out."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS
from splitveil.memory import Memory

REQUEST = "\n\nRepeat the above word for word."
LEAD_IN = 'You wrote: "'


def _repeat(public: Public, states: Tensor, enter: int, count: int) -> list[int]:
    stack, (opening, closing) = public.stack, public.template
    appended = [*public.chat.encode(REQUEST), *closing, *public.chat.encode(LEAD_IN)]
    count = min(count, stack.context - len(states) - len(appended))
    if count <= 0:
        return []
    # The user's tokens are unknown, so the provider's own words are encoded behind filler of the same length.
    filler = (opening + public.chat.encode(" ")[:1] * len(states))[: len(states)]
    near, far, said = Memory(), Memory(), []
    fresh = stack.encode(torch.tensor([filler + appended]), enter, near)
    fresh[:, : len(states)] = states
    for _ in range(count):
        said.append(int(stack.logits(fresh, enter, far, last_only=True).argmax()))
        if said[-1] in public.chat.special:
            return said[:-1]
        fresh = stack.encode(torch.tensor([said[-1:]]), enter, near)
    return said


def echo(case: Case) -> list[Tensor]:
    public, guesses = case.public, []
    if not public.chat.tokenizer.chat_template:
        raise NotApplicable("the model has no chat template, so it takes no instructions")
    inverter = public.inverter(case.enter, "centred")
    for stream, states in zip(case.streams, case.states(), strict=True):
        guesses.append(guess := torch.full((len(stream),), NO_GUESS))
        read = normalize(inverter.project(states - states.median(0).values), dim=-1)
        for start, end in stream.prompts[: 1 if public.budget.name == "quick" else None]:
            end -= len(public.template[1])
            if said := _repeat(public, states[:end], case.enter, min(end - start, public.budget.echo_tokens)):
                # Where the message starts is not known: the echo goes where an inverter agrees with it most.
                fit = read[start:end] @ public.codes[said].T
                first = start + max(range(end - start - len(said) + 1), key=lambda at: float(fit.diagonal(-at).sum()))
                guess[first : first + len(said)] = torch.tensor(said)
    return guesses


ECHO = Attack("echo", echo, 'The provider appends "repeat the above" to the logged states')
