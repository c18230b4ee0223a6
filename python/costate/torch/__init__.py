"""costate for PyTorch.

`from costate.torch import odeint, odeint_adjoint, odeint_event` replaces torchdiffeq's import.
`route_of` says how a solve would run, and `FlowDistribution` makes a distribution of a flow.
"""

from ._distribution import FlowDistribution
from ._odeint import Route, odeint, odeint_adjoint, odeint_event, route_of

__all__ = ["FlowDistribution", "Route", "odeint", "odeint_adjoint", "odeint_event", "route_of"]
