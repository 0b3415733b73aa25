"""Starts the `lingvo-lite` command.

It stands outside the package because TensorFlow's native code writes to file descriptor 2 as soon
as it is imported, and no setting stops all of that.
"""

import faulthandler
import os
import sys
import warnings


def main() -> int:
    if "--verbose" not in sys.argv[1:]:
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        faulthandler.enable(sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        warnings.simplefilter("ignore", FutureWarning)
    from lingvo_lite import cli

    return cli.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
