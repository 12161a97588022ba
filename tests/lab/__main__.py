"""Run a lab in the foreground until SIGTERM or SIGINT."""

import argparse
import json
import signal
import sys

from tests.lab import Lab, tools

ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def leave(number, frame):
    for ending in ENDINGS:  # A second Ctrl-C must not cut the clean-up short.
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    parser.add_argument(
        "--real-periods", action="store_true", help="keep SkyPilot's own loop periods"
    )
    parser.add_argument(
        "--ssh", action="store_true", help='also start sshd, and add "ssh" and "env" to the line'
    )
    parser.add_argument(
        "--capacity", type=int, metavar="N", help="machines for each controller; more must wait"
    )
    parser.add_argument(
        "--no-bucket", action="store_true", help="fail an update that needs a bucket for its files"
    )
    options = parser.parse_args()
    needed = tools.ALWAYS + tools.FOR_SSH if options.ssh else tools.ALWAYS
    try:
        tools.require(*needed)
    except tools.MissingError as error:
        sys.exit(str(error))
    for ending in ENDINGS:
        signal.signal(ending, leave)
    with (
        Lab(real_periods=options.real_periods) as lab,
        lab.limited(capacity=options.capacity, bucket=not options.no_bucket),
    ):
        transports = ["grpc", "http", "ssh"] if options.ssh else ["grpc", "http"]
        lab.start(*transports)
        line = {transport: lab.address(transport) for transport in transports}
        if options.ssh:
            line["env"] = lab.env
        print(json.dumps(line), flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
