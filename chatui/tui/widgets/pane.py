"""One conversation on screen: its transcript, what is going on, and its composer."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import Center, Vertical
from textual.message import Message as Signal

from chatui import limits
from chatui.attachments.files import changed_files
from chatui.chat import events
from chatui.chat.chat import Chat
from chatui.chat.comparison import Tally
from chatui.commands.typed import as_message, is_command
from chatui.conversation.conversation import Conversation
from chatui.conversation.database.tables import ConversationListing
from chatui.conversation.layout import PaneState
from chatui.conversation.message import Message
from chatui.errors import ChatuiError
from chatui.files.shards import model_name
from chatui.models.pool import ModelChoice
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import Delta
from chatui.render.adapters import set_label
from chatui.render.sanitise import one_line
from chatui.render.transcript.welcome import Welcome
from chatui.settings import Appearance
from chatui.tui.approval import PAUSE_S, VERDICTS, Approval
from chatui.tui.composer.area import ComposerArea
from chatui.tui.composer.autosave import DraftAutosave
from chatui.tui.composer.completions import Arguments, Completions
from chatui.tui.composer.composer import PLACEHOLDER, Composer
from chatui.tui.frame_limiter import FrameLimiter
from chatui.tui.preferences import Preferences
from chatui.tui.text import plain
from chatui.tui.widgets.pane_footer import PaneFooter
from chatui.tui.widgets.status_bar import Status
from chatui.tui.widgets.transcript import MARGINS, Transcript

_FIGURES_EVERY_S = 1.0
_FLASH_S = 4.0
_RECENT = 5
_COMPARING_TIPS = (
    ("/lora", "sets this side's adapters"),
    ("/preset", "or /system, its prompt"),
    ("/set", "its sampling"),
    ("Tab", "marks another side"),
)


@dataclass(frozen=True)
class AppServices:
    """What all panes share. `report` is told when a pane's figures may have changed."""

    preferences: Preferences
    frame_limiter: FrameLimiter
    arguments: Arguments
    report: Callable[["Pane"], None]
    storeless: bool
    earlier_questions: Callable[[], list[str]]
    tally: Tally = field(default_factory=Tally)

    def composer_area(self, models: ModelChoice) -> ComposerArea:
        actions = self.preferences.keymap.actions.values()
        return ComposerArea(models, Completions(actions, self.arguments))


