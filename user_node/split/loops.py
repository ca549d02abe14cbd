"""Noticing that a model has fallen into an exact loop."""

LOOP_TOKENS, FEWEST_TOKENS, COPIES = 512, 64, 5


class LoopWatch:
    """It sees only the model's own tokens, so where it ends a reply tells the provider nothing new.

    A table of zeros or a chorus repeats too, so a loop has to be both long and of several copies.
    """

    def __init__(self, room: int) -> None:
        """`room` is how many tokens are left in the context, which a loop should not fill."""
        self._least = min(LOOP_TOKENS, max(room // 2, FEWEST_TOKENS))
        self._text = ""  # a character for each token, since searching a string is quick

    def loops_with(self, token: int) -> bool:
        self._text = text = self._text + chr(token)
        if len(text) < self._least:
            return False
        # In any loop, so many of the latest tokens also came one period earlier.
        tail, end = text[-(self._least * (COPIES - 1) // COPIES) :], len(text) - 1
        while (at := text.rfind(tail, 0, end)) >= 0:
            period, end = len(text) - len(tail) - at, at + len(tail) - 1
            if (size := max(COPIES * period, self._least)) > len(text):
                break
            if text.endswith(text[-size:-period]):
                return True
        return False
