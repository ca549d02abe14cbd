"""An experiment is a list of a paper's claims. Each names the point that tests it, and the paper's own attacker."""

from typing import Any, NamedTuple

from orchestration.comparison.presets import Script
from orchestration.nodes.options import DEFAULT_MODEL

READ, HIDDEN = "read", "hidden"  # where the paper says so, and gives no figure


class Claim(NamedTuple):
    about: str
    paper: float | str | None  # the share that the paper's attacker reads there
    attack: str
    settings: dict[str, Any] = {}  # noqa: RUF012
    metric: str = "prompt_tokens"
    script: Script = Script(16)
    scheme: str = ""  # if it is not the experiment's own
    most_loss: float | None = None  # The claim is that this much is hidden for so many nats.


class Experiment(NamedTuple):
    title: str
    claims: list[Claim]
    quick: dict[str, Any] = {}  # noqa: RUF012  # These settings are for the quick size alone.
    effort: dict[str, Any] = {}  # noqa: RUF012
    also: tuple[str, ...] = ()  # Each of these metrics gets a column.
    models: dict[str, str] = {}  # noqa: RUF012  # by size; without one, a small model is trained


def _imitating(count: int, tokens: int) -> dict[str, Any]:
    steps = {"imitation_steps": None, "imitation_transformer_steps": 600}
    return steps | {"imitations": count, "imitation_tokens": tokens}


PAPER, THEIRS = {"objective": "paper"}, "imitation-causal"
RIVAL = "read by the inverter that it was trained against"
# By the tag's length and the number of imitations, these are the paper's token accuracy and cross-entropy.
TAG_TABLES = {
    10: {10: (0.115, 6.50), 100: (0.168, 6.07), 400: (0.190, 5.60), 1000: (0.199, 5.27)},
    100: {10: (0.089, 7.21), 100: (0.118, 6.52), 400: (0.167, 5.71), 1000: (0.192, 5.33)},
}
# A claim with `imitations` is tested by `tag_study`.
_TAG = [
    Claim(
        f"tag of {tag}, {count} imitations (cross-entropy {loss:.2f})", read, THEIRS, {"tag": tag, "imitations": count}
    )
    for tag, table in TAG_TABLES.items()
    for count, (read, loss) in table.items()
]
_TAG[1:1] = [
    Claim("after next-token training", 0.748, THEIRS, {"tag": 10, "imitations": 10, "next_token_steps": 300}),
]
_TAG += [
    Claim("a target from text (6.44)", 0.126, THEIRS, {"tag": 10, "imitations": 10, "targets": "text"}),
    Claim(
        "next tokens of one batch", 0.163, THEIRS, {"tag": 10, "imitations": 10, "next_token_steps": 300, "samples": 1}
    ),
    Claim("conversations over the wire, 2 imitations", None, THEIRS, PAPER | {"length": 64}, script=Script(16, 70)),
]
_TORTUGA = [
    Claim(about, paper, THEIRS, PAPER | settings, script=Script(4))
    for about, paper, settings in (
        ("overfitted to its messages", 0.12, {"true_elsewhere": False}),
        ("and true elsewhere", HIDDEN, {"true_elsewhere": True}),
        ("and trained for their next tokens", None, {"true_elsewhere": True, "local_steps": 200}),
    )
]
_TORTUGA += [Claim("on the parallel stack", HIDDEN, THEIRS, PAPER, script=Script(4), scheme="tortuga+parallel")]
_NOISE = [
    Claim(f"{kind} {scale:g}: {attack}", None, attack, {"kind": kind, "scale": scale})
    for kind, scale in (("gaussian", 2.0), ("gaussian", 3.0), ("gaussian", 4.0), ("laplace", 3.0))
    for attack in ("nearest", "beamclean", "beamclean-reply")
]
# The paper scores every token, and shows the provider the true text so far wherever it is not redacted.
_REDACT = [
    Claim(f"{share:.0%} of words (loss {loss})", None, "matching", {"feed": True}, script=Script(16, marked=share))
    for share, loss in {0.0: 2.573, 0.1: 2.632, 0.3: 2.712, 1.0: 2.746}.items()
]
# Each hides the whole conversation but for the `clear` commonest tokens, and feeds replies back the same way.
_BLUR = [
    Claim(about, None, "likelihood", {"clear": 0, "bits": 8, "width": 16, "feed": True} | settings, script=Script())
    for about, settings in {
        "4 bits": {"bits": 4},
        "8 bits": {},
        "8 bits, wide": {"width": 128},
        "32 bits, wide": {"bits": 32, "width": 128},
        "64 tokens clear": {"clear": 64, "bits": 1},
        "8 bits, side of 1": {"side": 1},
    }.items()
]
_MASKED = Claim("prompt masked", None, "matching", {"feed": True}, script=Script(whole=True), scheme="redact")

