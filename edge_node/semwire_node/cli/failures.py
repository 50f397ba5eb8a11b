"""How a command ends when it cannot go on: one line, and no traceback for a user's mistake."""

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable

from semwire.errors import SemwireError


def run_command(command: Callable[[Namespace], None], args: Namespace) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold letters that a console cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command(args)
    except (SemwireError, OSError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
