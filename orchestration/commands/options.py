"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orchestration.home import DEFAULT_MODEL, NodeOptions

DEFAULT_HOME = Path(".splitveil")

HomePath = Annotated[Path, Option("--home", help="The folder that holds user/ and provider/.")]
ModelName = Annotated[str | None, Option("--model", help="A hub name or a folder.", show_default=DEFAULT_MODEL)]
Split = Annotated[int | None, Option("--split", help="How many first layers the user holds.", show_default="4")]
Device = Annotated[
    str | None, Option("--device", help="cpu, cuda, cuda:1, or spread over all.", show_default="cuda if there is one")
]
Dtype = Annotated[str | None, Option("--dtype", help="float32, bfloat16 or float16.", show_default="float32")]
Port = Annotated[int | None, Option("--port", min=0, max=65535, help="The provider's port.", show_default="any free")]
Plugins = Annotated[list[str] | None, Option("--plugin", help="A Python file or module with schemes or attacks.")]
SchemeName = Annotated[
    str | None, Option("--scheme", help="standin, tag, standin+tag or plain.", show_default="standin")
]
PolicyName = Annotated[str | None, Option("--policy", help="What standin hides: default, strict, marked or a file.")]
Seed = Annotated[int | None, Option("--seed", help="Repeat the private draws, in this home only.")]
MaxNewTokens = Annotated[int | None, Option("--max-new-tokens", min=1, help="For each reply.", show_default="128")]


def node_options(
    model: str | None,
    split: int | None,
    device: str | None,
    dtype: str | None,
    port: int | None,
    plugins: list[str] | None,
) -> NodeOptions:
    model = model and _absolute(model)
    return NodeOptions(
        model=model, split=split, device=device, dtype=dtype, port=port or None, plugins=located(plugins)
    )


def located(plugins: list[str] | None) -> list[str]:
    return [_absolute(plugin) for plugin in plugins or []]


def _absolute(name_or_path: str) -> str:
    return str(Path(name_or_path).resolve()) if Path(name_or_path).exists() else name_or_path
