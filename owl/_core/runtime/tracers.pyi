from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, ClassVar, TypeVar

from owl._tracing.dispatch import Primitive
from owl._tracing.values import Computed, Level, Outcome, Settings, Value
from owl.backends._native.warn import Line
from owl.backends._protocol import Backend, DType, Shape

_V = TypeVar("_V", bound=BaseVertex)

NO_SETTINGS: Settings
PYTHON_NUMBERS: dict[type, DType]
CALL: Spec

class Spec:
    shape: Shape
    dtype: DType
    weak: bool
    def __init__(self, shape: Shape, dtype: DType, weak: bool = False) -> None: ...

class Tracer(Spec):
    level: Level
    make_handle: ClassVar[Callable[[Any], Any] | None]
    def innermost(self) -> Value: ...
    def concrete(self) -> Value: ...
    def decided(self) -> Value: ...

def spec_of(value: Value | Spec) -> Spec: ...
def describe(value: Value | Spec) -> tuple[Shape, DType, bool]: ...
def shape_of(value: Value | Spec) -> Shape: ...
def dtype_of(value: Value | Spec) -> DType: ...
def specs_in(dtypes: Sequence[DType], values: Iterable[Value]) -> list[Spec]: ...
def broadcast_shape(operands: Sequence[Value | Spec]) -> Shape: ...
def shared_float(operands: Iterable[Value], passive: Container[int]) -> DType | None: ...
def take_shortcuts(in_force: Callable[[], Backend], backend: Backend) -> None: ...

class Dispatcher:
    def __call__(self, *operands: Value, **settings: Any) -> Computed: ...
    def call(self, operands: Sequence[Value], settings: Settings) -> Computed: ...

def next_serial() -> int: ...

class BaseVertex(Tracer):
    primitive: Primitive
    settings: Settings
    serial: int
    value: Any
    size: int
    is_call: bool
    def __init__(
        self,
        level: Level,
        primitive: Primitive,
        inputs: tuple[BaseVertex, ...],
        settings: Settings,
        shape: Shape,
        dtype: DType,
        weak: bool = False,
    ) -> None: ...

def ancestry(vertices: Iterable[_V], matters: Callable[[Any], bool] | None = None) -> list[_V]: ...

class Step(Spec):
    primitive: Primitive | None
    operands: Sequence[Value]
    settings: Settings
    varying: Sequence[int]
    parents: Sequence[Step]
    y: Value
    age: int
    line: Line | None
    is_under_root: bool

class BaseDual(Tracer):
    primal: Value
    root: Any

class Taped(BaseDual):
    step: Step
    def __init__(
        self,
        level: Level,
        primal: Any,
        primitive: Primitive | None = None,
        operands: Sequence[Value | Spec] = (),
        settings: Settings = ...,
        varying: Sequence[int] = (),
        parents: Sequence[Step] = (),
        y: Outcome = None,
    ) -> None: ...
