"""Questions that only the model can answer, and that change nothing: prompts and their tokens."""

from chatui.backends import outcome
from chatui.chat.members import ChatMembers
from chatui.chat.recall import When
from chatui.conversation import context_window
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import Parts
from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Window
from chatui.protocol.messages import Preview, Previewed

DRAFT = "draft"


async def next_prompt(chat: ChatMembers, draft: Parts) -> tuple[Message, Previewed]:
    """The message that the draft would be if it were sent now, and what the model would read."""
    question = Message(id=DRAFT, role="user", parts=await chat.planner.parts_for(draft))
    question.parts = await chat.planner.with_large_documents_aside(question)
    plan = await chat.planner.plan_prompt(question, recall=When.UNHURRIED)
    question.parts = plan.question
    request = Preview(new_id(), plan.dialogue, detail=True)
    return question, await outcome(chat.models.current.backend, request, Previewed)


async def check_room_for_pin(chat: ChatMembers, message: Message) -> None:
    """Pins may take half of the context window."""
    conversation = chat.conversation
    model = chat.models.current
    window = (await model.load()).window
    messages = conversation.messages
    index = messages.position(message.id)
    if index is None or not model.can(Capability.TOKENIZE):
        return
    turns = [messages[at].as_turn() for at in context_window.pinned_indices(messages, index)]
    dialogue = context_window.dialogue_of(conversation, turns, Window())
    prompt = await outcome(model.backend, Preview(new_id(), dialogue, fit=False), Previewed)
    if (needed := len(prompt.tokens)) > window // 2:
        raise ChatuiError(
            f"With that exchange, the system prompt and pins would take {needed:,} tokens: "
            f"over half of the {window:,}-token window.",
            "Unpin another, or raise --ctx-size.",
        )
