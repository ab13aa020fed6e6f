"""Where a job runs, as the user states it."""

from dataclasses import dataclass
from typing import Any

from rpdask.fields import option, require_count

# A digit too many must not bring a machine down. A manager's workers run elsewhere.
_MOST_ON_ONE_MACHINE = 4096
_MOST_MANAGED = 10**5


@dataclass(frozen=True, kw_only=True)
class Placement:
    """By default, one worker inside this process with a thread for each core."""

    workers: int | None = option("start this many worker processes", None)
    threads: int | None = option("threads in each worker process", None)
    memory_limit: str | None = option("memory of each worker process, such as 2GB", None)
    dashboard: str | None = option("serve the dashboard at this [HOST:]PORT", None)
    scheduler: str | None = option("use the running scheduler at this address", None)
    dashboard_page: bool = option("add the rpdask page to that scheduler's dashboard", False)
    tls_ca_file: str | None = option("authority that signed a tls:// scheduler", None)
    tls_cert: str | None = option("this client's certificate", None)
    tls_key: str | None = option("this client's private key", None)
    manager: str | None = option("a cluster manager, such as dask_jobqueue.SLURMCluster", None)
    manager_options: dict[str, Any] | None = option("the manager's arguments", None)

    def __post_init__(self) -> None:
        most = _MOST_MANAGED if self.manager else _MOST_ON_ONE_MACHINE
        require_count(self, "workers", 1, most, unless=(None,))
        require_count(self, "threads", 1, _MOST_ON_ONE_MACHINE, unless=(None,))
        if self.dashboard and not self.dashboard.rpartition(":")[2].isdecimal():
            raise ValueError(f"dashboard must be PORT or HOST:PORT, not {self.dashboard!r}")
        self._exclude("scheduler", "workers", "threads", "memory_limit", "dashboard", "manager")
        self._exclude("manager", "threads", "memory_limit", "dashboard")
        self._need("manager", "manager_options")
        self._need("scheduler", "tls_ca_file", "tls_cert", "tls_key")
        self._need("tls_ca_file", "tls_cert")
        self._need("tls_cert", "tls_ca_file", "tls_key")

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _exclude(self, name: str, *others: str) -> None:
        if self._given(name) and (clash := self._given(*others)):
            raise ValueError(f"{clash[0]} cannot be used with {name}")

    def _need(self, name: str, *dependents: str) -> None:
        if not self._given(name) and (orphans := self._given(*dependents)):
            raise ValueError(f"{orphans[0]} needs {name}")
