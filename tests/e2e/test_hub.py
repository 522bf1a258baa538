"""Hub downloads against a fake Hub, with Python's client as the judge of the cache."""

import json
import os
import random
import shutil
import ssl
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import pytest
import transformers.utils
from support.fake_hub import REPO, FakeHub, etag
from support.machine import built, cannot_run, hub_model

TOKEN = "hf_notARealToken"
SMALL = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"eos_token_id": 2}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "special_tokens_map.json": b"{}",
    "added_tokens.json": b'{"<think>": 7}',
    "chat_template.jinja": b"",
    "additional_chat_templates/tool use#1.jinja": b"{{ tools }}",
}
WEIGHTS = random.Random(0).randbytes(300_000)
MODEL = SMALL | {"model.safetensors": WEIGHTS}
UNREAD = {"README.md": b"#", "pytorch_model.bin": b"pickle", "onnx/config.json": b"{ }"}
NO_WAIT = {"Retry-After": 0}


def index(*shards):
    weight_map = {f"tensor{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@dataclass
class Result:
    output: str

    def events(self, kind):
        return [text for event, text in map(json.loads, self.output.splitlines()) if event == kind]

    @property
    def snapshot(self):
        assert self.events("snapshot"), self.output
        return Path(self.events("snapshot")[0])

    @property
    def error(self):
        assert self.events("error"), self.output
        return self.events("error")[0]

    @property
    def notices(self):
        return "\n".join(self.events("notice"))


class User:
    """Someone with an empty home folder, who talks only to `hub`."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--owner--model"
        self.launcher = []
        # The long timeout keeps a busy machine from looking like an unreachable Hub.
        self.env = {"HOME": home, "HF_ENDPOINT": hub.url, "CHORUS_HUB_CHECK_TIMEOUT": "60"}

    def start(self, *args, **env):
        command = [*self.launcher, built("hub_fetch"), REPO, *args]
        return subprocess.Popen(command, env=self.env | env, stdout=subprocess.PIPE, text=True)

    def fetch(self, *args, **env):
        return finish(self.start(*args, **env))

    def python(self, call):
        code = f"from huggingface_hub import *; print({call})"
        env = self.env | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        return Path(subprocess.check_output([sys.executable, "-c", code], env=env).decode().strip())


def finish(process):
    with process:
        try:
            result = Result(process.communicate(timeout=120)[0])
        finally:
            process.kill()
    assert process.returncode == len(result.events("error"))
    assert TOKEN not in result.output
    return result


@pytest.fixture
def hub():
    hub = FakeHub()
    hub.publish(MODEL | UNREAD)
    yield hub
    hub.close()


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


def test_fetches_only_what_chorus_reads(hub, user):
    result = user.fetch()
    assert result.snapshot == user.folder / "snapshots" / hub.refs["main"]
    assert contents(result.snapshot) == MODEL
    progress = result.events("progress")
    assert "0 300000 model.safetensors" in progress
    assert progress[-1] == "300000 300000 model.safetensors"


def test_weights_can_come_later(user):
    assert contents(user.fetch("--no-weights").snapshot) == SMALL
    assert "model.safetensors is not cached" in user.fetch(HF_HUB_OFFLINE="1").error
    assert contents(user.fetch().snapshot) == MODEL


def test_shards_from_a_paged_listing(hub, user):
    files = SMALL | index("a.safetensors", "w/b.safetensors", "a.safetensors")
    files |= {"a.safetensors": b"first", "w/b.safetensors": b"second"}
    hub.publish(files | {"consolidated.safetensors": WEIGHTS}, ref="refs/pr/1")
    hub.page_size = 3
    snapshot = user.fetch("--revision", "refs/pr/1").snapshot
    assert contents(snapshot) == files
    assert user.fetch("--revision", "refs/pr/1", HF_HUB_OFFLINE="1").snapshot == snapshot
    (snapshot / "a.safetensors").unlink()
    assert "a.safetensors is not" in user.fetch("--revision", "refs/pr/1", HF_HUB_OFFLINE="1").error


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (SMALL | {"model.gguf": b"GGUF"}, "has neither model.safetensors nor pytorch_model.bin"),
        ({"adapter_config.json": b"{}", "adapter_model.bin": b"a"}, "only an adapter"),
        ({"model.safetensors": WEIGHTS}, "no config.json"),
        (SMALL | index("a.safetensors", "b.safetensors") | {"a.safetensors": b"a"}, "names b.safe"),
        (SMALL | index("../a.safetensors") | {"../a.safetensors": b"a"}, "inside the repository"),
    ],
)
def test_unusable_repository_is_refused_before_weights(hub, user, files, message):
    hub.publish(files)
    assert message in user.fetch().error
    assert hub.cdn_ranges() == []


@pytest.mark.parametrize(
    "names",
    [
        ["tokenizer.model"],
        ["spiece.model"],
        ["tiktoken.model"],
        ["tekken.json"],
        ["vocab.json", "merges.txt"],
    ],
)
def test_other_vocabularies_come_only_without_tokenizer_json(hub, user, names):
    vocabulary = {name: name.encode() for name in names}
    hub.publish(MODEL | vocabulary)
    assert contents(user.fetch().snapshot) == MODEL
    files = {name: content for name, content in MODEL.items() if name != "tokenizer.json"}
    hub.publish(files | vocabulary | {"original/tokenizer.model": b"other"})
    snapshot = user.fetch().snapshot
    assert contents(snapshot) == files | vocabulary
    (snapshot / names[-1]).unlink()
    assert f"{names[-1]} is not cached" in user.fetch(HF_HUB_OFFLINE="1").error
    hub.publish(vocabulary)  # as for --tokenizer
    assert contents(user.fetch("--no-weights").snapshot) == vocabulary


def test_deepseeks_encoder_comes_and_no_other_code(hub, user):
    files = MODEL | {"encoding/encoding_dsv4.py": b"text"}
    hub.publish(
        files | {"encoding/test_encoding_dsv4.py": b"code", "tokenization_kimi.py": b"code"}
    )
    assert contents(user.fetch().snapshot) == files


def test_pytorch_weights_come_only_without_safetensors(hub, user):
    single = SMALL | {transformers.utils.WEIGHTS_NAME: b"pickle"}
    hub.publish(single | {"training_args.bin": b"other"})
    assert contents(user.fetch().snapshot) == single
    shards = {f"pytorch_model-0000{i}-of-00002.bin": b"shard %d" % i for i in (1, 2)}
    sharded = SMALL | shards | {transformers.utils.WEIGHTS_INDEX_NAME: index(*shards).popitem()[1]}
    hub.publish(sharded)
    assert contents(user.fetch().snapshot) == sharded
    assert contents(user.fetch(HF_HUB_OFFLINE="1").snapshot) == sharded


@pytest.mark.parametrize(
    "names",
    [
        ["adapter_config.json", "adapter_model.safetensors"],
        ["adapter_model.bin"],
        ["decision_config.json", "readout.safetensors"],
        ["judge_config.json", "head.safetensors"],
    ],
)
def test_a_snapshot_shows_its_adapter_or_head_before_the_weights_come(hub, user, names):
    extras = {name: name.encode() for name in names}
    hub.publish(MODEL | extras)
    assert contents(Path(user.fetch("--refuse").events("before_weights")[0])) == SMALL | extras
    (user.fetch().snapshot / names[-1]).unlink()
    assert f"{names[-1]} is not cached" in user.fetch(HF_HUB_OFFLINE="1").error


def sharded_model(count):
    shards = {f"{i}.safetensors": WEIGHTS[i:] for i in range(count)}
    return SMALL | index(*shards) | shards


def test_files_come_side_by_side(hub, user):
    """None is sent until all have been asked for."""
    hub.publish(files := sharded_model(4))
    all_asked = threading.Barrier(4)

    def pace(path, body):
        if path.startswith("/cdn/"):
            all_asked.wait(timeout=60)
        return [body]

    hub.pace = pace
    result = user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="100")
    assert contents(result.snapshot) == files and not all_asked.broken
    size = 4 * len(WEIGHTS) - 6
    assert result.events("progress")[-1] == f"{size} {size} 4 files"


def test_one_failure_ends_the_other_downloads(hub, user):
    hub.publish(sharded_model(3))
    hub.fail("/cdn/.*/1.safetensors", status=403)
    hub.fail("^/cdn/", cut_after=1000, stall=True, times=100)
    assert "1.safetensors: 127.0.0.1" in user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="0.5").error
    assert len(hub.cdn_ranges()) < 100  # left alone, they would get past all their faults


def test_caller_can_refuse_before_weights(hub, user):
    result = user.fetch("--refuse")
    assert result.error == "refused"
    assert contents(Path(result.events("before_weights")[0])) == SMALL
    assert hub.cdn_ranges() == []


def test_cache_equals_pythons(hub, user, tmp_path):
    user.fetch()
    other = User(tmp_path / "other", hub)
    other.python(f"snapshot_download({REPO!r}, allow_patterns={list(MODEL)})")
    ours, theirs = contents(user.folder), contents(other.folder)
    tree = f"trees/{hub.refs['main']}.json"
    assert json.loads(ours.pop(tree)) == json.loads(theirs.pop(tree))
    assert ours == theirs
    for name in MODEL:
        link = f"snapshots/{hub.refs['main']}/{name}"
        assert (user.folder / link).readlink() == (other.folder / link).readlink()
    assert not huggingface_hub.scan_cache_dir(user.cache).warnings


def test_uses_what_python_cached(hub, user):
    snapshot = user.python(f"snapshot_download({REPO!r})")
    hub.seen.clear()
    assert user.fetch().snapshot == snapshot
    assert len(hub.seen) == 1


def test_uses_files_that_python_cached_one_by_one(hub, user):
    names = ["config.json", "tokenizer.json", "model.safetensors"]
    snapshot = user.python(f"[hf_hub_download({REPO!r}, name) for name in {names}][0]").parent
    assert user.fetch(HF_HUB_OFFLINE="1").snapshot == snapshot
    hub.seen.clear()
    assert contents(user.fetch().snapshot) == MODEL
    assert hub.cdn_ranges() == []


def test_cached_model_costs_at_most_one_request(hub, user):
    snapshot = user.fetch().snapshot
    for args, env, requests in [
        ([], {}, 1),
        (["--revision", hub.refs["main"]], {}, 0),
        ([], {"HF_HUB_OFFLINE": "yes"}, 0),
    ]:
        hub.seen.clear()
        result = user.fetch(*args, **env)
        assert (result.snapshot, result.notices, len(hub.seen)) == (snapshot, "", requests)


@pytest.mark.parametrize("fault", [{"status": 503}, {"cut_after": 0, "stall": True}, None])
def test_cache_stands_in_for_the_hub_without_retries(hub, user, fault):
    snapshot = user.fetch().snapshot
    hub.seen.clear()
    if fault:
        hub.fail("/revision/", **fault)
    else:
        hub.close()
    result = user.fetch(CHORUS_HUB_CHECK_TIMEOUT="", HF_HUB_DOWNLOAD_TIMEOUT="1000")
    assert result.snapshot == snapshot
    assert [n.split(",")[0] for n in result.events("notice")] == [f"using the cached {REPO}"]
    assert len(hub.seen) <= 1


def test_offline_says_what_is_missing(hub, user):
    assert "HF_HUB_OFFLINE" in user.fetch(HF_HUB_OFFLINE="1").error
    assert hub.seen == []
    (user.fetch().snapshot / "chat_template.jinja").unlink()
    assert "chat_template.jinja is not cached" in user.fetch(HF_HUB_OFFLINE="1").error


def test_added_tokens_are_needed_only_where_transformers_reads_them(hub, user):
    """The first release didn't download them, and its caches still serve offline."""
    (user.fetch().snapshot / "added_tokens.json").unlink()
    assert "added_tokens.json is not cached" in user.fetch(HF_HUB_OFFLINE="1").error
    hub.publish(MODEL | {"tokenizer_config.json": b'{"added_tokens_decoder": {}}'})
    snapshot = user.fetch().snapshot
    (snapshot / "added_tokens.json").unlink()
    assert user.fetch(HF_HUB_OFFLINE="1").snapshot == snapshot


def test_follows_a_branch_once_the_update_is_whole(hub, user):
    old = user.fetch().snapshot
    files = MODEL | {"generation_config.json": b"{ }"}
    commit = hub.publish(files)
    hub.fail("generation_config", status=403)
    assert user.fetch().snapshot == old
    assert (user.folder / "refs/main").read_text() == old.name
    assert contents(user.fetch().snapshot) == files
    assert (user.folder / "refs/main").read_text() == commit
    assert len(hub.cdn_ranges()) == 1


def test_repairs_a_damaged_cache(hub, user):
    snapshot = user.fetch().snapshot
    (snapshot / "model.safetensors").write_bytes(WEIGHTS[:10])
    (snapshot / "tokenizer.json").resolve().unlink()
    (snapshot / "config.json").unlink()
    (snapshot / "config.json").symlink_to("nowhere")
    (user.folder / "refs/main").write_text("../..")
    (user.folder / "trees" / f"{snapshot.name}.json").write_text("{")
    assert contents(user.fetch().snapshot) == MODEL


def test_read_only_cache(hub, user):
    snapshot = user.fetch().snapshot
    if os.geteuid() == 0:  # root ignores permissions until it gives up that power
        setpriv = shutil.which("setpriv") or cannot_run("setpriv is missing")
        user.launcher = [setpriv, "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    subprocess.run(["chmod", "-R", "a-w", user.cache], check=True)
    result = user.fetch()
    assert (result.snapshot, result.notices) == (snapshot, "")
    commit = hub.publish(MODEL | {"config.json": b"{ }"})
    result = user.fetch()
    assert result.snapshot == snapshot
    assert "Permission denied" in result.notices
    assert "HF_HUB_CACHE" in user.fetch("--revision", commit).error


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h f"}, "h f/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c/"}, "c"),
    ],
)
def test_cache_location(user, env, cache):
    assert user.fetch("--no-weights", **env).snapshot.parents[2] == user.home / cache


