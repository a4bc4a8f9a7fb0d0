"""Where the boxes and arrows of an architecture go."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import batched

from mutirao.core import artifacts as art
from mutirao.core.text import printable

WIDTH, HEIGHT, _GAP_X, _GAP_Y, _MARGIN = 200, 96, 28, 56, 28
_ACROSS = 4  # more in a row would be scaled down past reading


@dataclass(frozen=True)
class Node:
    kind: str  # person, module or outside
    name: str
    subtitle: str
    text: str


@dataclass(frozen=True)
class Box:
    node: Node
    x: float
    y: float

    @property
    def lines(self) -> list[str]:
        return textwrap.wrap(printable(self.node.text), 32, max_lines=2 if self.node.subtitle else 3, placeholder="…")


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[str]  # SVG paths
    boundary: tuple[float, float, str] | None  # its top, its height and its name


def system(modules: Sequence[art.Module], context: art.C4Diagram | None) -> Drawing:
    """The module map, each module above those that it uses. With a context, that is the C4 container diagram."""
    node = {module.name: Node("module", module.name, module.technology, module.responsibility) for module in modules}
    uses = {node[module.name]: [node[use.module] for use in module.uses] for module in modules}
    rows = _wrapped(*_layers(uses))
    above, inner = 0, len(rows)
    if context:
        people = {Node("person", one.name, "", one.description): one.modules for one in context.people}
        outside = {Node("outside", one.name, "", one.description): one.modules for one in context.outside_systems}
        uses |= {person: [node[name] for name in used if name in node] for person, used in people.items()}
        for other, users in outside.items():
            for name in node.keys() & users:
                uses[node[name]].append(other)
        above, rows = len(_wrapped([*people])), _wrapped([*people], *rows, [*outside])
    width = max(map(len, rows)) * (WIDTH + _GAP_X) - _GAP_X + 2 * _MARGIN
    boxes = {
        one: Box(one, (width - len(row) * (WIDTH + _GAP_X) + _GAP_X) / 2 + place * (WIDTH + _GAP_X), _top(level))
        for level, row in enumerate(rows)
        for place, one in enumerate(row)
    }
    return Drawing(
        width=width,
        height=_top(len(rows)) - _GAP_Y + _MARGIN,
        boxes=list(boxes.values()),
        arrows=[
            _arrow(boxes[user], boxes[used], boxes.values()) for user, all_used in uses.items() for used in all_used
        ],
        boundary=(_top(above) - 26, inner * (HEIGHT + _GAP_Y) - _GAP_Y + 44, context.system) if context else None,
    )


def _top(level: int) -> float:
    return _MARGIN + level * (HEIGHT + _GAP_Y)


def _wrapped(*rows: list[Node]) -> list[list[Node]]:
    return [*map(list, batched(row, _ACROSS, strict=False)) for row in rows]


def _layers(uses: Mapping[Node, Sequence[Node]]) -> list[list[Node]]:
    height: dict[Node, int] = {}
    for node in TopologicalSorter(uses).static_order():
        height[node] = max((height[used] + 1 for used in uses[node]), default=0)
    return [[node for node in uses if height[node] == level] for level in range(max(height.values()), -1, -1)]


def _arrow(source: Box, target: Box, boxes: Iterable[Box]) -> str:
    x1, y1, x2, y2 = source.x + WIDTH / 2, source.y + HEIGHT, target.x + WIDTH / 2, target.y - 3
    between = [box.x for box in boxes if source.y < box.y < target.y]
    if not between:
        x2 += _lean(x1 - x2)
        return f"M{x1},{y1} C{x1},{y1 + 30} {x2},{y2 - 30} {x2},{y2}"
    # By the nearest lane that is clear in all the rows between, or it would seem to end at a box that it passes under.
    lanes = [x1, x2, *(x + side for x in between for side in (WIDTH + _GAP_X / 2, -_GAP_X / 2))]
    clear = (lane for lane in lanes if not any(x - _GAP_X / 2 < lane < x + WIDTH + _GAP_X / 2 for x in between))
    lane = min(clear, key=lambda lane: abs(lane - x1) + abs(lane - x2))
    x1, x2 = x1 + _lean(2 * (lane - x1)), x2 + _lean(2 * (lane - x2))
    return (
        f"M{x1},{y1} C{x1},{y1 + 30} {lane},{y1 + 20} {lane},{y1 + _GAP_Y} V{y2 - _GAP_Y + 3} "
        f"C{lane},{y2 - 20} {x2},{y2 - 34} {x2},{y2}"
    )


def _lean(distance: float) -> float:
    """Arrows from different sides meet a box at different points."""
    return max(-70, min(70, distance / 5))
