"""Carries the time zones of datetimes and times through JSON, where pydantic writes only a UTC offset.

The zones' names are stored in front of the values, under a repeat of the object's first key:

    {"when":{"$zones":{"1806134400.0":["Europe/Berlin"]}},"when":"2027-03-27T09:00:00+01:00"}

JSON readers keep the last value of a repeated key, so nodes of release 0.1.0 see only the values. They would take a
new key for an unknown argument. Zones are listed by instant rather than by position, because the order of a set
differs between processes, and a deploy may reorder a model's fields.
"""

import dataclasses
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from datetime import datetime, time, tzinfo
from operator import is_
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from fastapi_cron.errors import ArgumentError

Moment = datetime | time

_KEY = r'"(?:[^"\\]|\\.)*":'
_ZONES = re.compile(rf'\{{({_KEY})\{{"\$zones":(\{{[^{{}}]*\}})\}},(?=\1)')
_SCALARS = frozenset([str, int, float, bool, type(None)])
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def may_hold_zones(schema: object) -> bool:
    """Whether a pydantic core schema allows a datetime or a time. Values of other schemas need not be searched."""
    if isinstance(schema, dict):
        # The "function-..." schemas are custom validators, which may return anything.
        kind = schema.get("type")
        if isinstance(kind, str) and (kind in ("datetime", "time") or kind.startswith("function")):
            return True
        schema = list(schema.values())
    return isinstance(schema, list | tuple) and any(map(may_hold_zones, schema))


def add_zones(data: bytes, values: Mapping[str, Any]) -> bytes:
    """Return `data`, which is the JSON of `values`, with the names of the zones that `values` holds."""
    moments = _find_moments(values.values(), [])
    if not any(_zone_name(moment.tzinfo) for moment in moments):
        return data
    zones = defaultdict[str, list[str | None]](list)
    for moment in moments:
        zones[_instant(moment)].append(_zone_name(moment.tzinfo))
    named = {instant: names for instant, names in zones.items() if any(names)}
    first_key = next(iter(values))
    return to_json({first_key: {"$zones": named}})[:-1] + b"," + data[1:]


def read_with_zones(text: str, read: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """Decode the values in `text` with `read`, and give them the zones that `add_zones` stored."""
    if not (found := _ZONES.match(text)):
        return read(text)
    zones = {instant: iter(names) for instant, names in from_json(found[2]).items()}

    def restore(moment: Moment) -> Moment:
        name = next(zones.get(_instant(moment), iter(())), None)
        return _in_zone(moment, name) if name else moment

    values: dict[str, Any] = _map_moments(read("{" + text[found.end() :]), restore)
    return values


def _zone_name(zone: tzinfo | None) -> str | None:
    """The IANA name of a zone from `zoneinfo`, pytz or dateutil, if it has one."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    # dateutil 2 records only the path of the file that it read.
    name = getattr(zone, "zone", None) or getattr(zone, "_filename", None)
    if not isinstance(name, str):
        return None
    try:
        return ZoneInfo(name.rpartition("zoneinfo/")[2]).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _instant(moment: Moment) -> str:
    return str(moment.timestamp()) if isinstance(moment, datetime) and moment.tzinfo else moment.isoformat()


def _in_zone(moment: Moment, name: str) -> Moment:
    try:
        zone = ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise ArgumentError(f"this node does not know the time zone {name!r}. Upgrade its tzdata package.") from None
    # astimezone() alone would move a wall time that the clocks skip.
    for fold in (0, 1):
        if (placed := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == moment.utcoffset():
            return placed
    return moment.astimezone(zone) if isinstance(moment, datetime) else moment


def _find_moments(values: Iterable[Any], found: list[Moment]) -> list[Moment]:
    """Add every datetime and time in `values` to `found`, in the order in which `_map_moments` meets them."""
    for value in values:
        if type(value) in _SCALARS:
            continue
        if isinstance(value, Moment):
            found.append(value)
        elif isinstance(value, dict):
            _find_moments((*value, *value.values()), found)
        elif isinstance(value, _COLLECTIONS):
            _find_moments(value, found)
        else:
            _find_moments([getattr(value, name) for name in attributes_of(value)], found)
    return found


def _map_moments(value: Any, change: Callable[[Moment], Moment]) -> Any:
    """Apply `change` to every datetime and time in `value`. A container is copied only if something in it changes."""
    if isinstance(value, Moment):
        return change(value)
    if isinstance(value, _COLLECTIONS):
        items = [_map_moments(item, change) for item in value]
        if all(map(is_, items, value)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if isinstance(value, dict):
        keys = [_map_moments(key, change) for key in value]
        items = [_map_moments(item, change) for item in value.values()]
        if not (all(map(is_, keys, value)) and all(map(is_, items, value.values()))):
            value = copy(value)  # A defaultdict keeps its factory this way.
            value.clear()
            value.update(dict(zip(keys, items, strict=True)))
        return value
    changed = value
    for name in attributes_of(value):
        before = getattr(value, name)
        if (after := _map_moments(before, change)) is not before:
            changed = copy(changed)
            object.__setattr__(changed, name, after)  # The model or dataclass may be frozen.
    return changed


def attributes_of(value: object) -> list[str]:
    """The attributes that hold the data of a model or a dataclass. Other values have none."""
    if isinstance(value, BaseModel):
        return ["__dict__", "__pydantic_extra__", "__pydantic_private__"]
    return [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
