"""Runs a chat template, which is a stranger's program, with no access and within limits."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NoReturn

import psutil
from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

TIME_LIMIT_S = 5.0
SIZE_LIMIT = 64_000_000
MEMORY_LIMIT = 2**30


class LimitExceeded(TemplateError):
    pass


class SandboxedTemplate:
    """Renders as transformers does, so that a model sees the prompts that it was trained on."""

    def __init__(self, source: str) -> None:
        self._environment = _Environment()
        tree = _Metered().visit(self._environment.parse(source))
        tree.set_environment(self._environment)
        self._template = self._environment.from_string(tree)

    def render(self, variables: dict[str, object]) -> str:
        self._environment.deadline = time.monotonic() + TIME_LIMIT_S
        self._environment.given = set(map(id, variables.values()))
        parts = []
        size = 0
        with _memory_capped():
            for part in self._template.generate(variables):
                size += len(part)
                _check_size(size)
                parts.append(part)
        return "".join(parts)


@contextmanager
def _memory_capped() -> Iterator[None]:
    """The checks below can't foresee all that one call may build. Only Linux enforces this."""
    with ExitStack() as stack:
        if sys.platform == "linux":
            import resource

            before = soft, hard = resource.getrlimit(resource.RLIMIT_AS)
            cap = psutil.Process().memory_info().vms + MEMORY_LIMIT
            if soft == resource.RLIM_INFINITY or cap < soft:
                resource.setrlimit(resource.RLIMIT_AS, (cap, hard))
                stack.callback(resource.setrlimit, resource.RLIMIT_AS, before)
        try:
            yield
        except MemoryError:
            raise LimitExceeded("it asked for too much memory") from None


def _check_size(size: float) -> None:
    if size > SIZE_LIMIT:
        raise LimitExceeded(f"it wrote more than {SIZE_LIMIT:,} characters")


def _bounded(value: Any) -> Any:
    if isinstance(value, str | list | tuple):
        _check_size(len(value))
    elif isinstance(value, int) and value.bit_length() > 1024:
        raise LimitExceeded("it computed a huge number")
    return value


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Unlike Jinja's own filter, this doesn't escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and means nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            optimized=False,  # The optimiser would run parts of the template with no deadline.
            extensions=[loopcontrols, _GenerationTag],
        )
        self.deadline = float("inf")
        self.given: set[int] = set()
        self.globals["raise_exception"] = _refuse
        del self.globals["lipsum"]
        filters = self.filters | {"tojson": _to_json}
        self.filters = {name: self._metered(function) for name, function in filters.items()}
        self.filters.update(_timed=self._timed, _bounded=_bounded)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Kimi's templates keep a queue in a list of their own."""
        is_own_list = type(obj) is list and id(obj) not in self.given
        return (is_own_list and attr in ("append", "pop")) or super().is_safe_attribute(
            obj, attr, value
        )

    def _metered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def metered(*args: Any, **kwargs: Any) -> Any:
            self._check_call(*args, *kwargs.values())
            return _bounded(function(*args, **kwargs))

        return metered

    def _check_call(self, *arguments: object) -> None:
        """A large number is most likely a width to pad to."""
        self._check_time()
        if any(isinstance(each, int) and abs(each) > SIZE_LIMIT for each in arguments[1:]):
            _check_size(float("inf"))

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise LimitExceeded(f"it was still running after {TIME_LIMIT_S:g} seconds")

    def _timed(self, items: Iterable[object]) -> Iterator[object]:
        for item in items:
            self._check_time()
            yield item

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._check_call(function, *args, *kwargs.values())
        return _bounded(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        self._check_time()
        if operator == "**" and abs(right) > 1024:
            raise LimitExceeded("it computed a huge number")
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, str | list | tuple):
                _check_size(len(repeated) * times)
        return _bounded(super().call_binop(context, operator, left, right))


class _Metered(NodeTransformer):
    """Puts the checks into loops and `~`, for which the sandbox has no hook."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "_timed")
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _filtered(self.generic_visit(node), "_bounded")


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
