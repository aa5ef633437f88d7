"""Writes docs/reference/keys.md from the tables in the code: python docs/make_keys.py"""

from itertools import groupby
from pathlib import Path

from guagua_py import keys as framework
from guagua_py.config import Key
from guagua_py.values import DURATION
from nn.data.read import options as data
from nn.training.spec import keys as training

INTRODUCTION = """# Keys

Every key starts with `guagua.`, and stands in the .properties file or in a `-D key=value` flag.
An empty value means unset. A key marked † may change when a job is resumed; no other may.
A list is comma-separated, and a time is in milliseconds or has a unit, as in `30s` or `5m`.
Several training [defaults](training.md#defaults) follow the table's size.
`python docs/make_keys.py` makes this page from the code.
"""
COMMON = (
    "input.dir",
    "input.label",
    "input.positive",
    "input.delimiter",
    "input.header",
    "input.missing",
    "input.features",
    "input.ignore",
    "input.categorical",
    "input.text",
    "input.weight",
    "input.where",
    "validation.where",
    "input.event.time",
    "input.label.known",
    "history.entities",
    "nn.output",
    "nn.hidden.nodes",
    "nn.passes",
    "nn.loss",
    "nn.monotone",
    "nn.negative.sample.rate",
    "stop.metric",
    "app.id",
    "worker.number",
    "launcher",
    "zk.servers",
)
SECTIONS = {
    "Input": data.INPUT_KEYS,
    "Events in time": training.EVENT_KEYS,
    "Preprocessing": data.ENCODING_KEYS,
    "Network": training.NETWORK_KEYS,
    "Training": training.TRAINING_KEYS,
    "Stopping": training.STOPPING_KEYS,
    "Strategies and statistics": training.STRATEGY_KEYS,
    "Job": framework.JOB_KEYS,
    "Recovery": framework.RECOVERY_KEYS,
    "ZooKeeper": framework.ZOOKEEPER_KEYS,
    "Transport": framework.TRANSPORT_KEYS,
    "HDFS": framework.HDFS_KEYS,
    "Spark": framework.SPARK_KEYS,
    "Java's other keys": (*framework.JAVA_KEYS, *training.JAVA_KEYS),
}


def default_of(key: Key) -> str:
    value = key.default
    if value is None or value == [] or key.name == "worker.number":
        return ""
    if key.kind is DURATION and value:
        units = (("h", 3_600_000), ("m", 60_000), ("s", 1000), ("", 1))
        value = next(f"{value // size}{unit}" for unit, size in units if value % size == 0)
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def section(title: str, keys: list[Key]) -> list[str]:
    """Returns a table of the keys. Neighbours that differ only in name share a row."""
    lines = [f"## {title}\n", "| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
    for cells, alike in groupby(keys, description_of):
        names = ", ".join(f"`{key.name}`" + " †" * key.operational for key in alike)
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in (names, *cells)) + " |")
    return [*lines, ""]


def description_of(key: Key) -> tuple[str, str, str]:
    takes = "a time" if key.kind is DURATION else key.kind.expected
    takes = takes.replace("comma-separated ", "").replace("whole number", "integer")
    if takes.count(" or ") > 1:
        takes = takes.replace(" or ", ", ")
    return takes.removeprefix("a "), default_of(key), key.help


def page() -> str:
    by_name = {key.name: key for keys in SECTIONS.values() for key in keys}
    lines = [INTRODUCTION, *section("The keys that most jobs set", [by_name[n] for n in COMMON])]
    for title, keys in SECTIONS.items():
        if others := [key for key in keys if key.name not in COMMON]:
            lines += section(title, others)
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parent / "reference/keys.md").write_text(page())
