from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semwire_node.graph.delaunay import Triangulation
from semwire_node.graph.dirty import DirtySet
from semwire_node.graph.joint import GraphSettings, JointGraph
from tests.reference import joint_edges
from tests.scenes import random_points, random_shape, random_window


def assert_same_edges(ours, theirs):
    (edges, lengths), (expected, expected_lengths) = ours, theirs
    order, expected_order = np.lexsort(edges), np.lexsort(expected)
    np.testing.assert_array_equal(edges[:, order], expected[:, expected_order])
    np.testing.assert_allclose(lengths[order], expected_lengths[expected_order], rtol=1e-6)


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.sampled_from([1, 1, 3, 8]), st.sampled_from([None, None, 5.0, 12.5]))
def test_edges_equal_scipy_after_every_step(seed, k, reach_px):
    rng = np.random.default_rng(seed)
    shape, chosen = random_shape(rng), GraphSettings(rng.choice([0.0, 1.0, 2.5]), k, reach_px)
    graph, positions = JointGraph(shape, chosen), {}
    for _ in range(7):
        if rng.random() < 0.35:
            graph.scan(random_window(shape, rng))
        else:
            positions |= dict.fromkeys(map(tuple, random_points(shape, rng)))
            with patch("semwire_node.graph.joint._MANY_POINTS", rng.choice([1, 10**6])):
                sum(graph.extend(np.array(list(positions), np.int32).reshape(-1, 2)))
        assert_same_edges(graph.edges(), joint_edges(graph.scanned.reshape(shape), graph.yx, chosen))


@pytest.mark.parametrize(("inset", "edges"), [(0, 4), (1, 5)])
def test_cocircular_test_is_exact_on_the_largest_field(inset, edges):
    far = 2**14 - 1
    yx = np.array([(0, 0), (0, far), (far, 0), (far, far - inset)], np.int32)
    mesh, points = Triangulation(), np.arange(4, dtype=np.int32)
    mesh.insert(yx, points, np.full(4, -1, np.int32), DirtySet.empty(4))
    assert len(mesh.neighbours(yx, points, 2**31 - 1)[1]) == 2 * edges
