"""What the results of `|` share: they print, compare and pickle by their plan."""

from typing import Any, SupportsIndex

from etlrelay.core.adapters import decorated_name
from etlrelay.core.describe import Described
from etlrelay.core.lift import expression
from etlrelay.core.plan import Plan


class Chain(Described):
    """A plan that lacks a source, a sink or both."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __plan__(self) -> Plan:
        return self._plan

    def __repr__(self) -> str:
        return expression(self._plan)

    def __eq__(self, other: object) -> bool:
        return self._plan == other._plan if isinstance(other, Chain) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._plan)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        taken = decorated_name(getattr(self, "__wrapped__", None))
        if taken is None or taken[1] is not self:
            return super().__reduce_ex__(protocol)
        import pkgutil

        return pkgutil.resolve_name, (taken[0],)
