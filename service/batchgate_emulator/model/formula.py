"""A subset of the autoscale language.

formula    = statement {";" statement}
statement  = [name "="] expression
expression = chain ["?" expression ":" expression]
chain      = operands joined by || && == != < <= > >= + - * /, which bind as in C
operand    = number | name | function "(" arguments ")" | metric "." method "(" arguments ")"
           | "(" expression ")" | "-" operand | "!" operand
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import fmean
from typing import Any

from ..errors import BatchError, not_emulated
from ..specs.pool import VacateOption

SAMPLE_PERIOD = timedelta(seconds=30)
METRICS = (
    "$ActiveTasks",
    "$RunningTasks",
    "$PendingTasks",
    "$CurrentDedicatedNodes",
    "$CurrentLowPriorityNodes",
)

Value = float | tuple[float, ...] | timedelta | VacateOption

_MAX_BYTES = 8192
_MAX_STATEMENTS = 100
_MAX_DEPTH = 40
_LEAST_PERCENT = 70.0
_TOKEN = re.compile(r"//.*|\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|\$?\w+|[<>=!]=|&&|\|\||\S", re.ASCII)
_NUMBER = re.compile(r"\.?\d[\d.]*(?:[eE][-+]?\d+)?", re.ASCII)
_NAME = re.compile(r"\$?[A-Za-z_]\w*", re.ASCII)
_UNMODELLED = re.compile(
    r"\$(CPUPercent|WallClockSeconds|(Memory|Disk|DiskRead|DiskWrite|NetworkIn|NetworkOut)Bytes"
    r"|Disk(Read|Write)Ops|(Sample|Preempted|Usable)NodeCount|(Succeeded|Failed)Tasks"
    r'|(Target|Current)(Dedicated|LowPriority))|TimeInterval_(100ns|Year)|"'
)
_LEVELS: tuple[Mapping[str, Callable[[Any, Any], Any]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv},
)
_FUNCTIONS: Mapping[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "avg": fmean,
    "sum": sum,
    "len": len,
}
_CONSTANTS: Mapping[str, Value] = {
    **{option.value: option for option in VacateOption},
    **{
        f"TimeInterval_{unit}": timedelta(**{f"{unit.lower()}s": 1})
        for unit in ("Microsecond", "Millisecond", "Second", "Minute", "Hour", "Day", "Week")
    },
    "TimeInterval_Zero": timedelta(),
}


class EvaluationError(Exception):
    def __init__(self, message: str, code: str = "AutoScalingFormulaEvaluationError") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class Scope:
    """What a formula reads and writes. Samples are oldest first, and each metric has at least one."""

    variables: dict[str, Value]
    samples: Mapping[str, Sequence[float]]
    slots_per_node: int

    def read(self, name: str) -> Value:
        if name in self.samples:
            return self.samples[name][-1]
        if name == "$TaskSlotsPerNode":
            return float(self.slots_per_node)
        if (value := self.variables.get(name, _CONSTANTS.get(name))) is None:
            raise EvaluationError(f"{name} is not defined")
        return value


Expression = Callable[[Scope], Value]


class Formula:
    """Raises BatchError for bad syntax, and for a part of the language that is not modelled."""

    def __init__(self, source: str) -> None:
        if len(source.encode()) > _MAX_BYTES:
            raise BatchError("AutoScalingFormulaTooLong", f"A formula may have {_MAX_BYTES} bytes.")
        self.source = source
        self._statements = _Parser(source).statements()
        if len(self._statements) > _MAX_STATEMENTS:
            raise BatchError("AutoScalingFormulaTooLong", f"A formula may have {_MAX_STATEMENTS} statements.")

    def run(self, scope: Scope) -> None:
        for line, name, expression in self._statements:
            try:
                value = expression(scope)
            except (ArithmeticError, EvaluationError) as error:
                known = error if isinstance(error, EvaluationError) else EvaluationError(str(error))
                raise EvaluationError(f"Line {line}: {known}", known.code) from None
            if name:
                scope.variables[name] = value


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = [
            (line, token)
            for line, text in enumerate(source.splitlines(), 1)
            for token in _TOKEN.findall(text)
            if not token.startswith("//")
        ][::-1]
        self._line = 1
        self._depth = 0
        for _, token in self._tokens:
            if _UNMODELLED.fullmatch(token):
                raise not_emulated(f"{token} in an autoscale formula")

    def statements(self) -> list[tuple[int, str | None, Expression]]:
        found: list[tuple[int, str | None, Expression]] = []
        while self._tokens:
            if self._accept(";"):
                continue
            line, name = self._tokens[-1][0], None
            if self._peek(2) == "=":
                name = self._take()
                if not _NAME.fullmatch(name) or name in (*METRICS, *_CONSTANTS, "$TaskSlotsPerNode"):
                    raise self._fault(f"{name!r} cannot be assigned")
                self._take()
            found.append((line, name, self._expression()))
            if self._tokens:
                self._expect(";")
        if not found:
            raise self._fault("there is no statement")
        return found

    def _expression(self) -> Expression:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise not_emulated(f"autoscale formulas that nest more than {_MAX_DEPTH} deep")
        result = self._chain(0)
        if self._accept("?"):
            yes = self._expression()
            self._expect(":")
            result = _choice(result, yes, self._expression())
        self._depth -= 1
        return result

    def _chain(self, level: int) -> Expression:
        if level == len(_LEVELS):
            return self._signed()
        first, rest = self._chain(level + 1), []
        while self._peek() in _LEVELS[level]:
            rest.append((self._take(), self._chain(level + 1)))

        def evaluate(scope: Scope) -> Value:
            value = first(scope)
            for symbol, operand in rest:
                value = _apply(symbol, _LEVELS[level][symbol], value, operand(scope))
            return value

        return evaluate if rest else first

    def _signed(self) -> Expression:
        signs = []
        while self._peek() in ("-", "!"):
            signs.append(self._take())
        operand = self._operand()

        def evaluate(scope: Scope) -> Value:
            value = operand(scope)
            for sign in reversed(signs):
                value = _apply(sign, operator.mul, value, -1.0) if sign == "-" else float(not _number(value))
            return value

        return evaluate if signs else operand

    def _operand(self) -> Expression:
        token = self._take()
        if token == "(":
            inner = self._expression()
            self._expect(")")
            return inner
        if _NUMBER.fullmatch(token):
            return lambda _: float(token)
        if not _NAME.fullmatch(token):
            raise self._fault(f"expected a value, found {_describe(token)}")
        if self._accept("."):
            method = self._take()
            if token not in METRICS or method not in _METHODS:
                raise not_emulated(f"{token}.{method} in an autoscale formula")
            given = self._arguments()
            return lambda scope: _METHODS[method](scope.samples[token], [each(scope) for each in given])
        if self._peek() == "(":
            if token not in _FUNCTIONS:
                raise not_emulated(f"{token}() in an autoscale formula")
            given = self._arguments()
            return lambda scope: _call(token, [each(scope) for each in given])
        return lambda scope: scope.read(token)

    def _arguments(self) -> list[Expression]:
        self._expect("(")
        found = [self._expression()]
        while self._accept(","):
            found.append(self._expression())
        self._expect(")")
        return found

    def _peek(self, ahead: int = 1) -> str:
        return self._tokens[-ahead][1] if len(self._tokens) >= ahead else ""

    def _take(self) -> str:
        self._line, token = self._tokens.pop() if self._tokens else (self._line, "")
        return token

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._take())

    def _expect(self, token: str) -> None:
        if (found := self._take()) != token:
            raise self._fault(f"expected {token!r}, found {_describe(found)}")

    def _fault(self, reason: str) -> BatchError:
        detail = f"Line {self._line}: {reason}"
        return BatchError("AutoScalingFormulaSyntaxError", "The formula cannot be parsed.", Message=detail)


def _describe(token: str) -> str:
    return repr(token) if token else "the end"


def _choice(condition: Expression, yes: Expression, no: Expression) -> Expression:
    return lambda scope: yes(scope) if _number(condition(scope)) else no(scope)


def _number(value: Value) -> float:
    if not isinstance(value, float):
        raise EvaluationError(f"expected a number, found {show(value)}")
    return value


def _apply(symbol: str, function: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    if isinstance(left, tuple) or isinstance(right, tuple):
        raise EvaluationError(f"the emulator does not model {symbol} on a list of samples", "NotEmulated")
    misfit = EvaluationError(f"{symbol} cannot join {show(left)} and {show(right)}")
    if isinstance(left, VacateOption) or isinstance(right, VacateOption):
        raise misfit
    try:
        result = function(left, right)
    except (TypeError, ValueError):
        raise misfit from None
    return result if isinstance(result, timedelta) else float(result)


def _call(name: str, arguments: list[Value]) -> float:
    numbers = [n for value in arguments for n in (value if isinstance(value, tuple) else (_number(value),))]
    try:
        return float(_FUNCTIONS[name](numbers))
    except ValueError:
        raise EvaluationError(f"{name} is not defined for {show(tuple(numbers))}") from None


def _window(samples: Sequence[float], span: timedelta) -> tuple[tuple[float, ...], float]:
    """The samples of the latest span of time, and what percentage they are of those due."""
    due = max(math.ceil(span / SAMPLE_PERIOD), 1)
    found = tuple(samples)[-due:]
    return found, 100 * len(found) / due


def _get_sample(samples: Sequence[float], arguments: list[Value]) -> Value:
    match arguments:
        case [float(count)] if 1 <= count < math.inf:
            return tuple(samples)[-int(count) :]
        case [timedelta() as span]:
            return _get_sample(samples, [span, _LEAST_PERCENT])
        case [timedelta() as span, float(least)]:
            found, percent = _window(samples, span)
            if percent < least:
                message = f"GetSample needs {least:g}% of the samples and has {percent:.0f}%"
                raise EvaluationError(message, "InsufficientSampleData")
            return found
    message = "the emulator's GetSample takes a count, or an interval and an optional percentage"
    raise EvaluationError(message, "NotEmulated")


def _get_sample_percent(samples: Sequence[float], arguments: list[Value]) -> Value:
    match arguments:
        case [timedelta() as span]:
            return _window(samples, span)[1]
    raise EvaluationError("the emulator's GetSamplePercent takes one interval", "NotEmulated")


_METHODS = {"GetSample": _get_sample, "GetSamplePercent": _get_sample_percent}


def show(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(show, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)
