"""The requests that a front sends to an engine, and the events that come back.

A request says what the conversation is, never what the cache holds: the engine works out what it
can reuse. Each request is answered by events with its id, the last of which is `Final`.
"""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from chatui.errors import ChatuiError, ContextOverflow, EngineUnavailable, UsageError
from chatui.files.text import read_text
from chatui.hardware.footprint import Footprint
from chatui.hardware.memory import Device
from chatui.protocol.dialogue import Adapter, Dialogue, Sampled, Turn, Window
from chatui.protocol.media import Embedded, MediaKind
from chatui.protocol.tools import ToolCall, ToolChoice
from chatui.settings import AnswerFormat, Decoding, Loading, Reasoning, Sampling

MAX_LOGPROBS = 20
NOTES = "notes"

WindowMove = Literal["shift", "gap", "reread"]
"""What becomes of the cache when old tokens leave the context window."""
FinishReason = Literal["stop", "length", "cancelled", "tool_calls", "loop"]


class Constraint(Struct, frozen=True):
    """What a reply's answer must be. `name` is for error messages."""

    kind: Literal["schema", "grammar"]
    source: str
    name: str

    @classmethod
    def of(cls, wanted: AnswerFormat) -> "Constraint | None":
        """Its file is read for each reply, so that an edit applies at once."""
        if wanted.json_schema.lstrip().startswith("{"):
            return cls("schema", wanted.json_schema, "The JSON schema")
        if wanted.json_schema:
            return cls("schema", read_text(Path(wanted.json_schema)), wanted.json_schema)
        if wanted.grammar_file:
            source = read_text(Path(wanted.grammar_file))
            return cls("grammar", source.rstrip() + "\n", wanted.grammar_file)
        return None


class Candidate(Struct, frozen=True, array_like=True):
    token: int
    piece: bytes
    logprob: float


class TokenLogprobs(Struct, frozen=True, array_like=True):
    """A token that was written, and the likeliest ones at its place."""

    chosen: Candidate
    top: tuple[Candidate, ...]


class Piece(Struct, frozen=True, array_like=True):
    """A run of a prompt's tokens that are alike."""

    text: str
    control: bool
    cached: bool


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    quantisation: str
    device: str
    window: int
    """0 if a server doesn't say."""
    parameters: int = 0
    """0 for a server's model."""
    threads: int = 1
    logical_cpus: int = 1
    batch_size: int = 1
    flash_attn: Literal["on", "off", "auto"] = "auto"
    cache_type_v: str = "f16"
    finds_no_gpu: bool = False
    """Whether this build of llama.cpp can use none, whatever the machine has."""
    takes_every_core: bool = False
    """Whether any CPU time that the front uses is taken from decoding."""
    window_move: WindowMove = "shift"
    switches_thinking: bool = False
    takes: tuple[MediaKind, ...] = ()
    knows_tools: bool = True
    """Whether its template has a syntax for calls. If not, it is told of one."""
    invocation: tuple[int, ...] = ()
    """The tokens that open a reply. An adapter that they activate leaves the history as it is."""
    sampling: dict[str, Any] = {}
    system: str = ""
    """The system prompt that it gets when a request has none."""
    fitting: str = ""
    """The window and the device that it got, and why."""
    notices: tuple[str, ...] = ()


class Usage(Struct, frozen=True, kw_only=True):
    """What a reply cost."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    first_token_ms: float = 0.0
    tokens_per_second: float = 0.0
    speculated_tokens: int = 0
    """Draft tokens that were accepted, and so needed no step of their own."""
    borrowed_tokens: int = 0
    """Those of the cached tokens that were read under other adapters."""


class _Frame(Struct, frozen=True, tag=True, array_like=True):
    id: str


class Load(_Frame, frozen=True):
    path: bytes  # As `os.fsencode` gives it: a path need not be valid Unicode.
    settings: Loading
    template: str | None = None
    vocabulary_only: bool = False
    footprint: Footprint = Footprint()
    name: str = ""
    """What users know the model by."""
    quantisation: str = ""
    flags: tuple[str, ...] = ()
    """The settings that were given on the command line. A thread count given there is fixed."""
    projector: bytes = b""
    takes: tuple[MediaKind, ...] = ()
    """What the projector has an encoder for."""
    draft: bytes = b""
    shortages: int = 0
    """How often the GPU has lately run out of memory under this model."""
    sets_parallel: bool = False
    """Whether the user chose `parallel`. If not, an engine with another number may do."""
    background: bool = False
    """Whether its work waits for that of the engine's other clients."""
    client_pid: int = 0


