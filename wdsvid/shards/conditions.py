"""Expressions over indexed facts, such as the condition ``frames >= 49 and has_audio``.

The text is parsed into a tree, which this module interprets. It is never run as Python.
"""

import ast
import json
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.shards.format.facts import (
    FACTS,
    Columns,
    for_each_text,
    has_field,
    objects_of,
    people_with,
)

_ORDERINGS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
}
_DEEPEST = 100
_NAMES = ", ".join(
    [
        *FACTS,
        "has(field)",
        "people",
        "people_with(part, ...)",
        "objects(category, ...)",
        "label, source, key, meta.NAME",
    ]
)


class _Term(NamedTuple):
    kind: str  # "number", "text", "label", "meta" or "list".
    value: Callable[[Columns], Any]


class _Expression:
    def __init__(
        self,
        text: str,
        role: str,
        example: str,
        read: Callable[[ast.expr], Callable[[Columns], Any]],
    ) -> None:
        self.text, self._role, self._example = text, role, example
        self._unseen: set[str] = set()  # The names of `meta` that no index has had so far.
        if not isinstance(text, str):
            self._refuse("it is not text")
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            self._check_limits(tree)
            self._evaluate = read(tree)
        except UsageError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._refuse("it is not an expression")

    def values(self, columns: Columns, count: int) -> NDArray[Any]:
        """Its value for each of the `count` samples that `columns` describes."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._evaluate(columns), count)

    def check_names(self) -> None:
        """After it has been evaluated on every index: a name that none of them has is misspelt."""
        if self._unseen:
            self._refuse(f"no sample has {min(self._unseen)!r} in its meta")

    def _check_limits(self, tree: ast.AST) -> None:
        level = [tree]
        for _ in range(_DEEPEST):
            values = (node.value for node in level if isinstance(node, ast.Constant))
            if any(isinstance(value, int) and value >= 2**63 for value in values):
                self._refuse("a number is over the limit of 2^63")
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            self._refuse(f"it is nested over the limit of {_DEEPEST} levels")

    def _refuse(self, cause: str) -> NoReturn:
        raise UsageError(
            f"cannot use {self._role} {self.text!r}: {cause}. Write one such as "
            f'"{self._example}", from these facts: {_NAMES}.'
        )

    def _truth(self, node: ast.expr) -> Callable[[Columns], Any]:
        if isinstance(node, ast.Name) and node.id == "label":  # Label 0 is a label too.
            return lambda columns: np.array([text != "null" for text in columns("label")], bool)
        if isinstance(node, ast.Compare | ast.BoolOp):
            test = self._term(node).value
            return lambda columns: np.asarray(test(columns), bool)
        number = self._number(node)
        if isinstance(node, ast.Attribute | ast.Subscript):  # A missing value of meta is false.
            return lambda columns: np.nan_to_num(number(columns)) != 0
        return lambda columns: np.asarray(number(columns)) != 0

    def _number(self, node: ast.expr) -> Callable[[Columns], Any]:
        term = self._term(node)
        if term.kind == "label":  # Labels that are not single numbers fail every comparison.
            return lambda c: np.array([v if type(v) is int else np.nan for v in term.value(c)])
        if term.kind == "meta":
            return lambda columns: np.fromiter(map(_as_number, term.value(columns)), np.float64)
        if term.kind != "number":
            self._refuse(f"{ast.unparse(node)} is not a number")
        return lambda columns: np.asarray(term.value(columns), np.float64)

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=str() | int() | float() as value):
                return _Term("text" if isinstance(value, str) else "number", lambda _: value)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                values = [self._literal(item) for item in items]
                return _Term("list", lambda _: values)
            case ast.Name(id=name):
                return self._fact(name)
            case (
                ast.Attribute(value=ast.Name(id="meta"), attr=name)
                | ast.Subscript(value=ast.Name(id="meta"), slice=ast.Constant(value=str() as name))
            ):
                self._unseen.add(name)
                return _Term("meta", lambda columns: self._meta(columns, name))
            case ast.Call(
                func=ast.Name(id="people_with"),
                args=arguments,
                keywords=[] | [ast.keyword(arg="masks")] as keywords,
            ):
                masks = any(self._literal(keyword.value) for keyword in keywords)
                parts = [str(self._literal(argument)) for argument in arguments]
                return _Term("number", lambda columns: people_with(columns, parts, masks))
            case ast.Call(func=ast.Name(id="objects"), args=arguments, keywords=[]):
                categories = [str(self._literal(argument)) for argument in arguments]
                return _Term("number", lambda columns: objects_of(columns, categories))
            case ast.Call(func=ast.Name(id="has"), args=[argument], keywords=[]):
                field = str(self._literal(argument))
                return _Term("number", lambda columns: has_field(columns, field))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                truth = self._truth(operand)
                return _Term("number", lambda columns: ~truth(columns))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as whole)):
                return _Term("number", lambda _: -whole)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                number = self._number(operand)
                return _Term("number", lambda columns: -number(columns))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                a, b, calculate = self._number(left), self._number(right), _ARITHMETIC[type(op)]
                return _Term("number", lambda columns: calculate(a(columns), b(columns)))
            case ast.BoolOp(op=op, values=operands):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return _joined(join, [self._truth(operand) for operand in operands])
            case ast.Compare(left=left, ops=ops, comparators=rights):
                steps = zip([left, *rights], ops, rights, strict=False)
                return _joined(np.logical_and, [self._comparison(*step) for step in steps])
        self._refuse(f"{ast.unparse(node)} is not allowed")

    def _literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() | int() | float() as value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
        self._refuse(f"{ast.unparse(node)} is not a plain number or quoted text")

    def _fact(self, name: str) -> _Term:
        if name in FACTS:
            return _Term("number", lambda columns: columns(name))
        if name == "people":
            return _Term("number", lambda columns: people_with(columns, ()))
        if name in ("key", "source"):
            return _Term("text", lambda columns: _objects(columns(name)))
        if name == "label":
            return _Term("label", lambda columns: for_each_text(json.loads, columns(name), object))
        self._refuse(f"there is no fact called {name}")

    def _meta(self, columns: Columns, name: str) -> NDArray[np.object_]:
        if (values := columns(f"meta.{name}")) is None:
            return _objects([None] * len(columns("frames")))
        self._unseen.discard(name)
        return _objects(values)

    def _comparison(
        self, left: ast.expr, op: ast.cmpop, right: ast.expr
    ) -> Callable[[Columns], Any]:
        if type(op) in _ORDERINGS:
            x, y, compare = self._number(left), self._number(right), _ORDERINGS[type(op)]
            return lambda columns: compare(x(columns), y(columns))
        a, b = self._term(left), self._term(right)
        kinds, wanted = {a.kind, b.kind}, isinstance(op, ast.Eq | ast.In)
        if isinstance(op, ast.Eq | ast.NotEq) and kinds == {"meta", "number"}:
            meta, number = (a, b) if a.kind == "meta" else (b, a)
            return lambda c: _equals_number(meta.value(c), number.value(c)) == wanted
        if isinstance(op, ast.Eq | ast.NotEq) and "meta" in kinds and "list" not in kinds:
            return lambda c: _equals_present(a.value(c), b.value(c)) == wanted
        if (
            isinstance(op, ast.Eq | ast.NotEq)
            and "list" not in kinds
            and kinds != {"number", "text"}
        ):
            return lambda columns: (a.value(columns) == b.value(columns)) == wanted
        if isinstance(op, ast.In | ast.NotIn) and a.kind != "list":
            if b.kind == "list":
                among = _is_written_among if a.kind == "meta" else _is_among
                return lambda c: among(a.value(c), frozenset(b.value(c))) == wanted
            if b.kind == "label" or (a.kind == "text" and b.kind in ("text", "meta")):
                contains = _has_label if b.kind == "label" else _has_text
                return lambda columns: contains(b.value(columns), a.value(columns)) == wanted
        self._refuse(f"{ast.unparse(left)} and {ast.unparse(right)} cannot be compared that way")


class Condition(_Expression):
    def __init__(self, text: str) -> None:
        super().__init__(text, "the condition", "frames >= 49 and has_audio", self._truth)

    def holds(self, columns: Columns, count: int) -> NDArray[np.bool_]:
        """Whether each of the `count` samples that `columns` describes meets the condition."""
        return self.values(columns, count)


class Quantity(_Expression):
    """The expression that `argument` was given. A missing value is NaN if `is_number`, or None."""

    def __init__(self, text: str, argument: str, is_number: bool) -> None:
        example, read = ("meta.score", self._number) if is_number else ("label", self._single)
        super().__init__(text, f"the {argument} expression", example, read)
        self._arguments = text, argument, is_number

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantity, self._arguments  # A loader holds it, and can be pickled.

    def _single(self, node: ast.expr) -> Callable[[Columns], Any]:
        if (term := self._term(node)).kind == "list":
            self._refuse("it is a list")
        return term.value


def _joined(join: np.ufunc, tests: list[Callable[[Columns], Any]]) -> _Term:
    return _Term("number", lambda columns: reduce(join, (test(columns) for test in tests)))


def _objects(values: list[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


def _as_number(value: Any) -> float:
    """A CSV's numbers and booleans are text. What is neither fails every comparison."""
    if isinstance(value, float):
        return value
    try:
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _as_exact(value: Any) -> int | float:
    """Identifiers have more digits than a float."""
    is_whole = re.fullmatch(r"\s*-?\d{1,30}\s*", str(value))
    return int(value) if is_whole else _as_number(value)


def _labels(label: Any) -> list[Any]:
    return label if isinstance(label, list) else [label]


_is_among = np.frompyfunc(lambda value, choices: not choices.isdisjoint(_labels(value)), 2, 1)
_has_label = np.frompyfunc(lambda label, value: value in _labels(label), 2, 1)
_has_text = np.frompyfunc(lambda text, part: isinstance(text, str) and part in text, 2, 1)
_is_written_among = np.frompyfunc(lambda one, its: one in its or _as_exact(one) in its, 2, 1)
_equals_number = np.frompyfunc(lambda value, number: _as_exact(value) == number, 2, 1)
_equals_present = np.frompyfunc(lambda one, other: one is not None and one == other, 2, 1)
