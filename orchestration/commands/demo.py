"""`splitveil demo` plays one script under four schemes, and audits the log: first the quick two, and then all."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from orchestration.commands.audit import conclude
from orchestration.commands.options import HomePath, node_flags
from orchestration.home import DEFAULT_HOME, Home
from orchestration.nodes import processes
from orchestration.nodes.options import DEFAULT_MODEL, NodeOptions
from orchestration.scripts.play import new_run, play_quietly
from orchestration.scripts.script import Scripted, read_script
from orchestration.scripts.session import Session
from orchestration.terminal import note, progress_bars, show
from splitveil.errors import BadInput

if TYPE_CHECKING:
    from orchestration.audit.audit import Audit
    from provider_node.service.model import Model

DEMO_SCRIPT = Path(__file__).parents[1] / "demo.yaml"
TAG_STEPS = 80  # This is about half of a quick key's, and the attacks read as much.
SEALED_TOKENS = 8  # A few tokens show sealed at work.


@node_flags("model", "split", "device")
def demo(options: NodeOptions, home: HomePath = DEFAULT_HOME) -> None:
    """Talk under plain, standin, tag and sealed, and show what the provider could read."""
    run, nodes = new_run(), Home(home)
    plain, standin, tag, sealed = (
        read_script(DEMO_SCRIPT, {"scheme": each, "run": run}) for each in ("plain", "standin", "tag", "sealed")
    )
    first, turns = sealed[0]
    with ExitStack() as started:
        # The audit loads while the nodes start, and is ready before any reply is timed.
        with ThreadPoolExecutor(1) as aside:
            loading = aside.submit(_load_audit, served.options if (served := nodes.provider.running()) else options)
            started.enter_context(processes.running(nodes, options))
        session, model = started.enter_context(closing(Session(nodes))), loading.result()
        play_quietly(session, plain + standin)
        _audit(nodes, model, run, first.name, with_prompts=True)
        note(f"That much is in {home / 'report.html'}. Now for tag, which needs a key, and for sealed.")
        play_quietly(session, tag, TAG_STEPS)
        try:
            play_quietly(session, [Scripted(first.model_copy(update={"max_new_tokens": SEALED_TOKENS}), turns[:1])])
        except BadInput as error:
            note(f"The demo goes on without sealed: {error}", "yellow")
    result, comparisons = _audit(nodes, model, run, first.name, with_prompts=False)
    replies = {each.scheme: each.first_reply for each in comparisons}
    # The shorter reply may stop in the middle of a character.
    if replies.get("sealed") and replies["plain"].startswith(replies["sealed"].rstrip("\ufffd")):
        show("Under sealed the model began the same reply as under plain.")
    elif "sealed" in replies:
        show("Under sealed the model gave another reply than under plain, as it can where two tokens nearly tie.")
    conclude(home, result.void, [])


def _load_audit(options: NodeOptions) -> "Model":
    from provider_node.service.model import Model

    import_module("orchestration.audit.run")
    return Model.load(options.model or DEFAULT_MODEL, options.device or "auto", options.dtype or "float32")


def _audit(home: Home, model: "Model", run: str, name: str, with_prompts: bool) -> "Audit":
    """Shows the result briefly, and returns it with only this run's conversations of that name."""
    from orchestration.audit.report.terminal import show_briefly, show_first_prompts
    from orchestration.audit.run import run_audit

    with progress_bars() as progress:
        audit = run_audit(home, "quick", progress, source=model, device=str(model.stack.device))
    own = [each for each in audit.comparisons if (each.run, each.name) == (run, name)]
    show("")
    if with_prompts:
        show_first_prompts(own)
    show_briefly(audit.result)
    return audit._replace(comparisons=own)
