"""foresign opa"""

import uvloop

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption
from foresign.cli.output import say
from foresign.policy.rego.binary import OPA_VERSION, install_opa


def install(_config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    say(f"Installed OPA {OPA_VERSION} at {uvloop.run(install_opa())}")
