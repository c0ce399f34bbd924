"""with_options."""

from headrace.engine.facts import Cost, Facts
from headrace.engine.options import Options
from headrace.engine.plan import Transparent, frozen


@frozen
class WithOptions(Transparent):
    given: Options

    operator = "with_options"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return facts._replace(options=facts.options._updated(self.given))

    def settings(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.given._given.items())
