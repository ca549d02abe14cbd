"""An OpenAI-compatible server as the user node sees it. Nothing in a reply is trusted to be well formed."""

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from pydantic import BaseModel, ValidationError

from splitveil.errors import BadInput, Fault
from splitveil.transport import OverLimit
from user_node.carrier import Outcome
from user_node.upstream.address import KEY_VARIABLE, base_url, is_loopback, key_for
from user_node.upstream.record import Response

CONNECT_SECONDS, SILENCE_SECONDS = 20, 600
MOST_REPLY_CHARACTERS = 32 << 20
_ERROR_CODE = re.compile(r'"(?:code|type)":\s*"([a-z_]{1,60})"')
_LINE_END = re.compile(r"\r\n|\r|\n")


class _Words(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    delta: _Words | None = None
    message: _Words | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class _Model(BaseModel):
    id: str


class _Models(BaseModel):
    data: list[_Model]


class Server:
    """It follows no redirect and repeats no request, so each one that leaves is one that was recorded."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url = base_url(url)
        self.completions_url, self._name = f"{self.url}/chat/completions", f"the upstream at {self.url}"
        key = key_for(self.url, key)
        self._http = httpx2.Client(
            headers={"User-Agent": "splitveil"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
            # With a transport of its own, it uses no proxy.
            transport=httpx2.HTTPTransport() if is_loopback(self.url) else None,
        )

    def close(self) -> None:
        self._http.close()

    def models(self) -> list[str]:
        with self._calling(f"{self.url}/models", None, Response(id="")) as (_, texts):
            return [model.id for model in _Models.model_validate_json("".join(texts)).data]

    def complete(self, body: str, received: Response, outcome: Outcome) -> Generator[str, None, None]:
        """Fills in `received` and `outcome` as the reply comes."""
        finish = ""
        with self._calling(self.completions_url, body, received) as (streams, texts):
            for data in _events(texts) if streams else ["".join(texts)]:
                if data == "[DONE]":
                    finish = finish or "stop"
                    break
                chunk = _Chunk.model_validate_json(data)
                if chunk.error:
                    raise Fault(f"{self._name} failed in the middle of its reply{_code(data)}")
                if chunk.usage:
                    outcome.prompt_tokens, outcome.reply_tokens = (
                        chunk.usage.prompt_tokens,
                        chunk.usage.completion_tokens,
                    )
                for choice in (chunk.choices or [])[:1]:
                    finish, words = choice.finish_reason or finish, choice.delta or choice.message or _Words()
                    received.text += (piece := words.content or words.refusal or "")
                    yield piece
        if not finish:
            raise Fault(f"{self._name} broke off its reply")
        outcome.finish = finish if finish in ("length", "content_filter") else "stop"

    @contextmanager
    def _calling(self, url: str, body: str | None, received: Response) -> Iterator[tuple[bool, Iterator[str]]]:
        """Whether the answer is a stream of events, and its text."""
        parts: list[str] = []

        def read(response: httpx2.Response) -> Iterator[str]:
            size, response.encoding = 0, "utf-8"
            for text in response.iter_text():
                if (size := size + len(text)) > MOST_REPLY_CHARACTERS:
                    raise Fault(f"{self._name} sent a reply of over {MOST_REPLY_CHARACTERS >> 20} MiB")
                parts.append(text)
                yield text

        headers = {"Content-Type": "application/json"} if body else {}
        try:
            with self._http.stream("POST" if body else "GET", url, content=body, headers=headers) as response:
                received.status = response.status_code
                if not response.is_success:
                    raise self._refusal(response.status_code, "".join(read(response)))
                yield "text/event-stream" in response.headers.get("Content-Type", ""), read(response)
        except ValidationError:
            raise Fault(f"{self._name} sent a reply that is not in the OpenAI API's form") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
            lost = "lost the connection to" if received.status else "cannot reach"
            raise Fault(f"{lost} {self._name}: {cause}") from None
        finally:
            received.body = "".join(parts)

    def _refusal(self, status: int, body: str) -> Exception:
        """The server's own message may quote the prompt or the key, so it goes to the record alone."""
        told = f"{self._name} answered {status}{_code(body)}"
        if status in (401, 403):
            return Fault(f"{told}: check the key in {KEY_VARIABLE}")
        if status == 404:
            return BadInput(f"{told}: check the model's name, and the URL, which usually ends in /v1")
        if status in (400, 413, 422):
            return BadInput(f"{told}: it refuses this request")
        return OverLimit(f"{told}: it is busy, or a quota is spent") if status == 429 else Fault(told)


def _events(texts: Iterator[str]) -> Iterator[str]:
    """Each event's data. A library's reader would keep the raw text from the record."""
    rest = ""
    for text in texts:
        first, *others = _LINE_END.split(text)
        *lines, rest = rest + first, *others
        yield from (data for line in lines if line.startswith("data:") and (data := line[5:].strip()))
    if rest.startswith("data:"):
        yield rest[5:].strip()


def _code(body: str) -> str:
    return f" ({found[1]})" if (found := _ERROR_CODE.search(body)) else ""
