"""A phone number is the same one with and without its country code."""

import regex

#: No code is the start of another, so the first digits tell its length.
COUNTRY_CODE = r"(?>[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d)"

_FEWEST_DIGITS = 8
_NUMBER = regex.compile(rf"(?<code>\(?\+{COUNTRY_CODE})?(?<rest>[\d ().\-/]+)")


def national_number(phrase: str) -> tuple[str, bool] | None:
    """The digits that follow a country code, and whether the phrase has one. None if it is no phone number."""
    number = _NUMBER.fullmatch(phrase)
    if number is None:
        return None
    digits = regex.sub(r"\D", "", number["rest"]).removeprefix("0")  # the zero is dialed only at home
    return (digits, number["code"] is not None) if len(digits) >= _FEWEST_DIGITS else None
