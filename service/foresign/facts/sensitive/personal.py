"""Card numbers, IBANs and e-mail addresses."""

import re

from foresign.facts.sensitive.detector import ESCAPED_SEPARATOR, Detector, Span, ends_word, starts_word

ISSUERS = re.compile(
    rb"4\d{15}(?:\d{3})?"  # Visa
    rb"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    rb"|3[47]\d{13}"  # American Express
    rb"|(?:6011|64[4-9]\d|65\d\d)\d{12}"  # Discover
    rb"|35(?:2[89]|[3-8]\d)\d{12}"  # JCB
    rb"|3(?:0[0-5]|[689]\d)\d{11}"  # Diners Club
    rb"|62\d{14}(?:\d{3})?"  # UnionPay
)
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
GAP = r"(?:[ +-]|%20|\xc2\xa0)"
DIGITS = rf"{ISSUERS.pattern.decode()}|[2-6]\d{{3}}(?:(?:{GAP}\d{{4}}){{3}}|{GAP}\d{{6}}{GAP}\d{{4,5}})"
BEFORE_DIGITS = re.compile(rb"%[0-9A-F]{2}|\\u00\w\w|\D*")
FILE_ENDING = re.compile(rb"\.(?:png|jpe?g|gif|svg|webp|js|ts|css|json|py|service|socket|tgz|patch|internal|local)$")


def _without_gaps(text: bytes) -> bytes:
    return re.sub(GAP.encode(), b"", text)


def _confirm_card(text: bytes, start: int, end: int) -> list[Span]:
    start = before.end() if (before := BEFORE_DIGITS.match(text, start)) else start
    # Next to these, the digits are part of a fraction, an id or a longer number.
    if not starts_word(text, start) or re.search(rb"(?:\d[._]|\w-)\Z", text[max(start - 2, 0) : start]):
        return []
    if not ends_word(text, end) or re.match(rb"\.(?!0\b)\d|-[0-9a-f]{4}|_\w", text[end : end + 5]):
        return []
    digits = _without_gaps(text[start:end])
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits.decode())))
    passes_luhn = sum(sum(divmod(number, 10)) for number in doubled) % 10 == 0
    return [(start, end)] if passes_luhn and ISSUERS.fullmatch(digits) else []


def _confirm_iban(text: bytes, start: int, end: int) -> list[Span]:
    iban = _without_gaps(text[start:end]).decode()
    number = int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4]))
    return [(start, end)] if number % 97 == 1 and starts_word(text, start) and ends_word(text, end) else []


def _iban_pattern(length: int, countries: str) -> str:
    groups, rest = divmod(length - 4, 4)
    last = f"{GAP}?[A-Z0-9]{{{rest}}}" if rest else ""
    return rf"(?:{countries.replace(' ', '|')})\d\d(?:{GAP}?[A-Z0-9]{{4}}){{{groups}}}{last}"


def _confirm_email(text: bytes, at: int, end: int) -> list[Span]:
    before = text[max(at - 200, 0) : at]
    local = re.match(rb"(?:B2%|[\w.+'-]|[\x80-\xbf][\xc3-\xc5]){1,64}", before[::-1])
    if not local or FILE_ENDING.search(text[at:end]) or re.search(rb"://[^\s/\"]*\Z", before):
        return []
    start = at - local.end()
    start += next(
        (length for length in (1, 2, 5) if ESCAPED_SEPARATOR.search(text[max(start - 2, 0) : start + length])), 0
    )
    start = at - len(text[start:at].lstrip(b"'.+-"))
    return [(start, end)] if start < at and text[start:at] != b"git" else []


# Logs are full of long numbers, so the pattern itself passes over most of those that are no card's.
CARD = Detector(
    rf"(?:^|[^\d.]|[^\d]\.|%[0-9A-F]{{2}}|\\u00\w\w)(?:{DIGITS})\b", _confirm_card, is_token=True, may_overlap=True
)
IBAN = Detector("|".join(_iban_pattern(*entry) for entry in _IBAN_LENGTHS.items()), _confirm_iban, is_token=True)
EMAIL = Detector(r"(?:@|%40)(?:(?:[A-Za-z0-9-]|[\xc3-\xc5][\x80-\xbf])+\.)+[A-Za-z]{2,24}\b", _confirm_email)
