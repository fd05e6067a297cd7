"""A script's own Python functions, as tools."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from typing import Any, get_type_hints

import msgspec

from chatui import limits
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.tools import definition
from chatui.tools import Tool

FUNCTIONS = "functions"

Function = Callable[..., Any]


class FunctionTools:
    """A function's docstring describes it, and its annotations are its arguments' schema."""

    state = "Python"
    failure: ChatuiError | None = None

    def __init__(self, functions: Iterable[Function]) -> None:
        self.tools: list[Tool] = []
        self._functions: dict[str, tuple[Function, type[msgspec.Struct]]] = {}
        for function in functions:
            name = getattr(function, "__name__", "")
            if not (callable(function) and name.isidentifier()):
                raise UsageError(f"tools takes functions that have a name, not {function!r}.")
            if name in self._functions:
                raise UsageError(f"tools has two functions called {name}.")
            try:
                arguments = _arguments_type(function)
                schema = _schema_of(arguments)
            except (TypeError, NameError, ValueError) as error:
                raise UsageError(f"{name} can't be a tool: {error}") from None
            self._functions[name] = (function, arguments)
            description = inspect.getdoc(function) or ""
            self.tools.append(Tool(FUNCTIONS, definition(name, description, schema)))
        if len(self.tools) > limits.TOOLS:
            raise UsageError(f"tools has {len(self.tools):,}, and the limit is {limits.TOOLS}.")

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        function, arguments_type = self._functions[name]
        try:
            checked = msgspec.structs.asdict(
                msgspec.convert(arguments, arguments_type, strict=False)
            )
        except msgspec.ValidationError as error:
            raise ChatuiError(f"{name} can't take those arguments: {error}") from None
        given = {key: checked[key] for key in arguments}
        try:
            result = await asyncio.to_thread(function, **given)
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, str):
                return result
            return msgspec.json.encode(result, enc_hook=str).decode()
        except Exception as error:  # The model is told, and can try another way.
            raise ChatuiError(f"{type(error).__name__}: {error}") from None


def _arguments_type(function: Function) -> type[msgspec.Struct]:
    hints = get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model gives arguments by name, and can't give {parameter}.")
        if name not in hints:
            raise TypeError(f"its argument {name} has no type annotation.")
        # A default only marks the argument as optional. The function applies its own.
        is_required = parameter.default is parameter.empty
        fields.append((name, hints[name]) if is_required else (name, hints[name], msgspec.UNSET))
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema_of(arguments: type[msgspec.Struct]) -> dict[str, Any]:
    definitions = msgspec.json.schema(arguments)["$defs"]
    own = definitions.pop("Arguments")
    schema = {"type": "object", "properties": own["properties"], "required": own["required"]}
    return schema | {"$defs": definitions} if definitions else schema
