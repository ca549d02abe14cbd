"""A provider joins each request to the earlier one that shares most of its rare words, and above all its stand-ins."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from orchestration.audit.inference.fake_spans import Candidate
from orchestration.audit.inference.guessing import words_of

STAND_IN_WEIGHT = 4.0
AT_ONCE = 256


def link_requests(requests: Sequence[Sequence[str]], found: Mapping[str, Sequence[Candidate]]) -> list[int | None]:
    """Returns for each request, which is a list of texts, the earlier one that is nearest by TF-IDF, if any is."""
    weights = {text: _weights(text, found[text]) for text in {text for texts in requests for text in texts}}
    columns: dict[str, int] = {}
    cells = [
        (row, columns.setdefault(word, len(columns)), weight)
        for row, texts in enumerate(requests)
        for word, weight in {word: weight for text in texts for word, weight in weights[text].items()}.items()
    ]
    if not cells:
        return [None] * len(requests)
    rows, words, values = map(np.array, zip(*cells, strict=True))
    values = values * np.log((len(requests) + 1) / np.bincount(words))[words]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    matrix = sparse.csr_array((values, (rows, words)), shape=(len(requests), len(columns)))
    links: list[int | None] = []
    for first in range(0, len(requests), AT_ONCE):
        earlier = np.tril((matrix[first : first + AT_ONCE] @ matrix.T).toarray(), first - 1)
        links += [int(row.argmax()) if row.any() else None for row in earlier]
    return links


def _weights(text: str, found: Sequence[Candidate]) -> dict[str, float]:
    fakes = (text[each.start : each.end] for each in found if each.looks_fake)
    marked = (f"stand-in {word}" for fake in fakes for word in words_of(fake))
    return dict.fromkeys(words_of(text), 1.0) | dict.fromkeys(marked, STAND_IN_WEIGHT)
