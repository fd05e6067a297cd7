"""Gets a GGUF out of a repository or a checkpoint's folder, downloading and converting once."""

import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from chatui import folders
from chatui.errors import ChatuiError
from chatui.fingerprints import digest, file_version
from chatui.library.progress import Report
from chatui.shards import shards_of

DEFAULT_QUANTISATION = "Q4_K_M"
_CONVERTED = "Q8_0"
_QUANTISATION = re.compile(
    r"(?:^|[-._/])((?:UD-)?(?:I?Q\d(?:_[A-Z\d]+)*|TQ\d_\d|B?F16|F32|MXFP4))(?=[-._/])", re.I
)
_DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "chat_template.jinja",
)
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")


def fetch_model(name: str, quantisation: str | None, report: Report) -> Path:
    """What is on disk already is used without asking the network."""
    owner, _, title = name.partition("/")
    converted = folders.cache() / "models" / owner / f"{title}-{_CONVERTED}.gguf"
    convertible = (quantisation or _CONVERTED).upper() == _CONVERTED
    if convertible and converted.is_file():
        return converted

    from chatui.library.hub import Repository

    repository = Repository(name)
    cached = repository.cached_files()
    choice = _quantisations(cached).get((quantisation or DEFAULT_QUANTISATION).upper())
    if choice and all(file in cached for file in shards_of(choice)):
        return cached[choice]

    files = repository.files()
    if available := _quantisations(files):
        first = _choose(name, available, quantisation)
        shards = [repository.download(file, report) for file in shards_of(first)]
        return shards[0]

    from chatui.library.convert.llama import LlamaCheckpoint

    weights = _weights(name, files)
    if not convertible:
        raise ChatuiError(
            f"{name} has no GGUF files, and chatui converts only to {_CONVERTED}.",
            f"Leave out :{quantisation}, or use a GGUF repository of this model.",
        )
    descriptions = [repository.download(file, report) for file in _DESCRIPTIONS if file in files]
    # Whatever can't be converted is refused here, before the weights are downloaded.
    checkpoint = LlamaCheckpoint(descriptions[0].parent, name)
    checkpoint.convert([repository.download(file, report) for file in weights], converted, report)
    return converted


def convert_folder(folder: Path, report: Report) -> Path:
    """A checkpoint that changes, as it does in training, is converted afresh."""
    folder = folder.resolve()
    try:
        files = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise ChatuiError(f"Can't read {folder}: {error.strerror}.") from None
    ggufs = [file for file in files if file.endswith(".gguf")]
    if ggufs and "config.json" not in files:
        raise ChatuiError(f"{folder} is a folder.", f"Name a file in it, such as {ggufs[0]}.")
    weights = [folder / file for file in _weights(str(folder), files)]
    sources = [*weights, *(folder / file for file in _DESCRIPTIONS if file in files)]
    target = converted_path("models", sources, f"{folder.name}-{_CONVERTED}.gguf")
    if not target.is_file():
        from chatui.library.convert.llama import LlamaCheckpoint

        LlamaCheckpoint(folder, folder.name).convert(weights, target, report)
        remove_older_conversions(target)
    return target


def converted_path(kind: str, sources: Iterable[Path], name: str) -> Path:
    """Where the conversion of these files, as they are now, is kept."""
    sources = list(sources)
    place, version = digest(sources[0].parent)[:12], digest(*map(file_version, sources))[:12]
    return folders.cache() / kind / "local" / place / version / name


def remove_older_conversions(target: Path) -> None:
    for version in target.parent.parent.iterdir():
        if version != target.parent:
            shutil.rmtree(version, ignore_errors=True)


def _weights(name: str, files: Collection[str]) -> list[str]:
    if "adapter_config.json" in files and "config.json" not in files:
        raise ChatuiError(
            f"{name} is a LoRA adapter, not a model.",
            "Give the model that it was made for as MODEL, and this as --lora.",
        )
    weights = sorted(file for file in files if _WEIGHTS.fullmatch(file))
    if not weights or "config.json" not in files:
        raise ChatuiError(
            f"{name} has neither GGUF files nor a config.json with safetensors weights.",
            "Look for a GGUF of this model on huggingface.co.",
        )
    return weights


def _quantisations(files: Iterable[str]) -> dict[str, str]:
    """The first file of each model in a repository, by its quantisation."""
    found: dict[str, str] = {}
    for file in sorted(files):
        if file.lower().endswith(".gguf") and "mmproj" not in file.lower():
            labels = _QUANTISATION.findall(file)
            found.setdefault(
                (labels[-1] if labels else Path(file).stem).upper(), shards_of(file)[0]
            )
    return found


def _choose(name: str, available: dict[str, str], wanted: str | None) -> str:
    if wanted is None and len(available) == 1:
        return next(iter(available.values()))
    wanted = (wanted or DEFAULT_QUANTISATION).upper()
    if wanted not in available:
        raise ChatuiError(
            f"{name} has no {wanted} file. It has {', '.join(available)}.",
            f"Name one, as in {name}:{next(iter(available))}",
        )
    return available[wanted]
