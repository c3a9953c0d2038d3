"""Schemas of dates, times and durations.

The format checks the calendar and bounds the fraction of a second. Beside a pattern it lets a time
omit its seconds and its zone, so the pattern need only say what Python asks besides.
"""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

from lockstep_client._types.digits import not_past
from lockstep_client._types.numbers import Json, sign_pattern

_SECOND = datetime.timedelta(seconds=1)
_DAY = datetime.timedelta(days=1)
_NO_LEAP_SECOND = "(?!.*:60)"
# Pydantic keeps the part after the T in 32 bits of seconds.
_DURATION = r"P(?=.)(\d{1,5}[YMWD]){0,3}(T(?=.)(\d{1,5}H)?(\d{1,6}M)?(\d{1,9}(\.\d{1,6})?S)?)?"


def _bounds(core: Mapping[str, Any], kind: type) -> Iterator[tuple[Any, bool, bool]]:
    """Each bound, whether it is an upper one, and whether it is exclusive."""
    for name in ("ge", "gt", "le", "lt"):
        if isinstance(core.get(name), kind):
            yield core[name], name in ("le", "lt"), name in ("gt", "lt")


def date_schema(core: Mapping[str, Any]) -> Json:
    pattern = ""
    for day, is_upper, is_exclusive in _bounds(core, datetime.date):
        day += is_exclusive * (-_DAY if is_upper else _DAY)
        pattern += not_past(day.isoformat()[:10], is_upper=is_upper)
    return {"type": "string", "format": "date"} | ({"pattern": f"^{pattern}"} if pattern else {})


def _zone(offset: datetime.timedelta) -> str:
    if not offset:
        return r"(Z|\+00:00)"
    hours, minutes = divmod(abs(offset) // _SECOND // 60, 60)
    return f"[{'-' if offset.days < 0 else '+'}]{hours:02}:{minutes:02}"


def _bound_pattern(bound: Any, is_upper: bool, is_exclusive: bool, lead: str) -> str:
    """Pydantic compares two times as they are written, unless both have a zone."""
    has_date = isinstance(bound, datetime.datetime)
    moment = bound if has_date else datetime.datetime.combine(datetime.date(2000, 1, 1), bound)
    last = moment.replace(microsecond=0, tzinfo=None)
    if is_upper and is_exclusive and not moment.microsecond:
        last -= _SECOND
    elif not is_upper and (is_exclusive or moment.microsecond):
        last += _SECOND
    text = (last if has_date else last.time()).isoformat()
    pattern = not_past(text, is_upper=is_upper)
    # Within the bound's own second or minute, what is written after the digits decides.
    if is_upper:
        pattern += rf"(?!{text}\.)"
    elif last.second:
        pattern += f"(?!{text[:-3]}(?!:))"
    if (offset := moment.utcoffset()) is None:
        return pattern
    same_zone = rf"(?={lead}[\d:.]+({_zone(offset)})?$)"
    if not has_date:
        return pattern + same_zone
    # No pair of zones can move a time past a bound that is three dates away.
    far = last.date() + 3 * (-_DAY if is_upper else _DAY)
    return f"{pattern}({same_zone}|{not_past(far.isoformat(), is_upper=is_upper)})"


def time_schema(core: Mapping[str, Any]) -> Json:
    """For both a time and a datetime."""
    has_date = core["type"] == "datetime"
    lead = ".*T" if has_date else ""
    pattern = _NO_LEAP_SECOND
    for bound in _bounds(core, datetime.datetime if has_date else datetime.time):
        pattern += _bound_pattern(*bound, lead)
    match core.get("tz_constraint"):
        case "naive":
            pattern += rf"{lead}[\d:.]+$"
        case "aware":
            pattern += ".*(Z|[+-]..:..)$"
        case int(seconds):
            pattern += f".*{_zone(seconds * _SECOND)}$"
    name = "date-time" if has_date else "time"
    return {"type": "string", "format": name, "pattern": f"^{pattern}"}


def duration_schema(core: Mapping[str, Any]) -> Json:
    """The standard's `duration` has no sign or fraction, so this format is only a hint."""
    seconds = {
        name: bound.total_seconds()
        for name in ("ge", "gt", "le", "lt")
        if isinstance(bound := core.get(name), datetime.timedelta)
    }
    pattern = f"^{sign_pattern(seconds)}{_DURATION}$"
    return {"type": "string", "format": "iso-8601-duration", "pattern": pattern}
