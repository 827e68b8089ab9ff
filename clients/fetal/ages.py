"""Gestational ages, as people write them."""

import re
import unicodedata

from sonostream.engine.errors import SonostreamError

WEEKS = (8, 44)
"""The least and the greatest age that is accepted."""

_WEEK = r"(?:weeks?|wks?|w)"
_DAY = r"(?:days?|d)"
_DECIMAL = re.compile(rf"(\d{{1,3}}(?:[.,]\d+)?) ?{_WEEK}?")
_WEEKS_AND_DAYS = re.compile(rf"(\d\d?) ?(?:{_WEEK} ?[+,]?|\+| (?=\d/7)) ?(\d\d?) ?(?:{_DAY}|/7)? ?{_WEEK}?")
_DAYS = re.compile(rf"(\d{{1,3}}) ?{_DAY}")


def parse_age(text: str) -> float:
    """The weeks in a text such as 22+3, 22w3d, 22 3/7, 22.4 or 157d."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if match := _DECIMAL.fullmatch(plain):
        weeks = float(match[1].replace(",", "."))
    elif match := _DAYS.fullmatch(plain):
        weeks = int(match[1]) / 7
    elif (match := _WEEKS_AND_DAYS.fullmatch(plain)) and int(match[2]) < 7:
        weeks = int(match[1]) + int(match[2]) / 7
    else:
        raise SonostreamError(f"{text!r:.40} is not an age. Write weeks and 0 to 6 days as 22+3, or weeks as 22.4.")
    if not WEEKS[0] <= weeks <= WEEKS[1]:
        raise SonostreamError(f"The age {text!r:.40} is not between {WEEKS[0]} and {WEEKS[1]} weeks.")
    return round(weeks, 4)


def age_text(weeks: float) -> str:
    """An age in weeks and days, to the nearest day, such as 22+3."""
    whole_weeks, days = divmod(round(weeks * 7), 7)
    return f"{whole_weeks}+{days}"
