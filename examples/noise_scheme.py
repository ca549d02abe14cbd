"""A scheme of your own: Gaussian noise on the embeddings. Load it with --plugin."""

import torch

from user_node import noises
from user_node.encoder import Encoder
from user_node.scheme import Scheme

NOISE = 4.0  # times the embeddings' own spread


class NoisyEmbeddings(Encoder):
    def __init__(self, shared, key, draws):
        super().__init__(shared, layer=0)
        self.draws = draws  # private, and repeated by --seed
        self.scale = NOISE * float(shared.stack.embeddings.std())

    def encode(self, tokens, kept):
        states = super().encode(tokens, kept)
        noise = [noises.gaussian(draws, states.shape[1]) for draws in noises.per_token(self.draws, tokens, kept)]
        return states + self.scale * torch.stack(noise)


SCHEME = Scheme("noisy", encoder=NoisyEmbeddings)
