"""A prompt as the model gets it."""

import itertools

from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.prompt.window import PromptWindow
from chatui.protocol.messages import NOTES, Piece, Preview, Previewed

_CELL = "▪".encode()  # Of a picture or a sound.


def preview(
    request: Preview, prompt_window: PromptWindow, builder: PromptBuilder, cached: int
) -> Previewed:
    tokens = [max(token, -1) for token in prompt_window.prompt.tokens]
    if not request.detail:
        return Previewed(request.id, prompt_window.prompt.text, tuple(tokens))
    vocabulary = builder.vocabulary
    media = builder.media
    control = {special.token for special in vocabulary.specials.values() if special.control}
    runs = itertools.groupby(enumerate(tokens), lambda each: (each[1] in control, each[0] < cached))
    pieces = tuple(
        Piece(
            b"".join(vocabulary.piece(token) if token >= 0 else _CELL for _, token in run).decode(
                errors="replace"
            ),
            *kind,
        )
        for kind, run in runs
    )
    turns = prompt_window.fitter.own_turns
    notes = "\n".join(note.text for note in prompt_window.fitter.notes)
    texts = {"": request.dialogue.system, NOTES: notes} | {turn.id: turn.text for turn in turns}
    counts = {name: len(vocabulary.tokenize(text)) for name, text in texts.items()}
    for turn in turns:
        if media and turn.media:
            counts[turn.id] = sum(
                len(
                    vocabulary.tokenize(piece)
                    if isinstance(piece, str)
                    else media.layout(piece).tokens
                )
                for piece in turn.pieces(media.takes)
            )
    return Previewed(
        request.id,
        prompt_window.prompt.text,
        tuple(tokens),
        pieces,
        counts,
        cached,
        prompt_window.window,
    )
