"""Gets a GGUF out of a repository or a checkpoint's folder, downloading and converting once."""

import difflib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest, file_version
from chatui.files.shards import shards_of
from chatui.files.text import read_unicode, write_text
from chatui.library.hub.cache import cached_files
from chatui.library.hub.references import Reference
from chatui.library.models.places import other_programs
from chatui.library.models.projector import projectors_for
from chatui.library.progress import Report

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
_COMPANION = re.compile(r"mmproj|imatrix\.gguf", re.IGNORECASE)
_DRAFT = re.compile(r"(?<![a-z])(mtp|draft|dflash|dspark|eagle3?)(?![a-z])", re.IGNORECASE)
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")


def model_at_hand(reference: Reference) -> Path | None:
    """A copy that is on this machine already, whichever program fetched it."""
    name, quantisation, file, revision = reference
    if _convertible(reference) and _converted(name).is_file():
        return _converted(name)
    copies = cached_files(name, revision)
    prefix = f"{name.replace('/', '_')}_".lower()
    for found in other_programs() if revision == "main" else ():
        if found.origin.lower().startswith(prefix) and _is_whole(found.path):
            copies.setdefault(found.origin[len(prefix) :], found.path)
    copies = {name: path for name, path in copies.items() if _is_whole(path)}
    if file:
        first = shards_of(file)[0]
        return copies.get(first) or copies.get(first.replace("/", "_"))
    with suppress(ChatuiError, KeyError):
        return copies[read_unicode(_choice_path(reference))]
    # These may be only some of the repository's files, so a lone draft isn't taken for the model.
    models = [file for file in copies if _draft_rank(file) <= bool(_DRAFT.search(name))]
    return copies.get(_find(_quantisations(models), quantisation) or "")


def _choice_path(reference: Reference) -> Path:
    """Where the file that a name stood for is noted, so that the Hub needn't be asked again."""
    return folders.cache() / "choices" / digest(*reference)


def fetch_model(reference: Reference, report: Report) -> Path:
    from chatui.library.hub.repository import Repository, Unreachable

    name, quantisation, file, revision = reference
    repository = Repository(name, revision)
    try:
        files = repository.files()
    except Unreachable:
        copies = {n: path for n, path in cached_files(name, revision).items() if _is_whole(path)}
        if (cached := _quantisations(copies)) and not (quantisation or file):
            return copies[next(iter(cached.values()))]
        if _convertible(reference) and {"config.json", "model.safetensors"} <= copies.keys():
            return _convert(name, list(copies), lambda files: [copies[f] for f in files], report)
        raise
    if available := _quantisations(files):
        shards = shards_of(file or _choose(name, available, quantisation))
        if missing := [shard for shard in shards if shard not in files]:
            raise ChatuiError(f"{name} has no {missing[0]}.", f"It has {', '.join(available)}.")
        with suppress(ChatuiError):
            write_text(_choice_path(reference), shards[0])
        projector = projectors_for(shards[0], files)[:1]
        return repository.download([*shards, *projector], report)[0]

    _weights(name, files)  # It says what the repository is, if it is no model.
    if not _convertible(reference):
        raise ChatuiError(
            f"{name} has no GGUF files, and chatui converts only to {_CONVERTED}, from main.",
            "Give just owner/name, or use a GGUF repository of this model.",
        )
    return _convert(name, files, lambda wanted: repository.download(wanted, report), report)


def _convert(
    name: str, files: list[str], get: Callable[[list[str]], list[Path]], report: Report
) -> Path:
    from chatui.library.convert.llama import LlamaCheckpoint

    descriptions = get([file for file in _DESCRIPTIONS if file in files])
    # Whatever can't be converted is refused here, before the weights are downloaded.
    checkpoint = LlamaCheckpoint(descriptions[0].parent, name)
    checkpoint.convert(get(_weights(name, files)), _converted(name), report)
    return _converted(name)


def _converted(name: str) -> Path:
    owner, _, title = name.partition("/")
    return folders.cache() / "models" / owner / f"{title}-{_CONVERTED}.gguf"


def _convertible(reference: Reference) -> bool:
    plain = not reference.file and reference.revision == "main"
    return plain and (reference.quantisation or _CONVERTED).upper() == _CONVERTED


def _is_whole(path: Path) -> bool:
    return all(os.path.isfile(path.with_name(shard)) for shard in shards_of(path.name))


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
    place = digest(sources[0].parent)[:12]
    version = digest(*map(file_version, sources))[:12]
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
    """The first file of each model, by its quantisation. Drafts count only if there is no other."""
    ggufs = sorted(f for f in files if f.lower().endswith(".gguf") and not _COMPANION.search(f))
    best = min((_draft_rank(file) for file in ggufs), default=0)
    found: dict[str, str] = {}
    for file in (file for file in ggufs if _draft_rank(file) == best):
        labels = _QUANTISATION.findall(file)
        found.setdefault((labels[-1] if labels else Path(file).stem).upper(), shards_of(file)[0])
    return found


def _draft_rank(file: str) -> int:
    """How much a file's name suggests a draft model for speculation, from 0 to 2."""
    if any(map(_DRAFT.match, file.split("/"))):
        return 2
    return int(bool(_DRAFT.search(file)))


def _find(available: dict[str, str], wanted: str | None) -> str | None:
    wanted = (wanted or DEFAULT_QUANTISATION).upper()
    return available.get(wanted) or available.get(f"UD-{wanted}")


def _choose(name: str, available: dict[str, str], wanted: str | None) -> str:
    if wanted is None and len(available) == 1:
        return next(iter(available.values()))
    if file := _find(available, wanted):
        return file
    wanted = (wanted or DEFAULT_QUANTISATION).upper()
    (nearest,) = difflib.get_close_matches(wanted, available, n=1, cutoff=0)
    raise ChatuiError(
        f"{name} has no {wanted} file. It has {', '.join(available)}.",
        f"Name one, as in {name}:{nearest}",
    )
