"""The command line: `python -m ipqp compile`."""

import argparse

from ipqp import precompile

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m ipqp")
    parser.add_argument(
        "command",
        choices=["compile"],
        help="compile the whole package into its cache now, so that no later run has to",
    )
    parser.parse_args()
    precompile.main()
