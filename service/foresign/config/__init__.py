"""foresign.toml."""

from foresign.config.settings import (
    SERVER_NAME,
    AuditConfig,
    Config,
    ConsoleConfig,
    Effort,
    HistoryConfig,
    HttpConfig,
    Limits,
    OAuthConfig,
    OidcConfig,
    PlanningConfig,
    PolicyConfig,
    UpstreamConfig,
    WebhookConfig,
    load_config,
    load_store_settings,
)

__all__ = [
    "SERVER_NAME",
    "AuditConfig",
    "Config",
    "ConsoleConfig",
    "Effort",
    "HistoryConfig",
    "HttpConfig",
    "Limits",
    "OAuthConfig",
    "OidcConfig",
    "PlanningConfig",
    "PolicyConfig",
    "UpstreamConfig",
    "WebhookConfig",
    "load_config",
    "load_store_settings",
]
