"""The beam search copes with any size of likelihood."""

import torch

from provider_node.evidence.beam import beam_search
from provider_node.evidence.public import BUDGETS, Public
from provider_node.evidence.streams import NO_GUESS
from splitveil.corpus import Corpus
from splitveil.progress import silent


@torch.no_grad()
def test_an_encoder_without_noise_is_read(tiny, tmp_path):
    public, tokens = Public(tiny, Corpus.load(), BUDGETS["quick"], tmp_path, silent), torch.tensor([5, 9, 7])
    likelihoods = 1e12 * torch.eye(tiny.stack.vocabulary)[tokens]
    assert beam_search(public, likelihoods, torch.full((3,), NO_GUESS)).equal(tokens)
