"""Decides all that is fixed after iteration 1, which the master publishes as the constants."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from guagua_py.codec import from_json, to_json
from guagua_py.errors import InputError
from guagua_py.wire import Array, Json
from nn.data.columns import Batch, as_number, listed, spell
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.fit import fit_distributions, fit_encoder, with_new_values
from nn.data.encode.folds import FoldSums, affordable_periods, summed_groups
from nn.data.encode.labels import fit_target, label_counts, label_scale, plausible_range
from nn.data.history.spec import History
from nn.data.profile.statistics import Statistics
from nn.data.read.table import Table
from nn.data.sampling import seed_of
from nn.data.spellings import Categories
from nn.formats import encog, model_file
from nn.kernels.operations import Program
from nn.model.compiler import compile_graph, directions_of, start_small, weight_signs
from nn.model.graph import Graph
from nn.model.model import Model
from nn.model.scorer import Lineage
from nn.training.descent import Descent
from nn.training.spec import migrate
from nn.training.spec.draws import HoldOut
from nn.training.spec.events import Timeline, choose_event_time, quantiles, timeline_of
from nn.training.spec.hyperparameters import Hyperparameters, Schedule, choose_hyperparameters
from nn.training.spec.inputs import ComputedHistory, Inputs
from nn.training.spec.lanes import Sharding, shard_evenly
from nn.training.spec.network import adopted_encoder, choose_graph, describe_cost, most_inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.profiling import DataProfile

log = logging.getLogger("guagua")
_LARGEST_LEARNABLE_INPUT = 1e6
_BLIND_PASSES = 2


@dataclass(frozen=True)
class TrainingSpec:
    encoder: Encoder
    graph: Graph
    flat_spot: float
    bags: int
    hyper: Hyperparameters
    rows: dict[str, list[int]]
    """This counts the rows in each split of each part. It is empty under Java's preset."""
    training_share: float
    """This share of the rows of `train` is neither held out nor sampled away."""
    class_weights: list[float]
    distributions: Json
    sharding: Sharding | None = None
    """Only a job with lanes has this."""
    fold_sums: FoldSums | None = None
    """Training rows take their label statistics from these."""
    monotone: dict[str, int] = dataclasses.field(default_factory=dict)
    """The score rises with each column that has 1 here, and falls with each that has -1."""
    first_bias: float | Sequence[float] | None = None
    """If given, the network starts with small weights, and with this bias for its first outputs."""
    lineage: Lineage = dataclasses.field(default_factory=lambda: Lineage())
    hold_out: HoldOut | None = None
    """Without this, `validation.rate` goes by the rows' positions alone."""
    timeline: Timeline | None = None
    recent: float | None = None
    """Training rows from this event time on may be encoded as later than the training range."""
    base_rate: Sequence[float] = ()
    """This is the best constant for each output of the first label, in the network's units."""
    weight_unit: float = 1.0
    """Row weights are divided by this, so that their scale cannot matter."""
    label_ranges: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """These labels have absurd values, which count as the nearer end of the others' range."""
    checksums: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    """This sums the hashes of the rows in each split of each part."""
    history: ComputedHistory | None = None

    @property
    def learns_held_out(self) -> bool:
        """Tells whether the held-out rows train at the end, as the latest rows of events do."""
        return bool(self.hold_out and self.hold_out.cut is not None)

    def held_out(self, options: TrainingOptions) -> HoldOut:
        return self.hold_out or HoldOut(options.rows.held_out_rate, options.seed)

    def plausible(self, batch: Batch) -> Batch:
        clipped = {
            name: batch.numbers(name).clip(*ends) for name, ends in self.label_ranges.items()
        }
        return Batch(batch.rows, batch.columns | clipped) if clipped else batch

    @property
    def lanes(self) -> int:
        return self.bags * self.hyper.shards

    def bag_and_shard(self, lane: int) -> tuple[int, int]:
        """Lanes count from 1, as workers do."""
        return divmod(lane - 1, self.hyper.shards)

    @cached_property
    def program(self) -> Program:
        program = compile_graph(self.graph, self.encoder, self.flat_spot)
        signs = weight_signs(program, self.encoder, self.monotone) if self.monotone else None
        return replace(program, signs=signs, penalises_all=self.hyper.penalises_all)

    def descent(self, options: TrainingOptions, precision: str, bag: int = 0) -> Descent:
        """A lane's descent counts steps as iterations, and leaves the embeddings out."""
        hyper, program = self.hyper, self.program
        size = program.dense_count if self.sharding else program.weight_count
        iterations = hyper.steps_after(hyper.iterations) + 1
        return Descent(
            options.descent,
            program,
            precision,
            options.given.algorithm or hyper.algorithm_of(bag),
            options.given.rate_schedule or hyper.rate_schedule,
            hyper.learning_rate,
            hyper.l1,
            iterations,
            size,
            hyper.outer_momentum,
        )

    def draw_weights(self, draw: Callable[[Program, int], Array], seed: int) -> Array:
        seeds = [seed_of(seed, "weights", bag) for bag in range(self.bags)]
        bags, signs = [draw(self.program, one) for one in seeds], self.program.signs
        for weights in bags:
            if self.first_bias is not None:
                start_small(self.program, weights, self.first_bias)
            if signs is not None:
                weights[signs * weights < 0] *= -1
        return np.concatenate(bags)

    def describe(self, history: History | None) -> list[str]:
        """Says what was decided, so that a wrong guess is seen at once."""
        lines = []
        if self.rows:
            columns = len({n for step in self.encoder.steps for n in self.encoder.sources(step)})
            lines.append(f"Data: {sum(self.rows['train']):,} rows with {columns} feature columns")
        if self.timeline:
            lines.append(self._describe_time(self.timeline))
        if history:
            lines.append(f"History: {history.describe()}")
        if groups := summed_groups(self.encoder):
            names = [" with ".join(self.encoder.sources(self.encoder.derived[g])) for g in groups]
            lines.append(f"Label statistics: {listed(names)}")
        for target in self.encoder.targets:
            classes = f", classes {listed(target.classes, 6)}" if target.classes else ""
            positive = f"; the score is for {target.classes[1]}" if len(target.classes) == 2 else ""
            lines.append(f"Label: column {target.column}, {target.aim}{classes}{positive}")
        operations = self.program.operations
        shape = (
            "-".join(str(op.width) for op in operations)
            if self.program.layers
            else f"{len(operations)} vertices"
        )
        bags = f" in each of {self.bags} bags" if self.bags > 1 else ""
        batches = f"batches of {self.hyper.batch_size}" if self.hyper.batch_size else "full batches"
        lines.append(f"Network: {shape}, {self.program.weight_count:,} weights{bags}, {batches}")
        if self.monotone:
            trends = [f"{name} {'+' if sign > 0 else '-'}" for name, sign in self.monotone.items()]
            lines.append(f"Monotone: {listed(trends)}")
        if self.sharding:
            steps = self.hyper.steps_after(self.hyper.iterations)
            lines.append(f"Lanes: {self.lanes}, one worker at most for each; up to {steps:,} steps")
            rows = round(sum(self.rows["train"]) * self.training_share)
            lines.append(describe_cost(self.program, self.hyper, rows))
        return lines

    def _describe_time(self, timeline: Timeline) -> str:
        line = f"Event time: {timeline.column}"
        if self.hold_out and (cut := self.hold_out.cut) is not None:
            line += f"; the rows from {timeline.spelt(cut)} validate, and then train too"
        return line

    def to_constants(self) -> Json:
        return to_json(TrainingSpec, self, packs=True)

    @classmethod
    def from_constants(cls, constants: Json) -> Self:
        return from_json(cls, migrate.spec(constants))


