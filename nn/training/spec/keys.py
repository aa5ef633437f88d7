"""Lists the keys of the network and its training."""

from guagua_py.config import Key
from guagua_py.values import (
    DURATION,
    FLAG,
    FRACTION,
    POSITIVE,
    SHARE,
    TEXT,
    TEXTS,
    choice,
    integer,
    list_of,
    number,
)
from nn.data.read.options import ENCODING_KEYS, INPUT_KEYS, LABEL_KEYS
from nn.kernels import KERNEL_NAMES
from nn.training.descent import OPTIMIZERS, SCHEDULES

_ACTIVATION = choice("relu", "sigmoid", "tanh", "linear", "leaky_relu", "swish")

# fmt: off
NETWORK_KEYS = (
    Key("nn.output", TEXT, None,
        "Where the model goes. A name that ends in `.eg` or `.nn` gives Encog's format.",
        operational=True),
    Key("nn.preset", choice("guagua"), None,
        "`guagua` gives the Java example's network, loss, update rule and bytes, in float64."),
    *LABEL_KEYS,
    Key("nn.input.nodes", integer(1), None, "The number of feature columns, as a check."),
    Key("nn.hidden.nodes", list_of(integer(0), "a list of sizes, such as `64,32`"), None,
        "The hidden layers. 0 gives a linear model. If unset, they follow the rows."),
    Key("nn.graph", TEXT, None,
        "A TOML or JSON file that describes a graph network, in place of the layers.",
        operational=True),
    Key("nn.activation", _ACTIVATION, None,
        "Of the hidden layers. If unset, `swish` from 200,000 rows, and otherwise `relu`."),
    Key("nn.output.activation", _ACTIVATION, None,
        "If unset, it follows from the loss and the task."),
    Key("nn.monotone", TEXTS, [],
        "Pairs such as `amount:+,age:-`. The score never falls, or never rises, with that column."),
    Key("nn.bags", integer(1, 100), None,
        "Networks trained side by side, whose outputs are averaged. "
        "If unset, 4 for under 200,000 rows, and otherwise 1."),
    Key("nn.init.model", TEXT, None,
        "A model to go on from. It brings its columns, its network and its preprocessing."),
    Key("nn.seed", integer(0, 2**63 - 1), 0,
        "Seeds the weights, the batches and the validation rows."),
    Key("nn.kernel", choice(*KERNEL_NAMES), "auto",
        "`auto` takes the fastest that the CPU has, but `torch` for a GPU or for bfloat16."),
    Key("nn.device", choice("cpu", "cuda"), "cpu",
        "With `cuda`, each worker trains on one GPU, and `worker.number` is 1 unless it is set."),
    Key("nn.precision", choice("float32", "bfloat16"), "float32",
        "Of the hidden layers' products in training. Weights, sums and scores stay in float32."),
    Key("nn.threads", integer(1, 1024), None,
        "Threads in each worker. If unset, twice its share of the cores, so that a slow worker "
        "gets those of the others; under Spark, its share. It never changes the result.",
        operational=True),
)

TRAINING_KEYS = (
    Key("nn.algorithm", choice(*OPTIMIZERS), None,
        "The update rule. If unset, lanes take `muon` from 200,000 rows, and below that the bags "
        "take `muon` and `adamw` in turn. Other strategies take `adamw`. "
        "Java's B, Q, M and R take sums over rows, by default over all of them."),
    Key("nn.learning.rate", POSITIVE, None, "If unset, it follows the rows and the update rule."),
    Key("nn.rate.schedule", choice(*SCHEDULES), None,
        "How the rate falls to a hundredth over the job. "
        "If unset, `linear` from 200,000 rows, and otherwise `constant`."),
    Key("nn.rate.warmup", integer(0), 0, "Steps over which the rate first rises from 0."),
    Key("nn.batch.size", integer(0), None,
        "Rows in a step, over all workers. 0 is the full batch. If unset, it grows with the rows."),
    Key("nn.passes", POSITIVE, None,
        "The most passes over the training rows, unless `iteration.count` is set."),
    Key("nn.momentum", FRACTION, None,
        "If unset, 0.95 for muon, and 0.9 for momentum, nesterov, adam and adamw."),
    Key("nn.weight.decay", number(), 0.2,
        "For adamw and muon: each step shrinks weights by this times the rate."),
    Key("nn.l1", number(), None,
        "The L1 penalty on the mean loss; biases are exempt. "
        "If this and `nn.l2` are unset, mini-batches have a small one on the first layer."),
    Key("nn.l2", number(), 0.0, "The L2 penalty: half of this times the squared weights."),
    Key("nn.dropout", FRACTION, None,
        "The share of hidden units dropped. If unset, up to 0.05 with mini-batches, else 0."),
    Key("nn.gradient.clip", number(), 0.0, "The largest norm of the mean gradient. 0 is no limit."),
    Key("nn.average", FRACTION, None,
        "The decay of a running average of the weights, which is what is validated and saved. "
        "If unset, about 0.99 a step with mini-batches, and otherwise 0."),
    Key("nn.class.weights", TEXTS, [],
        "`balanced`, or pairs such as `fraud:10`. Scores then no longer match the base rate."),
    Key("nn.negative.sample.rate", SHARE, 1.0,
        "The share of negative training rows kept. They weigh more, so scores keep the base rate."),
)

