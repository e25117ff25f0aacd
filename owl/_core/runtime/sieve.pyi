from collections.abc import Callable
from types import FrameType
from typing import Any

class Sieve:
    def __init__(self, judge: Callable[[FrameType, str, Any], bool]) -> None: ...
    def hook(self, frame: FrameType, event: str, called: Any) -> None: ...
