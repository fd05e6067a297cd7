"""The options that every command which loads a model shares."""

import inspect
import json
import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from chatui.chat.settings import knowledge_path
from chatui.cli.console import complain
from chatui.cli.opening import ModelOptions
from chatui.conversation.store import ConversationStore, models_used
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import argument_text, read_text
from chatui.library.adapters.spec import parse_spec
from chatui.library.models.catalogue import catalogue
from chatui.library.presets import load_presets
from chatui.protocol.tools import read_tools
from chatui.settings import PER_CONVERSATION, Loading, Setting, checked, schema
from chatui.settings.config import Config
from chatui.tools.config import read_servers
from chatui.tools.toolbox import ToolFlags

MODEL_HELP = (
    "A GGUF file, a name from `chatui models`, a Hugging Face owner/name:quant or link, "
    "or a server's http://host:port/v1."
)


def model_names(incomplete: str) -> list[str]:
    """For the shell to complete. With none, it offers files."""
    files = catalogue(Config().library.model_dirs, models_used()) if incomplete else []
    return [file.name for file in files if file.name.startswith(incomplete)]


def _chat_names(incomplete: str) -> list[str]:
    with suppress(ChatuiError), closing(ConversationStore.on_disk(create=False)) as store:
        return [each.name for each in store.listings() if each.name.startswith(incomplete)]
    return []


ChatOption = Annotated[
    str | None,
    typer.Option(
        "--chat",
        help="Go on with this saved conversation, or start it.",
        metavar="NAME",
        autocompletion=_chat_names,
    ),
]
AttachOption = Annotated[
    list[str] | None,
    typer.Option(
        "-a",
        "--attach",
        help="Attach a file, a picture, a sound or a folder. Repeatable.",
        metavar="PATH",
    ),
]
McpConfigOption = Annotated[
    str | None,
    typer.Option(help="A JSON file with mcpServers, whose tools are all on.", metavar="FILE"),
]
AllowToolOption = Annotated[
    list[str] | None,
    typer.Option(
        help="Run this tool without asking: a name, SERVER/NAME or a glob. Repeatable.",
        metavar="PATTERN",
    ),
]
ToolsOption = Annotated[
    str | None,
    typer.Option(help="A JSON list of OpenAI tools. Their calls are reported.", metavar="FILE"),
]
_PANELS = {"Loading": schema(Loading), "Sampling": schema(*PER_CONVERSATION)}


def tool_flags(
    mcp_config: str | None = None, allowed: list[str] | None = None, tools: str | None = None
) -> ToolFlags:
    try:
        document = json.loads(read_text(Path(tools))) if tools else []
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{tools} is not valid JSON: {error}.") from None
    servers = read_servers(Path(mcp_config)) if mcp_config else {}
    for name, server in servers.items():
        try:
            server.expanded()
        except ChatuiError as error:
            raise UsageError(
                f"The server {name} in {mcp_config}: {error.cause}", error.hint
            ) from None
    return ToolFlags(servers, allowed or (), read_tools(document, str(tools)))


def _adapter_option(help: str, metavar: str) -> Any:
    return typer.Option(help=f"{help} Repeatable.", metavar=metavar, rich_help_panel="Adapters")


def _prompt_option(*flags: str, help: str, metavar: str) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel="Prompt")


