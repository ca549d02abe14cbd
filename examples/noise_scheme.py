"""A scheme of your own: Gaussian noise on the embeddings. Load it with --plugin."""

import torch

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
        noise = torch.tensor([self.draws.gauss() for _ in range(states.numel())])
        return states + self.scale * noise.view_as(states)


SCHEME = Scheme("noisy", encoder=NoisyEmbeddings)
