"""A prompt as the model gets it."""

import itertools

from chatui.engine.native.vocabulary import Vocabulary
from chatui.engine.window.prompt_window import PromptWindow
from chatui.protocol.messages import Piece, Preview, Previewed


def preview(
    request: Preview, prompt_window: PromptWindow, vocabulary: Vocabulary, cached: int
) -> Previewed:
    tokens = prompt_window.prompt.tokens
    if not request.detail:
        return Previewed(request.id, prompt_window.prompt.text, tuple(tokens))
    control = {special.token for special in vocabulary.specials.values() if special.control}
    runs = itertools.groupby(enumerate(tokens), lambda each: (each[1] in control, each[0] < cached))
    pieces = tuple(
        Piece(b"".join(vocabulary.piece(token) for _, token in run).decode(errors="replace"), *kind)
        for kind, run in runs
    )
    texts = {"": request.dialogue.system} | {turn.id: turn.text for turn in prompt_window.turns()}
    counts = {name: len(vocabulary.tokenize(text)) for name, text in texts.items()}
    return Previewed(request.id, prompt_window.prompt.text, tuple(tokens), pieces, counts, cached)