def _gather(
    system_prompt: Annotated[
        str | None,
        _prompt_option("-sys", "--system-prompt", help="The system prompt.", metavar="TEXT"),
    ] = None,
    system_prompt_file: Annotated[
        str | None, _prompt_option(help="Read the system prompt from a file.", metavar="FILE")
    ] = None,
    preset: Annotated[
        str | None,
        _prompt_option(help="Use a preset's system prompt, settings and adapters.", metavar="NAME"),
    ] = None,
    chat_template_file: Annotated[
        str | None,
        _prompt_option(help="A Jinja chat template to use, not the model's.", metavar="FILE"),
    ] = None,
    lora: Annotated[
        list[str] | None,
        _adapter_option(
            "A LoRA adapter: a GGUF, a PEFT folder or owner/name; or none.", "PATH[:SCALE]"
        ),
    ] = None,
    control_vector: Annotated[
        list[str] | None,
        _adapter_option(
            "A control vector. :FIRST-LAST after the scale limits its layers.", "PATH[:SCALE]"
        ),
    ] = None,
    lora_dir: Annotated[
        list[str] | None, _adapter_option("A folder whose adapters the menu lists.", "DIR")
    ] = None,
    no_cache: Annotated[
        bool,
        typer.Option(
            "--no-cache",
            help="Keep no cache of what the model has read on disk.",
            rich_help_panel="Loading",
        ),
    ] = False,
    **flags: Any,
) -> ModelOptions:
    known = schema(Loading, *PER_CONVERSATION)
    settings = {
        name: known[name].from_flags(
            *map(argument_text, value if isinstance(value, list) else [str(value)])
        )
        for name, value in flags.items()
        if value is not None
    }
    if "knowledge" in settings:
        settings["knowledge"] = tuple(map(knowledge_path, flags["knowledge"]))
    if no_cache:
        settings["cache_disk"] = 0
    checked(settings, Loading, *PER_CONVERSATION)
    if system_prompt is not None and system_prompt_file:
        raise UsageError("Give either --system-prompt or --system-prompt-file, not both.")
    system = None
    if system_prompt_file:
        system = read_text(Path(system_prompt_file)).strip()
        if not system:
            complain(f"{system_prompt_file} is empty, so the model's own default applies.")
    elif system_prompt is not None:
        system = argument_text(system_prompt)
    template = read_text(Path(chat_template_file)) if chat_template_file else None
    named = [*(lora or ()), *(control_vector or ())]
    adapters = [parse_spec(text) for text in named if text != "none"] if named else None
    adapter_folders = [Path(os.path.expanduser(folder)) for folder in lora_dir or ()]
    for folder in adapter_folders:
        if not os.path.isdir(folder):
            raise UsageError(f"--lora-dir {folder} is not a folder.")
    return ModelOptions(
        settings,
        system,
        load_presets().get(preset) if preset else None,
        template,
        adapters,
        adapter_folders,
    )


def _parameter(setting: Setting, panel: str) -> inspect.Parameter:
    kind = setting.type
    text = setting.help
    metavar = setting.metavar
    if setting.repeatable:
        kind = list[str]
        text = f"{text} Repeatable."
        metavar = metavar if setting.is_file else "TEXT"
    elif get_origin(kind) is Literal:
        choices = "|".join(get_args(kind))
        kind = str
        metavar = "TYPE" if len(choices) > 12 else choices
        text += f" {setting.allowed.capitalize()}." if metavar == "TYPE" else ""
    elif setting.is_file:
        metavar = "FILE"
    elif kind is not bool:
        kind = str  # The schema's own message for a bad number has its range.
    flags = (*setting.flags, "--temperature") if setting.name == "temp" else setting.flags
    if setting.default is True:
        flags = (f"{flags[-1]}/--no-{flags[-1][2:]}",)
        text = f"{text} On by default."
    shown = not setting.repeatable and kind is not bool and setting.default != ""
    option = typer.Option(
        *flags,
        help=f"{text} Default: {setting.default}." if shown else text,
        metavar=None if kind is bool else metavar,
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared flags, which reach it gathered as `options`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    shared = [
        *list(inspect.signature(_gather).parameters.values())[:-1],
        *(_parameter(s, panel) for panel, settings in _PANELS.items() for s in settings.values()),
    ]

    @wraps(command)
    def wrapper(**values: Any) -> None:
        options = _gather(**{parameter.name: values.pop(parameter.name) for parameter in shared})
        command(**values, options=options)

    parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in (*own, *shared)]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
