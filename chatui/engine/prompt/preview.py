"""A prompt as the model gets it."""

import itertools

from chatui.engine.native.vocabulary import Vocabulary
from chatui.engine.window.prompt_window import Framing
from chatui.protocol.messages import Piece, Preview, Previewed


def preview(request: Preview, framing: Framing, vocabulary: Vocabulary, cached: int) -> Previewed:
    tokens = framing.prompt.tokens
    if not request.detail:
        return Previewed(request.id, framing.prompt.text, tuple(tokens))
    control = {special.token for special in vocabulary.specials.values() if special.control}
    runs = itertools.groupby(enumerate(tokens), lambda each: (each[1] in control, each[0] < cached))
    pieces = tuple(
        Piece(b"".join(vocabulary.piece(token) for _, token in run).decode(errors="replace"), *kind)
        for kind, run in runs
    )
    texts = {"": request.dialogue.system} | {turn.id: turn.text for turn in framing.turns()}
    counts = {name: len(vocabulary.tokenize(text)) for name, text in texts.items()}
    return Previewed(request.id, framing.prompt.text, tuple(tokens), pieces, counts, cached)