@pytest.mark.parametrize(
    ("fault", "ranges"),
    [
        ({"cut_after": 1000}, [None, "bytes=1000-"]),
        ({"cut_after": 1000, "stall": True}, [None, "bytes=1000-"]),
        ({"cut_after": 1000, "ignore_range": True, "times": 2}, [None] + ["bytes=1000-"] * 2),
        ({"cut_after": 40_000, "times": 7}, [None] + [f"bytes={4 * i}0000-" for i in range(1, 8)]),
        ({"body": WEIGHTS[::-1]}, [None, None]),
        ({"status": 429, "headers": NO_WAIT, "times": 5}, [None] * 6),
        ({"status": 502}, [None, None]),
    ],
)
def test_retries_and_resumes(hub, user, fault, ranges):
    hub.fail("^/cdn/", **fault)
    stall_timeout = "2" if fault.get("stall") else "60"
    assert contents(user.fetch(HF_HUB_DOWNLOAD_TIMEOUT=stall_timeout).snapshot) == MODEL
    assert hub.cdn_ranges() == ranges


def test_waits_as_long_as_the_rate_limit_says(hub, user):
    hub.fail("/revision/", status=429, headers={"RateLimit": '"api";r=0;t=1'})
    result = user.fetch()
    assert "trying again in 1 s" in result.notices
    assert contents(result.snapshot) == MODEL


