"""killer COMMAND…: run a command while the operator is killed after every step that it takes.

The operator's binary runs here, with the arguments and the rights of its Deployment, behind a proxy.
When a write of a new sort has reached the API server, the proxy kills it before it hears the answer.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kube import Object, Objects, Refused, start_proxy, until

UPSTREAM = start_proxy("--as=system:serviceaccount:pvclone:pvclone")
# Values that tell one step from the next. Other values, such as times, would make every write new.
TELLING = {"name", "phase", "reason", "finalizers", "pvclone.io/state", "pvclone.io/phase"}
seen: set[str] = set()
renewals: list[float] = [time.monotonic()]
operators: list[subprocess.Popen[bytes]] = []


def outline(body: Object) -> Object:
    return {
        key: outline(value) if isinstance(value, dict) else value if key in TELLING else None for key, value in body.items()
    }


def sort_of(method: str, path: str, body: bytes) -> str | None:
    """What a step has in common with the same step of another object. None if it is no step."""
    if method == "GET" or "/leases" in path or "/events" in path:
        return None
    sent = json.loads(body)
    if "stage" in sent.get("status", {}):
        # A clone's other fields come in very many combinations, which its simulation tries.
        sent = {"name": sent["status"]["stage"]["name"], "reason": sent["status"].get("reason")}
    if re.fullmatch(r"/api/v1/namespaces/[^/]+", path):
        notes = sent["metadata"]["annotations"]
        # Holding a PVC and releasing it are different steps.
        path += str(sorted(key for key, value in notes.items() if value is None))
    return re.sub("[-0-9a-f]{8,}", "ID", f"{method} {path} {outline(sent)}")


class Proxy(BaseHTTPRequestHandler):
    def relay(self) -> None:
        body, operator = self.rfile.read(int(self.headers.get("Content-Length", 0))), operators[-1]
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        request = urllib.request.Request(UPSTREAM + self.path, body or None, headers, method=self.command)
        step = sort_of(self.command, self.path, body)
        # An operator that never lived to renew its lease would lose its place in the pods' history.
        while step and time.monotonic() - renewals[-1] > 15 and operator.poll() is None:
            time.sleep(0.1)
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response, contextlib.suppress(OSError):
            if b"pvclone.io/pods-seen" in body:
                renewals.append(time.monotonic())
            if step and step not in seen and response.status < 300:
                seen.add(step)
                operator.kill()
                return
            self.send_response(response.status)
            self.end_headers()
            self.wfile.writelines(response)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: object) -> None:
        """The operator's connections break all the time."""


def main() -> int:
    home = Objects(start_proxy(), "pvclone")
    with contextlib.suppress(Refused):
        Objects(UPSTREAM).all("Secret")
        sys.exit("the operator's account may read Secrets, so these are not the chart's rights")
    arguments = home.patch("Deployment", "pvclone", spec={"replicas": 0})["spec"]["template"]["spec"]["containers"][0][
        "args"
    ]
    until("the operator's pod has gone", lambda: not home.all("Pod", "labelSelector=app.kubernetes.io/name=pvclone"))
    server = Server(("127.0.0.1", 0), Proxy)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.NamedTemporaryFile("w") as config:
        json.dump(
            {
                "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
                "contexts": [{"name": "c", "context": {"cluster": "c"}}],
                "current-context": "c",
            },
            config,
        )
        config.flush()
        operator = [
            "env",
            f"KUBECONFIG={config.name}",
            "pvclone-operator",
            "run",
            "--namespace=pvclone",
            "--identity=killed",
            "--listen=127.0.0.1:0",
            *(argument for argument in arguments if "log-level" not in argument),
            "--log-level=warn",
        ]
        command = subprocess.Popen(sys.argv[1:])
        while command.poll() is None:
            if not operators or operators[-1].poll() is not None:
                operators.append(subprocess.Popen(operator))
            with contextlib.suppress(subprocess.TimeoutExpired):
                operators[-1].wait(0.2)
        operators[-1].terminate()
        operators[-1].wait()
    home.patch("Deployment", "pvclone", spec={"replicas": 1})
    print(f"the operator was killed {len(operators) - 1} times")
    return command.returncode or int(len(operators) == 1)


if __name__ == "__main__":
    sys.exit(main())
