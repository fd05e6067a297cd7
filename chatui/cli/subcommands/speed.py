"""`chatui bench` and `chatui tune`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import mean, median, stdev
from typing import Annotated

import typer

from chatui.cli.console import JsonFlag, output, output_json, status
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP, with_model_options
from chatui.completion import benchmark
from chatui.conversation.conversation import Conversation
from chatui.models.pool import Model
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import BenchmarkCase, Progress
from chatui.render.sanitise import one_line
from chatui.settings.config import MODELS, Config

ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")]
Repetitions = Annotated[
    int, typer.Option("-r", "--repetitions", min=1, max=100, help="Runs of each test.", metavar="N")
]
_MOST_TOKENS = 2**20
# The cases have contexts of their own.
_UNUSED_CONTEXT = {"ctx_size": 256, "cache_disk": 0}


@contextmanager
def _loaded(model: str, options: ModelOptions) -> Iterator[Model]:
    with options.open_chat(model, Conversation(), read_config(), fixed=_UNUSED_CONTEXT) as chat:
        chat.model.require(Capability.KV_CACHE, "Measuring")
        try:
            yield chat.model
        finally:
            status("")


def _report(event: Progress) -> None:
    status(f"Measuring… {event.done + 1} of {event.total}")


@with_model_options
def bench(
    model: ModelArgument,
    n_prompt: Annotated[
        int,
        typer.Option(
            "-p", "--n-prompt", min=0, max=_MOST_TOKENS, help="Tokens to read.", metavar="N"
        ),
    ] = 512,
    depths: Annotated[
        list[int] | None,
        typer.Option(
            "-d", "--depth", min=0, max=_MOST_TOKENS, metavar="N",
            help="Tokens that are in the context already. Repeatable; 0 unless given.",
        ),
    ] = None,
    repetitions: Repetitions = 5,
    as_json: JsonFlag = False,
    *,
    options: ModelOptions,
) -> None:  # fmt: skip
    """Measure how fast a model reads (pp) and writes (tg). -n sets the tokens to write: 128."""
    decode_tokens = max(0, options.settings.get("max_tokens", 128))

    async def run(loaded: Model) -> dict[BenchmarkCase, list[float]]:
        await loaded.load()
        for depth in depths or [0]:
            at = f" @ d{depth}" if depth else ""
            if n_prompt:
                names[benchmark.as_configured(loaded, depth, prefill_tokens=n_prompt)] = (
                    f"pp{n_prompt}{at}"
                )
            if decode_tokens:
                names[benchmark.as_configured(loaded, depth, decode_tokens=decode_tokens)] = (
                    f"tg{decode_tokens}{at}"
                )
        return await benchmark.measure(loaded, list(names), repetitions, _report)

    names: dict[BenchmarkCase, str] = {}
    with _loaded(model, options) as loaded:
        results = asyncio.run(run(loaded))
    assert loaded.info
    rows = [
        {
            "model": loaded.name,
            "device": loaded.info.device,
            "threads": case.threads,
            "flash_attn": case.flash_attn,
            "test": names[case],
            "tokens_per_second": mean(rates),
            "stddev": stdev(rates) if len(rates) > 1 else 0.0,
            "samples": rates,
        }
        for case, rates in results.items()
    ]
    if as_json:
        output_json(rows)
        return
    columns = ("model", "device", "threads", "flash_attn", "test")
    table = [[*columns, "t/s"]]
    for row in rows:
        rate = f"{row['tokens_per_second']:.2f} ± {row['stddev']:.2f}"
        table.append([*(one_line(str(row[column])) for column in columns), rate])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    output("".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in table))


@with_model_options
def tune(
    model: ModelArgument,
    depth: Annotated[
        int,
        typer.Option(
            "-d", "--depth", min=0, max=_MOST_TOKENS, metavar="N",
            help="How long your conversations usually are, in tokens.",
        ),
    ] = 2048,
    repetitions: Repetitions = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Measure, and store nothing.")] = False,
    as_json: JsonFlag = False,
    *,
    options: ModelOptions,
) -> None:  # fmt: skip
    """Find the fastest threads, flash attention and batch size, and store them for the model."""
    with _loaded(model, options) as loaded:
        trials = asyncio.run(benchmark.tune(loaded, depth, repetitions, _report))
    winners = {trial.setting: trial.winner for trial in trials if len(trial.rates) > 1}
    if as_json:
        rates = {c.setting: {str(v): rates for v, rates in c.rates.items()} for c in trials}
        output_json({"model": loaded.name, "depth": depth, "winners": winners, "rates": rates})
    for trial in () if as_json else trials:
        output(f"{trial.setting}: tokens a second in {trial.measure}, {depth:,} tokens deep\n")
        for value, samples in sorted(trial.rates.items()):
            spread = f"{median(samples):8.1f}  ({min(samples):.1f} to {max(samples):.1f})"
            output(f"  {'▸' if value == trial.winner else ' '} {value!s:<5}{spread}\n")
    if not dry_run:
        (config := Config()).change((MODELS, loaded.name), winners)
        output("" if as_json else f"Stored for {one_line(loaded.name)} in {config.path}\n")
