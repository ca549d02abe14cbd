"""An attack of your own: the embedding at the smallest angle to each state. Load it with --plugin."""

from torch.nn.functional import normalize

from provider_node.evidence.case import Attack, NotApplicable


def smallest_angle(case):
    if case.enter > 8:
        raise NotApplicable("the states are too deep to resemble embeddings")
    table = case.public.embedded
    directions = normalize(table - table.mean(0), dim=-1)
    # One guess for each conversation: a token for each of its positions.
    return [((states - states.mean(0)) @ directions.T).argmax(-1) for states in case.states()]


ATTACK = Attack("angle", smallest_angle, "The embedding at the smallest angle")
