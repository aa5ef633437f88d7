import pytest

import nn
from guagua_py import InputError
from nn.model.compiler import compile_graph
from tests.support.networks import plain_encoder

START = [nn.Input("in"), nn.Dense("a", "in", 3)]


@pytest.mark.parametrize(
    ("middle", "complaint"),
    [
        ([nn.Merge("x", ["a", "y"]), nn.Dense("y", "x", 2)], "cycle: [xy] -> [xy]"),
        ([nn.ElementWise("x", ["a", "in"])], r"'x': its sources must have one size, not \[3, 4\]"),
        ([nn.ElementWise("x", ["a", "a", "a"], "subtract")], "'x': subtract takes exactly two"),
        ([nn.Subset("x", "a", 1, 3)], "'x': its source has the units 0 to 2"),
        ([nn.Dense("x", "typo", 2)], "'x' reads 'typo'"),
        ([nn.Dense("x", "a", 0)], "'x': its size"),
        ([nn.Dense("x", "a", 2, "gelu")], "'x': 'gelu'"),
        ([nn.Dense("x", "in", 2)], "'a' leads to no output"),
        ([nn.Embedding("e", "x0", 2), nn.Merge("x", ["a", "e"])], "'e': 'x0' is not a one-hot"),
        ([nn.Dense("x", "a", 10**7)], "over the limit"),
    ],
)
def test_a_bad_graph_is_refused_by_the_vertexs_name(middle, complaint):
    with pytest.raises(InputError, match=complaint):
        compile_graph(nn.Graph([*START, *middle, nn.Output("out", "x")]), plain_encoder(4))


def test_a_one_path_graph_is_a_layered_network():
    built = compile_graph(nn.Graph([nn.Output("out", "a"), *START]), plain_encoder(4))
    assert built == compile_graph(nn.Graph.layered([3]), plain_encoder(4))
    assert [layer.width for layer in built.layers] == [3, 1]
