"""Models with every step, operation and activation, and rows that are hard on them."""

from dataclasses import replace

import numpy as np

from guagua_py import codec, configure
from guagua_py.config import read_options
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER, TIME
from nn.data.encode.kinds.base import EncodingOptions, EncodingStep
from nn.data.encode.kinds.category import Levels, LevelValues
from nn.data.encode.kinds.groups import Commonest, LabelStatistic, Pairs
from nn.data.encode.kinds.number import Absent, BinValues, Ramps, Standard
from nn.data.encode.kinds.time import Cycle, Gap, Later, Trend
from nn.model.compiler import compile_graph
from nn.model.graph import Dense, ElementWise, Embedding, Graph, Input, Merge, Output, Subset
from nn.model.model import Model
from nn.training.application import NNApplication

# Markup, quotes, line breaks, and the names that the exports would give their own fields.
MARKUP, TEXT = '<a href="x">&amp;\'\n]]>', "größe, 价格\t%s {0}"
LEVELS = [
    "</row><!--",
    "&lt;",
    "a\r\nb",
    "Red",
    "7",
    "true",
    "ß",
    "x's  y",
    "AB",
    "Köln am Rhein",
    "ab",
]
EDGES = [-2.0, 0.0, float(np.float32(0.1)), 1.0, 3.5]
STEPS = [
    Standard("score", 0.5, 2.0, 1.5),
    Absent("score"),
    Standard(MARKUP, -1.0, 3.0),
    Standard("constant", 4.0, 0.0, 6.0),
    BinValues("nn_0", EDGES, [-1.0, 0.5, 2.0, -0.25, 1.0, -2.0, 0.75]),
    BinValues("constant", [], [0.5, -0.5]),
    LevelValues("prediction", LEVELS, np.linspace(-1, 1, len(LEVELS) + 1).tolist()),
    Ramps("score", EDGES, 0.75),
    Ramps(MARKUP, EDGES[:4], 1.25),
    Levels(TEXT, ["", *LEVELS]),
    Levels("rare", []),
]
NUMBERS, CATEGORIES = ["score", MARKUP, "constant", "nn_0"], ["prediction", TEXT, "rare"]
BINARY = Target("<y>", "binary", ["<=50K", '"&>'])
MULTICLASS = Target("kind", "multiclass", ["a", "<b>", "c d"])
REGRESSION = Target("amount", "regression", [], 1e6, 250.0)
DERIVED = {
    "shop": Levels("prediction", LEVELS),
    "size": BinValues("score", EDGES, list(range(7))),
    "both": Pairs("shop", "size", 7, list(range(3, 77, 2))),
    "risk": LabelStatistic("shop", "odds", 1, 3, 0, np.linspace(-2, 1, 12).round(3).tolist()),
    "joint": LabelStatistic("both", "odds", 1, 3, 0, np.sin(np.arange(38)).round(3).tolist()),
}
OF_DERIVED = [Standard("risk"), Standard("joint"), Ramps("joint", EDGES, 1), Commonest("shop", 4)]
TIMES = ["at", "born"]
OF_TIMES = {
    "trend": Trend("at", 1.7e9, 1.701e9),
    "later": Later("at", 1_700_006_400),
    "gap": Gap("at", "born"),
    **{part: Cycle("at", part) for part in ("hour", "weekday", "day", "season")},
}


def encoding_options(settings):
    return read_options(EncodingOptions, configure(NNApplication, settings))


def make_model(graph, targets, precision="float32", bags=1, steps=STEPS, derived=None):
    encoder = Encoder(steps, targets, derived or {})
    count = compile_graph(graph, encoder).weight_count
    kinds = {name: NUMBER for step in steps for name in encoder.sources(step)}
    kinds |= dict.fromkeys(encoder.level_steps, CATEGORY) | {n: TIME for n in kinds if n in TIMES}
    fields = [Field(name, "feature", kind) for name, kind in kinds.items()]
    fields += [
        Field(target.column, "label", CATEGORY if target.classes else NUMBER) for target in targets
    ]
    weights = np.random.default_rng(0).normal(0, 0.4, bags * count)
    markers = ["?", "-999", "n/a", "nn_0=20", f"{TEXT}=unseen"]
    settings = {"input.missing": markers, "input.delimiter": ",", "input.header": True}
    return Model(graph, encoder, weights, fields, [f.name for f in fields], precision, settings)


def branching():
    ways = ["add", "average", "product", "max", "subtract"]
    return Graph(
        [
            Input("all"),
            Input("some", ["score", TEXT]),
            Embedding("vector", TEXT, 3),
            Dense("deep", "all", 5, "tanh"),
            Dense("wide", "some", 3, "sigmoid"),
            Subset("middle", "deep", 1, 3),
            Subset("raw", "some", 3, 5),
            *(
                ElementWise(way, ["middle", "vector", "raw"][: 3 - (way == "subtract")], way)
                for way in ways
            ),
            ElementWise("twice", ["wide", "wide"]),
            Merge("joined", [*ways, "twice", "some"]),
            Output("output", "joined"),
        ]
    )


