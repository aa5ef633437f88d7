"""The `train` command. It has a module of its own so that ZooKeeper starts before the imports."""

import gc
from argparse import Namespace
from functools import partial

from guagua_py.config import read_entries
from guagua_py.launch.head_start import head_start
from guagua_py.launch.importing import uncollected


def train(arguments: Namespace) -> None:
    entries = read_entries(arguments.conf, arguments.flags)
    with head_start(entries) as start:
        with uncollected():
            from guagua_py.launch.submit import settings_of, submit
            from nn.cli.training import follow
            from nn.training.application import NNApplication

        follow(settings_of(NNApplication, entries), partial(submit, start=start))
    gc.freeze()  # Or the exit would search all that the job has imported since.
