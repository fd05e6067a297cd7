"""Imports whatever it is given, telling each file's format from its content."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from chatui import limits
from chatui.conversation.database.connection import StoreError
from chatui.conversation.detached import ConversationTree
from chatui.conversation.record import ARCHIVED
from chatui.conversation.store import Added, ConversationStore
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.text import read_stream
from chatui.library.progress import Report, unreported
from chatui.phrases import plural
from chatui.transfer import backup, cards, native
from chatui.transfer.bundle import Bundle, Member
from chatui.transfer.card_presets import CardPresets
from chatui.transfer.programs import PROGRAMS
from chatui.transfer.programs.chat import ImportedChat, Program
from chatui.transfer.reading import parse_conversations
from chatui.transfer.records import read_records

TAKEN = (
    f"chatui imports what these export: {', '.join(program.name for program in PROGRAMS)}. It also "
    "takes character cards, its own exports and backups, and JSON lists like "
    '[{"role": "user", "content": "Hello"}].'
)
_OWN = "chatui's own format or message lists"
_CARDS = "character cards"
_PEEKED = 20
_UNLOCKED_SHARE = 0.3
"""SQLite has no queue for its lock, so without pauses an open chat could seldom save."""
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


@dataclass
class Importer:
    """Another program's conversations are stored one by one, so any ending leaves whole ones."""

    store: ConversationStore
    on_added: Callable[[Added], None]
    on_damage: Callable[[str], None]
    report: Report = unreported
    name: str = ""
    """What to call them, in place of their titles."""
    dry_run: bool = False
    sources: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    restored: list[str] | None = None
    """If it is a backup, the files that it has brought."""
    on_preset: Callable[[str, bool], None] = lambda name, is_new: None
    presets: list[tuple[str, bool]] = field(default_factory=list)
    """The name of each character card's preset, and whether it is new."""

    def run(self, path: Path) -> None:
        with closing(Bundle(path)) as bundle:
            members = [m for m in bundle.members if bundle.is_one_file or _is_worth_reading(m)]
            for problem in bundle.problems:
                self._damaged(problem)
            self._done = 0
            self._total = sum(member.size for member in members)
            for member in members:
                try:
                    self._import(member, bundle)
                except ChatuiError as error:
                    if isinstance(error, StoreError) or (bundle.is_one_file and not self.sources):
                        raise
                    self._damaged(" ".join(str(error).splitlines()))
                self._done += member.size
                self.report("Importing", self._done, self._total)
            try:
                self.restored = backup.restore_files(bundle, dry_run=self.dry_run)
            except ChatuiError as error:
                self._damaged(error.cause)
            if self.restored is not None:
                self.sources = {"a backup"}
        if not self.sources:
            raise ChatuiError(f"There are no conversations in {path}.", TAKEN)

    def summary(self) -> str:
        counts = self.counts
        verb = "Would import" if self.dry_run else "Imported"
        lines = []
        if sources := sorted(self.sources - {_CARDS}):
            new = plural(counts["new"], "new conversation")
            messages = plural(counts["messages"], "message")
            lines.append(f"{verb} from {', '.join(sources)}: {new}, {messages}.")
        if created := [name for name, is_new in self.presets if is_new]:
            use = "" if self.dry_run else f" Use /preset {created[0]}, or --preset {created[0]}."
            lines.append(f"{verb} {plural(len(created), 'character')}.{use}")
        if known := [name for name, is_new in self.presets if not is_new]:
            more = f", and {len(known) - 1:,} more" if known[1:] else ""
            lines.append(f"Here already: the preset {known[0]}{more}.")
        if counts["grown"] or counts["same"]:
            lines += [f"{counts['same']:,} here already and unchanged, {counts['grown']:,} longer."]
        if counts["archived"]:
            lines.append(f"Archived there, and so tagged {ARCHIVED} here: {counts['archived']:,}.")
        lines += (f"Left out, {what}: {count:,}." for what, count in self.left_out.most_common(12))
        if self.restored:
            lines.append(f"Into {folders.config()}: {', '.join(self.restored)}.")
        if self.restored is not None:
            lines.append(backup.LEFT_OUT)
        if counts["damaged"]:
            lines.append(f"Skipped as damaged: {counts['damaged']:,}.")
        return "\n".join(lines)

    def _import(self, member: Member, bundle: Bundle) -> None:
        if cards.is_png(member):
            self._import_picture(member, bundle)
            return
        program, is_own, failure = _sniff(member)
        if program:
            self.sources.add(program.name)
            self._stream(member, bundle, program)
        elif not is_own and (card := cards.card_in_json(member)):
            self._add_card(card)
        elif is_own or (failure and bundle.is_one_file):
            self._import_whole(member, bundle, is_known=is_own)
        elif failure:
            raise failure
        elif not bundle.is_one_file:
            self.left_out["files that hold no conversations"] += 1

    def _import_picture(self, member: Member, bundle: Bundle) -> None:
        if card := cards.card_in_png(member):
            self._add_card(card)
        elif bundle.is_one_file:
            cause = f"{member.name} is a picture with no character card in it."
            raise ChatuiError(f"{cause} Download the original file, or the card's JSON.")

    @cached_property
    def _card_presets(self) -> CardPresets:
        return CardPresets(dry_run=self.dry_run)

    def _add_card(self, card: cards.Card) -> None:
        name, is_new = self._card_presets.add(card, self.name)
        self.sources.add(_CARDS)
        self.presets.append((name, is_new))
        if is_new:
            self.left_out += card.left_out
        self.on_preset(name, is_new)

    def _import_whole(self, member: Member, bundle: Bundle, *, is_known: bool) -> None:
        try:
            with member.open() as file:
                trees = parse_conversations(
                    read_stream(file, member.name, limits.DATA), member.name
                )
        except ChatuiError as error:
            raise ChatuiError(error.cause, error.hint if is_known else TAKEN) from None
        trees = [backup.restore_media(tree, bundle.find_file, member.name) for tree in trees]
        if self.name:
            trees = [tree.with_record(name=self.name) for tree in trees]
        for added in self.store.add(trees, dry_run=self.dry_run):
            self._note(added)
        self.sources.add(_OWN)

    def _stream(self, member: Member, bundle: Bundle, program: Program) -> None:
        with member.open() as file, closing(read_records(file, member.name)) as records:
            grouped = program.group(records) if program.group else records
            try:
                for number, record in enumerate(grouped, 1):
                    chat = ImportedChat(PurePosixPath(member.name).stem, bundle.find_file)
                    if tree := self._read(record, chat, program, f"{number:,} of {member.name}"):
                        self._store(tree)
                    self.report("Importing", self._done + file.tell(), self._total)
            except _MALFORMED as error:
                raise ChatuiError(f"{member.name} is damaged: {_reason(error)}.") from None

    def _read(
        self, record: Any, chat: ImportedChat, program: Program, place: str
    ) -> ConversationTree | None:
        if isinstance(record, ChatuiError):
            self._damaged(record.cause)
            return None
        try:
            program.read(record, chat)
            tree = chat.tree(program.tag)
        except _MALFORMED as error:
            title = f' ("{chat.title[:80]}")' if isinstance(chat.title, str) else ""
            self._damaged(f"Conversation {place}{title} is damaged: {_reason(error)}.")
            return None
        self.left_out += chat.left_out + Counter({"blank conversations": tree is None})
        return tree

    def _store(self, tree: ConversationTree) -> None:
        began = time.monotonic()
        if self.name:
            tree = tree.with_record(name=self.name)
        added = self.store.merge(tree, dry_run=self.dry_run)
        time.sleep((time.monotonic() - began) * _UNLOCKED_SHARE)
        if added.created and ARCHIVED in tree.record.tags:
            self.counts["archived"] += 1
        self._note(added)

    def _note(self, added: Added) -> None:
        self.counts["new" if added.created else "grown" if added.messages else "same"] += 1
        self.counts["messages"] += added.messages
        self.on_added(added)

    def _damaged(self, why: str) -> None:
        self.counts["damaged"] += 1
        self.on_damage(why)


