"""Cases in which a volume is copied, changes, and is copied again. Only the second pass is timed."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import tools
from corpus import AS_POSTGRES
from tools import PORT, Ends, Job, Tool


@dataclass(frozen=True)
class Writer:
    """Shell commands: one that comes before the first pass, and one after which the source rests."""

    start: str
    stop: str


def appender(job: Job) -> Writer:
    every_hundredth = f"find {job.source} -type f -print0 | sort -z | sed -zn '0~100p'"
    return Writer("true", f"{every_hundredth} | xargs -0 sh -c 'for file; do echo more >> \"$file\"; done' sh")


def patcher(job: Job) -> Writer:
    """Overwrites 64 KiB in every 6.25 MiB of a 2 GiB device."""
    write = f"dd if=/dev/urandom of={job.source} bs=64K count=1 seek=$run oflag=direct status=none"
    return Writer("true", f"for run in $(seq 50 100 32767); do {write}; done")


def pgbench(job: Job) -> Writer:
    control = f"{AS_POSTGRES} pg_ctl -sw -D {job.source}/data -l /dev/null"
    load = f"{AS_POSTGRES} pgbench -h {job.source}/data -n -c 2 -R 200 -T 900 >/dev/null 2>&1 &"
    return Writer(f"cd /; {control} -o '-k .' start; {load} sleep 3", f"{control} stop -m fast")


WRITERS: dict[str, Callable[[Job], Writer]] = {
    "appender": appender,
    "patcher": patcher,
    "pgbench": pgbench,
    "nobody": lambda _: Writer("true", "sleep 1"),
}


def entrants(binary: Path, writer_name: str) -> dict[str, Tool]:
    def stop(job: Job) -> str:
        return f"{WRITERS[writer_name](job).stop}; date +%s.%N > {job.stamp}"

    def with_writer(job: Job, receiver: str | None, *commands: str) -> Ends:
        return Ends(receiver, "; ".join(["set -e", WRITERS[writer_name](job).start, *commands]), {})

    def identity(job: Job, end: str) -> str:
        return f"--cert {job.certs}/{end}-cert.pem --key {job.certs}/{end}-key.pem --ca {job.certs}/ca-cert.pem"

    def serve(job: Job) -> str:
        return f"{binary} serve {job.target} --listen {job.listen}:{PORT} {identity(job, 'server')} --client-name client"

    def send(job: Job) -> str:
        return f"{binary} send {job.source} --to {job.host}:{PORT} {identity(job, 'client')}"

    def cut_over(job: Job) -> Ends:
        return with_writer(job, serve(job), f"{send(job)} --cut-over {shlex.quote(stop(job))}")

    def update(job: Job) -> Ends:
        return with_writer(job, f"{serve(job)}; {serve(job)} --overwrite", send(job), stop(job), send(job))

    def rsync(job: Job) -> Ends | None:
        if not (ends := tools.rsync(job)):
            return None
        # A live pass reports files that vanish.
        first = f"{ends.sender} || true; sync -f {job.target}"
        return with_writer(job, ends.receiver, first, stop(job), f"{ends.sender} --delete")

    def read(job: Job) -> Ends:
        return replace(with_writer(job, None, stop(job), f"{binary} digest {job.source}"), copies=False)

    def first_copy(job: Job) -> Ends:
        return Ends(serve(job), send(job), {})

    ours = update if writer_name == "nobody" else cut_over
    return {"pvclone": ours, "rsync": rsync, "one read": read, "first copy": first_copy}
