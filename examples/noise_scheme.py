"""A scheme of your own: Gaussian noise on the embeddings. Load it with --plugin."""

import torch
from pydantic import Field

from user_node import noises
from user_node.encoder import Encoder
from user_node.scheme import Scheme
from user_node.settings import Settings


class NoiseSettings(Settings):
    scale: float = Field(default=4.0, gt=0)  # times the embeddings' own spread


class NoisyEmbeddings(Encoder):
    def __init__(self, client_model, key, rng, settings):
        super().__init__(client_model, layer=0)
        self.rng = rng  # private, and repeated by --seed
        self.scale = settings.scale * float(client_model.stack.embeddings.std())

    def encode(self, tokens, kept):
        states = super().encode(tokens, kept)
        noise = [noises.gaussian(rng, states.shape[1]) for rng in noises.per_token(self.rng, tokens, kept)]
        return states + self.scale * torch.stack(noise)


SCHEME = Scheme("noisy", encoder=NoisyEmbeddings, settings=NoiseSettings, about="Adds noise to each token's embedding.")
