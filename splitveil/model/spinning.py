"""How long OpenMP's idle threads spin before they sleep."""

import os

SETTING = "GOMP_SPINCOUNT"


def spin_briefly() -> None:
    """The nodes take turns on the same cores, so an idle one must not spin. It must come before PyTorch is imported."""
    os.environ.setdefault(SETTING, "10000")