class Probe(_Frame, frozen=True):
    """Say what this build can do. With a grammar, fail if that is faulty."""

    grammar: Constraint | None = None


class Generate(_Frame, frozen=True):
    """Generate the next reply. The request's id is the id of the message that it will be."""

    dialogue: Dialogue
    sampling: Sampling
    opening: Turn | None = None
    """What the reply begins with. With `echo`, it comes back as the first `Delta`."""
    constraint: Constraint | None = None
    top_logprobs: int | None = None
    """How many alternatives each token's `TokenLogprobs` has; None for no logprobs."""
    must_fit: bool = False
    """Whether nothing may leave the window: a long prompt is refused, and a long reply ends."""
    echo: bool = True
    use_cache: bool = True
    tool_choice: ToolChoice = ToolChoice()
    reasoning: Reasoning = Reasoning()
    decoding: Decoding = Decoding()
    may_borrow: bool = False
    """Whether it may go on from cells that other adapters wrote, when `AnswerNow` says so."""
    quick_swap: bool = False
    """Whether it does that without being asked."""


NO_LOSS = "Only a plain answer has a loss, with no thinking and no tool call."


class Score(_Frame, frozen=True):
    """Give the logprobs of each token of a reply to the dialogue."""

    dialogue: Dialogue
    reply: Turn
    alternatives: int
    is_exact: bool = False
    """Whether to refuse a reply that can't be scored whole, and as nothing but an answer."""


class Encode(_Frame, frozen=True):
    """Give the tokens of the dialogue's prompt, and of this reply as the model would write it."""

    dialogue: Dialogue
    reply: Turn


class StatusRequest(_Frame, frozen=True):
    """Say how busy the engine is."""


class Preview(_Frame, frozen=True):
    """Give the prompt that `Generate` would use; without `fit`, however long it is."""

    dialogue: Dialogue
    fit: bool = True
    detail: bool = False


class FitWindow(_Frame, frozen=True):
    """Say where the window would start for this dialogue, and where with more tokens to come."""

    dialogue: Dialogue
    extra: int


class Count(_Frame, frozen=True):
    """Say how many tokens each of these texts has, and then each of these media."""

    texts: tuple[str, ...]
    media: tuple[Embedded, ...] = ()


class Forget(_Frame, frozen=True):
    """Drop a conversation's cells, wherever they are."""

    conversation: str
    only_on_disk: bool = False
    """For a deleted message. The cells before it are still of use, and are saved once it is cut."""


class Save(_Frame, frozen=True):
    """Write what the disk lacks now, without waiting for a pause."""


class Prefill(_Frame, frozen=True):
    """Prefill the dialogue now, so that its next turn won't have to. A reply ends this."""

    dialogue: Dialogue
    draft: str = ""
    """What has been typed of the next message."""
    paused: bool = False
    """Whether it may be sent as it is, so that even its last word is worth prefilling."""
    media: tuple[Embedded, ...] = ()
    """Those in the draft."""


class BenchmarkCase(Struct, frozen=True):
    """Decode `tokens` tokens, `batch` at a time, after `depth` others."""

    flash_attn: Literal["on", "off", "auto"]
    threads: int
    batch: int
    depth: int
    tokens: int


class Measure(_Frame, frozen=True):
    cases: tuple[BenchmarkCase, ...]


class LoadAdapters(_Frame, frozen=True):
    """Have these ready, or say why one can't be. `unload` has the paths of those to free."""

    adapters: tuple[Adapter, ...] = ()
    unload: tuple[str, ...] = ()


class AnswerNow(_Frame, frozen=True):
    """Have a reply borrow the cells of other adapters if it can, or else stop thinking."""

    reply: str


class Pause(_Frame, frozen=True):
    """Decode nothing for this client, so that another worker has the cores; or go on again."""

    paused: bool


class Cancel(_Frame, frozen=True):
    """End the request with this id early."""


class Progress(_Frame, frozen=True):
    stage: Literal["loading", "prefill", "measuring"]
    done: int
    total: int


class Loaded(_Frame, frozen=True):
    model: ModelInfo


class Waiting(_Frame, frozen=True):
    """Other replies have the sequences or the cells that this one needs, until its next event."""