def chain(*activations):
    path = [Input("input")]
    for name, *parameters in activations:
        path.append(Dense(f"dense{len(path)}", path[-1].name, 12, name, 0.0, parameters))
    return Graph([*path, Output("output", path[-1].name)])


def embedded(*others):
    sources = [*others, Embedding("vector", TEXT, 8)]
    return Graph([*sources, Merge("input", [one.name for one in sources]), *_LAYERED.given[1:]])


def heads(*targets):
    return Graph.layered([6], outputs=[{"labels": [target.column]} for target in targets])


_LAYERED, _OTHER = Graph.layered([8, 4]), Target("other", "regression", [], -3.0, 0.5)
_COUNT = Target("count", "regression", [], 0.0, 2.0, power=1.0)
_SEVERAL = [("sigmoid",), ("leaky_relu",), ("swish",), ("sin",), ("ptanh",), ("linear",)]
_SHIFU = chain(("log",), ("relu", 0.1, -0.2), ("leaky_relu", 0.3, 0.2))
PORTABLE = {
    "binary": make_model(_LAYERED, [BINARY]),
    "linear": make_model(Graph.layered([]), [BINARY], "float64"),
    "multiclass_bags": make_model(_LAYERED, [MULTICLASS], bags=3),
    "one_against_all": make_model(Graph.layered([4], outputs=[{"loss": "logistic"}]), [MULTICLASS]),
    "calibrated": replace(make_model(_LAYERED, [BINARY], bags=2), calibration=[0.3]),
    "regression_bags": make_model(_LAYERED, [REGRESSION], bags=2),
    "counts": make_model(Graph.layered([4], "tanh", outputs=[{"loss": "poisson"}]), [_COUNT]),
    "two_numbers": make_model(_LAYERED, [REGRESSION, _OTHER], "float64"),
    "two_heads": make_model(heads(MULTICLASS, BINARY), [MULTICLASS, BINARY], bags=2),
    "embedded": make_model(embedded(Input("others", [*NUMBERS, "prediction", "rare"])), [BINARY]),
    "only_embedded": make_model(embedded(), [BINARY]),
    "identifiers": make_model(_LAYERED, [BINARY], steps=OF_DERIVED, derived=DERIVED),
    "graph": make_model(branching(), [BINARY]),
    "graph_float64": make_model(branching(), [MULTICLASS], "float64", bags=2),
    "activations": make_model(chain(*_SEVERAL), [_OTHER]),
    "activations_float64": make_model(
        chain(*_SEVERAL, ("leaky_relu", 0, 0.3)), [_OTHER], "float64"
    ),
}
MODELS = PORTABLE | {
    "shifu_activations": make_model(_SHIFU, [BINARY], "float64"),
    "times": make_model(
        _LAYERED, [BINARY], steps=[Standard(name, 5, 20, 3) for name in OF_TIMES], derived=OF_TIMES
    ),
    "mixed_labels": make_model(heads(BINARY, REGRESSION), [BINARY, REGRESSION]),
}


def hard_rows(count=200):
    """Returns rows of missing cells, markers, edges, outliers, and unseen or respelt categories."""
    random = np.random.default_rng(1)
    numbers = [None, np.nan, "", "?", -999, -999.0, 0.1, -20, 20, *EDGES]
    numbers += random.normal(0, 2, 12).round(3).tolist()
    texts = [None, "", "  ", "?", " N/A", "-999.0", "unseen", " Red ", "RED", "red", "7.0", "Ab"]
    texts += [
        "tRue",
        "SS",
        "x's y",
        "X\u2019s  y",
        "rEd",
        "aB",
        "7.00",
        "kÖLN AM rhein",
        "Köln\xa0am\xa0Rhein",
        *LEVELS,
    ]
    times = [None, "?", -999, 0, 951_782_400, 1_700_006_400, 1_700_006_399.5, 4e9, -1e9 - 1]
    times += np.random.default_rng(2).integers(1.6999e9, 1.702e9, 12).tolist()
    rows = [
        {name: numbers[random.integers(len(numbers))] for name in NUMBERS}
        | {name: texts[random.integers(len(texts))] for name in CATEGORIES}
        for _ in range(count)
    ]
    return [row | {name: times[random.integers(len(times))] for name in TIMES} for row in rows]


def stored_steps():
    """Returns the classes of step that a fitted encoder may hold."""
    ours = (one for one in codec._TAGGED.values() if one.__module__.startswith("nn."))
    named = (one for one in ours if issubclass(one, EncodingStep) and "." not in one.tag)
    return {one for one in named if one.tag != "common_share"}  # It only makes drift's bins.
