"""Volumes on the guest's servers, and runs of the binary under test."""

import json
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

BINARY = "/rig/pvclone"
COMMAND_SECONDS = 60


class WrongBehaviour(Exception):
    """A fault of the binary. Every other exception points at the rig."""


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise WrongBehaviour(complaint)


def require(condition: object, complaint: str) -> None:
    """Check something without which the scenario would prove nothing."""
    if not condition:
        raise RuntimeError(complaint)


def tool(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_SECONDS, check=False)
    require(done.returncode == 0, f"{command} failed: {done.stderr}")


@dataclass(frozen=True)
class Protocol:
    name: str
    filesystem_type: str
    prefix: str
    options: str
    time_step_ns: int
    keeps_owners_and_links: bool


NFS3 = Protocol("nfs3", "nfs", "127.0.0.1:/srv", "vers=3", 1, True)
NFS4 = Protocol("nfs4", "nfs", "127.0.0.1:/srv", "vers=4.2", 1, True)
SMB = Protocol("smb", "cifs", "//127.0.0.1", "vers=3.1.1,user=root,password=guest,file_mode=0644,dir_mode=0755", 100, False)


@dataclass(frozen=True)
class Volume:
    """One directory, as the server holds it and as the client mounts it."""

    server: Path
    client: Path


@dataclass(frozen=True)
class Outcome:
    code: int
    result: dict[str, Any]

    def succeeded(self) -> "Outcome":
        expect(self.code == 0, f"exit {self.code}, not 0")
        return self

    def verified(self) -> "Outcome":
        expect(self.succeeded().result.get("verified") is True, "the result does not say that it was verified")
        return self

    def failed(self, kind: str, code: int = 1) -> None:
        expect(self.code == code, f"exit {self.code}, not {code}")
        expect(self.result.get("kind") == kind, f"the kind is {self.result.get('kind')}, not {kind}")

    def failed_naming(self, *names: str) -> None:
        expect(self.code == 1, f"exit {self.code}, not 1")
        error = self.result.get("error", "")
        expect(any(name in error for name in names), f"the error does not name {' or '.join(names)}")
        expect("kernel log" not in error, "the error blames the kernel log")

    def not_kept(self) -> dict[str, int]:
        return {kind: count for kind, count in self.result["not_kept"].items() if count}


class Running:
    def __init__(self, arguments: list[str], transcript: list[str]) -> None:
        self.transcript = transcript
        self.arguments = arguments
        self.process = subprocess.Popen(
            [BINARY, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="backslashreplace"
        )
        self.outcome: Outcome | None = None

    def pause_when(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + COMMAND_SECONDS
        while not condition():
            expect(self.process.poll() is None, "the copy ended before it could be paused")
            expect(time.monotonic() < deadline, "the copy made no progress")
            time.sleep(0.05)
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> Outcome:
        self.process.send_signal(signal.SIGCONT)
        return self.finish()

    def kill(self) -> Outcome:
        self.process.kill()
        return self.finish()

    def finish(self) -> Outcome:
        if self.outcome is None:
            try:
                output, log = self.process.communicate(timeout=COMMAND_SECONDS)
            except subprocess.TimeoutExpired:
                raise WrongBehaviour(f"the binary did not end within {COMMAND_SECONDS} s") from None
            code = self.process.returncode
            self.transcript.append(f"$ pvclone {' '.join(self.arguments)}\n{log}{output}exit {code}")
            self.outcome = Outcome(code, json.loads(output) if output.startswith("{") else {})
        return self.outcome


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


class Rig:
    """What one scenario works with. `local` is an empty directory on ext4."""

    def __init__(self, name: str, protocol: Protocol, cleanup: ExitStack, transcript: list[str]) -> None:
        self.name = name
        self.protocol = protocol
        self.cleanup = cleanup
        self.transcript = transcript
        self.local = self.directory(Path("/var/local", name))
        self.mount_points = 0

    def directory(self, path: Path) -> Path:
        path.mkdir()
        self.cleanup.callback(shutil.rmtree, path)
        return path

    def server_directory(self, export: str = "ext4") -> Path:
        return self.directory(Path("/srv", export, self.name))

    def volume(self, export: str = "ext4") -> Volume:
        return self.mount(self.server_directory(export))

    def mount(self, server: Path, *more_options: str) -> Volume:
        return Volume(server, self.attach(*self.mount_arguments(server, *more_options)))

    def remount(self, volume: Volume) -> None:
        """Makes the client close every file that it still holds open."""
        tool("umount", volume.client)
        tool("mount", *self.mount_arguments(volume.server), volume.client)

    def mount_arguments(self, server: Path, *more_options: str) -> list[str]:
        address = f"{self.protocol.prefix}/{server.relative_to('/srv')}"
        options = ",".join([self.protocol.options, *more_options])
        return ["-t", self.protocol.filesystem_type, "-o", options, address]

    def bind(self, volume: Volume, name: str) -> Volume:
        return Volume(volume.server / name, self.attach("--bind", volume.client / name))

    def attach(self, *arguments: str | Path) -> Path:
        self.mount_points += 1
        point = Path("/mnt", f"{self.name}-{self.mount_points}")
        point.mkdir(parents=True)
        tool("mount", *arguments, point)
        self.cleanup.callback(tool, "umount", point)
        return point

    def after_power_cut(self, volume: Volume) -> Path:
        """The volume's directory, as the server would find it if it lost power now."""
        export = Path(*volume.server.parts[:3])
        control = Path(f"{self.name}-never-flushed")
        (export / control).write_text("control")
        disk = self.local / "disk-after-power-cut"
        tool("cp", f"/run/{export.name}.img", disk)
        recovered = self.attach("-t", "ext4", "-o", "loop", disk)
        survived = (recovered / control).exists() and (recovered / control).read_text() == "control"
        require(not survived, "the power cut spared a file that was never flushed")
        return recovered / volume.server.relative_to(export)

    def serve_over_http(self, file: Path) -> str:
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=str(file.parent)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}/{file.name}"

    def start(self, *arguments: str | Path) -> Running:
        running = Running([*map(str, arguments), "--json"], self.transcript)
        self.cleanup.callback(running.kill)
        return running

    def pvclone(self, *arguments: str | Path) -> Outcome:
        return self.start(*arguments).finish()


Scenario = Callable[[Rig], None]
