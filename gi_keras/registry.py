"""Maps names to the implementations of an interface."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable


class Registry[Interface](dict[str, type[Interface]]):
    """Classes by name. A module adds its class with the `register` decorator."""

    def register[Class: type](self, name: str) -> Callable[[Class], Class]:
        def add_class(cls: Class) -> Class:
            if name in self:
                raise ValueError(f"`name` is already registered. Received: name={name!r}")
            self[name] = cls
            return cls

        return add_class

    def resolve_name(self, name: str, is_default: Callable[[type[Interface]], bool]) -> str:
        """Returns `name`, or for `"auto"` that of the one class that satisfies `is_default`."""
        if name != "auto":
            return name
        (default_name,) = (key for key, cls in self.items() if is_default(cls))
        return default_name


def import_submodules(package_name: str, package_path: Iterable[str]) -> None:
    """Imports every module of a package, so that a new file registers its class by itself."""
    for module in pkgutil.iter_modules(package_path, f"{package_name}."):
        importlib.import_module(module.name)