def test_gives_up_and_resumes_in_the_next_run(hub, user):
    hub.fail("^/cdn/", cut_after=1000)
    hub.fail("^/cdn/", status=500, headers=NO_WAIT, times=5)
    assert "after 6 tries" in user.fetch().error
    hub.seen.clear()
    assert contents(user.fetch().snapshot) == MODEL
    assert hub.cdn_ranges() == ["bytes=1000-"]


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [(WEIGHTS, []), (b"wrong", ["bytes=5-", None]), (WEIGHTS + b"long", [None])],
    ids=["whole", "wrong", "long"],
)
def test_checks_a_partial_file(hub, user, partial, ranges):
    path = user.folder / "blobs" / f"{etag('model.safetensors', WEIGHTS)}.incomplete"
    path.parent.mkdir(parents=True)
    path.write_bytes(partial)
    assert contents(user.fetch().snapshot) == MODEL
    assert hub.cdn_ranges() == ranges


@pytest.mark.parametrize(
    ("pattern", "fault", "message"),
    [
        ("^/cdn/", {"body": WEIGHTS[::-1]}, "does not match its checksum"),
        ("/config.json", {"body": SMALL["config.json"].upper()}, "does not match its checksum"),
        ("^/cdn/", {"body": WEIGHTS + b"more"}, "longer than the listed 300000 bytes"),
        ("^/cdn/", {"status": 206, "headers": {"Content-Range": "bytes 7-11/12"}}, "wrong part"),
        ("^/cdn/", {"status": 302, "headers": {"Location": "/cdn/loop"}}, "redirects"),
        ("/revision/", {"body": b"<html>Sign in to the Wi-Fi"}, "check HF_ENDPOINT"),
        ("/revision/", {"body": b'{"sha": "../../outside"}'}, "no valid commit"),
        ("/revision/", {"body": b" " * (17 << 20)}, "longer than 16 MiB"),
        (
            "/tree/",
            {"status": 200, "body": b"[]", "headers": {"Link": "<?a>; rel=next"}},
            "not end",
        ),
        ("/revision/", {"status": 401}, "no such model, or it is private"),
        ("/revision/", {"status": 403}, "refuses access"),
        ("/revision/", {"status": 404}, "check the name"),
    ],
)
def test_bad_answers(hub, user, pattern, fault, message):
    hub.fail(pattern, times=1000, **fault)
    assert message in user.fetch().error
    assert not list(user.folder.glob("snapshots/*/model.safetensors"))
    # Another file, which was on its way meanwhile, may keep its part for the next try.
    name = "config.json" if pattern == "/config.json" else "model.safetensors"
    blob = etag(name, SMALL.get(name, WEIGHTS))
    assert not list(user.folder.glob(f"blobs/{blob}*.incomplete"))


