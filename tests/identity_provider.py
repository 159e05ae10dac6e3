"""An OIDC provider on loopback, with real keys."""

import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.rig import http_server


class IdentityProvider:
    def __init__(self):
        self.issuer = None
        self.generation = 0
        self.signed_in = {}
        self.rotate()

    def rotate(self):
        self.key, self.generation = ec.generate_private_key(ec.SECP256R1()), self.generation + 1

    def token(self, key=None, **claims):
        claims = {"iss": self.issuer, "aud": "foresign", "sub": "ann", "exp": time.time() + 600, **claims}
        return jwt.encode(claims, key or self.key, "ES256", {"kid": str(self.generation)})

    def respond(self, request):
        if request.path == "/keys":
            key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return 200, {"keys": [{**key, "kid": str(self.generation)}]}
        if request.path.startswith("/authorize"):
            asked = self.asked = dict(parse_qsl(request.path.partition("?")[2]))
            return 303, {}, {"location": f"{asked['redirect_uri']}?{urlencode({'code': 'c', 'state': asked['state']})}"}
        if request.path == "/token":
            verifier = dict(parse_qsl(request.body.decode()))["code_verifier"].encode()
            if urlsafe_b64encode(sha256(verifier).digest()).decode().rstrip("=") != self.asked["code_challenge"]:
                return 400, {"error": "invalid_grant"}
            claims = {"aud": self.asked["client_id"], "nonce": self.asked["nonce"], **self.signed_in}
            return 200, {"id_token": self.token(**claims)}
        paths = {"jwks_uri": "keys", "authorization_endpoint": "authorize", "token_endpoint": "token"}
        return 200, {"issuer": self.issuer, **{name: f"{self.issuer}/{path}" for name, path in paths.items()}}


@contextmanager
def identity_provider():
    provider = IdentityProvider()
    with http_server(provider.respond) as provider.issuer:
        yield provider
