"""Pictures of graphs."""

import shutil
from collections.abc import Sequence

from owl._ir.vertex import CONSTANT, VARIABLE, Subgraph, Vertex

_MOST_DRAWN_LINES = 2000  # Graphviz takes minutes over more

# Graphviz reads entities even in quotes. SVG can't hold control characters, so those are spelt out.
_ESCAPES = {code: f"\\\\x{code:02x}" for code in range(32)} | str.maketrans(
    {"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"}
)


def to_dot(subgraph: Subgraph, updated: Sequence[Vertex]) -> str:
    """Describe a subgraph whose last results are the new values of some variables."""
    vertices = [*subgraph.arguments, *subgraph.body]
    names = {vertex: f"n{i}" for i, vertex in enumerate(vertices)}
    count = len(subgraph.results) - len(updated)
    lines = ["digraph {", '  node [shape=box, fontname="Helvetica"];']
    for vertex in vertices:
        form = "" if vertex.inputs else ", shape=ellipse"
        lines.append(f'  {names[vertex]} [label="{_label(vertex)}"{form}];')
        lines += [f"  {names[x]} -> {names[vertex]};" for x in vertex.inputs]
    for i, result in enumerate(subgraph.results[:count]):
        lines += [f'  out{i} [label="output {i}", shape=plain];', f"  {names[result]} -> out{i};"]
    for variable, new in zip(updated, subgraph.results[count:], strict=True):
        lines.append(f"  {names[new]} -> {names[variable]} [style=dashed, constraint=false];")
    return "\n".join([*lines, "}", ""])


def _label(vertex: Vertex) -> str:
    title = vertex.primitive.name
    if vertex.primitive is VARIABLE:
        title = vertex.settings["name"]
    elif vertex.primitive is CONSTANT and not vertex.shape:
        title = str(vertex.value)
    return f"{title.translate(_ESCAPES)}\\n{vertex.dtype}{list(vertex.shape)}"


def to_svg(dot: str) -> str | None:
    """Draw a description, or return None if Graphviz is absent or the graph is too large."""
    import subprocess  # slow to import, and seldom needed

    program = shutil.which("dot")
    if program is None or dot.count("\n") > _MOST_DRAWN_LINES:
        return None
    drawing = subprocess.run([program, "-Tsvg"], input=dot.encode(), capture_output=True)
    return drawing.stdout.decode() if drawing.returncode == 0 else None
