"""The commands with which each tool clones a volume."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PORT = 9443
# The two ends of a long link. Like all of 127.0.0.0/8, they never leave the machine.
NEAR_ADDRESS, FAR_ADDRESS = "127.1.0.1", "127.1.0.2"


def sh(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


@dataclass
class Job:
    source: Path
    target: Path
    certs: Path
    # The bytes of the volume that are not zero.
    data_bytes: int
    is_far: bool

    @property
    def stamp(self) -> Path:
        """Where a sender may leave the time at which its timed part began."""
        return self.certs / "began"

    @property
    def listen(self) -> str:
        return NEAR_ADDRESS if self.is_far else "127.0.0.1"

    @property
    def host(self) -> str:
        return FAR_ADDRESS if self.is_far else "127.0.0.1"

    @property
    def images(self) -> tuple[Path, Path]:
        source, target = (p / "disk.img" if p.is_dir() else p for p in (self.source, self.target))
        return source, target


@dataclass
class Ends:
    """A tool's two commands. No receiver means a local copy."""

    receiver: str | None
    sender: str
    env: dict[str, str]
    # False for a floor that leaves the target alone.
    copies: bool = True


Tool = Callable[[Job], Ends | None]


def pvclone(binary: Path, variables: dict[str, str]) -> Tool:
    return as_cdi_pods(f"{binary} cdi-uploadserver", lambda _: f"{binary} cdi-cloner", variables)


def pvclone_copy(binary: Path, variables: dict[str, str]) -> Tool:
    return lambda job: Ends(None, f"{binary} copy {job.source} {job.target}", variables)


def floors(binary: Path) -> dict[str, Tool]:
    def storage(job: Job) -> Ends:
        return Ends(None, f"{binary} storage {job.images[0]} {job.images[1]}", {})

    def tls(job: Job) -> Ends:
        return Ends(None, f"{binary} tls {job.data_bytes >> 20} {job.certs}", {}, copies=False)

    def checksum(job: Job) -> Ends:
        return Ends(None, f"{binary} checksum {job.data_bytes >> 20}", {}, copies=False)

    return {"storage": storage, "tls": tls, "checksum": checksum}


def cdi(directory: Path) -> Tool:
    return as_cdi_pods(
        f"{directory}/cdi-uploadserver",
        lambda job: (
            f"{directory}/cdi-cloner -mount {job.source} -upload-bytes 1000000000000 "
            f"-content-type {'filesystem' if job.source.is_dir() else 'blockdevice'}-clone"
        ),
        {},
    )


def mixed(server: Tool, cloner: Tool) -> Tool:
    def ends(job: Job) -> Ends | None:
        receiving, sending = server(job), cloner(job)
        return receiving and sending and Ends(receiving.receiver, sending.sender, sending.env)

    return ends


def as_cdi_pods(server: str, cloner: Callable[[Job], str], variables: dict[str, str]) -> Tool:
    def ends(job: Job) -> Ends:
        c = job.certs
        return Ends(
            server,
            cloner(job),
            variables
            | {
                "LISTEN_ADDRESS": job.listen,
                "LISTEN_PORT": str(PORT),
                "TLS_MIN_VERSION": "VersionTLS13",
                "TLS_KEY_FILE": f"{c}/server-key.pem",
                "TLS_CERT_FILE": f"{c}/server-cert.pem",
                "CLIENT_CERT_FILE": f"{c}/ca-cert.pem",
                "CLIENT_NAME": "client",
                "DESTINATION": str(job.images[1]),
                "PREALLOCATION": "false",
                "OWNER_UID": "race",
                "VOLUME_MODE": "filesystem" if job.source.is_dir() else "block",
                "MOUNT_POINT": str(job.source),
                "UPLOAD_URL": f"https://{job.host}:{PORT}/v1beta1/upload",
                "CLIENT_KEY": (c / "client-key.pem").read_text(),
                "CLIENT_CERT": (c / "client-cert.pem").read_text(),
                "SERVER_CA_CERT": (c / "ca-cert.pem").read_text(),
            },
        )

    return ends


def nbdcopy(job: Job) -> Ends | None:
    source, target = job.images
    if not source.exists():
        return None
    create = f"truncate -r {source} {target} && " if job.target.is_dir() else ""
    return Ends(
        f"{create}exec nbdkit -f -i {job.listen} -p {PORT} --tls=require --tls-verify-peer "
        f"--tls-certificates={job.certs} file {target}",
        f"nbdcopy --flush {source} 'nbds://{job.host}:{PORT}/?tls-certificates={job.certs}'",
        {},
    )


def rsync(job: Job) -> Ends | None:
    if not (job.source.is_dir() and job.target.is_dir()):
        return None
    c = job.certs
    ssh = (
        f"ssh -F /dev/null -p {PORT} -i {c}/ssh -c aes128-gcm@openssh.com -o LogLevel=ERROR "
        "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    )
    return Ends(
        f"mkdir -p /run/sshd && exec /usr/sbin/sshd -D -f /dev/null -h {c}/ssh -o ListenAddress={job.listen}:{PORT} "
        f"-o AuthorizedKeysFile={c}/ssh.pub -o StrictModes=no -o PidFile=none",
        f"rsync -aHAXS --exclude /lost+found -e '{ssh}' {job.source}/ {job.host}:{job.target}/",
        {},
    )


def cp(job: Job) -> Ends:
    return Ends(None, f"cp -a --reflink=never {job.source}/. {job.target}/", {})


def ntfsclone(job: Job) -> Ends:
    return Ends(None, f"ntfsclone --quiet --overwrite {job.target} {job.source}", {})


def qemu_img(job: Job) -> Ends:
    source, target = job.images
    keep = "" if job.target.is_dir() else "-n"
    return Ends(None, f"qemu-img convert {keep} -W -t none -T none -f raw -O raw {source} {target}", {})


def make_certs(c: Path) -> None:
    names = f"DNS:localhost,IP:127.0.0.1,IP:{FAR_ADDRESS}"
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    sh(f"{new} -subj /CN=ca -keyout {c}/ca-key.pem -out {c}/ca-cert.pem 2>&1")
    for end, more in (("server", f"-addext subjectAltName={names}"), ("client", "")):
        sh(
            f"{new} -subj /CN={end} -CA {c}/ca-cert.pem -CAkey {c}/ca-key.pem {more} "
            f"-addext basicConstraints=CA:FALSE -addext extendedKeyUsage={end}Auth "
            f"-keyout {c}/{end}-key.pem -out {c}/{end}-cert.pem 2>&1"
        )
    sh(f"ssh-keygen -q -t ed25519 -N '' -f {c}/ssh")
