"""An OIDC provider on loopback, with real keys."""

import time
from contextlib import contextmanager

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.rig import http_server


class IdentityProvider:
    def __init__(self):
        self.issuer = None
        self.generation = 0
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
        return 200, {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}


@contextmanager
def identity_provider():
    provider = IdentityProvider()
    with http_server(provider.respond) as provider.issuer:
        yield provider
