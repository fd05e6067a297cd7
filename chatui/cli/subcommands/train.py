"""`chatui train`."""

import asyncio
import os
import shlex
import signal
import textwrap
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from chatui.chat.chat import Chat
from chatui.cli.console import complain, load_model, output
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP
from chatui.cli.subcommands.chats import matching
from chatui.completion.request import Completion, request_for
from chatui.conversation.conversation import Conversation
from chatui.conversation.store import ConversationStore
from chatui.errors import UsageError
from chatui.library.adapters.spec import AdapterSpec
from chatui.phrases import plural
from chatui.protocol.dialogue import Adapter
from chatui.protocol.tools import decode_tools
from chatui.render.losses import loss_chart
from chatui.settings import Reasoning
from chatui.training import sources
from chatui.training.examples import Example, read_examples
from chatui.training.planning import Plan, Recipe, plan
from chatui.training.run import TrainingRun, require_extra

_ANSWERS = 3
_ANSWER_TOKENS = 60


def train(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    data: Annotated[
        Path | None, typer.Argument(help="A JSON Lines or CSV file of examples.", metavar="[DATA]")
    ] = None,
    *,
    out: Annotated[
        Path, typer.Option("--output", "-o", help="The adapter's new folder.", metavar="DIR")
    ],
    tag: Annotated[
        str | None, typer.Option("--tag", help="Use the chats with this tag.", metavar="TAG")
    ] = None,
    edits: Annotated[bool, typer.Option("--edits", help="Use the replies you edited.")] = False,
    picks: Annotated[bool, typer.Option("--picks", help="Use your comparisons' picks.")] = False,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help="Steps of four examples. Default: three passes over them.",
            metavar="N",
        ),
    ] = None,
    rank: Annotated[
        int, typer.Option(min=1, max=256, help="How much it can learn.", metavar="N")
    ] = Recipe.rank,
    learning_rate: Annotated[
        float | None,
        typer.Option(min=0, help="Default: from 1e-3 down, by the model's size.", metavar="X"),
    ] = None,
    always_on: Annotated[
        bool,
        typer.Option("--always-on", help="Make an ordinary LoRA, which rereads a chat on a swap."),
    ] = False,
    base: Annotated[
        str,
        typer.Option(help="The model's original weights: a folder, or owner/name.", metavar="NAME"),
    ] = "",
) -> None:
    """Make an adapter from your chats, your edits, your picks, or a file of examples."""
    if [data is not None, tag is not None, edits, picks].count(True) != 1:
        raise UsageError("Give one of DATA, --tag TAG, --edits and --picks to train on.")
    examples = read_examples(data) if data else _stored_examples(tag, edits=edits)
    original = os.path.abspath(base) if os.path.isdir(base) else base
    recipe = Recipe(steps, rank, learning_rate, always_on, original)
    options = ModelOptions({}, None, None, None, None, [])
    config = read_config()
    with options.open_chat(model, Conversation(), config, vocabulary_only=True) as chat:
        reasoning = chat.settings.get(Reasoning)
        planned = asyncio.run(plan(chat.model, examples, recipe, reasoning, strict=bool(data)))
    run = TrainingRun(planned.job, out)
    require_extra()
    _describe(planned)
    asyncio.run(_watch(run))
    state = run.state
    if not state.is_finished:
        kept = f"{out} has the best step so far. " if state.best_step else ""
        complain(f"Stopped. {kept}The same command goes on from here.")
        raise typer.Exit(130)
    output(textwrap.fill(f"The adapter is in {out}. {state.summary}", 79) + "\n")
    with options.open_chat(model, Conversation(), config) as chat:
        asyncio.run(_show_answers(chat, planned.held_out[:_ANSWERS], out))
    output(f"\nTo use it: {shlex.join(['chatui', 'run', model, '--lora', str(out)])}\n")


def _stored_examples(tag: str | None, *, edits: bool) -> list[Example]:
    with closing(ConversationStore.on_disk(create=False)) as store:
        if tag is None:
            return sources.edits(store) if edits else sources.picks(store)
        listings, _ = matching(store, None, tag)
        return sources.replies(store.each(listing.id for listing in listings))


def _describe(planned: Plan) -> None:
    job = planned.job
    if planned.left_out:
        complain(f"Left out {len(planned.left_out):,}. For one, {planned.left_out[0]}.")
    what = plural(len(job.training), "pair" if job.is_pairs else "example")
    kind = "an activated" if job.invocation else "an ordinary"
    complain(f"Training {kind} adapter on {what}, with {len(job.held_out)} more held out.")


async def _watch(run: TrainingRun) -> None:
    """A terminal gets a chart that grows, and anything else a line for each evaluation."""
    loop = asyncio.get_running_loop()
    before = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(run.stop))
    console = Console(stderr=True)
    evaluations = 0
    try:
        with Live(console=console, auto_refresh=False) as live:
            async for remark in run.remarks():
                state = run.state
                if remark:
                    complain(remark)
                elif console.is_terminal:
                    figures = (state.losses, state.held_out, state.best_step, state.steps)
                    chart = loss_chart(*figures, console.width)
                    live.update(Text(f"{chart}\n{state.progress}"), refresh=True)
                elif len(state.held_out) > evaluations:
                    evaluations = len(state.held_out)
                    complain(state.progress)
    finally:
        signal.signal(signal.SIGINT, before)


async def _show_answers(chat: Chat, examples: list[Example], folder: Path) -> None:
    """Through the engine, so that this is just what a chat would get."""
    await load_model(chat.model)
    library = chat.model.adapters
    adapter = library.loadable(library.choose(AdapterSpec(os.path.abspath(folder))))
    settings = chat.settings.values() | {"temp": 0, "max_tokens": _ANSWER_TOKENS}

    async def answer(example: Example, *adapters: Adapter) -> str:
        tools = decode_tools(example.tools)
        request = request_for(
            example.turns, settings, system=example.system, adapters=adapters, tools=tools
        )
        reply = Completion()
        async for event in chat.model.backend.request(request):
            reply.take(event)
        calls = [f"{call.name}({call.arguments})" for call in reply.finished.calls]
        return " ".join([reply.text or reply.reasoning, *calls])

    for example in examples:
        texts = (example.turns[-1].text, await answer(example), await answer(example, adapter))
        output("\n")
        for label, text in zip(("Asked", "Before", "After"), texts, strict=True):
            line = f"{label:<8}{textwrap.shorten(text, 300, placeholder='…')}"
            output(textwrap.fill(line, 79, subsequent_indent=" " * 8) + "\n")
