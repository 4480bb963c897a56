"""Dates and times as people type them, and as cameras record them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from fieldstation.core.errors import InputError

_EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})[./-]\d{2,4}(?!\d)")
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*(?:([-+]?)(\d{1,2})(?::?(\d\d)(?::00)?|([.,]\d+))?)?", re.IGNORECASE)


def parse_time(text: str, day_first: bool = False) -> datetime:
    """One date or time; zoneless unless the text gives an offset. Raises ValueError rather than guess."""
    text = _EXIF_DATE.sub(r"\1-\2-\3", text.strip())
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    # dateutil reads "UTC+3" as POSIX does, three hours *behind*; people mean ahead.
    text = re.sub(r"(?:UTC|GMT)\s*(?=[-+])", "", text)
    day_first = day_first and not re.match(r"\d{4}", text)
    try:
        # Two defaults show whether any part of the date was filled in.
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_stated_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (OverflowError, parser.ParserError):
        raise ValueError(f"'{text}' is not a date; write it like 2026-03-02 14:30") from None
    if first != second:
        raise ValueError(f"'{text}' lacks a day, month or year; write it like 2026-03-02 14:30")
    return first


def _stated_zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is None and name:
        raise ValueError(f"the zone '{name}' is ambiguous; give an offset such as +03:00")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))


def parse_times(texts: Mapping[str, str]) -> dict[str, datetime]:
    """All the dates of one file, keyed by where each stands ("file, line 3"), which errors quote.

    Whether 01/02/2024 is day or month first is settled by the file's other dates, or refused.
    """
    orders, ambiguous = set(), None
    for where, text in texts.items():
        if found := _YEAR_LAST.match(text.strip()):
            first, second = int(found[1]), int(found[3])
            if first > 12 or second > 12 or found[2] == ".":
                orders.add("month" if second > 12 else "day")
            elif first != second:
                ambiguous = ambiguous or where
    if ambiguous and len(orders) != 1:
        raise InputError(
            f"{ambiguous}: '{texts[ambiguous]}' could be day or month first. Write dates like 2026-03-02."
        )
    times = {}
    for where, text in texts.items():
        try:
            times[where] = parse_time(text, day_first="day" in orders)
        except ValueError as error:
            raise InputError(f"{where}: {error}.") from None
    return times


def parse_zone(text: str) -> tzinfo:
    """An offset (+03:00, UTC-5, 5.5) or a named zone (Africa/Nairobi). Raises ValueError."""
    text = text.strip().lstrip("'").replace("\N{MINUS SIGN}", "-")
    if text.upper() == "Z":
        return UTC
    if found := _OFFSET.fullmatch(text):
        sign, hours, minutes, fraction = found.groups("")
        offset_h = int(hours or 0) + int(minutes or 0) / 60 + float(fraction.replace(",", ".") or 0)
        if offset_h <= 14:
            return timezone(timedelta(hours=-offset_h if sign == "-" else offset_h))
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"'{text}' is not an offset like +03:00 or a zone like Africa/Nairobi") from None
