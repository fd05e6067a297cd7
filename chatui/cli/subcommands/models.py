"""`chatui models`, `info` and `pull`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len, set_cell_size

from chatui.backends.endpoint import parse_endpoint
from chatui.backends.local.probe import usable_memory
from chatui.cli.console import JsonFlag, complain, output, output_json
from chatui.cli.opening import find_model, read_config
from chatui.cli.options import MODEL_HELP
from chatui.conversation.store import models_used
from chatui.errors import UsageError
from chatui.files.text import valid_unicode
from chatui.hardware import fitting
from chatui.hardware.footprint import gigabytes
from chatui.library.adapters.file import layer_count
from chatui.library.gguf.facts import ModelFacts, facts_of
from chatui.library.gguf.model_file import check_chat_model
from chatui.library.models import ollama
from chatui.library.models.catalogue import catalogue, loading_for
from chatui.library.models.locate import locate_source
from chatui.library.models.places import known_as
from chatui.library.models.suggestions import suggestions
from chatui.render.models import COLUMNS, cells
from chatui.render.sanitise import one_line


def _described(name: str, path: Path, facts: ModelFacts, fits: str) -> dict[str, Any]:
    return {
        "name": name,
        "path": valid_unicode(str(path.absolute())),
        "architecture": facts.architecture,
        "parameters": facts.parameters,
        "quantisation": facts.quantisation,
        "context_length": facts.footprint.trained_context,
        "bytes": facts.footprint.weights,
        "fits": fits,
    }


def _served(address: str, *, as_json: bool) -> None:
    from chatui.backends.remote.server import Server

    if not (endpoint := parse_endpoint(address)):
        raise UsageError(f"{address} is not a server's address.", "For one model, use chatui info.")
    offered = Server(endpoint).models()
    rows = [
        {"name": str(endpoint._replace(model=m)), "context_length": n or None}
        for m, n in offered.items()
    ]
    if as_json:
        output_json(rows)
    else:
        output("".join(f"{one_line(str(row['name']))}\n" for row in rows))


def models(
    server: Annotated[
        str | None, typer.Argument(help="List this server's instead.", metavar="SERVER")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the chat models on this machine, wherever they were downloaded."""
    if server is not None:
        _served(server, as_json=as_json)
        return
    config = read_config()
    memory = usable_memory()
    listed = []
    rows = [["Name", *COLUMNS, "From"]]
    for file in catalogue(config.library.model_dirs, models_used()):
        if file.facts is None:
            complain(f"Left out {file.name}: {file.problem and file.problem.cause}")
            continue
        fits = fitting.verdict(
            file.facts.footprint, loading_for(config, file.key, file.manifest), memory
        )
        listed.append(
            _described(file.name, file.path, file.facts, fits)
            | {"source": file.source, "left_out": file.modelfile.left_out}
        )
        rows.append([one_line(text) for text in (file.name, *cells(file.facts, fits), file.source)])
    if as_json:
        output_json(listed)
    elif listed:
        widths = [max(map(cell_len, column)) + 2 for column in zip(*rows, strict=True)]
        output("".join("".join(map(set_cell_size, row, widths)).rstrip() + "\n" for row in rows))
    else:
        complain("No models were found. `chatui pull NAME` downloads one, such as:\n")
        for each in suggestions():
            complain(f"  {each.name:<42}{each.gigabytes:>5.1f} GB, for {each.memory} GB of memory")
            if each.can:
                complain(f"      {', '.join(each.can)}")
        complain(f"\nIf yours are in another folder, add it to model_dirs in {config.path}.")


def info(
    model: Annotated[
        str, typer.Argument(help="A GGUF file, or a name from `chatui models`.", metavar="MODEL")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Describe a model that is on this machine, without loading it."""
    config = read_config()
    memory = usable_memory()
    source = locate_source(
        model, folders=config.library.model_dirs, used=models_used, download=False
    )
    path = ollama.weights_of(source)
    header = check_chat_model(path)
    name = known_as(source.absolute())
    facts = facts_of(header)
    settings = loading_for(config, name, ollama.manifest_at(source))
    footprint = facts.footprint
    template = header.text("tokenizer.chat_template")
    fit = fitting.choose(footprint, settings, memory)
    fits = fitting.verdict(footprint, settings, memory)
    chosen = fit.applied_to(settings)
    per_token = footprint.bytes_per_token(chosen)
    explanation = fitting.explain(footprint, settings, memory, fit)
    if as_json:
        output_json(
            _described(name, path, facts, fits)
            | {
                "memory_kind": facts.memory_kind,
                "kv_bytes_per_token": per_token,
                "state_bytes": footprint.state,
                "window": fit.window,
                "gpu_layers": fit.gpu_layers,
                "n_cpu_moe": fit.cpu_experts,
                "estimated_bytes": fit.needs(footprint, settings).total,
                "template": template or None,
            }
        )
        return
    cache = f"{per_token / 1024:,.1f} KiB a token ({chosen.cache_type_k}, {chosen.cache_type_v})"
    cache = cache if per_token else "none"
    cache += f", and {gigabytes(footprint.state)} of state a reply" if footprint.state else ""
    rows = {"Name": name, "Path": str(path.absolute())}
    rows |= dict(zip(COLUMNS, cells(facts, fits), strict=True))
    experts = header.metadata.get(f"{header.architecture}.expert_count")
    rows["Layers"] = f"{layer_count(header)}" + (f", with {experts} experts" if experts else "")
    rows |= {"Memory": facts.memory_kind, "KV cache": cache, "It gets": explanation}
    output("".join(f"{label:<10}{one_line(valid_unicode(v))}\n" for label, v in rows.items()))
    output(
        f"Template\n{template.rstrip()}\n" if template else "Template  none, so ChatML is used\n"
    )


def pull(model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")]) -> None:
    """Download a model, convert it if need be, and print the path of its GGUF."""
    path = find_model(model, read_config())
    check_chat_model(path)
    output(f"{path.absolute()}\n")
