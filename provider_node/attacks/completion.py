"""Where the user picked the tokens and fed none back, the provider writes the reply that it would have given."""

from contextlib import closing

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.going_on import go_on
from splitveil.engine import Engine
from splitveil.progress import tracked


def complete(case: Case) -> list[list[list[int]]]:
    public, guesses = case.public, {stream: [list[int]()] * (len(stream) + 1) for stream in case.streams}
    unanswered = [
        (stream, end)
        for stream in case.streams
        for _, end in stream.prompts
        if stream.leave is not None and (end, end + 1) not in stream.steps
    ]
    if not unanswered:
        raise NotApplicable("every reply passed through the provider")
    with closing(Engine()) as engine:
        for stream, end in tracked(unanswered, "Completing the prompts", public.progress):
            guesses[stream][end] = go_on(public, engine, case.enter, [], stream.states[:end], public.budget.echo_tokens)
    return list(guesses.values())


COMPLETION = Attack("completion", complete, "The provider's own reply to a prompt whose reply was kept from it")
