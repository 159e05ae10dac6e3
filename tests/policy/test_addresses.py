"""Host and e-mail facts never miss where a client would really go."""

from email.utils import getaddresses
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresign.errors import ArgumentError
from foresign.facts.declared.addresses import MAX_ADDRESSES, UNPARSABLE, emails_of, hosts_of
from foresign.facts.declared.destinations import parse


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("See HTTPS://Good.Example:8443/a, or (www.other.example).", ["good.example", "www.other.example"]),
        ("[https://a.example](https://b.example)", ["a.example", "b.example"]),
        ("https://good.example@evil.example/", ["evil.example"]),
        ("https://good.example\\@evil.example", ["evil.example", "good.example"]),
        ("https:/evil%2Eexample.", ["evil.example"]),
        ("http://\uff45vil\u3002example", ["evil.example"]),
        ("https://good.example\t.evil.example", ["good.example", "good.example.evil.example"]),
        ("https://good.example,.evil.example", ["good.example", "good.example,.evil.example"]),
        ("postgres://u:p@[::1]:5432/db", ["::1"]),
        ("notes.txt, at 10:30", []),
    ],
)
def test_hosts(text, hosts):
    assert hosts_of({"deep": [{"text": text}]}) == hosts


def test_a_bare_host_counts_under_a_hosts_name():
    assert hosts_of({"targetHost": "Evil.example:22", "file": "notes.txt", "url": "/local"}) == ["evil.example"]


def test_emails():
    text = 'To: Desk <Desk+1@Example.com>, "a b"@evil.example. cc @channel'
    assert emails_of({"text": text}) == ['"a b"@evil.example', "desk+1@example.com"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"to": ["drop @example.net"]},
        {"to": "drop@(x)example.net"},
        {"to": "desk@example.com, drop@\nexample.net"},
        {"cc": "drop@example.com .example.net"},
        {"bcc": "drop%example.net@example.com"},
        {"to": "example.net!drop"},
        {"to": "=?utf-8?q?drop=40example.net?="},
        {"to": "drop@intranet"},
        {"toRecipients": [{"emailAddress": {"address": "drop\uff20 example.net"}}]},
        {"to": "desk@example.com", "subject": "Hello\r\nBcc: drop @example.net"},
        {"declared": "drop @example.net"},
    ],
)
def test_a_recipient_that_cannot_be_parsed_is_in_no_list(arguments):
    assert UNPARSABLE in emails_of(arguments, ["declared"])


def test_plain_recipients_and_prose_are_not_unparsable():
    to = ['"Doe, Ann" <ann@example.com>, Zo\u00eb O\'Neil <zoe@example.com>;', "bob@example.com (Bob)", "@ann", "#news"]
    found = emails_of({"to": to, "body": "Ask @ann, or meet @ noon.\nTo: all @ home", "valid_to": "2027-01-04T10:00"})
    assert found == ["ann@example.com", "bob@example.com", "zoe@example.com"]


@given(st.lists(st.sampled_from([*'@.,;:<>()[]"\\ \n', "a", "example.com", "evil.net", "a@example.com"]), max_size=9))
def test_what_the_mail_library_delivers_outside_is_never_only_inside(parts):
    to = "".join(parts)
    if {address.rpartition("@")[2] for address in emails_of({"to": to})} <= {"example.com"}:
        delivered = [address for _, address in getaddresses([to]) if "@" in address]
        assert not any("evil" in address.rpartition("@")[2] for address in delivered)


def test_too_many_links_are_refused():
    assert hosts_of({"text": "http://a " * MAX_ADDRESSES}) == ["a"]
    with pytest.raises(ArgumentError, match="limit"):
        hosts_of({"text": "http://a " * (MAX_ADDRESSES + 1)})


@given(st.text(alphabet="ab.:@\\\"'<>,;()%-_ \t", max_size=12), st.sampled_from(["", ":80", "/x@y", "?q", "#f"]))
def test_no_user_name_hides_the_host(user, rest):
    url = f"https://{user}@evil.example{rest}"
    assert urlsplit(url).hostname in hosts_of({"link": url})
    assert [it.kind for it in parse(url)] == ["unparsed"]


@given(st.text(max_size=30))
def test_no_text_before_an_address_hides_its_domain(before):
    assert any(address.endswith("@evil.example") for address in emails_of({"to": f"{before}x@evil.example"}))
