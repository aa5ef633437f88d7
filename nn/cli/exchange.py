"""The commands that convert models to and from other tools' formats."""

import sys
from argparse import Namespace

from nn.cli.models import load
from nn.evaluation import scoring
from nn.evaluation.parity import require_parity
from nn.formats import encog


def export(arguments: Namespace) -> None:
    settings, storage, model = load(arguments)
    content = encog.to_bytes(model)
    if arguments.verify:
        table = scoring.ScoredTable(model, arguments.verify, settings, False)
        rows, largest = require_parity(table, encog.scorer(content, model))
        print(f"Verified on {rows} rows: the largest difference is {largest:.1e}.", file=sys.stderr)
    storage.require_writable(arguments.output)
    storage.replace(arguments.output, content)
    print(f"Exported: {arguments.output}")
