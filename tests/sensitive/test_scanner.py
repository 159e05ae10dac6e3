"""What is found, what is left alone, and what a mask may not hide."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresign.errors import ScanError
from foresign.facts.sensitive import scanner as scanning
from foresign.facts.sensitive.scanner import BUILT_IN, Detectors
from foresign.facts.sensitive.tokens import FORMATS
from tests.rig import ROOT
from tests.sensitive.samples import IN_CONTEXT, TOKENS, private_keys, samples, spell, token

SCANNER = Detectors({}).scanner(frozenset(BUILT_IN))
MASK = "[redacted:credential]"


def test_every_format_is_found_wherever_it_stands_and_json_stays_json():
    manual = (ROOT / "docs/policy/masking.md").read_text().replace("\n", " ")
    assert (TOKENS.keys(), [it for it in FORMATS if it.split()[0] not in manual]) == (FORMATS.keys(), [])
    for name, kind, text, part in samples(seed=0):
        masked = SCANNER.mask(text)
        assert (kind in masked.counts, part in masked.value) == (True, False), name
        assert SCANNER.mask(masked.value).value == masked.value, name
        if "in JSON" in name:
            assert json.loads(masked.value).keys() == json.loads(text).keys()


@pytest.mark.parametrize(
    "text",
    [
        *[
            "password = get_password()",
            "password: str",
            "token = self.token2",
            'password = "${DB_PASSWORD}"',
            "PWD=/srv/app1",
        ],
        *[
            'api_key = "your-api-key-123456"',
            "private_key: Ed25519PrivateKey,",
            '"next_page_token": "a1b2c3d4e5f6a7b8"',
        ],
        *[
            "postgres://app:${PASSWORD}@db",
            "https://example.com:8080/a@b",
            "max_tokens=123456789012",
            "Bearer authentication-is-required",
        ],
        *[
            'if line == "-----BEGIN PRIVATE KEY-----":',
            "task-" + "a1" * 20,
            "ghp_" + "x" * 36,
            "sha512-AKIA" + "A" * 60,
        ],
        *["4111111111111112", "0.4111111111111111", "14111111111111111", "9111111111111110", "DE89370400440532013001"],
        *["login(password: string): void", "password: String!", "password: StrictStr", '{"password": "string?"}'],
        *["  password: string;", "password: *string", '"password": t_string,', "const TOKEN = /^[a-f0-9]{32,}$/u;"],
        *[
            "passphrase: tString,",
            "api_key: _AzureApiKeyT,",
            "icon@2x.png",
            "left-pad@1.3.0",
            "git@github.com:a/b.git",
            "@types/node",
        ],
        *['"@inquirer/password": "^4.0.10"', '"password": ">=1.2.3 <2.0.0"', '"csrf-token": "~1.2.3-beta.12"'],
        *['"password": "Minimum 8 characters"', '"password": "Mindestens 8 Zeichen"', '"password": "8文字以上"'],
        'PASSWORD_PAGE = "localhost:3000"',
        *["render_pass = shadow_pass2", "password: hashPwd", "password = new_password2", "db_pass = other_pass2"],
        *[
            "PASSWORD_FILE=run/secrets/db1",
            "TOKEN_ID=a1b2c3d4e5f6a7b8c9",
            "PASSWORD_MIN_LENGTH=12",
            "LD_PATH=a1b2c3d4e5f6a7b8",
        ],
        *["PUBLIC_KEY=a1b2c3d4e5f6a7b8c9", "CACHE_KEY=a1b2c3d4e5f6a7b8c9", "TOKENIZER=a1b2c3d4e5f6a7b8c9"],
        *[
            "password:\n  minLength1: 8",
            "if not password:\n    attempt2 = ask()",
            "https://a.example/?key=user-settings",
        ],
        *["Cookie: theme=dark; _ga=GA1.2.1234567890.1234567890", "ssh://deployment-account@host", "Basic settings"],
        *["data:\n  mode: c3RyaWN0\nkind: ConfigMap\n---\nkind: Secret", "kind: Secret\n---\ndata:\n  mode: c3RyaWN0"],
        *["f(\n  user,password,\n  host1,port22x,\n)", "postgres://db:5432?user=a@b", "mysql --port 3306 -h db-prod01"],
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert SCANNER.mask(text).value == text


@pytest.mark.parametrize("password", ["string42", "Str0ngStr", "hamstring", "xKqPzmWvStr", "/^k9Zq2x!"])
def test_a_password_that_only_resembles_a_type_or_a_pattern_is_masked(password):
    assert SCANNER.mask(f'password = "{password}"').value == f'password = "{MASK}"'


def test_keys_numbers_and_values_under_a_telling_name_are_masked():
    value = {"a@example.com": 1, "b@example.com": 4242424242424242, "password": "hunter22", "n": [5, True, None]}
    masked = SCANNER.mask([value, {"name": "DB_PASSWORD", "value": "hunter23"}])
    assert masked.value == [
        {"[redacted:email]": 1, "[redacted:email] (2)": "[redacted:card]", "password": MASK, "n": [5, True, None]},
        {"name": "DB_PASSWORD", "value": MASK},
    ]
    assert masked.counts == {"email": 2, "card": 1, "credential": 2}


def test_a_key_that_is_cut_short_or_has_line_numbers_is_masked():
    lines = next(private_keys()).splitlines()
    for text in "\n".join(lines[:5]), "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines)):
        assert [line for line in lines[1:] if line in SCANNER.mask(text).value] == []


@given(st.text(st.characters()), st.text(st.characters()))
def test_all_around_a_find_stays_as_it_was(before, after):
    scanner = Detectors({"id": ["<<é+>>"]}).scanner(frozenset(["id"]))
    assert scanner.mask(f"{before}<<éé>>{after}").value == f"{before}[redacted:id]{after}"


def test_a_key_with_something_before_each_line_is_masked():
    lines = next(private_keys()).splitlines()
    shown = SCANNER.mask("\n".join(f"2026-01-02T10:00:00.123Z {line}" for line in lines)).value
    assert shown.splitlines() == [
        f"2026-01-02T10:00:00.123Z {line}" for line in (lines[0], *[MASK] * (len(lines) - 2), lines[-1])
    ]


def test_a_value_that_is_secret_by_its_name_is_masked_where_it_is_repeated():
    assert SCANNER.mask([{"password": ['Tr0"ub4dor']}, 'was Tr0\\"ub4dor']).value == [
        {"password": [MASK]},
        f"was {MASK}",
    ]


def test_a_setting_on_its_own_line_is_masked_whole():
    assert SCANNER.mask("a=1\ndb.password=Xk9;mQ2&vL7p\nb=2").value == f"a=1\ndb.password={MASK}\nb=2"


@pytest.mark.parametrize("seed", range(5))
def test_a_mask_covers_the_whole_value_and_nothing_around_it(seed):
    rng = random.Random(seed)
    for context, template in IN_CONTEXT:
        text = context.replace("@", spell(template, rng), 1)
        assert SCANNER.mask(text).value == context.replace("@", MASK, 1), text


@pytest.mark.parametrize(
    ("context", "secret"),
    [
        ('password = "@"', 'Tr0\\"ub4dor'),
        ("PASSWORD '@'", "it''s4secret"),
        ('cut short: password="@', "Xy7Qm29vLp"),
        ("run --password=@ now", "Xy7&Qm29vLp0zz"),
        ('secret = "@"', "a1B2" * 2000),
        ('passphrase = "@"', "correct horse battery staple"),
        ("https://hooks.slack.com/services/@", "T0000AAAA/B0000BBBB/a1B2c3D4e5F6a1B2c3D4e5F6"),
        ("postgres://a:@@first.example/x?y=@second.example", "hunter22"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mask_ends_where_the_secret_does(context, secret):
    assert SCANNER.mask(context.replace("@", secret, 1)).value == context.replace("@", MASK, 1)


def test_headers_and_a_kubernetes_secret_are_masked_in_structured_content():
    headers = {"Cookie": "sid=a1B2c3D4e5F6g7H8i9", "Authorization": "Basic YW5uOmh1bnRlcjIy", "auth": "required"}
    assert SCANNER.mask(headers).value == {"Cookie": MASK, "Authorization": MASK, "auth": "required"}
    items = [{"kind": "Secret", "data": {"url": "aHVudGVyMjI="}}, {"kind": "ConfigMap", "data": {"mode": "c3RyaWN0"}}]
    assert SCANNER.mask(items).value == [{"kind": "Secret", "data": {"url": MASK}}, items[1]]


def test_the_end_of_a_key_is_masked_without_its_beginning():
    lines = next(private_keys()).splitlines()[-6:]
    assert SCANNER.mask("\n".join(lines)).value.splitlines() == [*[MASK] * 5, lines[-1]]


def test_thousands_of_rows_with_a_token_each_are_masked_and_not_withheld():
    rng = random.Random(0)
    rows = [{"id": number, "token": spell("<h40>", rng)} for number in range(3000)]
    masked = SCANNER.mask([rows, " ".join(row["token"] for row in rows)]).value
    assert masked == [[{**row, "token": MASK} for row in rows], " ".join([MASK] * 3000)]


def test_other_scripts_and_neighbouring_numbers_change_nothing():
    assert SCANNER.mask("请联系" * 30 + "jürgen@müller.de").value == "请联系" * 30 + "[redacted:email]"
    assert SCANNER.mask("2024 4111 1111 1111 1111").value == "2024 [redacted:card]"
    assert MASK in SCANNER.mask("password=a1b" + "é" * 2100).value


def test_the_organisations_patterns_see_each_text_alone_and_can_add_to_a_class():
    scanner = Detectors({"credential": [r"^acme_\d+$"], "pair": ["(?s)a.*z"]}).scanner(
        frozenset(["credential", "pair"])
    )
    assert scanner.mask(["acme_1", "x", token()]).value[0::2] == [MASK, MASK]
    assert scanner.mask(["a", "z"]).value == ["a", "z"]


def test_a_search_that_takes_quadratic_time_fails_rather_than_skips(monkeypatch):
    monkeypatch.setattr(scanning, "SPARE_SECONDS", 0)
    with pytest.raises(ScanError, match="too long"):
        Detectors({"slow": ["a.*z|a"]}).scanner(frozenset(["slow"])).mask("a" * 200_000)