def test_bad_requests(user):
    assert "owner/typo: 127.0.0.1" in user.fetch("owner/typo").error
    assert "no such branch, tag or commit" in user.fetch("--revision", "typo").error
    assert "not the name of a branch" in user.fetch("--revision", "../typo").error
    assert "not a Hub id" in user.fetch("../typo").error
    assert "HF_ENDPOINT must start" in user.fetch(HF_ENDPOINT="127.0.0.1").error
    assert "HF_HUB_DOWNLOAD_TIMEOUT must be" in user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="soon").error
    assert "character that no token has" in user.fetch("--token", f"{TOKEN}\r\nA: b").error
    assert not user.cache.exists()


def test_names_from_the_server_stay_in_the_cache(hub, user):
    hub.publish(MODEL | {"additional_chat_templates/../../../../../outside": b"x"})
    assert contents(user.fetch().snapshot) == MODEL
    commit = hub.publish(MODEL)
    hub.edit_entry = lambda entry: entry | {"oid": "../../../outside"}
    assert "no valid checksum" in user.fetch("--revision", commit).error
    assert not list(user.home.rglob("outside*"))


def test_token_sources_in_order(hub, user):
    def sent(*args, **env):
        user.fetch("--no-weights", *args, **env)
        return hub.seen[-1].headers["Authorization"]

    assert sent() is None
    (user.cache.parent / "token").write_text("saved\n")
    (user.home / "other").write_text("other")
    assert sent() == "Bearer saved"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN="1") is None
    assert sent(HF_TOKEN_PATH="~/other") == "Bearer other"
    assert sent(HF_TOKEN="variable") == "Bearer variable"
    assert sent("--token", "flag", HF_TOKEN="variable") == "Bearer flag"


