"""Whether a model's running summary keeps the user's facts, and whether it invents any

The chats are those of `thread`, six exchanges long. A round is one chat.
"""

import asyncio
import io
import re
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

from benchmarks.quality.thread import DATA, history
from benchmarks.report import row
from chatui.chat.writing import running_summary
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from tests.support.rig import Rig


def run(model: Path, rounds: int) -> None:
    with redirect_stderr(io.StringIO()):  # llama.cpp's log.
        rig = Rig(model, ctx_size=1024, cache_disk=0)
    kept = sentences = invented = 0
    for opening in range(rounds):
        chat = rig.chat(reasoning="off")
        for question, reply in history(opening, 1):
            chat.conversation.append(Message(role="user", parts=from_text(question)))
            chat.conversation.append(Message(role="assistant", parts=from_text(reply)))
        with patch.object(running_summary, "supported", wraps=running_summary.supported) as check:
            asyncio.run(chat.summary.write())
        written, said = check.call_args.args
        sentences += len(written)
        invented += len(written) - len(running_summary.supported(written, said))
        patterns = (pattern for _, pattern in DATA["openings"][opening]["endings"])
        kept += sum(bool(re.search(pattern, "".join(written), re.I)) for pattern in patterns)
        print(f"  {''.join(written)!r}")
    row("The user's facts that it kept", f"{kept} of {2 * rounds}")
    row("Sentences with a new name or number", f"{invented} of {sentences}")
