"""Made-up secrets in each documented format. They are built here, so that none is committed."""

import base64
import json
import random
import string
from urllib.parse import quote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "u": string.ascii_letters + string.digits + "_-",
    "b": string.ascii_letters + string.digits + "+/",
    "h": "0123456789abcdef",
    "C": string.ascii_uppercase + "234567",
    "d": string.digits,
}
# `<a36>` is 36 random characters of the alphabet `a`.
TOKENS = {
    "AWS access key": ["AKIA<C16>", "ASIA<C16>"],
    "AWS Bedrock key": ["ABSK<b128>", "bedrock-api-key-YmVkcm9jay5hbWF6b25hd3MuY29t<b400>=="],
    "Google API key": ["AIza<u34><a1>", "AQ.Ab8RN6<u43><a1>"],
    "Google OAuth": ["GOCSPX-<u28>", "ya29.<u120>"],
    "Entra client secret": ["<a3>8Q~<a34>"],
    "GitHub": ["ghp_<a36>", "gho_<a36>", "ghs_<a36>", "github_pat_<a22>_<a59>"],
    "GitLab": ["glpat-<u20>", "glrt-<u20>", "glffct-<u20>", "GR1348941<u20>"],
    "Atlassian": ["ATATT3<u177>=<C8>"],
    "Slack": ["xoxb-<d12>-<d13>-<a24>", "xoxp-<d12>-<d12>-<d13>-<h32>", "xapp-1-A<C10>-<d13>-<h64>"],
    "Slack webhook": ["hooks.slack.com/services/T<C8>/B<C10>/<a24>"],
    "Discord webhook": ["discord.com/api/webhooks/<d18>/<u68>"],
    "Telegram": ["1<d9>:AA<a33>"],
    "Stripe": ["sk_live_<a24>", "rk_live_<a99>", "whsec_<a32>", "sk_org_<a99>", "sk_org_live_<a99>"],
    "Square": ["sq0atp-<u22>"],
    "Shopify": ["shpat_<h32>"],
    "OpenAI": ["sk-<a20>T3BlbkFJ<a20>", "sk-proj-<u74>T3BlbkFJ<u74>", "sk-None-<a20>T3BlbkFJ<a20>"],
    "Anthropic": ["sk-ant-api03-<u93>AA"],
    "OpenRouter": ["sk-or-v1-<h64>"],
    "Hugging Face": ["hf_<a34>"],
    "Groq": ["gsk_<a52>"],
    "xAI": ["xai-<a80>"],
    "Perplexity": ["pplx-<a48>"],
    "Replicate": ["r8_<a37>"],
    "npm": ["npm_<a36>"],
    "PyPI": ["pypi-AgE<u150>"],
    "RubyGems": ["rubygems_<h48>"],
    "Docker": ["dckr_pat_<u27>"],
    "SendGrid": ["SG.<u22>.<u43>"],
    "Twilio": ["SK<h32>"],
    "Mailchimp": ["<h32>-us12"],
    "DigitalOcean": ["dop_v1_<h64>"],
    "Databricks": ["dapi<h32>"],
    "Vault": ["hvs.<u90>"],
    "Terraform": ["<a14>.atlasv1.<a67>"],
    "Pulumi": ["pul-<h40>"],
    "Doppler": ["dp.pt.<a43>"],
    "1Password": ["ops_eyJ<a250>"],
    "age": ["AGE-SECRET-KEY-1<C58>"],
    "Tailscale": ["tskey-auth-<a12>-<a32>"],
    "Supabase": ["sbp_<h40>"],
    "PlanetScale": ["pscale_tkn_<a43>"],
    "Grafana": ["glsa_<a32>_<h8>"],
    "Sentry": ["sntryu_<h64>"],
    "New Relic": ["NRAK-<C27>"],
    "Linear": ["lin_api_<a40>"],
    "Notion": ["ntn_<d11><a35>"],
    "Postman": ["PMAK-<h24>-<h34>"],
    "Figma": ["figd_<u40>"],
    "Foresign": ["fsg_<u43>"],
}
IN_CONTEXT = [
    ("postgresql://app:@@db.internal:5432/shop", "<a9>7x"),
    ("redis://:@@cache:6379", "<h24>"),
    ("Server=db;User Id=sa;Password=@;Encrypt=true", "<a9>7!"),
    ("DefaultEndpointsProtocol=https;AccountKey=@;Suffix=a", "7<b85>=="),
    ("DB_PASSWORD=@", "supersecretvalue"),
    ("export API_KEY=@", "7<a31>"),
    ("aws_secret_access_key = @", "7<b39>"),
    ('password = "@"', "Tr0ub4dor&3"),
    ("  password: @\n", "hunter2-<d4>"),
    ('{"clientSecret": "@"}', "<a31>7"),
    ("'passphrase' => '@',", "correct horse 7 staple"),
    ("<password>@</password>", "<a11>7"),
    ("mysql --password @ shop", "<a11>7"),
    ("CREATE ROLE app PASSWORD '@'", "<a11>7"),
    ("https://app.example.com/cb?access_token=@&state=1", "7<a39>"),
    ("client_secret: @", "<a20>"),
    ("tool --token=@", "<h32>"),
    ("- name: DB_PASSWORD\n  value: @\n", "<a11>7"),
    ('{"name": "API_KEY", "value": "@"}', "<a24>"),
    ('<add key="ApiKey" value="@"/>', "<a24>"),
    ('SECRET_KEY: str = b"@"', "-4^<a20>(u1&0)<a20>"),
    ('os.getenv("DB_PASSWORD", "@")', "<a20>"),
    ("A=${DB_PASSWORD:-@}", "<a20>"),
    ("password: |\n  @\n", "<a20>"),
    ('variable "db_password" {\n  type = string\n  default = "@"', "<a20>"),
    ("ENV DB_PASSWORD @", "<a20>"),
    ("postgres://app:@@db/x", "Xk9#/<a9>"),
    ("root:@@tcp(db:3306)/x", "<a20>"),
    ("curl -s -u admin:@ https://example.com", "<a20>"),
    ("mysql -uroot -p@ shop", "<a20>"),
    ("Authorization: Bearer @", "7<a39>"),
    ("Authorization: Basic @", "7<a22>="),
    ("STRIPE_KEY=@", "7<a31>"),
    ("API_KEY_PROD=@", "7<a31>"),
    ("GITHUB_TOKEN_CI=@", "7<a31>"),
    ('apiKeyLive: "@"', "7<a31>"),
    ("DB_PASSWORD_PROD=@", "hunter<d4>"),
    ("DB_PASSWORD_BILLING=@", "hunter<d4>"),
    ("password= @", "<a9>72"),
    ("password =@", "<a9>72"),
    ("password\t= @", "<a9>72"),
    ("db:\n  password:\n    @\n  port: 1", "<a9>72"),
    ('db:\r\n  api_key:\r\n    "@"\r\n', "7<a31>"),
    ("create user app with password '@';", "<a11>7"),
    ("alter user app identified by '@';", "<a11>7"),
    ("machine example.com login ann password @\n", "<a11>7"),
    ("https://maps.example.com/api?key=@&q=1", "7<a31>"),
    ("https://a.blob.example.net/c?sv=2024-01-01&sig=@&se=1", "7<a20>%2B<a20>%3D"),
    ("https://b.example.com/o?X-Amz-Expires=60&X-Amz-Signature=@", "<h64>"),
    ("Cookie: theme=dark; session=@; lang=en", "7<a31>"),
    ("Set-Cookie: connect.sid=@; Path=/; HttpOnly", "s%3A<a32>.<a43>"),
    ("curl -b 'user_session=@' https://example.com", "7<a31>"),
    ("PHPSESSID=@", "<h32>"),
    ("git clone https://@@git.example.com/a/b.git", "<h40>"),
    ("https://@:x-oauth-basic@git.example.com", "<h40>"),
    ("redis-cli -h cache -a @ ping", "<a11>7"),
    ("curl -u 'admin:@' https://example.com", "Xk9&<a9>"),
    ('requests.get(url, auth=("admin", "@"))', "<a11>7"),
    ('{"auths": {"example.com": {"auth": "@"}}}', "YW5uOmh1bnRlcjIy"),
    ("headers.set(name, 'Basic @')", "YW5uOmh1bnRlcjIy"),
    ("users:\nname,password,role\nann,@,admin\n", "<a11>7"),
    ('users:\r\n"name";"Password"\r\n"ann";"@"\r\n', "<a11>;7"),
    ("users:\nid\tapi_key\n1\t@\n", "7<a31>"),
    ("users:\n id | token | n\n----+-------+--\n  1 | @ | 2\n(1 row)", "7<a31>"),
    ("apiVersion: v1\ndata:\n  url: @\nkind: Secret\n", "<b22>=="),
    ("kind: Secret\nmetadata:\n  name: db\ndata:\n  url: @\n", "<b24>"),
    ('{\n  "data": {\n    "url": "@"\n  },\n  "kind": "Secret"\n}', "<b24>"),
]
PLACES = {
    "alone": lambda text: text,
    "in a line": lambda text: f"2026-01-01 INFO using {text} for the job\n",
    "in JSON": lambda text: json.dumps({"log": f"first\n{text}\n"}),
    "in JSON in JSON": lambda text: json.dumps({"body": json.dumps({"log": f"\t{text}"})}),
    "in a URL": lambda text: f"https://app.example.com/?next={quote(f'/a?q={text}', safe='')}&b=1",
}


