"""Host and e-mail facts never miss where a client would really go."""

from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresign.errors import ArgumentError
from foresign.policy.facts.addresses import MAX_ADDRESSES, emails_of, hosts_of
from foresign.policy.facts.destinations import parse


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