class Notice(_Frame, frozen=True):
    """Why nothing is coming. With no text, that has passed."""

    text: str
    hint: str = ""
    """What can be done about it in the chat."""


class Accepted(_Frame, frozen=True):
    """The prompt fits, and its prefill begins."""

    prompt_tokens: int
    cached_tokens: int
    next_prompt: int = 0
    """After a `Prefill`, the tokens that the prompt would have if the draft were sent."""
    can_borrow: bool = False
    """Whether `AnswerNow` would spare most of the prefill."""
    reread: str = ""
    """Why much of a stateless prompt is read again, in none of its own words."""
    dormant: tuple[str, ...] = ()
    """The activated adapters that don't apply, since the prompt lacks their invocation."""

    @property
    def warning(self) -> str:
        if not self.dormant:
            return ""
        return (
            f"The reply is written without {', '.join(self.dormant)}: the prompt lacks the words "
            "that switch that on. It may be for another model or template."
        )


class WindowMoved(_Frame, frozen=True):
    window: Window


class Delta(_Frame, frozen=True):
    """More of a reply, in whole characters; the tokens now in the window, and in the reply."""

    text: str
    reasoning: str
    used: int
    written: int
    logprobs: tuple[TokenLogprobs, ...] = ()
    calling: bool = False
    """Whether a tool call is being written. It comes whole, with `Finished`."""


class WasThinking(_Frame, frozen=True):
    """The reply's text so far was thinking, which only its closing mark has shown."""

    mark: str

    def as_text(self) -> Delta:
        """For a front that can't take back what it has written."""
        return Delta(self.id, f"{self.mark}\n\n", "", 0, 0)


class Scored(_Frame, frozen=True):
    """The logprobs of more of a reply's `total` tokens."""

    logprobs: tuple[TokenLogprobs, ...]
    total: int
    vocabulary: str


class Finished(_Frame, frozen=True):
    reason: FinishReason
    usage: Usage = Usage()
    sampled: Sampled | None = None
    seed: int | None = None
    calls: tuple[ToolCall, ...] = ()
    stop: str = ""
    """The stop string that ended it."""


class Previewed(_Frame, frozen=True):
    prompt: str
    tokens: tuple[int, ...]
    pieces: tuple[Piece, ...] = ()
    counts: dict[str, int] = {}
    """The tokens of each message in the window, by id; of the system prompt, under no id; and
    of the notes, under `NOTES`."""
    cached: int = 0
    window: Window = Window()


class Fitted(_Frame, frozen=True):
    """The last two exchanges never leave for the extra tokens, so `room` may be less than those."""

    start: str | None
    start_with_extra: str | None
    room: int
    prefill_rate: float | None = None
    """Tokens a second, in the latest full batch."""


class Encoded(_Frame, frozen=True):
    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    """With the token that ends it. Nothing if the template doesn't show how it is written."""


class Counted(_Frame, frozen=True):
    counts: tuple[int, ...]


class Measured(_Frame, frozen=True):
    rates: tuple[float, ...]
    """Tokens a second, for each case."""


class Build(_Frame, frozen=True):
    library: str
    backends: tuple[str, ...]
    cpu: str
    features: tuple[str, ...]
    threads: int
    gpus: tuple[Device, ...]


class EngineStatus(_Frame, frozen=True):
    running: int
    waiting: int
    free_sequences: int


class Failed(_Frame, frozen=True):
    """With no id, the engine is leaving, and all of the client's requests have failed."""

    cause: str
    hint: str = ""
    kind: str = ""
    """The name of the error's class."""

    def error(self) -> ChatuiError:
        kinds = {kind.__name__: kind for kind in (UsageError, ContextOverflow, EngineUnavailable)}
        return kinds.get(self.kind, ChatuiError)(self.cause, self.hint)


Work = Generate | Prefill | Score
Task = (
    Work | StatusRequest | Preview | FitWindow | Count | Encode | Measure | LoadAdapters | Forget
    | AnswerNow
)  # fmt: skip
Request = Load | Probe | Task | Save | Pause | Cancel
Final = (
    Loaded | Finished | Previewed | Fitted | Counted | Encoded | Measured | EngineStatus | Build
    | Failed
)  # fmt: skip
Event = Progress | Waiting | Notice | Accepted | WindowMoved | Delta | WasThinking | Scored | Final
