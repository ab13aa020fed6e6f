"""Bytes on the wire in a fit at n and 10n rows, with every party on a host of its own.

A client, a scheduler, two workers and an S3 server each get a network namespace. Every pair has
its own link, whose counters are the figures, and everything speaks TLS. The machine's own network
is not touched. Needs Linux, root, iproute2, openssl and the `test` extra; takes a few minutes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path

from benchmarks.harness import arguments, hardware, print_table

WORKERS = ("worker1", "worker2")
HOSTS = {
    name: f"10.77.0.{number}"
    for number, name in enumerate(("client", "scheduler", "s3", *WORKERS), start=1)
}
SCHEDULER = f"tls://{HOSTS['scheduler']}:8786"
FLOWS = {
    "between workers": [WORKERS],
    "workers and scheduler": [(worker, "scheduler") for worker in WORKERS],
    "client, with all hosts": [("client", host) for host in HOSTS if host != "client"],
    "workers and S3": [(worker, "s3") for worker in WORKERS],
}


def namespace(host: str) -> str:
    return f"rpdask-{os.getpid()}-{host}"


def ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def network() -> Iterator[None]:
    """On each host, the link to a peer bears the peer's name."""
    with ExitStack() as hosts:
        for host in HOSTS:
            ip("netns", "add", namespace(host))
            hosts.callback(ip, "netns", "delete", namespace(host))
            ip("-n", namespace(host), "link", "set", "lo", "up")
        for a, b in combinations(HOSTS, 2):
            peer = ("peer", "name", a, "netns", namespace(b))
            ip("-n", namespace(a), "link", "add", "name", b, "type", "veth", *peer)
            for here, there in ((a, b), (b, a)):
                on_host = ("-n", namespace(here))
                ip(*on_host, "address", "add", HOSTS[here], "peer", HOSTS[there], "dev", there)
                ip(*on_host, "link", "set", "dev", there, "up")
        yield


def traffic() -> dict[str, int]:
    def both_ways(here: str, there: str) -> int:
        (link,) = json.loads(ip("-n", namespace(here), "-s", "-j", "link", "show", "dev", there))
        return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]

    return {flow: sum(both_ways(*link) for link in links) for flow, links in FLOWS.items()}


def certify(folder: Path) -> tuple[str, str]:
    """One certificate that signs itself and names every host."""
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    names = "subjectAltName=" + ",".join(f"IP:{address}" for address in HOSTS.values())
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rpdask-benchmark"]
    command = ["openssl", *request, "-addext", names, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


@contextmanager
def running(host: str, *arguments: str, **options: object) -> Iterator[subprocess.Popen]:
    """`python -m` on a host, with none of this user's cloud or proxy settings."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    }
    environment["AWS_EC2_METADATA_DISABLED"] = "true"
    command = ["ip", "netns", "exec", namespace(host), sys.executable, "-m", *arguments]
    with subprocess.Popen(command, env=environment, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def servers(cert: str, key: str, log: Path) -> Iterator[None]:
    tls = ("--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key, "--no-dashboard")
    commands = {
        "s3": ("moto.server", "-H", HOSTS["s3"], "-p", "9000", "-c", cert, "-k", key),
        "scheduler": ("dask", "scheduler", "--host", SCHEDULER, *tls),
    }
    for worker in WORKERS:
        own = ("--host", HOSTS[worker], "--nthreads", "1", "--memory-limit", "1GB", "--no-nanny")
        commands[worker] = ("dask", "worker", SCHEDULER, *own, *tls)
    with ExitStack() as processes, log.open("w") as output:
        for host, command in commands.items():
            processes.enter_context(running(host, *command, stdout=output, stderr=output))
        yield


def measure(options: argparse.Namespace) -> Iterator[list[object]]:
    """The client pauses before and after each fit, so that the counters can be read."""
    with tempfile.TemporaryDirectory() as folder, network():
        cert, key = certify(Path(folder))
        client = ("benchmarks.network", *sys.argv[1:], "--as-client", cert, key)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        log = Path(folder, "servers.log")
        with servers(cert, key, log), running("client", *client, **pipes) as process:
            for line in process.stdout:
                if line == "ready\n":
                    before = traffic()
                else:
                    rows, missed = json.loads(line)
                    megabytes = [(now - before[flow]) / 1e6 for flow, now in traffic().items()]
                    yield [rows, rows * options.columns * 4 / 1e6, *megabytes, missed]
                print(file=process.stdin, flush=True)
            if process.wait():
                sys.exit(f"the client failed; the servers logged:\n{log.read_text()[-3000:]}")


def act_as_client(options: argparse.Namespace, cert: str, key: str) -> None:
    import s3fs
    from distributed import Client, Security

    from benchmarks.scale import fit_and_label, missed
    from rpdask.io import open_array
    from rpdask.jobs.made import made_rows
    from rpdask.jobs.mixture import Mixture

    s3 = {
        "key": "benchmark",
        "secret": "benchmark",
        "endpoint_url": f"https://{HOSTS['s3']}:9000",
        "client_kwargs": {"verify": cert, "region_name": "eu-west-1"},
    }
    security = Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
    with Client(SCHEDULER, security=security, timeout=120) as client:
        client.wait_for_workers(len(WORKERS), timeout=120)
        s3fs.S3FileSystem(**s3).mkdir("data")
        for rows in (options.rows, 10 * options.rows):
            mixture, url = Mixture(rows, options.columns, options.k, sd=0.283), f"s3://data/{rows}"
            made_rows(mixture).to_zarr(f"{url}.zarr", storage_options=s3, compressors=None)
            input("ready\n")
            centers = fit_and_label(open_array(f"{url}.zarr", storage_options=s3), options.k)
            input(json.dumps([rows, missed(mixture, centers)]) + "\n")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="n")
    parser.add_argument("--columns", type=int, default=768)
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("--as-client", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.quick:
        options.rows = 2000
    if options.as_client:
        act_as_client(options, *options.as_client)
        return
    print(f"{options.columns} float32 columns, k = {options.k}; megabytes; {hardware()}\n")
    print_table(["rows", "data", *FLOWS, "clusters missed"], measure(options))


if __name__ == "__main__":
    main()
