"""foresign policy"""

from foresign.cli.common import group
from foresign.cli.policy import check, compare, evaluate, replay, shadow, suggest, testing

app = group("Check, test and try out a pack. None of these calls a tool.")
app.command()(check.check)
app.command("test")(testing.run_tests)
app.command("eval")(evaluate.evaluate)
app.command()(compare.compare)
app.command()(replay.replay)
app.command()(shadow.shadow)
app.command()(suggest.suggest)
app.command()(check.catalogue)
