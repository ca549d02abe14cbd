"""`splitveil evaluate`, from files to figures."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

from orchestration.evaluation.baseline import baseline
from orchestration.evaluation.cache import HELD_OUT_DOCUMENTS, keyring_of, save_quality
from orchestration.evaluation.loss import compare_loss
from orchestration.evaluation.questions import compare_answers, read_questions
from orchestration.home import Home
from orchestration.nodes.foreground import default_split
from orchestration.nodes.options import DEFAULT_MODEL, NodeOptions
from orchestration.pruning import prune_home
from orchestration.scratch import scratch_pair
from provider_node.log.database import Log
from provider_node.service.model import Model
from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from splitveil.progress import Progress, silent
from user_node.records.ledger import ConversationEntry
from user_node.schemes import find_scheme
from user_node.settings import ConversationSettings, is_sealed


def run_evaluation(
    home: Home,
    options: NodeOptions,
    settings: ConversationSettings,
    text: Path | None,
    questions: Path | None,
    limit: int | None,
    progress: Progress,
) -> dict[str, Any]:
    scheme = find_scheme(settings.scheme, options.plugins).at(settings.settings)
    asked = read_questions(questions, limit) if questions else []
    if scheme.for_messages and (text or not asked):
        raise BadInput(f"{scheme.name} carries only its key's own messages; `splitveil audit` measures it on those")
    corpus = Corpus.load(text) if text else Corpus.load().split()[1]
    documents = corpus.documents[: limit or (None if text else 3 * HELD_OUT_DOCUMENTS)]
    last = _last_served(home) if options.model is None else NodeOptions()
    source, dtype = options.model or last.model or DEFAULT_MODEL, options.dtype or last.dtype or "float32"
    progress("Loading the model", 0, 1)
    model = Model.load(source, options.device or "auto", dtype)
    split = next(each for each in (options.split, last.split, default_split(model.stack)) if each is not None)
    figures: dict[str, Any] = {}
    key = scheme.key_in(keyring := keyring_of(home, model, split))
    with scratch_pair(model, split, options.plugins, options.tail or (key.config.tail if key else 0)) as client:
        progress("Loading the model", 1, 1)
        scheme, client.keyring = client.scheme_at(scheme.name, scheme.given), keyring
        key, settings = client.key_for(scheme), settings.model_copy(update={"settings": dict(scheme.given)})
        if is_sealed(scheme.name):
            client.prepare_sealed(progress)
            progress = _pruning(Home(client.folder.parent), progress)
        if text or not asked:
            figures = compare_loss(documents, scheme, settings.policy, key, client, model, progress)
            figures["text"] = text.name if text else "held-out public text"
        if asked:
            with baseline(scheme, client, model) as (plain, _):
                choices = scheme.name, settings.policy, settings.max_new_tokens
                figures |= compare_answers(asked, *choices, client, plain, progress, scheme.given)
    entry = ConversationEntry(settings=settings, model=model.fingerprint, split=split)
    if key:
        entry.key, entry.recipe = key.id, key.config
    save_quality(home, entry, figures)
    return figures


def _pruning(scratch: Home, progress: Progress) -> Progress:
    """Sealed logs megabytes for each token, so the scratch log is emptied after each piece of work."""

    def report(task: str, done: int, total: int) -> None:
        prune_home(scratch, time.time(), silent)
        progress(task, done, total)

    return report


def _last_served(home: Home) -> NodeOptions:
    if home.log.exists():
        with closing(Log(home.log)) as log:
            for call in log.calls()[-1:]:
                source, dtype = log.models()[call.model]
                return NodeOptions(model=source, dtype=dtype, split=call.split)
    return NodeOptions()
