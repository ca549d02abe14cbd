"""The endpoint's routes, and who may use them."""

import hmac
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, count

from flask import Flask, Response, request
from werkzeug.exceptions import ClientDisconnected, Forbidden, NotFound, Unauthorized

from user_node.conversation import SessionFactory
from user_node.endpoint.apis.api import Api
from user_node.endpoint.apis.chat import Chat
from user_node.endpoint.apis.embeddings import Embeddings
from user_node.endpoint.apis.messages import CountTokens, Messages
from user_node.endpoint.apis.responses import Responses
from user_node.endpoint.counts import COUNTS_PATH
from user_node.endpoint.errors import problem_of, validated
from user_node.endpoint.exchange import Exchange
from user_node.endpoint.forgetting import FORGET_PATH, Forgetting
from user_node.endpoint.tally import Tally, headers_of
from user_node.settings import ConversationSettings
from user_node.standin.scope.vault import Vault
from user_node.upstream.client import Upstream
from user_node.upstream.failures import UpstreamError
from user_node.upstream.server import ANTHROPIC_VERSION, Json

MOST_REQUEST_BYTES = 4 << 20
APIS = Chat(), Responses(), Embeddings(), Messages(), CountTokens()
_OWN_NAMES = ("127.0.0.1", "localhost")
_LEFT = 499  # the status that logs have for a client that hung up

Respond = Callable[[Exchange], Generator[Json, None, None]]


def build(
    sessions: SessionFactory, respond: Respond, settings: ConversationSettings, token: str, vault: Vault
) -> Flask:
    """`settings` are the node's, for whatever a request does not choose."""
    app, tally = Flask(__name__, static_folder=None), Tally()
    app.config["MAX_CONTENT_LENGTH"] = MOST_REQUEST_BYTES
    app.json.sort_keys = False  # type: ignore[attr-defined]
    served = APIS if isinstance(sessions, Upstream) else APIS[:1]

    @app.errorhandler(Exception)
    def failed(error: Exception) -> tuple[Json, int, dict[str, str]]:
        problem = problem_of(error)
        if isinstance(error, NotFound) and request.url_rule is None:
            paths = ", ".join(f"/v1{path}" for path in ("/models", *(api.path for api in served)))
            others = "" if served == APIS else "; the other APIs need a node that was started with --upstream"
            problem = problem._replace(message=f"there is no such path here; this endpoint serves {paths}{others}")
        return (Messages() if _is_anthropics() else Api()).error(problem), problem.status, problem.headers

    @app.before_request
    def admit() -> None:
        # A web page can reach loopback, directly or by pointing a name of its own at it.
        host = request.headers.get("Host", "").lower()
        if host.partition(":")[0] not in _OWN_NAMES:
            raise Forbidden("this endpoint answers only to the host names 127.0.0.1 and localhost")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise Forbidden("this endpoint takes no request from another origin")
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        given = (bearer if scheme.lower() == "bearer" else ""), request.headers.get("X-Api-Key", "")
        if not any(hmac.compare_digest(each.strip().encode(), token.encode()) for each in given):
            raise Unauthorized("the API key is missing or wrong; `splitveil status --json` gives it")

    def model_names() -> list[str]:
        if isinstance(sessions, Upstream) and _is_anthropics():
            return sessions.models({ANTHROPIC_VERSION: Messages.headers[ANTHROPIC_VERSION]})
        return sessions.models()

    @app.get("/v1/models")
    def models() -> Json:
        return {"object": "list", "data": [_model(name) for name in model_names()], "has_more": False}

    @app.get("/v1/models/<path:name>")
    def model(name: str) -> Json:
        if name not in model_names():
            raise NotFound("there is no such model; /v1/models lists them")
        return _model(name)

    def answer(api: Api) -> Response:
        has_left, exchange = request.environ["waitress.client_disconnected"], None

        def check_wanted() -> None:
            if has_left():
                raise ClientDisconnected

        def count_in(error: BaseException | None) -> None:
            left = isinstance(error, ClientDisconnected | GeneratorExit)
            status = _LEFT if left else _status(error) if error else 200
            refused = status in (400, 413) and not isinstance(error, UpstreamError)
            tally.add(f"/v1{api.path}", status, exchange, refused=refused)

        try:
            check_wanted()
            exchange = Exchange(api, request.get_data(), request.headers, settings, check_wanted)  # type: ignore[arg-type]
            exchange.query = "?beta=true" if request.args.get("beta") == "true" else ""
            events = _counted(respond(exchange), check_wanted, count_in)
        except Exception as error:
            count_in(error)
            raise
        if exchange.streams:
            # Until the first event, a failure can still have its own status.
            response = Response(_frames(api, chain([next(events)], events)), mimetype="text/event-stream")
            response.call_on_close(events.close)
        else:
            response = app.json.response(api.whole(events))  # type: ignore[assignment]
        response.headers.update({"Cache-Control": "no-store", **exchange.reply_headers, **headers_of(exchange)})
        return response

    @app.post(f"/v1{FORGET_PATH}")
    def forget() -> Json:
        what = validated(Forgetting, request.get_json())
        return {"scopes": int(what.apply(vault))}

    app.get(f"/v1{COUNTS_PATH}")(tally.counts)
    for api in served:
        app.add_url_rule(f"/v1{api.path}", api.path, partial(answer, api), methods=["POST"])
    return app


def _is_anthropics() -> bool:
    return request.path.startswith(f"/v1{Messages.path}") or ANTHROPIC_VERSION in request.headers


def _model(name: str) -> Json:
    """It has the fields of both OpenAI's and Anthropic's lists."""
    anthropics = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "splitveil"} | anthropics


def _status(error: BaseException) -> int:
    return problem_of(error).status if isinstance(error, Exception) else 500


def _counted(
    events: Generator[Json, None, None],
    check_wanted: Callable[[], None],
    count_in: Callable[[BaseException | None], None],
) -> Generator[Json, None, None]:
    try:
        with closing(events):
            for event in events:
                yield event
                check_wanted()
    except BaseException as error:
        count_in(error)
        raise
    count_in(None)


def _frames(api: Api, events: Iterator[Json]) -> Iterator[str]:
    numbers = count()
    try:
        for event in events:
            yield api.frame(event, next(numbers))
    except Exception as error:
        yield api.frame(api.error_event(problem_of(error)), next(numbers))
    else:
        yield api.last_line
