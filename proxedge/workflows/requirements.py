"""Optional installs, checked before the work that needs them."""

from importlib.util import find_spec

from proxedge.errors import ProxedgeError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ProxedgeError(
            f"{purpose} needs {' and '.join(missing)}. In a checkout of proxedge, run: "
            f'pip install ".[{extra}]"'
        )
