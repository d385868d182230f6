"""A team's ledger: ten million records in a folder, and rates against a MinIO on loopback."""

import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import inputs
from measure import Bench, free_port, say

RUNS = 10_000
KEY = "evl-bench"


def ten_million(bench: Bench) -> None:
    # With its opening, manifest, profile and close, a run of 498 cases has about 1,000 records.
    template = b"".join(inputs.events("RUN", tasks=1, cases=498, length=40))
    with bench.started(bench.binary, "append", piped=True) as process:
        assert process.child.stdin
        for run in range(RUNS):
            process.child.stdin.write(template.replace(b'"RUN"', b'"run-%d"' % run))
    say(f"append {RUNS:,} runs, {bench.megabytes('ledger'):,.0f} MB stored", process.cost)
    middle = f"run-{RUNS // 2}"
    commands = ["checkpoint", f"label {middle} --case c7 format", f"show {middle} --case c7"]
    commands += [f"prove {middle} --case c7", f"prove {RUNS * 500}"]
    costs = bench.best(*(partial(bench.evl, *command.split()) for command in commands))
    for command, cost in zip(commands, costs, strict=True):
        say(command, cost, "under 100 ms", cost.seconds < 0.1)
    say("runs", bench.evl("runs"))
    cost = bench.evl("verify")
    say("verify", cost, "under 200 MB", cost.megabytes < 200)
    found = bench.evl("find", "Jane Doe")
    ratio = found.seconds / cost.seconds
    say("find", f"{found} | {ratio:.2f} of verify", "at most 3, under 200 MB", ratio <= 3 and found.megabytes < 200)
    bench.remove("ledger/index")
    say("open without an index", bench.evl("checkpoint"))


def bucket(bench: Bench) -> None:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    bench.variables |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": KEY, "MINIO_BROWSER": "off"}
    bench.variables |= {"MINIO_UPDATE": "off", "HOME": str(bench.folder), "EVL_LEDGER": "s3://team/bulk"}
    bench.variables |= {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": KEY}
    with bench.serving(port, "minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", "minio"):
        make = f"curl -sf -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u {KEY}:{KEY} {url}/team"
        while subprocess.run([*make.split(), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"], check=False).returncode:
            time.sleep(0.2)
        inputs.write(bench.folder / "lines", inputs.responses(200_000))
        for command in ("append lines", "verify", "mirror s3://team/bulk copy"):
            cost = bench.evl(*command.split())
            say(
                f"S3, 200,000 responses: {command.split()[0]}",
                f"{cost} | {200_000 / cost.seconds:,.0f} records a second",
            )

        bench.variables["EVL_LEDGER"], commits = "s3://team/steps", 0
        bench.evl("init")
        for writers, each in [(1, 1000), (4, 100), (16, 25)]:
            lines = [list(inputs.responses(each, f"run-{writers}-{writer}")) for writer in range(writers)]
            with ThreadPoolExecutor(writers) as pool:
                costs = list(pool.map(bench.in_step, lines, *map(itertools.repeat, (bench.binary, "append", "--ack"))))
            commits += writers * (each + 1)
            rate = f"{writers * each / max(costs).seconds:.0f} commits a second"
            say(
                f"S3, append --ack, {writers} at once",
                f"{max(costs)} | {rate}; first done in {min(costs).seconds:.1f} s",
            )
        say(f"S3, {commits:,} small commits: verify", bench.evl("verify"))
        bench.remove("home/cache")
        say("  open on a new worker", bench.evl("checkpoint"))
        say("  open again", bench.evl("checkpoint"))
        say("  label one case", bench.evl("label", "run-4-0", "--case", "7", "format"))
