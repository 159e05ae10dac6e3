"""foresign opa"""

from foresign.cli.common import DEFAULT_CONFIG, ConfigOption, group, run, say

app = group("Manage OPA, which evaluates Rego.")


@app.command()
def install(_config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    """Fetch the pinned OPA build from conda-forge, for this user."""
    from foresign.policy.rego.binary import OPA_VERSION, install_opa

    say(f"Installed OPA {OPA_VERSION} at {run(install_opa())}")
