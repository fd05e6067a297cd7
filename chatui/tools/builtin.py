"""The tools that need no set-up. None of them writes, runs a command or uses the network."""

import ast
import asyncio
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any

from chatui.attachments.paths import is_hidden, is_ignored
from chatui.attachments.paths import list_files as project_files
from chatui.attachments.reading import read_document
from chatui.errors import ChatuiError
from chatui.protocol.tools import definition
from chatui.tools import Tool

BUILTIN = "builtin"
_MOST_LINES = 500
_LONGEST_LINE = 300
_FUNCTIONS = (
    "sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "floor",
    "ceil", "radians", "degrees", "gcd",
)  # fmt: skip


def list_files(pattern: str = "*") -> str:
    return _listing(_files(pattern), "No file matches.")


def search_files(text: str, pattern: str = "*") -> str:
    def matches() -> Iterator[str]:
        wanted = text.casefold()
        for name in _files(pattern):
            with suppress(ChatuiError):  # It is binary, too large or unreadable.
                for number, line in enumerate(
                    read_document(str(_inside(name)), name).text.split("\n"), 1
                ):
                    if wanted in line.casefold():
                        yield f"{name}:{number}: {line.strip()[:_LONGEST_LINE]}"

    return _listing(matches(), "Nothing was found.")


def read_file(path: str, start_line: int = 1) -> str:
    start = max(1, int(start_line))
    lines = read_document(str(_inside(path)), path).text.split("\n")
    return "\n".join(lines[start - 1 :]) or f"There is nothing from line {start} on."


def calculate(expression: str) -> str:
    import simpleeval

    def power(base: float, exponent: float) -> Any:
        return (
            base**exponent
            if abs(exponent) * math.log2(abs(base) + 1) < 14_000
            else math.pow(base, exponent)
        )

    functions = {name: getattr(math, name) for name in _FUNCTIONS}
    functions |= {each.__name__: each for each in (abs, min, max)}
    functions["round"] = lambda number, digits=0: round(float(number), digits)
    calculator = simpleeval.SimpleEval(names={"pi": math.pi, "e": math.e}, functions=functions)
    calculator.operators[ast.Pow] = power
    del calculator.nodes[ast.Attribute], calculator.operators[ast.LShift]
    try:
        value = calculator.eval(expression.replace("^", "**").replace("×", "*").replace("÷", "/"))
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    except Exception as error:  # An expression can raise anything that Python can.
        raise ChatuiError(f"That can't be calculated: {error}") from None


def current_time() -> str:
    return f"{datetime.now().astimezone():%A %Y-%m-%d %H:%M:%S %Z (UTC%z)}"


def _inside(name: str) -> Path:
    """With links followed, so that none leads out of the folder."""
    path = Path(os.path.realpath(name))
    if not path.is_relative_to(os.path.realpath(".")):
        raise ChatuiError(f"{name} is outside the working folder.")
    if not os.path.isfile(path):
        raise ChatuiError(
            f"{name} is a folder." if os.path.isdir(path) else f"There is no file {name}."
        )
    return path


def is_private(tool: Tool, arguments: dict[str, Any]) -> bool:
    """Whether it reads a hidden file or one that git ignores, as files with keys often are."""
    if tool != _TOOLS[read_file]:
        return False
    with suppress(ChatuiError, ValueError):  # The call then fails by itself.
        name = str(arguments.get("path"))
        return _leads_to_private_file(name) or is_ignored(str(_inside(name)))
    return False


def _leads_to_private_file(name: str) -> bool:
    target = os.path.relpath(_inside(name), os.path.realpath("."))
    is_link = target != os.path.normpath(name)
    return is_hidden(target) or (is_link and is_ignored(target))


def _files(pattern: str) -> Iterator[str]:
    """The pattern may be for the whole path, for the name, or for a folder."""
    pattern = pattern.removeprefix("./").removeprefix("**/").strip("/")
    pattern = "*" if pattern in ("", ".") else pattern
    for name in project_files():
        if any(fnmatch(name, each) for each in (pattern, f"*/{pattern}", f"{pattern}/*")):
            with suppress(ChatuiError):
                if not _leads_to_private_file(name):
                    yield name


def _listing(lines: Iterator[str], when_empty: str) -> str:
    shown = list(islice(lines, _MOST_LINES))
    if next(lines, None):
        shown.append("… and more")
    return "\n".join(shown) or when_empty


def _tool(function: Callable[..., str], description: str, required: str = "", **about: str) -> Tool:
    kinds = {str: "string", int: "integer"}
    properties = {
        name: {"type": kinds[function.__annotations__[name]], "description": text}
        for name, text in about.items()
    }
    schema = {"type": "object", "properties": properties, "required": required.split()}
    return Tool(BUILTIN, definition(function.__name__, description, schema))


_PATTERN = "Only files like this, such as *.py"
_TOOLS: dict[Callable[..., str], Tool] = {
    list_files: _tool(list_files, "List the files in the working folder.", pattern=_PATTERN),
    search_files: _tool(search_files, "Find the lines that contain a text, in all files.",
                        "text", text="The exact text", pattern=_PATTERN),
    read_file: _tool(read_file, "Read a text file or a document in the working folder.", "path",
                     path="Its relative path", start_line="The first line to read"),
    calculate: _tool(calculate, "Calculate a mathematical expression.", "expression",
                     expression="Such as sqrt(2) * (3 + 4)"),
    current_time: _tool(current_time, "Get the local date and time."),
}  # fmt: skip


class BuiltinTools:
    state = "built in"
    failure: ChatuiError | None = None

    def __init__(self) -> None:
        self.tools = list(_TOOLS.values())

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        function = next(function for function, tool in _TOOLS.items() if tool.name == name)
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return await asyncio.to_thread(function, **given)
        except (TypeError, AttributeError, ValueError, OSError) as error:
            raise ChatuiError(f"{name} can't take those arguments: {error}") from None
