"""Run each scenario whose name matches the argument, and print a line for it."""

import re
import sys
import textwrap
import time
import traceback
from contextlib import ExitStack
from subprocess import SubprocessError

from rig import Protocol, Rig, Scenario, WrongBehaviour
from scenarios import SCENARIOS


def passes(name: str, protocol: Protocol, scenario: Scenario) -> bool:
    started = time.monotonic()
    transcript: list[str] = []
    try:
        with ExitStack() as cleanup:
            scenario(Rig(name.replace("/", "-"), protocol, cleanup, transcript))
    except WrongBehaviour as wrong:
        print(f"FAIL {name}: {wrong}")
    except (OSError, RuntimeError, LookupError, ValueError, SubprocessError):
        print(f"FAIL {name}: the rig could not finish the scenario")
        transcript.append(traceback.format_exc())
    else:
        print(f"ok   {name} ({time.monotonic() - started:.1f} s)")
        return True
    print(textwrap.indent("\n".join(transcript).rstrip(), "       "))
    return False


def main() -> None:
    results = [passes(name, *case) for name, case in sorted(SCENARIOS.items()) if re.search(sys.argv[1], name)]
    if not results:
        print("No scenario matches the pattern.")
    print(f"{results.count(True)} passed, {results.count(False)} failed")


if __name__ == "__main__":
    main()
