"""Settings under the names that Ollama and llama-server have for them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from chatui.errors import UsageError
from chatui.settings.schema import checked, find_setting

OLLAMA_NAMES = {
    "temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p",
    "typical": "typical_p", "repeat_penalty": "repeat_penalty", "repeat_last_n": "repeat_last_n",
    "presence_penalty": "presence_penalty", "frequency_penalty": "frequency_penalty",
    "seed": "seed", "stop": "stop", "max_tokens": "num_predict", "ctx_size": "num_ctx",
}  # fmt: skip
"""By our name. llama-server has the same for its samplers."""


def from_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that chatui has a setting for, and whose value that setting takes."""
    values: dict[str, Any] = {}
    for name, theirs in OLLAMA_NAMES.items():
        if theirs in parameters:
            value = parameters[theirs]
            if isinstance(value, float):
                value = round(value, 6)  # These programs hold it in single precision.
            with suppress(UsageError):
                values |= checked({name: value}, find_setting(name).section)
    return values
