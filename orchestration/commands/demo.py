"""`splitveil demo` plays one script under three schemes and its first turn under sealed, and audits the log."""

from contextlib import closing
from pathlib import Path

from orchestration.commands.audit import conclude
from orchestration.commands.options import HomePath, node_flags
from orchestration.home import DEFAULT_HOME, Home
from orchestration.nodes import processes
from orchestration.nodes.options import NodeOptions
from orchestration.scripts.play import new_run, play
from orchestration.scripts.script import Scripted, read_script
from orchestration.scripts.session import Session
from orchestration.terminal import note, progress_bars, show
from splitveil.errors import BadInput

DEMO_SCRIPT = Path(__file__).parents[1] / "demo.yaml"
DEMO_SCHEMES = ("plain", "tag", "standin")
SEALED_TOKENS = 8  # A few tokens show sealed at work.


@node_flags("model", "split", "device")
def demo(options: NodeOptions, home: HomePath = DEFAULT_HOME) -> None:
    """Train a key, talk under plain, tag, standin and sealed, and show what the provider could read."""
    run, script = new_run(), list[Scripted]()
    for scheme in DEMO_SCHEMES:
        for settings, turns in read_script(DEMO_SCRIPT, {"scheme": scheme, "run": run}):
            script.append(Scripted(settings.model_copy(update={"index": len(script)}), turns))
    with processes.running(Home(home), options), closing(Session(Home(home))) as session:
        play(session, script)
        settings, turns = script[0]
        try:
            sealed = settings.model_copy(update={"scheme": "sealed", "max_new_tokens": SEALED_TOKENS})
            play(session, [Scripted(sealed, turns[:1])])
        except BadInput as error:
            note(f"The demo goes on without sealed: {error}", "yellow")

    from orchestration.audit.report.terminal import show_audit, show_comparisons
    from orchestration.audit.run import run_audit

    with progress_bars() as progress:
        result, comparisons = run_audit(Home(home), "quick", progress, device=options.device or "auto")
    show_comparisons(shown := [comparison for comparison in comparisons if comparison.run == run])
    show_audit(result)
    replies = {each.scheme: each.first_reply for each in shown if each.name == settings.name}
    # The shorter reply may stop in the middle of a character.
    if replies.get("sealed") and replies["plain"].startswith(replies["sealed"].rstrip("\ufffd")):
        show("Under sealed the model began the same reply as under plain.", "bold")
    elif "sealed" in replies:
        show(
            "Under sealed the model gave another reply than under plain, as it can where two tokens nearly tie.",
            "yellow",
        )
    conclude(home, result.void, [])
