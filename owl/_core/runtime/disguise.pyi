from collections.abc import Callable
from typing import Any

def make_no_sequence(kind: type) -> None: ...

class ApparentClass:
    def __init__(self, answer: Callable[[Any], type]) -> None: ...