PAPERS = {
    "plain": Experiment("A plain split", [Claim("a trained inverter", READ, "transformer")]),
    "head-only": Experiment(
        "A prompt from its last state",
        [
            Claim(f"{characters} characters", paper, "last-state", script=Script(48, characters, 2))
            for characters, paper in ((8, None), (30, None), (140, 0.07))
        ],
    ),
    "descent": Experiment(
        "Inputs found by descent",
        [
            Claim("the nearest token", HIDDEN, "nearest", script=Script(8)),
            Claim("an inverter behind the client's layers", READ, "transformer-deep", script=Script(8)),
        ],
        effort={"imitation_tokens": 1000},
    ),
    "mixed": Experiment(
        "Encoders mixed token by token",
        [Claim("one encoder's inverter", None, "inverter"), Claim("an inverter for the mix", READ, THEIRS)],
        {"steps": 1200, "apart": 1.5},  # On a small model the encoders have to start far apart to end up unlike.
        _imitating(2, 16_000),
    ),
    "rotate": Experiment(
        "Secret encoders in rotation",
        [
            Claim("an inverter for imitations", READ, THEIRS, PAPER, script=Script(8, 70)),
            Claim("steps joined to conversations", HIDDEN, "linking", PAPER, "steps_linked", Script(8, 70)),
        ],
        {"length": 64},
        _imitating(4, 16_000),
        ("target_accuracy",),
    ),
    "adversarial": Experiment(
        "A model trained against an inverter",
        [Claim("its rival in training", HIDDEN, "", metric=RIVAL), Claim("once frozen", READ, "transformer")],
        {"steps": 1600},
    ),
    "tortuga": Experiment(
        "One encoder for a few messages", _TORTUGA, {"length": 128}, _imitating(10, 4096), ("target_accuracy",)
    ),
    "tag": Experiment(
        "Tag keys",
        _TAG,
        {"length": 48},
        _imitating(2, 16_000),
        ("cross_entropy", "target_accuracy", "untagged_accuracy", "imitation_accuracy"),
    ),
    "parallel": Experiment(
        "The user picks the token",
        [Claim("reply tokens", HIDDEN, "predictions", metric="reply_tokens", script=Script(16, reply_tokens=32))],
        {"split": 1, "steps": 300},
    ),
    "redact": Experiment("Redaction", _REDACT, {"split": 1, "steps": 300}, also=("loss", "local_loss", "plain_loss")),
    "sgt": Experiment(
        "Stained Glass",
        [
            Claim(about, 0.07, "nearest-as-sent", PAPER | settings, script=Script(conversations), most_loss=0.2)
            for about, settings, conversations in (("the published weights", {}, 16), ("utility=4", {"utility": 4}, 4))
        ],
        {"length": 96},
        models={"quick": DEFAULT_MODEL, "full": DEFAULT_MODEL},
    ),
    "noise": Experiment("Noise on embeddings", _NOISE),
}
OUR_OWN = {
    "blur": Experiment(
        "Hiding a whole message",
        [*_BLUR, _MASKED],
        {"split": 2, "length": 96},
        {"imitation_tokens": 4000},
        ("gain_kept", "loss", "local_loss", "reply_tokens"),
        {"quick": "distilgpt2", "full": DEFAULT_MODEL},
    )
}
