"""Finds credentials and card numbers in text, and masks them.

A credential is known by its shape or by its label, never by its entropy, so hashes, order numbers and tracking codes
stay. Repetitions in the patterns are bounded or possessive, which keeps the time linear in the text.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, Protocol

MASK = "[masked]"

# What each provider's tokens start with. A run of at least 16 more characters must follow.
_TOKEN_PREFIXES = r"""
    [sr]k_(?:live|test)_ | whsec_ | sk- | gh[pousr]_ | github_pat_ | gl(?:pat|rt|dt)- | xox[abeprs]- | xapp-
  | AIza | ya29\. | GOCSPX- | hf_ | npm_ | pypi- | SG\. | shp(?:at|ca|pa|ss)_ | do[opr]_v1_ | gsk_ | xai- | pplx-
  | lsv2_ | r8_ | sq0(?:atp|csp)- | hv[sb]\. | ATATT | lin_api_ | ntn_ | tvly- | dckr_pat_ | sbp_ | sntry[su]_
  | PMAK- | glsa_ | AGE-SECRET-KEY-
"""
_TOKEN = re.compile(
    rf"""(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?P<secret>
        (?:{_TOKEN_PREFIXES})(?=[\w-]{{0,64}}?[A-Z0-9])[\w-]{{16,}}+(?:\.[\w-]{{16,}}+)?
      | (?:AKIA|ASIA)[A-Z0-9]{{16}}\b
      | eyJ[\w-]{{8,4000}}+\.eyJ[\w-]{{8,}}+\.[\w-]*+
      | \d{{8,10}}:AA[\w-]{{33}}
      | (?:SK|key-|dapi)[0-9a-f]{{32}}\b
    )""",
    re.VERBOSE | re.ASCII,
)
# A PEM private key. One that was cut short has no end line, and ends with its last line of base64.
_PRIVATE_KEY = re.compile(
    r"""(?P<secret>-----BEGIN[ A-Z]{0,20}PRIVATE[ ]KEY[ A-Z]{0,10}-----(?:
        (?:[^-]|-(?!----)){16,20000}+-----END[ A-Z]{0,40}-----
      | (?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,}+)++
    ))""",
    re.VERBOSE,
)
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")
_IN_URL = re.compile(r"://[^\s:/@\"']{0,200}+:(?P<secret>[^\s/\"'<>]{1,200})@[\w\[]")
_IN_LINK = re.compile(
    r"(?:hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|[?&](?:key|sig)=)(?P<secret>[\w/%-]{20,}+)"
)
_IN_HEADER = re.compile(
    r"""(?ix)(?:authorization\\?["']?\s{0,3}[:=,]\s{0,3}\\?["']?(?:bearer|basic|token)|bearer(?=[ ][\w.~+/-]{0,64}\d))
    [ ](?P<secret>[a-z0-9._~+/=-]{8,}+)"""
)
_IN_COMMAND = re.compile(
    r"""(?x)(?:curl\b[^\n]{0,300}?[ ](?:-u|--user)[ ]["']?[^\s:]{1,100}+: | mysql\w*\b[^\n]{0,200}?[ ]-p["']?
    | docker[ ]login\b[^\n]{0,200}?[ ]-p[ ]["']? | redis-cli\b[^\n]{0,200}?[ ]-a[ ]["']?
    | sshpass[ ]-p[ ]?["']? | --(?:password|token|api-key)[ ]["']?) (?P<secret>[^\s"'\\-][^\s"'\\]{3,200}+)"""
)
_PASSWORD_NAMES = (
    "password|passwd|passphrase|pwd|_pass|passwort|kennwort|wachtwoord|contraseña|senha|mot de passe|пароль"
    "|密码|パスワード|비밀번호"
)
_KEY_NAMES = "secret|token|credentials?|(?:api|access|secret|private|account|auth|signing|encryption|master)[_ -]?key"
_ASSIGNMENT = re.compile(
    rf"(?i)(?<!page_)(?<!page)(?:(?P<password>{_PASSWORD_NAMES})|{_KEY_NAMES})"
    r"""(?x:
        (?:\\?["'],?\s{1,20}\\?["']value|\s{1,20}value)?  # a pair of fields, as in Kubernetes
        (?:\\?["']\]?|\*\*)? (?P<sign>[ \t]{0,20}(?::=|=>|[:=：>])(?:\*\*)?[ \t]{0,3}|[ ]is:?[ ])
        (?:\\?(?P<quote>["'`])(?P<quoted>[^\n]{1,500}?)\\?(?P=quote) | (?P<bare>[^\s"'`\\,;<，。]{1,500}+))
    )"""
)
# A label in a longer name, a sentence or SQL is less sure, so its value must mix letters and digits.
_AFTER_LOOSE_LABEL = re.compile(
    rf"(?i)(?:(?:{_PASSWORD_NAMES}|{_KEY_NAMES})"
    r"(?:\d|(?:_(?!(?:id|name|type|hash|file|path|ur[il]|arn|at|expir[a-z]+|algorithm)\b)[a-z\d]{1,20}+){1,3}+)"
    r"""\\?["']?[ ]?[:=][ ]?"""
    rf"|(?:{_PASSWORD_NAMES}|identified by)"
    r"(?:(?: [\w'-]{1,20}+){0,4}? (?:is|was|ist|es|est|é):? |'s | to |[是为は]| (?='))|\bpass ?[:=] ?)"
    r"""\\?["'`]?(?P<secret>(?a:[\w!#$%&*+./:=?@^~(\[-]){8,200})(?<![.?])"""
)
# Placeholders and code where a value would be. Code and documentation name credentials more often than they hold one.
_NOT_A_VALUE = re.compile(
    r"""(?ix) (?!\$\w*(?-i:[a-z])\d+[a-z])[$%{<\[(=/~].*  # "$DB_PASS" is a variable, and "$ecr3t" is not
    | \d{1,3}-[a-z]+ | [a-z_]\w*(?:\.[a-z_]\w*)*[(\[].* | [a-z_]+(?:\.[a-z_]+)+\W* | [*x.•…_-]+
    | (?:none|null|nil|true|false|str|string|bytes|required|optional|undefined|await|new)\W*
    | [a-z_ -]*(?:password|passwd|pwd|secret|token|key)[a-z_ -]*\W*"""
)
_EMAIL_END = re.compile(r"@[\w.-]+\.[a-z]{2,}\Z")
_LINE_END = re.compile(r"[ \t]*(?:\r?\n|\\n|\Z)")
_DIGITS = re.compile(
    r"(?<![\w./-])(?:\d{13,19}|(?<!\d )\d{4}([ \xa0-])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![\w-]|\.\d)", re.ASCII
)
# Visa, Mastercard, American Express, Discover and UnionPay, JCB, and Diners Club, each with its lengths.
_ISSUED = re.compile(r"4\d{15}|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|6[0245]\d{14}|62\d{17}|35\d{14}|3[068]\d{12}")
_OTHER_NUMBER = re.compile(
    r"(?i)(?:order|track|parcel|shipment|invoice|ticket|serial|imei|ref|booking|transaction|(?:\b|_)id\b|#)"
    r"(?:(?!card).){0,24}\Z"
)
# Prefilters. Most text has nothing that the patterns above need, and these rule it out ten times faster.
_ANY_LABEL = re.compile(rf"{_PASSWORD_NAMES}|pass|secret|token|credential|key|identified by")
_ANY_SIGN = re.compile(rf"{_ANY_LABEL.pattern}|bearer|basic|curl|mysql|docker|redis|://|[0-9]{{4}}|[a-z0-9_-]{{16}}")
_SHORTEST_REPEATED = 6


class Masker(Protocol):
    """A function that masks a JSON value: `masked_value`, or `unmasked` under `Settings(mask_secrets=False)`."""

    def __call__(self, value: Any, known: Collection[str] = ()) -> Any: ...


def unmasked(value: Any, known: Collection[str] = ()) -> Any:
    return value


def masked(text: str, known: Collection[str] = ()) -> str:
    """`text` with a mark in place of each credential. `known` credentials go too, where they stand with no label."""
    for secret in known:
        if len(secret) >= _SHORTEST_REPEATED and not secret.isalpha():
            text = text.replace(secret, MASK)
    parts, done = [], 0
    for start, end, mark in sorted(_found(text)):
        if start >= done:
            parts += [text[done:start], mark]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def masked_value(value: Any, known: Collection[str] = (), name: str = "") -> Any:
    """`masked` for each text in a JSON value, where a field's `name` labels its text."""
    if isinstance(value, dict):
        return {key: masked_value(item, known, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked_value(item, known, name) for item in value]
    if not isinstance(value, str):
        return value
    return MASK if _is_labelled(value, name) else masked(value, known)


def _is_labelled(value: str, name: str) -> bool:
    """Whether a field's name shows that its value is a credential."""
    if not _ANY_LABEL.search(name.lower()):
        return False
    exact = _ASSIGNMENT.search(f'{name}="_"')
    if exact and exact.start("sign") == len(name):
        return _is_credential(value, bool(exact["password"]))
    loose = _AFTER_LOOSE_LABEL.search(f"{name}={value[:200]}")
    return loose is not None and loose["secret"] == value and _is_mixed(value)


def credentials(text: str) -> set[str]:
    """The credentials in `text`. A private key is given line by line, since other text may quote a part of it."""
    found = (text[start:end] for start, end, _ in _found(text))
    return {part for each in found for part in (_KEY_LINE.findall(each) if each.startswith("-----") else [each])}


def _found(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the mark of each credential. They may overlap."""
    lowered = text.lower()
    if not _ANY_SIGN.search(lowered):
        return
    for pattern in (_TOKEN, _PRIVATE_KEY, _IN_LINK):
        for match in pattern.finditer(text):
            yield *match.span("secret"), MASK
    for pattern in (_IN_URL, _IN_HEADER, _IN_COMMAND):
        for match in pattern.finditer(text):
            if not _NOT_A_VALUE.fullmatch(match["secret"]):
                yield *match.span("secret"), MASK
    for match in _DIGITS.finditer(text):
        if _is_card(match):
            yield *match.span(), f"[masked card ending in {match[0][-4:]}]"
    if not _ANY_LABEL.search(lowered):
        return
    for match in _ASSIGNMENT.finditer(text):
        if span := _assigned(match):
            yield *span, MASK
    for match in _AFTER_LOOSE_LABEL.finditer(text):
        if _is_mixed(match["secret"]):
            yield *match.span("secret"), MASK


def _assigned(match: re.Match[str]) -> tuple[int, int] | None:
    """Where the assigned value stands, if it is a credential."""
    is_password, sign = bool(match["password"]), match["sign"].strip()
    if match["quoted"]:
        return match.span("quoted") if _is_credential(match["quoted"], is_password) else None
    value = match["bare"].rstrip(".)]}")
    # A word after "password:" or "password is" usually goes on a sentence.
    ends_line = sign == ":" and _LINE_END.match(match.string, match.end())
    is_prose = value.rstrip("!?:").replace("-", "").isalpha() and sign != "=" and not ends_line
    if is_prose or not _is_credential(value, is_password):
        return None
    return match.start("bare"), match.start("bare") + len(value)


def _is_credential(value: str, is_password: bool) -> bool:
    if _NOT_A_VALUE.fullmatch(value):
        return False
    if is_password:
        return len(value) >= 4
    is_word = value.islower() and value.replace("_", "").replace("-", "").isalpha()
    return len(value) >= 8 and " " not in value and not value.isdigit() and not (is_word and len(value) < 20)


def _is_mixed(value: str) -> bool:
    """Whether a value looks like a secret: it has a digit and four or more letters, and is no address or code."""
    is_address = "://" in value or _EMAIL_END.search(value)
    has_both = any(map(str.isdigit, value)) and sum(map(str.isalpha, value)) >= 4
    return has_both and not is_address and not _NOT_A_VALUE.fullmatch(value)


def _is_card(match: re.Match[str]) -> bool:
    """Whether a number is a payment card's, by its issuer prefix, Luhn's check and the text before it.

    One in ten other numbers passes Luhn's check too, so a label such as "order" rules a number out.
    """
    digits = "".join(filter(str.isdigit, match[0]))
    luhn = sum(sum(divmod(int(digit) * (1 + position % 2), 10)) for position, digit in enumerate(reversed(digits)))
    before = match.string[max(match.start() - 40, 0) : match.start()]
    return luhn % 10 == 0 and bool(_ISSUED.fullmatch(digits)) and not _OTHER_NUMBER.search(before)
