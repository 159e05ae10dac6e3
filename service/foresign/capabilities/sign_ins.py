"""Foresign's OAuth sign-ins at its upstreams. Every principal shares them, as it would a key in `headers`."""

from mcp.client.oauth import FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, UserAuth, client_credentials

from foresign.config import Config, OAuthConfig
from foresign.errors import ForesignError

ANY_PORT = "http://127.0.0.1:0/{issuer_hash}/callback"
FOR_REGISTERED_CLIENTS = "http://127.0.0.1:8766/callback"


def auth_for(name: str, config: Config) -> UserAuth:
    """The SDK renews its tokens, under a lock in the store, so that processes which race do it once."""
    upstream = config.upstreams[name]
    try:
        settings = {upstream.url or "": _settings(upstream.oauth or OAuthConfig())}
    except ValueError as error:
        raise ForesignError(f"upstreams.{name}.oauth: {error}") from None
    config.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    store = FileOAuthStore(config.sign_ins_folder, encryption_key=None)  # a key would have to lie beside it
    return OAuthApp("Foresign", store=store, server_settings=settings).auth(upstream.url or "", user_id=name)


async def sign_in_of(name: str, config: Config) -> UserAuth | None:
    """None for an upstream that has none."""
    upstream = config.upstreams[name]
    if not upstream.url or upstream.has_own_credential or not (upstream.oauth or config.sign_ins_folder.exists()):
        return None
    auth = auth_for(name, config)
    return auth if upstream.oauth or (await auth.status()).state != "not_authorized" else None


def _settings(oauth: OAuthConfig) -> ServerSettings:
    client = None
    if oauth.client_id and oauth.issuer:
        client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
    is_for_a_server = oauth.grant == "client_credentials"
    return ServerSettings(
        client=client,
        issuer=oauth.issuer,
        resource=oauth.resource,
        grant=client_credentials if is_for_a_server else None,
        scopes=(oauth.scopes or []) if is_for_a_server else oauth.scopes,
        redirect_uri=oauth.redirect_uri or (FOR_REGISTERED_CLIENTS if client else ANY_PORT),
        allow_fixed_redirect_uri=bool(oauth.issuer or oauth.redirect_uri),
    )
