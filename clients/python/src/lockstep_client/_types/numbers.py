"""Schemas of floats, decimals and fractions.

The server compares numbers as exact decimals, and Pydantic reads them through a double. Rounding
keeps their order, so an inclusive bound that is itself a double holds for both. An exclusive one
does not: 0.99999999999999999999 is less than 1 until it has been read.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from lockstep_client._types.digits import MAX_DIGIT_COUNT, digit_run

Json = dict[str, Any]

_MAX_FINITE = 10**308
_EXACT_DIGIT_COUNT = 15  # A decimal of this many digits survives its way through a double.
_DIGITS = digit_run(1, MAX_DIGIT_COUNT)
_UNSIGNED = rf"{_DIGITS}(\.{_DIGITS})?"

FRACTION_PATTERN = rf"^-?{_DIGITS}(\.{_DIGITS}|/[1-9]{digit_run(0, MAX_DIGIT_COUNT - 1)})?$"
COMPLEX_PATTERN = rf"^-?{_UNSIGNED}(j|[+-]{_UNSIGNED}j)?$"


def _limits(core: Mapping[str, Any]) -> dict[str, Fraction]:
    """The finite bounds and the step, as their author wrote them."""
    given = {name: core.get(name) for name in ("ge", "gt", "le", "lt", "multiple_of")}
    return {
        name: Fraction(str(value))
        for name, value in given.items()
        if value is not None and abs(value) != math.inf
    }


def _json_number(value: Fraction) -> int | float:
    is_short = value.denominator == 1 and abs(value) < 10**_EXACT_DIGIT_COUNT
    return int(value) if is_short else float(value)


def _double_up_to(limit: Fraction, *, is_exclusive: bool) -> Fraction:
    double = float(limit)
    while (value := Fraction(repr(double))) > limit or (is_exclusive and value == limit):
        double = math.nextafter(double, -math.inf)
    return value


def _bounded_number(
    limits: Mapping[str, Fraction], step: Fraction | None, max_size: Fraction | None
) -> Json:
    schema: Json = {"type": "number"}
    for sign, inclusive, exclusive, keyword in [
        (-1, "ge", "gt", "minimum"),
        (1, "le", "lt", "maximum"),
    ]:
        # A lower bound is an upper bound of the negated number.
        ends = [(sign * limits[n], n == inclusive) for n in (inclusive, exclusive) if n in limits]
        if max_size is not None:
            ends.append((max_size, True))
        if not ends:
            continue
        end, is_inclusive = min(ends)
        if step is not None:
            count = math.floor(end / step) if is_inclusive else math.ceil(end / step) - 1
            end, is_inclusive = count * step, True
        if end == 0 and not is_inclusive:  # The server writes no number that rounds to 0.
            schema[f"exclusive{keyword.title()}"] = 0
        else:
            schema[keyword] = _json_number(sign * _double_up_to(end, is_exclusive=not is_inclusive))
    if step is not None:
        schema["multipleOf"] = _json_number(step)
    return schema


def float_schema(core: Mapping[str, Any], *, is_finite: bool) -> Json:
    limits = _limits(core)
    max_size = Fraction(_MAX_FINITE) if is_finite else None
    return _bounded_number(limits, limits.get("multiple_of"), max_size)


def fraction_schema(core: Mapping[str, Any]) -> Json:
    if _limits(core):
        return float_schema(core, is_finite=True)
    return {"type": "string", "format": "fraction"}


def sign_pattern(core: Mapping[str, Any]) -> str:
    """The beginning of a pattern for a quantity, with as much as its bounds say of its sign."""
    ge, gt, le, lt = (core.get(name) for name in ("ge", "gt", "le", "lt"))
    not_zero = "(?=.*[1-9])"
    if (gt is not None and gt >= 0) or (ge is not None and ge > 0):
        return not_zero
    if (lt is not None and lt <= 0) or (le is not None and le < 0):
        return f"-{not_zero}"
    if le == 0:
        return "(-|(?!.*[1-9]))"
    return "" if ge == 0 else "-?"


def decimal_as_string(core: Mapping[str, Any]) -> Json:
    """It states the counts of digits and the sign, but no other bound."""
    total, places = core.get("max_digits"), core.get("decimal_places")
    if total is not None and places is None:
        digits = rf"(?=0?(\.?\d){{1,{total}}}$)\d+(\.\d+)?"
    elif total is not None and places is not None and places >= total:
        digits = rf"0\.{digit_run(1, total)}"  # Pydantic counts a lone 0 as a whole digit.
    else:
        places = MAX_DIGIT_COUNT if places is None else places
        digits = digit_run(1, MAX_DIGIT_COUNT if total is None else total - places)
        digits += rf"(\.{digit_run(1, places)})?" if places else ""
    return {"type": "string", "pattern": f"^{sign_pattern(core)}{digits}$"}


def _decimal_as_number(limits: Mapping[str, Fraction], whole: int, places: int | None) -> Json:
    step = None if places is None else Fraction(1, 10**places)
    if factor := limits.get("multiple_of"):
        step = step or factor
        numerator = math.lcm(step.numerator, factor.numerator)
        step = Fraction(numerator, math.gcd(step.denominator, factor.denominator))
        # A multiple that has been rounded is no longer one.
        places = next(n for n in range(step.denominator + 1) if 10**n % step.denominator == 0)
        whole = min(whole, _EXACT_DIGIT_COUNT - places)
    size = Fraction(10) ** whole
    return _bounded_number(limits, step, size - Fraction(1, 10 ** (places or 0)))


def decimal_schema(core: Mapping[str, Any]) -> Json:
    """A string keeps every digit, so a number is used only for bounds that a string cannot have."""
    limits = _limits(core)
    if not any(limits.values()):
        return decimal_as_string(core)
    total, places = core.get("max_digits"), core.get("decimal_places")
    if total is None:
        return _decimal_as_number(limits, MAX_DIGIT_COUNT, places)
    if places is not None and places < total:
        return _decimal_as_number(limits, total - places, places)
    if places is not None:
        number = _decimal_as_number(limits, 0, total)
        if not number["minimum"] <= 0 <= number["maximum"]:
            return number
        return {"anyOf": [number | {"not": {"const": 0}}, {"const": "0.0"}]}
    # The larger the number, the fewer digits are left for its fraction.
    branches: list[Json] = []
    for whole in range(total + 1):
        branch = _decimal_as_number(limits, whole, total - whole)
        low, high = branch["minimum"], branch["maximum"]
        if low <= high and not any(b["minimum"] <= low and high <= b["maximum"] for b in branches):
            branches.append(branch)
    return branches[0] if len(branches) == 1 else {"anyOf": branches or [False]}
