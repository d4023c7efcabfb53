from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from thalweg.worker.rounds.tree import Tree


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data(), st.integers(1, 40))
def test_the_order_of_merging_depends_on_neither_arrival_nor_sharing(data, units):
    work = SimpleNamespace(units=units, merge=lambda left, right: (left, right))
    alone, lead, helpers = Tree(work), Tree(work), [Tree(work) for _ in range(3)]
    for unit in range(units):
        alone.add((0, unit), unit)
    for unit in data.draw(st.permutations(range(units))):
        data.draw(st.sampled_from([lead, *helpers])).add((0, unit), unit)
    for helper in helpers:
        for node, result in helper.nodes.items():
            lead.add(node, result)
    assert lead.total() == alone.total()
