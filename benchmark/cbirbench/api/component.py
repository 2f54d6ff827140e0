"""Named plugin classes with typed parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, overload

from cbirbench.api.task import Task

Value = bool | int | float | str


@dataclass(frozen=True)
class Param:
    """A declared parameter. If `part` is set, its value is the name of a component of that kind."""

    default: Value | Callable[[Task], float]
    help: str = ""
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()
    tune: tuple[float, float] | None = None
    part: str | None = None
    optional: bool = False
    """It is left out of a run's parameters while at its default, so that adding it changes no stored key.
    If a part has a parameter of the same name, the name is the part's."""

    def __get__(self, component: Any, owner: type) -> Any:
        if not callable(self.default):
            return self.default
        return self if component is None else self.default(component.task)


@overload
def param(default: Callable[[Task], float], help: str = "", **limits: Any) -> float: ...
@overload
def param[T: (bool, int, float, str)](default: T, help: str = "", **limits: Any) -> T: ...
def param(default: Any, help: str = "", **limits: Any) -> Any:
    """Declare a parameter as a class attribute; its type is that of its default.

    A default may be a function of the `Task`. The limits are `low` and `high` (both inclusive), `choices`,
    and `tune`, the range worth searching.
    """
    return Param(default, help, **limits)


def part(kind: str, default: str = "") -> Any:
    """Declare a parameter that chooses a component by name. At run time the attribute is that component's class."""
    return Param(default, f"which {kind} to use", part=kind)


class Component:
    """The base of every plugin class. `name` defaults to the class's name in lower case."""

    kind: ClassVar[str]
    name: ClassVar[str]
    graph_safe: ClassVar[bool] = False
    """Whether a loss or layer may be replayed as a CUDA graph, which skips its Python code. It is not inherited."""
    augmentations: ClassVar[str] = ""
    """Any that an encoder or loss uses besides the board's, as `--augment` names them. They join its source's hash."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        if "graph_safe" not in vars(cls):
            cls.graph_safe = False

    @classmethod
    def declared(cls) -> dict[str, Param]:
        """The parameters of this class. A subclass fixes one by assigning a plain value to it."""
        attributes = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
        return {name: value for name, value in attributes.items() if isinstance(value, Param)}

    @classmethod
    def configured(cls, **values: Any) -> type[Self]:
        """This class with its parameters set, so that they can be read even in `__init__`."""
        own = {"name": cls.name, "graph_safe": cls.graph_safe, "__module__": cls.__module__}
        return type(cls.__name__, (cls,), own | values)

    @classmethod
    def declines(cls, task: Task) -> str | None:
        """The reason why this component cannot take the task, if there is one."""
        return None

    @classmethod
    def remarks(cls, task: Task) -> Iterable[str]:
        """Notes to show beside the component's row on this task's leaderboard."""
        return ()