def make_spec(
    options: TrainingOptions,
    inputs: Inputs,
    profile: DataProfile,
    start: Model | None,
    schedule: Schedule,
) -> TrainingSpec:
    profile.require_good_rows(options)
    _require_weight(inputs, profile)
    table, statistics = inputs.table, profile.statistics["train"]
    rows = {part: [n for _, n in sorted(splits.items())] for part, splits in profile.rows.items()}
    total = sum(rows["train"])
    if start:
        path = options.network.initial_model
        encoder = adopted_encoder(start, start.encoder.targets, table, path)
        encoder = with_new_values(encoder, statistics)
    else:
        labels = enumerate(table.having("label"))
        outputs = sum(fit_target(f, n, statistics, options.encoding).outputs for n, f in labels)
        room = most_inputs(options, outputs)
        encoder = fit_encoder(table.fields, statistics, total, options.encoding, room)
        _warn_of_unscaled_features(table, profile.unscaled_sizes(options, table))
    counts = _class_counts(encoder, inputs, profile)
    _check_validation_classes(options, encoder.targets[0], inputs, profile)
    share = 1 - options.rows.held_out_rate
    if options.rows.negative_rate < 1 and counts:
        share *= 1 - (1 - options.rows.negative_rate) * counts[0] / total
    noise = _noise(encoder.targets[0], statistics)
    trained, columns = round(total * share), len(table.having("feature"))
    hyper = choose_hyperparameters(options, trained, schedule, len(counts), noise, columns)
    hyper = replace(hyper, bags=len(start.bags)) if start else hyper
    class_weights = _class_weights(options.rows.class_weights, encoder.targets[0], counts)
    timeline = None
    inherited = start.record.get("event_time") if start else None
    inherited = inputs.history.time if inputs.history else inherited
    if time := choose_event_time(options, table, statistics, inherited):
        timeline = timeline_of(time, options.events, table, statistics, affordable_periods(encoder))
    amounts = (target.column for target in encoder.targets if not target.classes)
    ranges = {name: plausible_range(statistics.numbers(name)) for name in amounts}
    constants = _label_quantiles(encoder.targets[0], statistics)
    lineage = Lineage(fingerprints=profile.fingerprints())
    if start:
        lineage["parent"] = model_file.identity(start)
    spec = TrainingSpec(
        encoder=encoder,
        graph=choose_graph(options, encoder, hyper, start, inputs.graph),
        flat_spot=0.0,
        bags=hyper.bags,
        hyper=hyper,
        rows=rows,
        training_share=share,
        class_weights=class_weights,
        distributions=fit_distributions(table.fields, statistics, encoder),
        sharding=shard_evenly(hyper.shards, rows["train"], profile.label_sums())
        if schedule.has_lanes
        else None,
        monotone=directions_of(options.network.monotone, table.fields)
        or (start.record.get("monotone", {}) if start else {}),
        first_bias=constants or _first_bias(encoder, counts, class_weights),
        lineage=lineage,
        hold_out=_usual_hold_out(options, time, statistics, start),
        timeline=timeline,
        base_rate=constants,
        weight_unit=profile.weight_unit(table),
        label_ranges={name: ends for name, ends in ranges.items() if ends},
        checksums={p: [n for _, n in sorted(s.items())] for p, s in profile.checksums.items()},
    )
    require_consistent(options, spec)
    return spec


