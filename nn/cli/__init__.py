"""The `guagua-nn` command: argument parsing and printing, and nothing else."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence

from guagua_py.errors import GuaguaError, describe
from nn.cli.arguments import parser
from nn.cli.console import show_log


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if arguments.command == "train":  # A role that its scheduler ends just dies, and is restarted.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with show_log():
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return GuaguaError.exit_status
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if getattr(arguments, "debug", False):
            traceback.print_exc()
        failure = describe(error)
        print(f"error: {failure['message']}", file=sys.stderr)
        return int(failure["status"])
    return 0
