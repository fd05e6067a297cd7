"""A conversation as one side of a comparison has it."""

from chatui.conversation.changes import Place
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import ComparisonEntry, Message
from chatui.conversation.record import Setup


class ComparisonSide(Conversation):
    """A conversation seen under another set-up. Its turns are saved as a branch of the real one."""

    def __init__(self, home: Conversation, setup: Setup) -> None:
        super().__init__(record=home)
        self._home = home
        self.notebook = home.notebook
        self._tree = home._tree.view()
        self._set(**vars(setup))
        self.round = ""

    @property
    def reply(self) -> Message | None:
        """Its reply in this round, once that has any words."""
        if not self._tree:
            return None
        last = self._tree[-1]
        entry = last.provenance and last.provenance.entry
        has_words = last.text or last.reasoning or last.calls
        return last if entry and entry.round == self.round and has_words else None

    def comparison_entry(self) -> ComparisonEntry:
        return ComparisonEntry(self.round, self.system)

    def follow_home(self) -> None:
        """Go on from where the real conversation is."""
        self._tree = self._home._tree.view()
        self.move_window(self._home.window)

    def drop_round(self, place: Place, earlier_round: str) -> None:
        """Forget a round in which no side replied."""
        self.round = earlier_round
        self._tree.unsaved.clear()
        self.return_to(place)

    def _greet(self) -> None:
        """All sides answer the same messages."""

    def _write(self, *, durable: bool) -> None:
        if self._tree.unsaved and (reply := self.reply):
            home = self._home._tree
            for message in self._tree[-2:]:
                if message is reply or message.id in self._tree.unsaved:
                    home.graft([message])
                    if home.leaf == message.parent:  # So that it shows after a crash.
                        home.show(message.id, leaf=True)
            self._tree.unsaved.clear()
        self._home._write(durable=durable)