def test_token_goes_only_to_the_hub(hub, user):
    hub.token, hub.page_size, hub.link_base = TOKEN, 3, hub.cdn_url
    assert "--hf-token" in user.fetch().error
    hub.seen.clear()
    hub.fail("/revision/main", status=307, headers={"Location": f"/api/models/{REPO}/revision/v1"})
    hub.refs["v1"] = hub.refs["main"]
    assert contents(user.fetch(HF_TOKEN=TOKEN).snapshot) == MODEL
    sent = {(seen.server, seen.headers["Authorization"]) for seen in hub.seen}
    assert sent == {("hub", f"Bearer {TOKEN}"), ("cdn", None)}


def test_secrets_stay_out_of_messages(hub, user):
    hub.fail("/revision/", status=401, headers={"X-Error-Message": f"{TOKEN} has expired"})
    endpoint = hub.url.replace("//", "//name:password@")
    error = user.fetch(HF_TOKEN=TOKEN, HF_ENDPOINT=endpoint).error
    assert "*** has expired" in error
    assert "password" not in error


def test_gated_model_works_once_access_is_given(hub, user):
    hub.token, hub.gated = TOKEN, True
    assert "gated (HTTP 401)" in user.fetch().error
    assert "gated (HTTP 403)" in user.fetch(HF_TOKEN="another").error
    assert contents(user.fetch(HF_TOKEN=TOKEN).snapshot) == MODEL


