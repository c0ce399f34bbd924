"""with_options."""

from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import frozen
from headrace._core.plan.options import Options
from headrace._core.run.opening import Transparent


@frozen
class WithOptions(Transparent):
    given: Options

    operator = "with_options"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return facts._replace(options=facts.options._updated(self.given))

    def settings(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.given._given.items())
