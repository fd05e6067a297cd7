"""Commands about tools."""

from chatui.chat.tool_use import Verdict
from chatui.errors import UsageError
from chatui.tui.commands.context import Context
from chatui.tui.composer.completions import Values


def tools(ui: Context, pattern: str) -> None:
    from chatui.tui.screens.tools import ToolMenu

    pane, session, conversation = ui.pane, ui.session, ui.conversation

    async def switch_on() -> None:
        found, problems = await session.tools.toolbox.find([pattern])
        if not found:
            raise problems[0] if problems else UsageError(f"There is no tool {pattern}.")
        for tool in found.values():
            session.tools.switch(conversation, tool, on=True)
        pane.setup_changed(f"Switched on: {', '.join(found)}")

    if pattern == "none":
        session.tools.switch_all_off(conversation)
        pane.setup_changed("All tools are off")
    elif pattern:
        session.start_change(switch_on)
    else:
        ui.app.push_screen(ToolMenu(session), lambda _: pane.setup_changed(""))


def tool_names(ui: Context) -> Values:
    toolbox = ui.session.tools.toolbox
    servers = {f"{name}/*": "All of its tools" for name in toolbox.servers}
    known = {tool.path: tool.definition["description"][:80] for tool in toolbox.known(["*"])}
    return servers | {k: " ".join(v.split()) for k, v in known.items()} | {"none": "Switch all off"}


def allow(ui: Context) -> None:
    ui.pane.approval.decide(Verdict(allowed=True))


def always(ui: Context) -> None:
    ui.pane.approval.decide(Verdict(allowed=True, always=True))


def refuse(ui: Context, reason: str) -> None:
    ui.pane.approval.decide(Verdict(allowed=False, reason=reason))
