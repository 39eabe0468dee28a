"""Gives each value that passes between a block's steps a place in scratch memory."""

import collections
from collections.abc import Iterable, Sequence

from jrbd._compiler.cpu.plan import Gather, Move, Place, Region, Scratch, Step, Store, Stretch
from jrbd._compiler.graph.nodes import SIZES, Node, handle_of, is_negated, node_of, nodes_of

STRETCH_LENGTH = 600
# A plain stretch, with its loads and stores, fits the processor's cache of decoded instructions.
PLAIN_LENGTHS = range(48, 1500)


class Placement:
    """Steps, and where their values are. `homes` holds the places of the nodes computed before."""

    def __init__(
        self, scratch: Scratch, nodes: Sequence[Node], homes: dict[int, Place], uniform: Sequence[bool], lanes: int
    ) -> None:
        self.scratch, self.nodes, self.homes, self.uniform, self.lanes = scratch, nodes, homes, uniform, lanes
        self.steps: list[Step] = []
        self._stretches: dict[int, Stretch] = {}
        self._written: list[Stretch] = []
        """In their order, with those that stand in for a branch that is skipped."""
        self._places: dict[tuple[int, str], Place] = {}
        self._is_sealed = False
        """Whether the last stretch is to take no more."""

    def _open_stretch(self, plain: str | None = None) -> Stretch:
        last = self.steps[-1] if self.steps and not self._is_sealed else None
        length = PLAIN_LENGTHS.stop if plain else STRETCH_LENGTH
        if not isinstance(last, Stretch) or last.plain != plain or len(last.order) + len(last.copies) >= length:
            last = Stretch(self.nodes, self.homes, self.uniform, self.lanes, plain)
            self.steps.append(last)
            self._written.append(last)
            self._is_sealed = False
        return last

    def store(self, handle: int, type_: str, place: Place, *, lasts: bool = True) -> None:
        """Has a value written to a place of its own, from where later steps may read it too if it `lasts`."""
        node, store = node_of(handle), Store(handle, type_, place)
        if node not in self._stretches:
            self._open_stretch().copies.append(store)
            return
        self._stretches[node].stores.setdefault(node, []).append(store)
        if lasts and place.buffer is None and not is_negated(handle):
            self.homes.setdefault(node, place)

    def write_output(self, handles: dict[int, int], type_: str, buffer: int) -> None:
        """Has values written at these offsets of a buffer. Many that only need copying take a loop, not code each."""
        copied = {offset: handle for offset, handle in handles.items() if node_of(handle) not in self._stretches}
        copied = copied if len(copied) > STRETCH_LENGTH else {}
        for offset, handle in handles.items():
            if offset not in copied:
                self.store(handle, type_, Place(offset, 1, buffer))
        if sources := [self.place_of(handle, type_).offset for handle in copied.values()]:
            self.steps.append(Gather(SIZES[type_], sources, list(copied), buffer))

    def place_of(self, handle: int, type_: str) -> Place:
        """A slot of scratch memory that holds a value, in every lane, for as long as the block runs."""
        place = self._places.get((handle, type_))
        if place is None:
            place = None if is_negated(handle) else self.homes.get(node_of(handle))
            if place is None or place.lanes != self.lanes or place.buffer is not None:
                place = self.scratch.slot(type_, self.lanes)
                self.store(handle, type_, place)
            self._places[handle, type_] = place
        return place

    def table_of(self, handle: int) -> Place:
        """Where a table is, with all the block's lanes."""
        place = self.homes[node_of(handle)]
        return place if place.lanes == self.lanes else self._copy_of(handle)

    def _copy_of(self, handle: int) -> Place:
        table = self.nodes[node_of(handle)][1]
        copy = self.scratch.table(table, self.lanes)
        self.steps.append(Move(table, self.homes[node_of(handle)], copy))
        return copy

    def _stage(self, values: Sequence[int], types: Sequence[str], lasts: bool = True) -> Region:
        region = self.scratch.region(types, self.lanes)
        for handle, t, place in zip(values, types, region.slots, strict=True):
            self.store(handle, t, place, lasts=lasts)
        return region

    def _start_of(self, row: Sequence[int], t: str) -> Place | None:
        """The first value's place, if the others already follow it, as the results of a branch do."""
        places = [None if is_negated(handle) else self.homes.get(node_of(handle)) for handle in row]
        first = places[0]
        return first if first and places == [first.entry(t, k) for k in range(len(row))] else None

    def finish(self, keep: Iterable[int] = ()) -> list[Step]:
        """Gives a slot to each value that a later stretch reads, or that is in `keep`. Slots are reused."""
        stretches = self._written
        last_read: dict[int, int] = {}
        for k, stretch in enumerate(stretches):
            read = [handle for i in stretch.order for handle in self.nodes[i][2]]
            last_read.update(dict.fromkeys(nodes_of(read + [store.handle for store in stretch.copies]), k))
        last_read.update(dict.fromkeys(keep, len(stretches)))
        free, released = collections.defaultdict(list), collections.defaultdict(list)
        for k, stretch in enumerate(stretches):
            for i in stretch.order:
                if last_read.get(i, k) > k and i not in self.homes:
                    t = self.nodes[i][1]
                    place = self.homes[i] = free[t].pop() if free[t] else self.scratch.slot(t, self.lanes)
                    stretch.stores.setdefault(i, []).append(Store(handle_of(i), t, place))
                    released[last_read[i]].append((t, place))
            for t, place in released.pop(k, ()):
                free[t].append(place)
        return self.steps