EVENT_KEYS = (
    Key("input.event.time", TEXT, None,
        "The column that orders the rows: times, or any numbers that rise with time. `none` treats "
        "the rows as shuffled. If unset, the job chooses among the time columns and says which."),
    Key("input.label.known", TEXT, None,
        "When a label became known: a column of times, which is then no input, or a delay such as "
        "`30d`. If unset, training takes labels to be some weeks late."),
    Key("input.label.complete", FLAG, False,
        "Whether even the latest rows have all their labels. Otherwise the job leaves out those "
        "in which the rarer class fades away."),
    Key("history.entities", TEXTS, [],
        "Whose earlier events become inputs: `auto`, or columns and pairs such as "
        "`card,terminal,card+terminal`. Scoring then needs those events too."),
    Key("history.values", TEXTS, None,
        "The columns that history sums, or `none`. If unset, up to two that look like amounts."),
    Key("history.windows", TEXTS, None,
        "Spans such as `1h,1d,7d,30d`. If unset, up to four that suit the table's own span."),
    Key("history.input", TEXT, None,
        "For scoring, a table of earlier events, or `none`. `--history` sets it.",
        operational=True),
)

STRATEGY_KEYS = (
    Key("nn.strategy", TEXT, "lanes",
        "`lanes`, `gradient_sum`, `parameter_averaging`, `async`, `gradient_sharing`, or a "
        "plug-in's name. With full batches or `min.workers.ratio`, the default is `gradient_sum`."),
    Key("nn.lanes", integer(1, 1024), None,
        "The lanes among which each bag's rows are divided. If unset, 1; it doubles from 200,000 "
        "rows whenever they grow fourfold, up to 64."),
    Key("nn.strategy.options", TEXTS, [], "Free for a plug-in to read."),
    Key("nn.averaging.steps", integer(1), None,
        "A worker's or a lane's own steps between two merges. If unset, a worker takes 16, and a "
        "lane's rounds grow."),
    Key("nn.averaging.state", choice("averaged", "kept"), "averaged",
        "Whether the optimizer's state is averaged too, or each worker keeps its own."),
    Key("nn.averaging.outer.rate", POSITIVE, 1.0, "Scales the mean change of a round."),
    Key("nn.averaging.outer.momentum", FRACTION, None,
        "Nesterov momentum across rounds. If unset, 0.5 for lanes on several shards in long "
        "rounds, and otherwise 0."),
    Key("nn.async.max.staleness", integer(1), None,
        "A gradient that is more updates old is dropped. If unset, 16 for each worker."),
    Key("nn.sharing.fraction", SHARE, 0.03, "The share of weights that a worker aims to send."),
    Key("nn.wire.precision", choice("float64", "float32"), "float64",
        "`float32` halves the traffic of `gradient_sum`, which then depends on the workers."),
    Key("statistics.log", TEXT, None,
        "A local file for each round's times as JSON Lines. It turns statistics on.",
        operational=True),
    Key("statistics.trace", TEXT, None,
        "A local file for a trace that Perfetto opens. It turns statistics on.", operational=True),
)

STOPPING_KEYS = (
    Key("stop.metric", choice("loss", "auc", "catch_rate"), "loss",
        "What picks the best model, on the validation rows."),
    Key("stop.review.rate", SHARE, 0.05, "For `catch_rate`: the share of the row weight reviewed."),
    Key("stop.patience", integer(0), None,
        "Iterations, or a lane's steps, without a better model before the job stops. 0 never stops "
        "it. If unset, twelve validations within 150 to 250 steps, but at least three."),
    Key("validation.interval", integer(1), None,
        "Iterations, or a lane's steps, between validations. If unset, about one pass over the "
        "rows, and with mini-batches from 10 to 512 steps."),
    Key("stop.time.limit", DURATION, 0,
        "Stop after this much training. The result then depends on speed."),
    Key("stop.convergence.interval", integer(0), 0,
        "Horn's rule: stop when the mean training error of this many iterations rises."),
)

JAVA_KEYS = (
    Key("nn.record.scale", integer(1, 1), 1, "Java's copying of rows. Use `input.weight` instead."),
)
# fmt: on

KEYS = (
    *INPUT_KEYS,
    *EVENT_KEYS,
    *ENCODING_KEYS,
    *NETWORK_KEYS,
    *TRAINING_KEYS,
    *STRATEGY_KEYS,
    *STOPPING_KEYS,
    *JAVA_KEYS,
)