def _usual_hold_out(
    options: TrainingOptions,
    time: str | None,
    statistics: Statistics,
    start: Model | None,
) -> HoldOut:
    """Returns the hold-out before the survey. It keeps an initial model's rows on their sides."""
    hold_out = HoldOut(rate := options.rows.held_out_rate, options.seed, time=time)
    if time:
        (cut,) = quantiles(statistics.numbers(time), np.array([1 - rate])).tolist()
        return replace(hold_out, cut=cut if rate else None)
    if start and "hold_out" in start.record:
        earlier = from_json(HoldOut, start.record["hold_out"])
        return replace(hold_out, seed=earlier.seed, copies=earlier.copies)
    return hold_out


def without_validation(spec: TrainingSpec, options: TrainingOptions, cause: str) -> TrainingSpec:
    """Trains on all rows. Nothing can stop overfitting then, so the job is short by default."""
    log.warning(f"{cause}, so all rows train, and the job does without early stopping.")
    hyper, given = spec.hyper, options.given
    if not (given.iterations or given.passes):
        steps = _BLIND_PASSES * sum(spec.rows["train"]) / (hyper.batch_size or np.inf)
        ends = (n for n in range(3, hyper.iterations) if 0 < steps <= hyper.steps_after(n))
        hyper = replace(hyper, iterations=next(ends, hyper.iterations))
    hold_out = replace(spec.held_out(options), rate=0.0, cut=None)
    share = spec.training_share / (1 - options.rows.held_out_rate)
    return replace(spec, hyper=hyper, hold_out=hold_out, training_share=share)


def _noise(target: Target, statistics: Statistics) -> float:
    """Returns the scaled label's variance, which is 1 unless it was scaled by its mean."""
    if not target.power:
        return 1.0
    mean, std = label_scale(statistics.numbers(target.column))
    return (std / (mean or 1)) ** 2


def _label_quantiles(target: Target, statistics: Statistics) -> list[float]:
    """Returns those that the target asks for, of all rows and in the network's units."""
    if not (target.quantiles and statistics.numbers(target.column).count):
        return []
    values, counts = statistics.numbers(target.column).histogram.buckets()
    amounts = values[np.searchsorted(np.cumsum(counts) / counts.sum(), target.quantiles)]
    return [(amount - target.mean) / target.std for amount in amounts.tolist()]


def _first_bias(encoder: Encoder, counts: list[int], weights: list[float]) -> float:
    """Returns the log odds of a single label with two classes, and otherwise 0."""
    if [target.task for target in encoder.targets] != ["binary"]:
        return 0.0
    negatives, positives = np.multiply(counts, weights) + 1
    return float(np.float32(np.log(positives / negatives)))