def spell(template, rng):
    parts = template.replace(">", "<").split("<")
    return "".join(
        "".join(rng.choices(ALPHABETS[it[0]], k=int(it[1:]))) if at % 2 else it for at, it in enumerate(parts)
    )


def token(name="GitHub", seed=0):
    return spell(TOKENS[name][0], random.Random(seed))


def card(prefix, length, rng):
    digits = prefix + spell(f"<d{length - len(prefix) - 1}>", rng)
    total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return digits + str(-total % 10)


def iban(country, account):
    number = int("".join(str(int(character, 36)) for character in f"{account}{country}00"))
    return f"{country}{98 - number % 97:02}{account}"


def private_keys():
    forms = serialization.PrivateFormat
    for key, form, password in [
        (rsa.generate_private_key(65537, 2048), forms.TraditionalOpenSSL, None),
        (ec.generate_private_key(ec.SECP256R1()), forms.TraditionalOpenSSL, b"a"),
        (ec.generate_private_key(ec.SECP256R1()), forms.PKCS8, b"a"),
        (ed25519.Ed25519PrivateKey.generate(), forms.PKCS8, None),
        (ed25519.Ed25519PrivateKey.generate(), forms.OpenSSH, None),
    ]:
        locked = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        yield key.private_bytes(serialization.Encoding.PEM, form, locked).decode()


