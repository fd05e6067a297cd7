"""The plain chat in the test's own process: commands without a screen."""

from chatui.cli.plain import PlainFront
from chatui.commands.table import COMMANDS
from chatui.commands.typed import parse_command
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from tests.support.chats import chat_on
from tests.support.conversations import stored, texts


class PlainUser:
    def __init__(self, capsys, backend, *lines, model="model.gguf", flags=None):
        store = ConversationStore.on_disk()
        conversation = stored(*lines, store=store) if lines else None
        flags = {"read_ahead": False} | (flags or {})
        chat = chat_on(backend, model, flags, conversation, store, interactive=True)
        self.front = PlainFront(chat)
        self._capsys = capsys

    @property
    def chat(self):
        return self.front.chat

    @property
    def texts(self):
        return texts(self.chat.conversation)

    async def say(self, *lines):
        """Returns all that was printed."""
        for line in lines:
            await self.front.take(line)
        return "".join(self._capsys.readouterr())

    def begin(self, line):
        """Types without waiting for what that starts, as one can in the full chat."""
        if command := parse_command(from_text(line), COMMANDS):
            command[0].run(self.front, command[1])
        else:
            self.chat.submit(from_text(line))