def _require_weight(inputs: Inputs, profile: DataProfile) -> None:
    for part, table in inputs.tables.items():
        for field in table.having("weight"):
            summary = profile.statistics[part].numbers(field.name)
            if summary.count and not summary.high:
                rows = "training" if part == "train" else part
                raise InputError(
                    f"The weights in column {field.name} sum to 0 in the {rows} rows. "
                    "Fix them, or unset guagua.input.weight."
                )


def _check_validation_classes(
    options: TrainingOptions, target: Target, inputs: Inputs, profile: DataProfile
) -> None:
    """Warns if the validation table lacks a class, and refuses it if the metric needs them all."""
    if not target.classes or "validation" not in profile.statistics:
        return
    counts = label_counts(inputs.table.having("label")[0], profile.statistics["validation"])
    found = set(map(Categories(target.classes).find, counts or ()))
    if found and (absent := [x for place, x in enumerate(target.classes) if place not in found]):
        fact = f"The validation rows hold no row of class {listed(absent)}"
        remedy = "See guagua.validation.dir and guagua.validation.where."
        if options.stop.metric != "loss":
            raise InputError(
                f"{fact}, which guagua.stop.metric={options.stop.metric} needs. {remedy}"
            )
        log.warning(f"{fact}, so the best model is chosen by the other classes alone. {remedy}")


def _warn_of_unscaled_features(table: Table, sizes: dict[str, float]) -> None:
    features = [field.name for field in table.having("feature")]
    if huge := [name for name in features if sizes.get(name, 0) > _LARGEST_LEARNABLE_INPUT]:
        log.warning(
            f"Values in {listed(huge)} reach {max(sizes[name] for name in huge):.2g}, and will "
            "swamp the other inputs. Scale them, or unset guagua.encode.numbers=none."
        )


def _class_counts(encoder: Encoder, inputs: Inputs, profile: DataProfile) -> list[int]:
    """Counts the training rows in each class of the first label, and refuses unknown labels."""
    counts: Counter[int] = Counter()
    labels = zip(encoder.targets, inputs.table.having("label"), strict=True)
    for number, (target, field) in enumerate(labels):
        classes = Categories(target.classes)
        for part, statistics in profile.statistics.items() if target.classes else ():
            for label, count in (label_counts(field, statistics) or {"of many numbers": 0}).items():
                if classes.find(label) is None:
                    raise InputError(
                        f"The {part} rows have the label {label}, which is not one of the classes "
                        f"{listed(target.classes)}. List the classes in guagua.input.classes."
                    )
                counts[classes.find(label)] += count * (number == 0 and part == "train")
    return [counts[place] for place in range(len(encoder.targets[0].classes))]


def _class_weights(entries: list[str], target: Target, counts: list[int]) -> list[float]:
    weights = [1.0] * len(target.classes)
    if [entry.lower() for entry in entries] == ["balanced"] and counts:
        return [sum(counts) / len(counts) / max(count, 1) for count in counts]
    for entry in entries:
        name, _, text = entry.rpartition(":")
        place, weight = Categories(target.classes).find(spell(name)), as_number(text)
        if place is None or weight is None or weight < 0:
            raise InputError(
                f"guagua.nn.class.weights has {entry!r}, but takes `balanced` or class:weight, "
                f"and the classes are {listed(target.classes) or 'none'}."
            )
        weights[place] = weight
    return weights


def require_consistent(options: TrainingOptions, spec: TrainingSpec) -> None:
    network, program, targets = options.network, spec.program, spec.encoder.targets
    outputs = sum(target.outputs for target in targets)
    if network.outputs not in (None, outputs):
        raise InputError(
            f"guagua.nn.output.nodes is {network.outputs}, but the labels make {outputs} outputs. "
            "Unset it, or see guagua.input.classes and guagua.input.label."
        )
    if network.initial_model and network.layers is not None and program.layers:
        hidden = [layer.width for layer in program.layers[:-1]]
        if hidden != network.layers:
            raise InputError(
                f"guagua.nn.hidden.nodes differs from guagua.nn.init.model's {hidden}."
            )
    for setting, is_used in (
        (f"stop.metric={options.stop.metric}", options.stop.metric != "loss"),
        (f"nn.negative.sample.rate={options.rows.negative_rate}", options.rows.negative_rate < 1),
    ):
        if is_used and len(targets[0].classes) != 2:
            raise InputError(f"guagua.{setting} needs a label with two classes.")
    if encog.has_suffix(options.output or ""):
        encog.require_fit(program, spec.encoder, spec.bags)
