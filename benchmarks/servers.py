"""Throwaway PostgreSQL, PgBouncer and Chroma servers on the loopback address.

`python -m benchmarks.servers COMMAND...` runs a command with their addresses in the tests' variables.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

_START_SECONDS = 90


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    url: str
    stop_signal = signal.SIGKILL
    refuses_root = False

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="amem-server-"))
        if user := self.run_options()["user"]:
            shutil.chown(self.folder, user)
        self._process: subprocess.Popen[bytes] | None = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def run_options(self) -> dict[str, Any]:
        user = "nobody" if self.refuses_root and os.geteuid() == 0 else None
        return {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "user": user}

    def start(self) -> None:
        self._process = subprocess.Popen(self.command(), **self.run_options())
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise OSError(f"the {type(self).__name__} server did not start: {' '.join(self.command())}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Abruptly, as in a crash."""
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        yield
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # no checkpoint, so the next start runs crash recovery
    refuses_root = True

    def __init__(self) -> None:
        super().__init__()
        installed = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
        if installed[0] is None:
            raise OSError("PostgreSQL's initdb was not found; install the postgresql package")
        self._bin = Path(installed[0]).resolve().parent
        self.url = f"postgresql://amem@127.0.0.1:{self.port}/postgres"
        initdb = [str(self._bin / "initdb"), "-D", "data", "-U", "amem", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--no-locale"], check=True, **self.run_options())

    def command(self) -> list[str]:
        return [str(self._bin / "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def is_ready(self) -> bool:
        return not subprocess.call(
            [self._bin / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "amem"]
        )


class PgBouncer(Server):
    """In transaction mode, in front of one database. Sessions take turns, so no client can count on keeping one."""

    refuses_root = True

    def __init__(self, postgres_url: str) -> None:
        super().__init__()
        behind = urlsplit(postgres_url)
        self.url = f"postgresql://{behind.username}@127.0.0.1:{self.port}/pooled"
        password = f"password={behind.password}" if behind.password else ""
        (self.folder / "pgbouncer.ini").write_text(
            f"""[databases]
pooled = host={behind.hostname} port={behind.port} dbname={behind.path[1:]} user={behind.username} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
"""
        )

    @staticmethod
    def program() -> str | None:
        return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

    def command(self) -> list[str]:
        return [self.program() or "pgbouncer", "pgbouncer.ini"]


class Chroma(Server):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self) -> list[str]:
        program = Path(sys.executable).with_name("chroma")
        return [str(program), "run", "--path", str(self.folder), "--host", "127.0.0.1", "--port", str(self.port)]


if __name__ == "__main__":
    with Postgres() as postgres, Chroma() as chroma:
        addresses = {"AMEM_TEST_POSTGRES": postgres.url, "AMEM_TEST_CHROMA": chroma.url}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | addresses))
