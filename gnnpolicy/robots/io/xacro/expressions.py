"""Evaluate a xacro's expressions so that they compute with data, and reach nothing else.

An expression sees only the names that xacro gives it. From those, the rest of Python could be
reached only through attributes, so each `a.b` is rewritten as a call that looks `b` up in data.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from string import Formatter

import xacro  # type: ignore[import-untyped]

from gnnpolicy.errors import Error
from gnnpolicy.robots.io import limits

_DATA = (bool, int, float, complex, str, list, tuple, range, dict, set, frozenset, type(None))
_MAX_INTEGER_BITS = 100_000


def evaluate(expression: str, symbols: Mapping[str, object]) -> object:
    """Return the value of an expression, whose names are looked up in `symbols`."""
    tree = _Guarding().visit(ast.parse(expression.strip(), "<expression>", "eval"))
    code = compile(ast.fix_missing_locations(tree), "<expression>", "eval")
    return eval(code, _Scope(symbols))


def type_of(value: object) -> type:
    """Stand in for `type`, which could also make classes."""
    if not isinstance(value, _DATA):
        raise _refusal("the type of what is not data")
    return type(value)


class _Scope(dict[str, object]):
    """An expression's globals. A symbol is fetched on use, since xacro computes it only then."""

    def __init__(self, symbols: Mapping[str, object]) -> None:
        super().__init__({f"<{guard.__name__}>": guard for guard in _GUARDS}, __builtins__={})
        self._symbols = symbols

    def __missing__(self, name: str) -> object:
        return self._symbols[name]


class _Guarding(ast.NodeTransformer):
    """Replaces attributes, products and powers by calls of their guards."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id.startswith("__"):
            raise _refusal(f"the name '{node.id}'")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            raise _refusal(f"an assignment to '.{node.attr}'")
        return _call(_attribute, self.visit(node.value), ast.Constant(node.attr))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mult):
            return _call(_product, node.left, node.right)
        if isinstance(node.op, ast.Pow):
            return _call(_power, node.left, node.right)
        return node


def _call(guard: Callable[..., object], *arguments: ast.expr) -> ast.Call:
    """Return a call of a guard, under a name that no expression can spell."""
    return ast.Call(ast.Name(f"<{guard.__name__}>", ast.Load()), list(arguments), [])


def _attribute(owner: object, name: str) -> object:
    """Return a member of a namespace, a public method of plain data, or a YAML key's value."""
    if isinstance(owner, xacro.NameSpace) and (name in owner or not hasattr(dict, name)):
        if name not in owner:
            raise NameError(f"name '{name}' is not defined")
        return owner[name]
    if isinstance(owner, xacro.YamlDictWrapper) and not hasattr(dict, name):
        return owner[name]
    kind = next((kind for kind in _DATA if owner is kind or isinstance(owner, kind)), None)
    if kind is None or name.startswith("_") or name == "format_map":
        raise _refusal(f"'.{name}'")
    if name not in dir(kind):
        raise AttributeError(f"a {kind.__name__} has no attribute '{name}'")
    if name == "format":
        format_text = _PlainFormatter().format
        return format_text if owner is str else partial(format_text, str(owner))
    return getattr(owner, name)


class _PlainFormatter(Formatter):
    """`str.format` without the attributes that its fields can name."""

    def get_field(
        self, field_name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        if "." in field_name:
            raise _refusal(f"the field '{field_name}'")
        return super().get_field(field_name, args, kwargs)


def _product(left: float, right: float) -> object:
    """Return `left * right`, unless that repeats a text or a list past the limit of size."""
    for items, count in ((left, right), (right, left)):
        if isinstance(items, Sequence) and isinstance(count, int):
            limits.check(len(items) * count, limits.MAX_FILE_BYTES, "letters or items in a value")
    return left * right


def _power(base: float, exponent: float) -> object:
    """Return `base ** exponent`, unless that is an integer too long to compute."""
    whole = isinstance(base, int) and isinstance(exponent, int)
    if whole and (int(base).bit_length() - 1) * max(exponent, 0) > _MAX_INTEGER_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


def _refusal(what: str) -> Error:
    return Error(
        f"An expression uses {what}. Expressions may only compute with numbers, text, lists and "
        "dictionaries. Write the value itself there."
    )


_GUARDS = (_attribute, _product, _power)
