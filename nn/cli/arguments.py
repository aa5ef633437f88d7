"""Defines the commands and their arguments. A command's module is imported only when it runs."""

import argparse
import importlib

from guagua_py.values import DURATION


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version  # It is slow to import.

        print(f"guagua-nn {version('guagua-py')}")
        parser.exit()


def _add_questions(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--by", metavar="COL", help="add the figures for each of this column's values")
    sub.add_argument("--champion", metavar="COL", help="compare with the scores in this column")
    sub.add_argument("--compare", metavar="MODEL", help="compare with a second model")
    sub.add_argument(
        "--group", metavar="COL", help="widen intervals for rows that share this column's value"
    )
    sub.add_argument(
        "--threshold", type=float, metavar="SCORE", help="flag the rows that score above this"
    )
    sub.add_argument(
        "--cost",
        metavar="REVIEW,MISS",
        help="what a review and a missed positive cost, each a number or a column",
    )
    sub.add_argument(
        "--review-rate",
        dest="flags",
        action="append",
        type="guagua.stop.review.rate={}".format,
        metavar="SHARE",
        help="the share of the rows that each side of a comparison reviews",
    )


def _workers(text: str) -> list[str]:
    return [f"guagua.worker.number={text}", "guagua.inline.bytes=0"]


def duration(text: str) -> int:
    return DURATION.parse(text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="guagua-nn", description="Train neural networks on tables.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def debug(target: argparse.ArgumentParser) -> None:
        target.add_argument(
            "--debug", action="store_true", default=argparse.SUPPRESS, help="show tracebacks"
        )

    def command(
        module: str, name: str, help: str, *positionals: str, json: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help)
        sub.set_defaults(
            run=lambda given: getattr(
                importlib.import_module(f"nn.cli.{module}"), name.replace("-", "_")
            )(given)
        )
        for positional in positionals:
            sub.add_argument(positional.lower(), metavar=positional)
        sub.add_argument(
            "-D", dest="flags", action="append", default=[], metavar="KEY=VALUE", help="set a key"
        )
        if json:
            sub.add_argument("--json", action="store_true", help="print JSON")
        if "INPUT" in positionals:
            sub.add_argument(
                "--where",
                dest="flags",
                action="append",
                type="guagua.input.where={}".format,
                metavar="SQL",
                help="take only the rows that meet this condition",
            )
        if positionals == ("MODEL", "INPUT") or name == "export":
            sub.add_argument(
                "--history",
                dest="flags",
                action="append",
                type="guagua.history.input={}".format,
                metavar="TABLE",
                help="earlier events, for a model that reads history; or none",
            )
        if module == "studies" or name == "check" or positionals == ("MODEL", "INPUT"):
            sub.add_argument(
                "--workers",
                dest="flags",
                action="extend",
                type=_workers,
                metavar="N",
                help="read the table on so many workers; a large one takes the cores if left out",
            )
        if module == "jobs":
            sub.add_argument(
                "--zk", metavar="SERVERS", help="if left out, your running private one"
            )
        if module == "studies":
            sub.add_argument(
                "--group", metavar="COL", help="keep rows together that share its value"
            )
        if module == "studies" or name == "check":
            sub.add_argument(
                "--time",
                dest="flags",
                action="append",
                type="guagua.input.event.time={}".format,
                metavar="COL",
                help="the column that orders the rows, or none; the job's choice if left out",
            )
        if name in ("evaluate", "report"):
            _add_questions(sub)
        debug(sub)
        return sub

    debug(top)
    command("training", "train", "run a training job", "CONF", json=True)
    sub = command(
        "training", "check", "read and profile a job's input, without training", "CONF", json=True
    )
    sub.add_argument("--rows", type=int, default=5, metavar="N", help="parsed rows to show")
    command("training", "master", "run a job's master, under any scheduler", "CONF")
    sub = command("training", "worker", "run one worker, under any scheduler", "CONF")
    sub.add_argument("--id", type=int, required=True, metavar="N", help="counted from 1")

    sub = command("studies", "cross-validate", "measure a job on several folds", "CONF", json=True)
    sub.add_argument("--folds", type=int, default=5, metavar="K", help="5 if left out")
    sub.add_argument("-o", "--output", metavar="OUT", help="a file for the out-of-fold scores")
    sub.add_argument("--keep", default="", metavar="COL,...", help="columns to copy to that file")
    sub = command("studies", "tune", "search for better settings", "CONF", json=True)
    sub.add_argument("--trials", type=int, metavar="N", help="30 if there is no --budget")
    sub.add_argument("--budget", type=duration, metavar="TIME", help="such as 20m or 2h")
    sub.add_argument("-o", "--output", required=True, metavar="BEST.properties")
    sub = command("studies", "select", "find the columns that matter", "CONF", json=True)
    sub.add_argument("--count", type=int, required=True, metavar="N", help="the most to keep")
    sub.add_argument("-o", "--output", required=True, metavar="OUT.properties")

    sub = command("models", "predict", "score a table", "MODEL", "INPUT")
    sub.add_argument(
        "-o", "--output", metavar="OUT", help="a text or .parquet file, or FOLDER/; else stdout"
    )
    sub.add_argument("--keep", default="", metavar="COL,...", help="columns to copy to the output")
    sub.add_argument(
        "--reasons",
        type=int,
        default=0,
        metavar="K",
        help="add the K columns that pushed each score most to the adverse class",
    )
    sub.add_argument("--adverse", metavar="CLASS", help="the positive class if left out")
    sub = command("models", "calibrate", "move scores to recent rows' base rate", "MODEL", "INPUT")
    sub.add_argument("-o", "--output", required=True, metavar="MODEL")
    command(
        "models", "evaluate", "measure a model on a labelled table", "MODEL", "INPUT", json=True
    )
    sub = command("models", "export", "convert a model", "MODEL")
    sub.add_argument("--format", required=True, choices=["eg", "onnx", "pmml"], type=str.lower)
    sub.add_argument("-o", "--output", required=True, metavar="OUT")
    sub.add_argument(
        "--verify", metavar="INPUT", help="fail unless the export scores these rows alike"
    )

    sub = command("models", "import-shifu", "convert a Shifu model set", "FOLDER")
    sub.add_argument("-o", "--output", required=True, metavar="MODEL")
    sub.add_argument("--conf", metavar="OUT", help="write the converted configuration here")
    sub = command("models", "report", "write a page about a model", "MODEL", "INPUT")
    sub.add_argument("-o", "--output", required=True, metavar="OUT.html")
    sub = command("configurations", "init", "write a configuration for a table", "INPUT")
    sub.add_argument("--label", required=True, metavar="COL", help="the column to predict")
    sub.add_argument("-o", "--output", metavar="CONF", help="stdout if left out")
    sub = command("training", "pack", "pack this environment for Spark's nodes")
    sub.add_argument("-o", "--output", required=True, metavar="ARCHIVE")

    sub = command("jobs", "inspect", "list the jobs in ZooKeeper, or show one", json=True)
    sub.add_argument("app_id", nargs="?", metavar="APP_ID")
    sub.add_argument("--watch", action="store_true", help="follow the job until it ends")
    sub.add_argument("--save", metavar="MODEL", help="write the job's best model so far")
    command("jobs", "stop", "end a job at its next iteration, with its best model", "APP_ID")
    sub = command("jobs", "clean", "remove what dead jobs left")
    sub.add_argument("app_id", nargs="?", metavar="APP_ID")
    sub.add_argument("--checkpoints", action="store_true", help="remove their checkpoints too")
    return top