def _is_worth_reading(member: Member) -> bool:
    """A picture may be a card, but not one that ChatGPT has named after an upload."""
    name = PurePosixPath(member.name).name.lower()
    if name.endswith(".png"):
        return member.size <= limits.MEDIA and not name.startswith(("file-", "file_"))
    return name.endswith((".json", ".jsonl"))


def _sniff(member: Member) -> tuple[Program | None, bool, ChatuiError | None]:
    """The program that wrote it, or whether it has a format of our own; and any fault met."""
    failure = None
    try:
        with member.open() as file, closing(read_records(file, member.name)) as records:
            for record in islice(records, _PEEKED):
                failure = failure or (record if isinstance(record, ChatuiError) else None)
                if program := next(_programs_of(record), None):
                    return program, False, None
                match record[0] if isinstance(record, list) and record else record:
                    case {"format": native.FORMAT} | {"role": _} | {"messages": list()}:
                        return None, True, None
    except ChatuiError as error:
        failure = error
    return None, False, failure


def _programs_of(record: object) -> Iterator[Program]:
    for program in PROGRAMS if isinstance(record, dict) else ():
        with suppress(*_MALFORMED):
            if isinstance(record, dict) and program.recognises(record):
                yield program


def _reason(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    is_ours = str(error).startswith("it has ")
    return str(error) if is_ours else "a field is not of the kind that this format has"
