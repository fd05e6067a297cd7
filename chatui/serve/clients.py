"""The settings with which a coding agent uses the server. A key is named, and never shown."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import tomlkit

from chatui.backends.endpoint import KEY_VARIABLE

_MOST_OUTPUT = 32_000


@dataclass(frozen=True)
class Target:
    address: str
    """Without `/v1`."""
    model: str
    window: int
    has_key: bool
    sees: bool
    thinks: bool

    @property
    def output(self) -> int:
        """Agents keep this much of the window free for a reply."""
        return min(self.window // 4, _MOST_OUTPUT)

    @property
    def inputs(self) -> list[str]:
        return ["text", "image"] if self.sees else ["text"]


def _claude(target: Target) -> str:
    names = ("MODEL", *(f"DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")))
    variables = {
        "ANTHROPIC_BASE_URL": target.address,
        "ANTHROPIC_API_KEY": "",
        **{f"ANTHROPIC_{name}": target.model for name in names},
        "CLAUDE_CODE_SUBAGENT_MODEL": target.model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": target.window,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": target.output,
        "CLAUDE_CODE_ATTRIBUTION_HEADER": 0,
        "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": 1,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
    }
    key = f'"${KEY_VARIABLE}"' if target.has_key else "none"
    return _command(
        f"ANTHROPIC_AUTH_TOKEN={key}",
        *(f"{name}={shlex.quote(str(value))}" for name, value in variables.items()),
        "claude --settings " + shlex.quote(json.dumps({"skipWebFetchPreflight": True})),
    )


def _codex(target: Target) -> str:
    provider = tomlkit.inline_table()
    provider.update(name="chatui", base_url=f"{target.address}/v1", wire_api="responses")
    if target.has_key:
        provider["env_key"] = KEY_VARIABLE
    settings = {
        "model": target.model,
        "model_provider": "chatui",
        "model_providers.chatui": provider,
        "model_context_window": target.window,
        "model_auto_compact_token_limit": target.window - target.output,
        "web_search": "disabled",
    }
    pairs = (f"{name}={tomlkit.item(value).as_string()}" for name, value in settings.items())
    return _command("codex", *(f"-c {shlex.quote(pair)}" for pair in pairs))


def _opencode(target: Target) -> str:
    key = f"{{env:{KEY_VARIABLE}}}" if target.has_key else "none"
    model = {
        "limit": {"context": target.window, "output": target.output},
        "modalities": {"input": target.inputs, "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{target.address}/v1", "apiKey": key},
        "models": {target.model: model},
    }
    config = {"model": f"chatui/{target.model}", "provider": {"chatui": provider}}
    return _command(
        f"OPENCODE_CONFIG_CONTENT={shlex.quote(json.dumps(config, indent=2))}", "opencode"
    )


def _pi(target: Target) -> str:
    model = {
        "id": target.model,
        "contextWindow": target.window,
        "maxTokens": target.output,
        "input": target.inputs,
        "reasoning": target.thinks,
    }
    provider = {
        "baseUrl": f"{target.address}/v1",
        "api": "openai-completions",
        "apiKey": f'!printf %s "${KEY_VARIABLE}"' if target.has_key else "none",
        "models": [model],
    }
    models = json.dumps({"providers": {"chatui": provider}}, indent=2)
    command = _command(f"pi --provider chatui --model {shlex.quote(target.model)}")
    return f"# Add this provider to ~/.pi/agent/models.json:\n{models}\n{command}"


def _command(*lines: str) -> str:
    return "# Run this in another terminal:\n" + " \\\n  ".join(lines) + "\n"


CLIENTS: dict[str, Callable[[Target], str]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
    "pi": _pi,
}
