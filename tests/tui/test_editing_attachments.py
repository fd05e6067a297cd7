import pytest

from chatui.commands.typed import edited
from chatui.conversation.parts import Document, Text
from chatui.conversation.store import ConversationStore
from tests.support.driver import running
from tests.support.scripted import Scripted

LOG = "".join(f"line {number} mails @.env\n" for number in range(300))
DRAFT = (Text("Why: "), Document("", LOG), Text(" Be brief."))


@pytest.mark.parametrize("head", ["Why: ", "Tell me why: "])
@pytest.mark.parametrize("log", [LOG, LOG.replace("150", "x"), LOG[:-99], f"{LOG[:99]}!{LOG[99:]}"])
def test_what_is_left_of_a_paste_stays_a_paste(head, log):
    assert edited(DRAFT, f"{head}{log} Be brief.") == (Text(head), Document("", log), DRAFT[2])


def test_a_paste_can_be_trimmed_at_both_ends_or_replaced():
    assert edited(DRAFT, f"Why: {LOG[99:-99]} Be brief.")[1] == Document("", LOG[99:-99])
    assert edited(DRAFT, text := "Why: see @notes.txt Be brief.") == (Text(text),)


async def test_a_file_that_no_mention_stands_for_can_be_removed_in_an_edit():
    backend, conversation = Scripted("Ok", "Ok"), ConversationStore.on_disk().new()
    conversation.set_draft((Document("in/a[1].txt", "alpha"), Document("b.txt", "beta")))
    async with running(backend, conversation) as user:
        await user.say("Describe")
        await user.enter("/edit")
        await user.sees("[File 1: a(1).txt][File 2: b.txt]Describe")
        await user.press("home", "delete", *["delete"] * len("File 1: a(1).txt]"))
        await user.say("")
    sent = backend.requests[1].dialogue.turns[0].text
    assert sent == '<file name="b.txt" lines="1">\nbeta\n</file>\n\nDescribe'
