"""Each piece of work beside its baseline."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import inputs
from measure import Argument, Bench, Cost, compare, free_port, say

BASELINE: list[Argument] = [sys.executable, "-S", Path(__file__).with_name("baselines.py").resolve()]


def ledger(bench: Bench) -> None:
    inputs.write(bench.folder / "lines", inputs.responses(200_000))

    def sqlite() -> Cost:
        bench.remove("baseline")
        (bench.folder / "baseline").mkdir()
        return bench.run(*BASELINE, "sqlite", "lines")

    ours, theirs = bench.best(lambda: bench.afresh("append", "lines"), sqlite)
    compare(f"append 200,000 responses, {bench.megabytes('lines'):.0f} MB", ours, "SQLite", theirs, 0.5)
    ours, theirs = bench.best(lambda: bench.evl("verify"), lambda: bench.run("openssl", "dgst", "-sha256", "lines"))
    compare("verify those", ours, "openssl dgst", theirs, 1.1)
    found, verified = bench.best(lambda: bench.evl("find", "Jane Doe"), lambda: bench.evl("verify"))
    compare("find a name in those", found, "verify", verified, 3)


def acknowledged(bench: Bench) -> None:
    lines = list(inputs.responses(2000))

    def append() -> Cost:
        bench.remove("ledger")
        return bench.in_step(lines, bench.binary, "append", "--ack")

    ours, theirs = bench.best(append, lambda: bench.in_step(lines, *BASELINE, "write_and_sync", "bare"))
    compare("append --ack, 2,000 lines in step", ours, "write and sync", theirs, 1.5)


def lm_eval(bench: Bench) -> None:
    a, b = (inputs.lm_eval(bench.folder / name, 14_000) for name in "ab")
    bench.evl("key", "generate", "--age")
    sealed, clear, bare = bench.best(
        lambda: bench.afresh("import", "./a", "--policy", "confidential"),
        lambda: bench.afresh("import", "./a"),
        lambda: bench.run(*BASELINE, "json_pass", a),
    )
    compare(f"import lm-eval, 14,000 cases, {bench.megabytes('a'):.0f} MB", clear, "json.loads", bare, 2.5)
    compare("import, encrypted", sealed, "clear import", clear, 1.3)
    share = bench.megabytes("ledger") / bench.megabytes("a")
    say("disk for that run", f"{share:.2f} of the logs", "at most 1", share <= 1)
    bench.afresh("import", "./a", "--name", "first")
    bench.evl("import", "./b", "--name", "second")
    files, stored, theirs = bench.best(
        lambda: bench.evl("diagnose", "./a", "./b"),
        lambda: bench.evl("diagnose", "first", "second"),
        lambda: bench.run("errorbars", "compare", f"a={a}", f"b={b}"),
    )
    compare("diagnose two such runs, from files", files, "errorbars", theirs, 0.25)
    compare("diagnose them from the ledger", stored, "from files", files, 1)


def inspect(bench: Bench) -> None:
    for name in "ab":
        inputs.inspect(bench.folder / f"{name}.eval", 10_000)

    def toolkit() -> Cost:
        # It exits with 1 where cases fail or scores fall, and with more on an error.
        run = partial(bench.run, "toolkit-eval", exits=(0, 1))
        a, b = (run("import", "inspect", f"{name}.eval", "--out", name) for name in "ab")
        return a + b + run("compare", "--baseline", "a", "--candidate", "b", "--method", "mean")

    ours, theirs = bench.best(lambda: bench.evl("diagnose", "a.eval", "b.eval"), toolkit)
    compare("diagnose two Inspect logs of 10,000 cases", ours, "toolkit-eval", theirs, 0.1)


def nginx(bench: Bench, port: int, location: str, upstream: str = "") -> list[Argument]:
    paths = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (bench.folder / f"{port}.conf").write_text(
        f"daemon off; master_process off; pid {port}.pid; events {{}} http {{ access_log off; {paths} {upstream}"
        f"keepalive_requests 1000000; server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }} }}"
    )
    return ["nginx", "-e", "stderr", "-p", bench.folder, "-c", f"{port}.conf"]


def record(bench: Bench) -> None:
    origin, port = free_port(), free_port()
    plain = re.sub(r"[^A-Za-z .,]", "", inputs.prose()[:4000])
    choice = {"index": 0, "message": {"role": "assistant", "content": plain[:780]}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 60, "completion_tokens": 190}
    reply = json.dumps({"id": "1", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage})
    request = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"%d {plain[1000:1250]}"}]})
    (bench.folder / "ask.lua").write_text(
        f"n = 0 function request() n = n + 1 return wrk.format('POST', nil, "
        f"{{['Content-Type'] = 'application/json'}}, string.format([==[{request}]==], n)) end "
        "function done(all, latency) local e = all.errors print(all.duration / all.requests, latency:percentile(50), "
        "e.connect + e.read + e.write + e.status + e.timeout) end"
    )

    def load(proxy: list[Argument], connections: int) -> Cost:
        """The time for each call: with one connection its median latency, and otherwise the inverse of the rate."""
        bench.remove("ledger")
        with bench.serving(port, *proxy) as server:
            wrk = f"wrk -t1 -c{connections} -d3s -s ask.lua http://127.0.0.1:{port}/v1/chat/completions"
            apart, median, errors = subprocess.check_output(wrk.split(), cwd=bench.folder).split()[-3:]
        if int(errors):
            raise RuntimeError(f"{int(errors)} calls through {proxy[0]} failed")
        return Cost(float(median if connections == 1 else apart) / 1e6, server.cost.megabytes)

    url = f"http://127.0.0.1:{origin}"
    evl: list[Argument] = [bench.binary, "record", "--upstream", f"{url}/v1", "--listen", f"127.0.0.1:{port}"]
    pool = f"upstream origin {{ server 127.0.0.1:{origin}; keepalive 64; keepalive_requests 1000000; }}"
    relay = nginx(
        bench, port, "proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection '';", pool
    )
    mitmproxy: list[Argument] = ["mitmdump", "-q", "--set", "confdir=mitm", "--listen-host", "127.0.0.1"]
    mitmproxy += ["-p", str(port), "--mode", f"reverse:{url}", "-w", "flows"]
    with bench.serving(origin, *nginx(bench, origin, f"default_type application/json; return 200 '{reply}';")):
        ours, theirs = bench.best(partial(load, evl, 64), partial(load, relay, 64))
        ratio = theirs.seconds / ours.seconds
        rates = f"{1 / ours.seconds:9.0f} /s {ours.megabytes:5.0f} MB | nginx {1 / theirs.seconds:17.0f} /s"
        say(
            "record, 64 connections",
            f"{rates} {theirs.megabytes:5.0f} MB | ratio {ratio:.2f}",
            "at least 0.25",
            ratio >= 0.25,
        )
        ours, theirs = bench.best(partial(load, evl, 1), partial(load, mitmproxy, 1))
        compare("record, one connection, median latency", ours, "mitmproxy", theirs, 0.25)


def small(bench: Bench) -> None:
    for name in "ab":
        inputs.lm_eval(bench.folder / name, 25)
    commands = [
        "import ./a --name x",
        "import ./b --name y",
        "diagnose ./a ./b",
        "diagnose x y",
        "check x",
        "gate x --tasks lab_arith --min 0",
        "show x",
        "show x --case 3",
        "prove x --case 3",
        "label x --case 3 format",
        "export x",
        "regrade x --grader contains",
        "freeze x --name base",
        "report base --html report.html",
        "bundle base -o base.zip --release",
        "verify base.zip",
        "erase y --case 3 --reason asked --yes",
        "mirror ledger copy",
        "runs",
        "log",
        "verify",
    ]

    def run(command: str) -> Cost:
        if command == commands[0]:
            for name in ("ledger", "copy"):
                bench.remove(name)
        return bench.evl(*command.split())

    costs = bench.best(*(partial(run, command) for command in commands))
    slowest, command = max(zip(costs, commands, strict=True))
    figures = f"{slowest} | `{command}`; median {sorted(costs)[len(costs) // 2].seconds * 1000:.0f} ms"
    say(f"slowest of {len(commands)} commands on 25 cases", figures, "under 30 ms", slowest.seconds < 0.03)
