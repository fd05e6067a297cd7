"""A chat as its own helpers see it, which they can't import."""

from typing import Protocol

from chatui.chat.adapters import ChatAdapters
from chatui.chat.events import Events
from chatui.chat.prompt import PromptPlanner
from chatui.chat.recall import Recall
from chatui.chat.settings import ChatSettings
from chatui.chat.tool_use import ToolUse
from chatui.conversation.conversation import Conversation
from chatui.models.pool import ModelChoice


class ChatMembers(Protocol):
    conversation: Conversation
    models: ModelChoice
    settings: ChatSettings
    adapters: ChatAdapters
    tools: ToolUse
    recall: Recall
    planner: PromptPlanner
    events: Events
