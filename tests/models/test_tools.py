"""A model that was trained to call tools, and transformers' own prompts for a tool round."""

import json
import subprocess
import sys

from chatui.protocol.dialogue import TemplateOptions, alternating
from chatui.protocol.tools import definition, encode_tools
from chatui.tools.config import parse_servers
from chatui.tools.toolbox import Toolbox, ToolFlags
from tests.engine.test_calls import NOW, ROUND, working_templates
from tests.models.convert import GRANITE, converter, real_model
from tests.support.encodings import put
from tests.support.program import chatui_json
from tests.support.rig import Rig
from tests.support.terminal import terminal

TIME = {"time": {"command": sys.executable, "args": ["-m", "mcp_server_time"]}}
THEIRS = """
import json, sys
from transformers.utils.chat_template_utils import render_jinja_template
def render(case):
    try:
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        return render_jinja_template(**case, **tokens, add_generation_prompt=True)[0][0]
    except Exception:
        return None
print(json.dumps({name: render(case) for name, case in json.load(sys.stdin).items()}))
"""


def test_a_tool_round_gives_the_prompt_that_transformers_gives():
    schema = {
        "properties": {"text": {"type": "string", "description": "Any"}},
        "required": ["text"],
    }
    tools = encode_tools([definition(name, "Does it", schema) for name in ("first", "second")])
    ours, cases = {}, {}
    for name, template in working_templates():
        if template.calls.renders_calls and template._lists(tools):
            ours[name] = template.render("", ROUND, NOW, TemplateOptions(tools=tools))
            messages = template.calls.messages(alternating(ROUND))
            cases[name] = {
                "conversations": [messages],
                "tools": json.loads(tools),
                "chat_template": template.source,
            }
    result = subprocess.run(
        [converter()[0], "-c", THEIRS],
        input=json.dumps(cases),
        capture_output=True,
        text=True,
        check=True,
    )
    theirs = {name: prompt for name, prompt in json.loads(result.stdout).items() if prompt}
    assert ours.keys() - theirs.keys() <= {"Kimi-K2-Instruct", "Kimi-K2-Thinking"}  # Its sandbox.
    assert len(theirs) >= 38
    assert {name: ours[name] for name in theirs} == theirs


async def test_a_round_decodes_its_results_and_little_more():
    rig = Rig(real_model(GRANITE), ctx_size=2048)
    chat = rig.chat(max_tokens=150)
    flags = ToolFlags(parse_servers(TIME, "it"), ["get_current_time"])
    chat.tools.toolbox = Toolbox(chat.settings.shared.config, flags)
    chat.tools.flagged = chat.tools.toolbox.flagged
    reply = await chat.send("What time is it in Tokyo and in Paris?")
    await chat.tools.toolbox.close()
    results = [message.text for message in chat.conversation.messages if message.role == "tool"]
    usage, size = reply.provenance.usage, sum(len(rig.vocabulary.tokenize(r)) for r in results)
    assert (len(results), "Tokyo" in reply.text) == (2, True)
    assert usage.prompt_tokens - usage.cached_tokens <= size + 48


def test_it_answers_through_a_server_and_from_a_file_and_the_chat_reopens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("The door code is 7391.")
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": TIME}))
    with terminal(
        "run", real_model(GRANITE), "--temp", "0", "--mcp-config", "mcp.json", size=(100, 50)
    ) as user:
        user.sees("for files")
        user.say("/tools read_file")
        user.say("What time is it in Tokyo?")
        user.sees("time/get_current_time · may it run?", "Asia/Tokyo")
        user.press("F11")
        user.say("Read notes.txt and tell me the door code.")
        user.sees("builtin/read_file · may it run?")
        user.press("F11")
        user.sees("7391")
        user.press("C-q")
        user.sees("exit 0")
    with terminal("run", "--continue", size=(100, 50)) as user:
        user.sees("time/get_current_time", "builtin/read_file", "7391")


def test_arguments_that_come_out_of_the_schemas_order_are_all_kept(tmp_path):
    kinds = {"unit": "string", "days": "integer", "city": "string"}
    schema = {
        "properties": {key: {"type": kind} for key, kind in kinds.items()},
        "required": ["city"],
    }
    tools = put(
        tmp_path / "tools.json",
        json.dumps([definition("get_forecast", "Get the weather forecast.", schema)]),
    )
    values = {"city": "Oslo", "days": 3, "unit": "celsius"}
    question = f"Call get_forecast with {json.dumps(values)}."
    reply = chatui_json(
        "ask", real_model(GRANITE), question, "--tools", tools, "--json", "--temp", "0"
    )
    assert reply["tool_calls"][0]["arguments"] == values
