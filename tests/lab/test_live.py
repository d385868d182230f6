"""Record, playback, replay and isolate against real servers and harnesses.

usage: python3 tests/lab/test_live.py DIR EVL     where tests/lab/setup has filled DIR; takes several minutes
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

HERE, LAB, EVL = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
KEY, PIRATE = "dummy-key-not-a-secret", "You are a pirate. Explain your reasoning before you answer."
WORK = Path(tempfile.mkdtemp(prefix="evl-lab-"))
shutil.copytree(HERE, WORK, dirs_exist_ok=True)
os.chdir(WORK)
with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    PORT = free.getsockname()[1]
URL = f"http://127.0.0.1:{PORT}"
os.environ.update(EVL_HOME="home", EVL_LEDGER=".evl", OPENAI_API_KEY=KEY, LOCAL_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
os.environ.update(HF_HOME=str(WORK / "hf"), HF_HUB_OFFLINE="1", XDG_DATA_HOME=str(WORK / "data-home"))
OLLAMA = {**os.environ, "OLLAMA_HOST": URL, "OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": str(WORK / "m"), "HOME": str(WORK)}


def call(*command, env=None):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, env=env, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr[-3000:]}"
    return done.stdout


def evl(*arguments):
    return json.loads(call(EVL, "--json", *arguments))


@contextlib.contextmanager
def serving(command, ready, env=None):
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)
    try:
        for _ in range(600):
            with contextlib.suppress(OSError):
                urllib.request.urlopen(URL + ready)
                break
            time.sleep(0.1)
        yield
    finally:
        server.terminate()
        server.wait()


def llama(weights="q8_0", *more):
    options = f"--alias smol --host 127.0.0.1 --port {PORT} --api-key {KEY} -c 4096 -np 4 -t 1 --offline --no-ui"
    return serving(
        [LAB / "llama/bin/llama-server", "-m", LAB / f"models/{weights}.gguf", *options.split(), *more], "/health"
    )


def lm_eval(out, url="{url}", system="You are a helpful assistant.", limit=20):
    options = "--include_path tasks --tasks lab_suite --apply_chat_template --fewshot_as_multiturn --log_samples"
    model = ["--model", "local-chat-completions", "--model_args", f"model=smol,base_url={url}/chat/completions"]
    settings = ["--system_instruction", system, "--gen_kwargs", f"max_gen_toks={limit}", "--output_path", out]
    return [LAB / "venv-lmeval/bin/lm-eval", "run", *model, *options.split(), *settings]


def inspect(out, url="{url}"):
    options = "--model openai-api/local/smol --temperature 0 --max-tokens 20 --max-connections 1 --display none"
    return [
        LAB / "venv-inspect/bin/inspect",
        "eval",
        "lab.py",
        *options.split(),
        "--model-base-url",
        url,
        "--log-dir",
        out,
    ]


def record(name, harness, **options):
    evl(
        "record",
        "--upstream",
        f"{URL}/v1",
        "--name",
        name,
        "--logs",
        f"logs/{name}",
        "--",
        *harness(f"logs/{name}", **options),
    )


def expect(a, b, verdict, layers):
    found = evl("diagnose", a, b)
    changed = [layer["layer"] for layer in found["layers"] if layer["status"] == "changed"]
    print(f"{a} against {b}: {found['summary']}", flush=True)
    assert (found["verdict"], changed) == (verdict, layers), call(EVL, "diagnose", a, b, "--all")


def mean(run):
    scores = [score for score in evl("check", run)["scores"] if not score["is_suite"]]
    return sum(score["score"] * score["cases"]["scored"] for score in scores) / sum(
        s["cases"]["scored"] for s in scores
    )


def harnesses_score_the_same_directly_recorded_and_played_back():
    for name, harness in [("lm", lm_eval), ("inspect", inspect)]:
        with llama():
            call(*harness(f"logs/{name}-direct", url=f"{URL}/v1"))
        with llama():
            record(name, harness)
        evl("playback", name, "--", *harness(f"logs/{name}-offline"))
        expect(f"logs/{name}-direct", name, "reproduced", [])
        expect(f"logs/{name}-direct", f"logs/{name}-offline", "reproduced", [])
        evl("verify", f"logs/{name}")
        assert evl("check", name)["cases"]["truncated"] == 1


def the_server_shows_what_logs_cannot():
    for name, server, verdict, layers in [
        ("restart", ["q8_0"], "reproduced", []),
        ("quant", ["q4_0"], "changed", ["model"]),
        ("template", ["q8_0", "--chat-template-file", "changed-template.jinja"], "changed", ["template"]),
    ]:
        with llama(*server):
            record(name, lm_eval)
        expect("lm", name, verdict, layers)


def ollama_shows_a_swap():
    with serving([LAB / "ollama/bin/ollama", "serve"], "/api/version", OLLAMA):
        for weights in ["q8_0", "q4_0"]:
            Path("Modelfile").write_text(f"FROM {LAB}/models/{weights}.gguf\nPARAMETER num_thread 1\n")
            call(LAB / "ollama/bin/ollama", "create", "smol", "-f", "Modelfile", env=OLLAMA)
            record(f"ollama-{weights}", lm_eval)
    expect("ollama-q8_0", "ollama-q4_0", "changed", ["model"])


def replay_reproduces_and_sees_a_swap():
    for weights, run, verdict in [
        ("q8_0", "lm", "reproduced"),
        ("q8_0", "logs/inspect-direct", "reproduced"),
        ("q4_0", "lm", "changed"),
    ]:
        with llama(weights):
            found = evl("replay", run, "--to", URL)
        print(f"replay of {run} on {weights}: {found['summary']}", flush=True)
        assert found["verdict"] == verdict


def isolate_agrees_with_the_single_changes():
    for name, options in [
        ("messages", {"system": PIRATE}),
        ("decoding", {"limit": 7}),
        ("both", {"system": PIRATE, "limit": 7}),
    ]:
        with llama():
            record(name, lm_eval, **options)
    with llama():
        found = evl("isolate", "lm", "both", "--to", URL)
    shares = {share["layers"][0]: share["share"] for share in found["shares"]}
    print(f"isolate: gap {found['gap']:.2f}, {shares}, {found['interaction']}, {found['remainder']}", flush=True)
    assert all(abs(shares[layer] - (mean(layer) - mean("lm"))) < 1e-9 for layer in ["messages", "decoding"])
    assert abs(sum(shares.values()) + found["interaction"]["share"] + found["remainder"]["share"] - found["gap"]) < 1e-9


def the_official_clients_work_through_the_proxy():
    with llama():
        evl(
            "record",
            "--upstream",
            f"{URL}/v1",
            "--name",
            "clients",
            "--",
            LAB / "venv-inspect/bin/python",
            "clients.py",
        )
    responses = [event for event in evl("export", "clients") if event["kind"] == "response"]
    print(f"clients: {[response['output'] for response in responses]}", flush=True)
    assert [response["output"] for response in responses] == json.loads(Path("said.json").read_text())
    assert not any(KEY.encode() in segment.read_bytes() for segment in Path(".evl/segments").iterdir())
    evl("playback", "clients", "--", LAB / "venv-inspect/bin/python", "clients.py")


CHECKS = [
    harnesses_score_the_same_directly_recorded_and_played_back,
    the_server_shows_what_logs_cannot,
    replay_reproduces_and_sees_a_swap,
    isolate_agrees_with_the_single_changes,
    the_official_clients_work_through_the_proxy,
    ollama_shows_a_swap,
]
print(f"working in {WORK}", flush=True)
for check in CHECKS:
    check()
evl("verify")
print(f"{len(CHECKS)} passed, 0 failed")