class Pane(Vertical):
    """A pane that is given a `composer_area` shares it with others, and doesn't hold it."""

    DEFAULT_CSS = """
    Pane.-split {
        border: round $border-blurred;
        border-title-color: $text-muted;
        border-subtitle-color: $accent;
        Composer, Composer:focus {
            min-height: 2;
            max-height: 20vh;
            padding: 0 2;
            border: none;
            border-top: solid $border-blurred;
        }
    }
    Pane.-split.-active {
        border: heavy $primary;
        border-title-color: $primary;
        border-title-style: bold;
    }
    """

    @dataclass
    class LoadFailed(Signal):
        pane: "Pane"
        error: ChatuiError

    @dataclass
    class Touched(Signal):
        pane: "Pane"

    @dataclass
    class Loaded(Signal):
        was_switched: bool

    class ModelChanging(Signal):
        pass

    class Changed(Signal):
        """Its name, its set-up or what it is doing may be different now."""

    def __init__(
        self, chat: Chat, services: AppServices, composer_area: ComposerArea | None = None
    ) -> None:
        super().__init__(classes="" if composer_area else "-has-composer")
        self._services = services
        self.chat: Chat = chat
        chat.events.subscribe(self.on_chat_event)
        self.draft = DraftAutosave(self, self._save_draft)
        self.transcript = Transcript(chat.conversation, services.preferences.palette)
        self._owns_composer = composer_area is None
        self.approval = Approval()
        self.recent: list[ConversationListing] = []
        self.composer_area = composer_area or services.composer_area(chat.models)
        self.composer.sent.earlier = services.earlier_questions
        self.composer_area.already_told = lambda: self.notice.cause
        own = self.composer_area if self._owns_composer else None
        self.footer = PaneFooter(own, storeless=services.storeless)
        self.notice = self.footer.notice
        self.news = ""
        """What has happened while it was out of view."""
        self._in_view = False
        self._appearance: Appearance | None = None
        self._framed = ("", "")
        self._reported_at = 0.0

    @property
    def composer(self) -> Composer:
        return self.composer_area.composer

    @property
    def title(self) -> str:
        conversation = self.chat.conversation
        return conversation.name if conversation.named or not conversation.is_empty else "New chat"

    @property
    def adapters_label(self) -> str:
        return set_label(self.chat.conversation.adapters, 30)

    @property
    def state(self) -> PaneState:
        conversation = self.chat.conversation
        model = self.chat.models.chosen
        source = model.source if model else ""
        if conversation.is_empty:
            name = conversation.name if conversation.named else ""
            return PaneState(conversation.id, name, conversation.setup, source)
        return PaneState(conversation.id, model=source)

    @property
    def status(self) -> Status:
        state = self.chat.progress
        chat = self.chat
        if self.transcript.pages.anonymous:
            return Status(hidden=True)
        used = state.used or (None if chat.conversation.messages else 0)
        figures = (used, state.tokens_per_second, state.reused)
        return Status(chat.models.info, chat.conversation.adapters, *figures)

    @property
    def other_model_remark(self) -> str:
        own = self.chat.conversation.model
        model = self.chat.models.chosen
        if not own or (model and model.source == own):
            size = self.chat.conversation.ctx_size
            info = self.chat.models.info
            differs = (
                size and info and size != info.window and not self.chat.settings.given_window()
            )
            return f"/set ctx_size {size} restores its window" if differs else ""
        return f"Last answered by {own if '://' in own else model_name(Path(own))}; /model switches"

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield Center(self.footer)

    def on_mount(self) -> None:
        if self._owns_composer:
            self.composer.start_from(self.chat.conversation.draft)
            self.draft.composer = self.composer
        self.restyle()
        if self.has_class("-active"):
            self.activated()

    def on_unmount(self) -> None:
        self.chat.events.unsubscribe(self.on_chat_event)
        self.chat.close()
        self._services.frame_limiter.cancel(self._frame)

    def on_mouse_down(self) -> None:
        self.post_message(self.Touched(self))

    def restyle(self) -> None:
        preferences = self._services.preferences
        transcript = self.transcript
        if (
            self._appearance != preferences.appearance
            or transcript.pages.palette is not preferences.palette
        ):
            self._appearance = preferences.appearance
            self.footer.styles.max_width = transcript.column = (
                preferences.appearance.text_width + MARGINS
            )
            transcript.pages.show_thinking(preferences.appearance.show_thinking)
            transcript.show(self.chat.conversation, preferences.palette)
        self.redraw()

    def set_in_view(self, in_view: bool) -> None:
        returning = in_view and not self._in_view
        self._in_view = in_view
        if returning:
            self.news = ""
            self._list_recent()
            self.approval.ask(None)  # Its question has only now come into view.
            self._ask_about_tool()
        self.redraw()

    def _list_recent(self) -> None:
        if self.chat.conversation.messages:
            return
        with suppress(ChatuiError):
            latest = self.chat.app.store.listings(_RECENT + 1, archived=False)
            self.recent = [e for e in latest if e.id != self.chat.conversation.id][:_RECENT]

    @property
    def _welcome(self) -> Welcome:
        if not self._owns_composer:
            return Welcome(_COMPARING_TIPS)
        if self.has_class("-split"):
            return Welcome()
        label = self._services.preferences.keymap.label
        tips = (
            ("Enter", "sends a message. @ attaches a file, and Ctrl+J starts a new line"),
            (label("lora"), "swaps adapters, which give the model another voice"),
            ("/", "lists the commands. /system tells the model how to behave"),
        )
        names = tuple(listing.name for listing in self.recent)
        return Welcome(tips, self.chat.models.info, names, label("chats"))

    def share_tab(self, *, split: bool, active: bool) -> None:
        self.BLANK = not split  # type: ignore[misc]
        has_border = split or self.has_class("-split")
        self.update_classes({"-split": split, "-active": active}, update=has_border)
        if self._owns_composer:
            self.composer.placeholder = "Message" if split else PLACEHOLDER

    def activated(self) -> None:
        self.redraw()
        self.chat.read_ahead.start()

    def frame(self, title: str, subtitle: str) -> None:
        """What its border says, when it shares a tab."""
        if self._framed != (title, subtitle):
            self._framed = (title, subtitle)
            self.border_title = plain(one_line(title))
            self.border_subtitle = plain(subtitle)

    def open(self, conversation: Conversation) -> None:
        """In place of the one that it has, which is put away."""
        self.save()
        earlier = self.chat
        self.chat = self.chat.replace_with(conversation)
        earlier.events.unsubscribe(self.on_chat_event)
        self.chat.events.subscribe(self.on_chat_event)
        self.composer_area.models = self.chat.models
        self.notice.dismiss()
        self.transcript.show(conversation, self.transcript.pages.palette)
        self.composer.start_from(conversation.draft)
        self.composer.history.clear()
        self._list_recent()
        self.flash(self.other_model_remark)
        self.chat.changed()

    def save(self, *, durable: bool = True) -> None:
        self.draft.note(self.chat)
        self.chat.conversation.save(durable=durable)

    def changed(self) -> None:
        self.save()
        if self.chat.conversation.was_revived():
            self.warn(
                "Another chatui deleted this conversation. What was open here is saved again."
            )
        self.redraw()
        self.post_message(self.Changed())

    def catch_up(self) -> None:
        """With what other programs have done to the conversation and to its attached files."""
        if self.chat.conversation.catch_up():
            self.chat.history_changed()
        if messages := self.transcript.pages.attaching:
            self.run_worker(partial(self._mark_changed, messages), group="files", exclusive=True)  # type: ignore[arg-type]

    async def _mark_changed(self, messages: list[Message]) -> None:
        changed = await asyncio.to_thread(lambda: {m.id: changed_files(m.parts) for m in messages})
        if changed != self.transcript.pages.changed_files:
            self.transcript.pages.changed_files = changed
            self.redraw()

    def on_chat_event(self, event: events.ChatEvent) -> None:
        match event:
            case events.ReplyStarted():
                # So that the message leaves the draft as it enters the store.
                self.draft.note(self.chat)
                self.footer.flash("")
                self.notice.dismiss()
                self.transcript.follow()
                self.post_message(self.Changed())
            case events.ReplyEnded():
                self.news = "" if self._in_view else self.news or "unread"
            case events.DraftReturned(draft):
                (self.draft.composer or self.composer).put_back(draft)
            case events.Changed():
                self.changed()
            case events.Warned(text):
                self.warn(text)
            case events.TaskFailed(error):
                self.fail(error)
            case events.Remarked(text, is_progress):
                self.flash(text, seconds=limits.SHELL_SECONDS if is_progress else _FLASH_S)
            case events.ToolChanged():
                self._ask_about_tool()
                self._request_frame(figures=True)
            case events.ModelChanging():
                self.notice.dismiss()
                self.flash("")
                self.post_message(self.ModelChanging())
                self.post_message(self.Changed())  # Titles may name the model.
            case events.ModelLoaded(was_switched):
                self.post_message(self.Loaded(was_switched))
            case events.LoadFailed(error):
                self.post_message(self.LoadFailed(self, error))
            case _:
                self._request_frame(figures=not isinstance(event, Delta))

    def _ask_about_tool(self) -> None:
        tools = self.chat.tools
        call = tools.result.id if tools.asking and tools.result else None
        if call != self.approval.call:
            self.approval.ask(call)
            self.post_message(self.Changed())
            if call:
                self.transcript.follow()  # The question stands below the arguments.
                self.set_timer(PAUSE_S + 0.1, self.redraw)

    def answers_call(self, key: str) -> bool:
        """For any key that types. Whether it was taken as the answer to a call."""
        if not (self.chat.tools.asking and self.transcript.viewport.following):
            return False
        if verdict := self.approval.verdict_for(key, self.composer.text):
            self.chat.tools.decide(verdict)
        self.set_timer(PAUSE_S + 0.1, self.redraw)
        return verdict is not None

    def click_verdict(self, number: int) -> None:
        if self.chat.tools.asking and self.approval.takes_clicks:
            self.chat.tools.decide(list(VERDICTS.values())[number])

    @property
    def _answer_keys(self) -> tuple[str, ...]:
        """While the user is writing, the letters are for that."""
        draft = self.composer.text
        if not draft or self.approval.takes_letters(draft):
            return tuple(VERDICTS)
        return tuple(map(self._services.preferences.keymap.label, ("allow", "always", "refuse")))

    def _request_frame(self, *, figures: bool) -> None:
        """With `figures`, the status bar is brought up to date too."""
        if figures:
            self._reported_at = 0.0
            info = self.chat.models.info
            self._services.frame_limiter.scarce = bool(info and info.takes_every_core)
        if self.is_running and self._in_view:
            self._services.frame_limiter.request(self._frame)

    def flash(self, text: str, *, seconds: float = _FLASH_S) -> None:
        """Confirm something, for a few seconds."""
        self.footer.flash(text, seconds)
        if text and self.is_running:
            self.set_timer(seconds + 0.1, self.redraw)
        self.redraw()

    def warn(self, text: str) -> None:
        self.notice.warn(text)
        self.flash("")

    def fail(self, error: ChatuiError) -> None:
        self.notice.fail(error)
        self.news = "" if self._in_view else "failed"
        self.flash("")

    def copy(self, text: str, what: str) -> None:
        self.app.copy_to_clipboard(text)
        self.notice.dismiss()
        self.flash(f"Copied {what}")

    def redraw(self) -> None:
        self._reported_at = 0.0
        self._frame()

    def on_transcript_scrolled(self) -> None:
        self.redraw()

    def on_text_area_changed(self) -> None:
        draft = self.composer.draft
        self.chat.read_ahead.typed(() if is_command(draft) else as_message(draft))
        self.draft.changed()
        if self.approval.call:
            self.redraw()

    def _save_draft(self) -> None:
        self.save(durable=False)
        self.redraw()
        if not self.chat.conversation.named:
            self.post_message(self.Changed())

    def _frame(self) -> None:
        if not (self._in_view and self.is_attached):
            return
        chat = self.chat
        pages = self.transcript.pages
        pages.live = live.id if (live := chat.writing or chat.tools.result) else None
        pages.welcome = Welcome() if chat.conversation.messages else self._welcome
        pages.answer_keys = self._answer_keys if chat.tools.asking else ()
        pages.can_continue = self._owns_composer and not chat.models.lacks(Capability.CONTINUE)
        if info := chat.models.info:
            pages.takes = info.takes
        self.transcript.redraw()
        self.footer.show(
            chat,
            self._services.preferences.keymap,
            hears_keys=self.has_class("-active") or not self._owns_composer,
            following=self.transcript.viewport.following,
        )
        if time.monotonic() - self._reported_at > _FIGURES_EVERY_S:
            self._reported_at = time.monotonic()
            self._services.report(self)
