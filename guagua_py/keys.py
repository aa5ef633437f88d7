"""Lists the framework's keys. `docs/reference/keys.md` is made from these and the application's."""

import os

from guagua_py.config import Key
from guagua_py.values import DURATION, FLAG, SHARE, TEXT, TEXTS, Kind, choice, integer, matching
from guagua_py.wire import SERIALIZERS

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_WORKERS = 10_000
IN_MEMORY = "memory"
APP_ID = matching(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", "up to 128 letters, digits, _, . or -")

_SERIALIZER = choice(
    *SERIALIZERS,
    aliases={
        package + serializer.java_class: name
        for name, serializer in SERIALIZERS.items()
        for package in ("", "io.", "ml.shifu.guagua.io.")
    },
)


def _port_range(text: str) -> range:
    first, dash, last = text.partition("-")
    low, high = (integer(1, 65_535).parse(end) for end in (first, last if dash else first))
    if low > high:
        raise ValueError(text)
    return range(low, high + 1)


def _operational(name: str, kind: Kind, default: object, help: str) -> Key:
    return Key(name, kind, default, help, operational=True)


# fmt: off
JOB_KEYS = (
    _operational("app.id", APP_ID, None,
        "The job's znode under `/_guagua`. Generated if unset. A rerun with the same id resumes."),
    _operational("launcher", choice("local", "threads", "spark"), "local",
        "Whether the roles run as processes, as threads of the submitter, or as Spark tasks."),
    Key("worker.number", integer(1, MAX_WORKERS), CORES,
        "How many workers; by default the cores. Under `lanes`, a resumed job may change it."),
    _operational("inline.bytes", integer(0, 2**60), 32 << 20,
        "Commands other than `train` read a smaller input in their own process, with no workers."),
    _operational("master.number", integer(1, 9), 1, "Masters past the first stand by."),
    Key("iteration.count", integer(1), None,
        "N iterations make N - 1 updates. If unset, the application chooses from the data; "
        "`lanes` then takes many steps in each, which is much faster."),
    _operational("statistics.enable", FLAG, False, "Measure where each role's time goes."),
    Key("worker.halt.enable", FLAG, False, "Halt when every worker's result says so."),
    Key("master.io.serializer", _SERIALIZER, "plain",
        "How the master's results are stored. Java's class names work too."),
    Key("worker.io.serializer", _SERIALIZER, "plain", "The same for the workers' results."),
)

RECOVERY_KEYS = (
    _operational("restart.limit", integer(0), 3,
        "How often the launcher restarts one role with no iteration completed in between."),
    _operational("recovery.timeout", DURATION, 120_000,
        "How long a job waits for an absent role, a blocked port, ZooKeeper or HDFS."),
    _operational("iteration.timeout", DURATION, 6 * 3_600_000,
        "How long one iteration may take, the loading of the data included."),
    _operational("checkpoint.interval", DURATION, 60_000,
        "The time between checkpoints beside the output. 0 turns checkpoints off."),
    _operational("scratch.dir", TEXT, None,
        "Where workers cache their rows. The system's temporary folder if unset."),
    Key("min.workers.ratio", SHARE, 1.0,
        "The share of workers that suffices after `min.workers.timeout`. "
        "Below 1, results are no longer repeatable."),
    Key("min.workers.timeout", DURATION, 5000,
        "How long an iteration waits for stragglers, and how long a dead worker keeps its lanes."),
)

ZOOKEEPER_KEYS = (
    _operational("zk.servers", TEXT, None,
        "`host:port,host:port/chroot`. If unset, a private ZooKeeper is started. "
        f"`{IN_MEMORY}` runs threads on the in-memory store."),
    _operational("zk.session.timeout", DURATION, 20_000,
        "How long a silent role keeps its place. The server may grant another."),
    _operational("zk.connect.timeout", DURATION, 5000, "The deadline for the first connection."),
    _operational("zk.max.attempt", integer(1), 5,
        "With the next key, lengthens `recovery.timeout` to the time that Java's retries take."),
    _operational("zk.retry.wait.mills", DURATION, 1000, "See `zk.max.attempt`."),
    _operational("zk.cleanup.enable", FLAG, True, "Remove the job's znodes at its end."),
    _operational("zk.server.heap", integer(64 << 20, 2**60), None,
        "The bytes of each server's heap that the job may fill. A job that needs more goes "
        "direct if it can, and otherwise fails. If unset, it warns past 1,000 MiB."),
    _operational("zk.secret.file", TEXT, None,
        "A file that holds `user:password`, in place of `GUAGUA_ZK_SECRET`. "
        "It replaces the job's own key, and only its holders can see the job's progress."),
    _operational("zk.sasl.mechanism", choice("DIGEST-MD5", "GSSAPI"), None,
        "Log in with SASL. `DIGEST-MD5` uses the secret; `GSSAPI` uses your Kerberos ticket."),
    _operational("zk.sasl.service", TEXT, "zookeeper", "The servers' Kerberos service name."),
    _operational("zk.tls.enable", FLAG, False, "Connect with TLS and verify the server."),
    _operational("zk.tls.ca", TEXT, None, "The authority's PEM file, if not one of the system's."),
    _operational("zk.tls.cert", TEXT, None, "The client's certificate, as a PEM file."),
    _operational("zk.tls.key", TEXT, None,
        "The client's key, as a PEM file. Its password comes from `GUAGUA_ZK_KEY_PASSWORD`."),
)

TRANSPORT_KEYS = (
    _operational("transport", choice("auto", "zookeeper", "direct"), "auto",
        "How results travel. `auto` leaves the znodes for a direct connection when one result is "
        "over `direct.threshold`, or when the job would write over 256 times that to ZooKeeper "
        "(32 times, with results of 192 KiB or more). Results of that size need a ZooKeeper heap "
        "of 2 GB under `zookeeper`. Under `lanes`, the first result counts eightfold."),
    _operational("direct.threshold", integer(0, 2**60), 4 << 20, "In bytes. See `transport`."),
    _operational("direct.fanout", integer(2), 8,
        "The most workers that report to the master. Further ones add up their results in a tree."),
    _operational("direct.host", TEXT, None,
        "The address that a role listens on. If unset, the one from which it reaches ZooKeeper, "
        "and a Unix socket for roles on the same machine."),
    _operational("direct.ports", Kind("a range of ports such as 42000-42099", _port_range), None,
        "The TCP ports that roles may listen on, for a firewall to let through. If unset, any."),
    _operational("direct.commit.interval", DURATION, 1000,
        "The least time between commits over the direct connection. A new "
        "master replays the rest."),
)

HDFS_KEYS = (
    _operational("hdfs.web.address", TEXT, None,
        "The WebHDFS address behind `hdfs://` paths, such as `http://namenode:9870`; several are "
        "comma-separated. One for another cluster than the default reads `NAME=ADDRESS`. "
        "If unset, it comes from `HADOOP_CONF_DIR`."),
    _operational("hdfs.user", TEXT, None,
        "The HDFS user. If unset, `HADOOP_USER_NAME` or your login name."),
    _operational("hdfs.secret.file", TEXT, None,
        "A file that holds `user:password` for a gateway such as Knox, in place of "
        "`GUAGUA_HDFS_SECRET`."),
    _operational("hdfs.tls.ca", TEXT, None,
        "The PEM file of the authority behind HDFS's certificates, if not a public one."),
)

SPARK_KEYS = (
    _operational("environment.archive", TEXT, None,
        "What `guagua-nn pack` wrote, on disk or in HDFS, for Spark's nodes to run. "
        "If unset, they need this Python at the same path."),
    _operational("environment.packages", TEXTS, [],
        "Further installed projects for `guagua-nn pack` to take along, such as plug-ins."),
    _operational("staging.dir", TEXT, None,
        "Where the rows of a DataFrame or an RDD lie while they train. If unset, "
        "`.guagua-staging` in your HDFS home, or with no HDFS the temporary folder. "
        "`cross-validate`, `tune` and `select` keep their parsed rows here too."),
    _operational("slots.timeout", DURATION, None,
        "How long Spark may take to start one more role while some still lack a slot. "
        "If unset, 20 s, and on YARN `recovery.timeout`."),
)

JAVA_KEYS = tuple(
    _operational(name, TEXT, None, "Accepted from Java configurations, with no effect.")
    for name in (
        *(
            f"{role}.{name}"
            for role in ("master", "worker")
            for name in ("computable.class", "result.class", "intercepters", "system.intercepters")
        ),
        "coordinator.sleep.unit",
        "coordinator.fixed.sleep.enable",
    )
)
# fmt: on

FRAMEWORK_KEYS = (
    *JOB_KEYS,
    *RECOVERY_KEYS,
    *ZOOKEEPER_KEYS,
    *TRANSPORT_KEYS,
    *HDFS_KEYS,
    *SPARK_KEYS,
    *JAVA_KEYS,
)