def samples(seed):
    """Each is a name, a class, a text, and a part of that text which must not survive."""
    rng = random.Random(seed)

    def placed(name, kind, secret, part=None):
        for place, put in PLACES.items():
            yield (
                f"{name}, {place}",
                kind,
                put(secret),
                part or max(secret.replace("+", "/").replace(":", "/").replace("=", "/").split("/"), key=len)[-12:],
            )

    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    for name, templates in TOKENS.items():
        for template in templates:
            yield from placed(name, "credential", spell(template, rng))
    yield from placed(
        "JWT", "credential", f"{encoded({'alg': 'HS256'})}.{encoded({'sub': 'ann'})}.{spell('<u43>', rng)}"
    )
    for key in private_keys():
        yield from placed("private key", "credential", key, max(key.split()[-5].replace("+", "/").split("/"), key=len))
    for context, template in IN_CONTEXT:
        text = context.replace("@", secret := spell(template, rng), 1)
        for place in list(PLACES)[:-1]:
            yield f"{context[:20]}, {place}", "credential", PLACES[place](text), secret[-8:]
    for prefix, length in (
        ("4", 16),
        ("51", 16),
        ("2221", 16),
        ("37", 15),
        ("6011", 16),
        ("3528", 16),
        ("36", 14),
        ("62", 16),
    ):
        yield from placed("card", "card", number := card(prefix, length, rng))
        groups = (
            [number[:4], number[4:10], number[10:]] if length < 16 else [number[at : at + 4] for at in (0, 4, 8, 12)]
        )
        yield from placed("card in groups", "card", rng.choice(" -").join(groups), groups[-1])
    for country, account in ("DE", "<d18>"), ("GB", "WEST<d14>"), ("FR", "<d23>"), ("NO", "<d11>"), ("NL", "ABNA<d10>"):
        yield from placed("IBAN", "iban", number := iban(country, spell(account, rng)))
        yield from placed(
            "IBAN in groups", "iban", " ".join(number[at : at + 4] for at in range(0, len(number), 4)), number[8:12]
        )
    yield from placed("e-mail", "email", "first.last+tag@mail.example.org", "first.last")