def test_processes_share_one_download(hub, user):
    hub.fail("^/cdn/", cut_after=1000, stall=True)
    first = user.start()
    assert any("1000 300000" in line for line in first.stdout)
    others = [user.start() for _ in range(3)]
    for process in others:
        assert any("waiting for another process" in line for line in process.stdout)
        assert any("1000 300000" in line for line in process.stdout)  # the first one's progress
    with first:
        first.kill()
    assert [contents(finish(process).snapshot) for process in others] == [MODEL] * 3
    assert hub.cdn_ranges() == [None, "bytes=1000-"]


def test_waits_for_pythons_lock(hub, user):
    lock = user.cache / ".locks" / user.folder.name / f"{etag('model.safetensors', WEIGHTS)}.lock"
    lock.parent.mkdir(parents=True)
    with huggingface_hub.utils.WeakFileLock(lock):
        process = user.start()
        assert any("waiting for another process" in line for line in process.stdout)
        assert hub.cdn_ranges() == []
    assert contents(finish(process).snapshot) == MODEL


def test_certificate_variables(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    openssl = Path(sys.prefix) / "bin/openssl"
    subprocess.run([openssl, *command.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = FakeHub(tls)
    try:
        hub.publish(MODEL)
        assert "set SSL_CERT_FILE" in User(tmp_path, hub).fetch().error
        for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]:
            result = User(tmp_path / name, hub).fetch(**{name: certificate})
            assert contents(result.snapshot) == MODEL
    finally:
        hub.close()


def test_a_mirror_that_lists_only_branches(hub, user):
    hub.page_size = 3
    hub.fail(f"/tree/{hub.refs['main']}", status=404)
    snapshot = user.fetch().snapshot
    assert (snapshot.name, contents(snapshot)) == (hub.refs["main"], MODEL)


def test_a_branch_that_moves_is_not_taken_for_its_commit(hub, user):
    hub.fail(f"/tree/{hub.refs['main']}", status=404)
    hub.edit_entry = lambda entry: hub.publish(SMALL) and entry
    assert "main changed while" in user.fetch().error
    hub.edit_entry = lambda entry: entry
    hub.publish(MODEL)
    assert contents(user.fetch().snapshot) == MODEL


@pytest.mark.slow("hub")
def test_transformers_reads_a_real_download_offline(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    reference = hub_model(name)
    env = {k: v for k, v in os.environ.items() if not k.endswith("HUB_CACHE")}
    env["HF_HOME"] = str(tmp_path)
    command = [built("hub_fetch"), name, "--no-weights"]
    files = contents(
        finish(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)).snapshot
    )
    assert files == {file: (reference / file).read_bytes() for file in files}

    code = f"""
from transformers import AutoConfig, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained({name!r})
print(AutoConfig.from_pretrained({name!r}).model_type, len(tokenizer), tokenizer.eos_token)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=env | {"HF_HUB_OFFLINE": "1"}
    )
    assert output.split() == [b"llama", b"49152", b"<|im_end|>"]
