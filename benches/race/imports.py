"""An image on a web server, and the commands with which each tool brings it onto a device."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools import Ends, Job, Tool, sh

ADDRESS = "127.0.0.1:9080"
URL = f"http://{ADDRESS}/disk.qcow2"
CURL = "curl -fsS --noproxy '*'"


@contextlib.contextmanager
def serving(image: Path, work: Path) -> Iterator[None]:
    """The server is no part of either tool, so it runs outside their cgroups."""
    sh(f"cp -p {image} {work}/disk.qcow2")
    config = work / "nginx.conf"
    config.write_text(
        f"daemon off; master_process off; pid {work}/nginx.pid; events {{}}"
        f"http {{ access_log off; sendfile on; server {{ listen {ADDRESS}; root {work}; }} }}"
    )
    with subprocess.Popen(["/usr/sbin/nginx", "-e", "stderr", "-c", config]) as nginx:
        try:
            while nginx.poll() is None and not (work / "nginx.pid").exists():
                time.sleep(0.05)
            yield
        finally:
            nginx.kill()


def entrants(binary: Path) -> dict[str, Tool]:
    def pvclone(job: Job) -> Ends:
        return Ends(None, f"{binary} import {URL} {job.target} --no-scratch", {"no_proxy": "*"})

    def curl_and_qemu_img(job: Job) -> Ends:
        scratch = job.certs / "scratch.qcow2"
        convert = f"qemu-img convert -n -W -t none -f qcow2 -O raw {scratch} {job.target}"
        return Ends(None, f"{CURL} -o {scratch} {URL} && {convert} && rm {scratch}", {})

    return {"pvclone": pvclone, "curl and qemu-img": curl_and_qemu_img}
