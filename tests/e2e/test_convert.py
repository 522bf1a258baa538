"""chorus convert, against the originals, PyTorch's reader and what Megatron itself wrote."""

import fcntl
import io
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import check_output
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from support.cases import VARIANTS, variant_model
from support.cli import DETAILS, chat, chorus, command, generate, peak_bytes, token_rows, write_rows
from support.families import DENSE_MODELS
from support.machine import ROOT
from support.megatron import read_with_pytorch
from support.models import copy_model, edit_json, edit_weights, load_reference, random_model

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

SAMPLES = ROOT / "tests" / "samples" / "megatron"
ROWS = [{"prompt": "The capital of France is"}, chat("Hello there!"), *token_rows([17])]
FLAGS = [*DETAILS, "--max-new-tokens", 6]
EMBEDDING = "embedding.word_embeddings.weight"


def to_megatron(model, *flags, output="saved", **options):
    return chorus("convert", "--model", model, "--output", output, *flags, **options)


def to_hf(checkpoint, *flags, output="back", **options):
    arguments = ["--megatron-model-path", checkpoint, "--to", "hf", "--output", output]
    return chorus("convert", *arguments, *flags, **options)


def run_checkpoint(checkpoint, rows=ROWS):
    arguments = [write_rows(rows), "out.jsonl", "--megatron-model-path", checkpoint, "--overwrite"]
    chorus("generate", *arguments, *FLAGS)
    return Path("out.jsonl").read_bytes()


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.contiguous().view(torch.uint8).numpy().tobytes()


def assert_same_weights(folder, expected):
    ours, theirs = (
        safetensors.torch.load_file(Path(f) / "model.safetensors") for f in (folder, expected)
    )
    assert ours.keys() == theirs.keys()
    assert [name for name in theirs if bits(ours[name]) != bits(theirs[name])] == []


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.mark.parametrize("family", DENSE_MODELS)
def test_every_family_goes_there_and_back(tiny, family):
    model = tiny / family
    expected = generate(model, ROWS, *FLAGS).data
    for tp, pp in [(1, 1), (2, 2), (4, 5)]:
        to_megatron(model, "--tp", tp, "--pp", pp, "--overwrite")
        assert len(list(Path("saved").glob("iter_*/*.distcp"))) == tp * pp
        assert run_checkpoint("saved") == expected
        to_hf("saved", "--overwrite")
        assert_same_weights("back", model)
    ours, theirs = contents("back"), contents(model)
    del ours[Path("model.safetensors")], theirs[Path("model.safetensors")]
    del ours[Path("chorus_files.json")]
    assert ours == theirs
    assert not any(
        t.isnan().any() for t in read_with_pytorch("saved")[1].values() if torch.is_tensor(t)
    )
    assert not list(Path().glob("*.partial"))


def assert_goes_there_and_back(model, *sizes):
    assert "leaves out" not in to_megatron(model, *sizes).stderr
    assert run_checkpoint("saved") == generate(model, ROWS, *FLAGS).data
    to_hf("saved")
    assert_same_weights("back", model)
    assert Path("back/config.json").read_bytes() == (model / "config.json").read_bytes()


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("mixtral", "--tp 4 --ep 2"),
        ("qwen3_moe", "--tp 2 --pp 2 --ep 4 --etp 2"),
        ("deepseek_v3", "--tp 4 --ep 8"),
        ("granite_hybrid", "--pp 4 --ep 2 --etp 2"),
        ("qwen3_5", "--tp 4 --pp 5"),
        ("qwen3_5_moe", "--tp 2 --pp 2 --ep 2"),
    ],
)
def test_experts_and_hybrids_go_there_and_back(tiny, family, sizes):
    assert_goes_there_and_back(tiny / family, *sizes.split())


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings_go_there_and_back(llama, name):
    assert_goes_there_and_back(variant_model(name, llama), "--tp", 2, "--pp", 2)


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("qwen3_moe", "--ep 3", "8 experts evenly, as Megatron needs; give one of 1, 2, 4, 8"),
        ("mixtral", "--etp 3", "--etp 3 does not split an expert of 128"),
        ("granite_hybrid", "--tp 2", "groups (1) evenly, as Megatron needs; give 1"),
        ("granite_hybrid", "--pp 11", "10 layers"),
    ],
)
def test_impossible_sizes_for_experts_and_hybrids(tiny, family, flags, message):
    assert message in to_megatron(tiny / family, *flags.split(), code=2).stderr
    assert not os.listdir()


def assert_loads_as(folder, twin):
    """transformers finds every weight, and computes the same."""
    ids = torch.arange(40)[None]
    assert torch.equal(load_reference(folder)(ids).logits, load_reference(twin)(ids).logits)


def test_a_multimodal_model_becomes_its_text_model():
    twin = SAMPLES / "qwen3_5_moe_tp2" / "hf"
    model = copy_model(twin)
    text = json.loads((twin / "config.json").read_text())
    outer = dict(model_type="qwen3_5_moe", architectures=["Qwen3_5MoeForConditionalGeneration"])
    del text["architectures"]
    (model / "config.json").write_text(json.dumps(outer | dict(text_config=text)))
    stacked = {k: v.bfloat16() for k, v in load_reference(twin).model.state_dict().items()}
    tensors = {"model.language_model." + name: tensor for name, tensor in stacked.items()}
    tensors |= {"model.visual.pos_embed.weight": torch.ones(4), "mtp.fc.weight": torch.ones(4)}
    safetensors.torch.save_file(tensors, model / "model.safetensors")

    notices = to_megatron(model).stderr
    assert "text model" in notices and "multi-token prediction" in notices
    to_hf("saved")
    back = safetensors.torch.load_file("back/model.safetensors")
    assert "model.layers.0.mlp.experts.gate_up_proj" in back
    assert {k: bits(v) for k, v in back.items()} == {
        "model." + k: bits(v) for k, v in stacked.items()
    }
    assert json.loads(Path("back/config.json").read_text())["architectures"] == [
        "Qwen3_5MoeForCausalLM"
    ]
    assert_loads_as("back", twin)


def test_a_shifted_scale_is_never_rounded_in_silence():
    model = copy_model(SAMPLES / "qwen3_5_moe_tp2" / "hf")
    name = "model.layers.0.linear_attn.norm.weight"
    assert "rounds" not in to_megatron(model).stderr
    edit_weights(model, lambda tensors: tensors.update({name: torch.full([16], 0.1)}))
    assert f"{name} less 1, which rounds" in to_megatron(model, output="later").stderr

    # As if training had gone on, under a record that says bf16.
    shutil.copy("saved/chorus_checkpoint.json", "later")
    to_hf("later")
    back = safetensors.torch.load_file("back/model.safetensors")
    assert bits(back[name]) == bits(torch.full([16], 0.1) - 1 + 1)


def bare(tensors):
    for name in list(tensors):
        tensors[name.removeprefix("transformer.")] = tensors.pop(name)


def doubled(tensors):
    tensors["lm_head.weight"] = tensors["transformer.wte.weight"].clone()


def head_only(tensors):
    tensors["lm_head.weight"] = tensors.pop("transformer.wte.weight")


def another_head(tensors):
    doubled(tensors)
    tensors["lm_head.weight"][-1] *= 2


def mixed_dtypes(tensors):
    for name, tensor in tensors.items():
        tensors[name] = tensor.float() / 3 if "ln_" in name else tensor.half()
    tensors["transformer.wpe.weight"][-1, :3] = torch.tensor([-0.0, torch.inf, torch.nan])


@pytest.mark.parametrize("edit", [bare, doubled, head_only, another_head, mixed_dtypes])
def test_other_ways_to_store_a_model(tiny, edit):
    model = copy_model(tiny / "gpt2")
    edit_weights(model, edit)
    done = to_megatron(model, "--tp", 2)
    untied = edit is another_head
    assert ("not tied" in done.stderr) == untied and "leaves out" not in done.stderr
    assert ("output_layer.weight" in read_with_pytorch("saved")[0]) == untied
    assert run_checkpoint("saved") == generate(model, ROWS, *FLAGS).data
    to_hf("saved")
    assert_same_weights("back", model)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("llama_tp2_pp2", "--tp 2 --pp 2"),
        ("llama_core013_tp2_pp2", "--tp 2 --pp 2"),
        ("qwen3_moe_tp2_ep2", "--tp 2 --ep 2 --etp 2"),
        ("deepseek_v3_pp2_ep2", "--pp 2 --ep 2"),
        ("qwen3_5_moe_bridge08", ""),
    ],
)
def test_we_write_what_megatron_wrote(name, sizes, monkeypatch):
    # Core 0.13 pickled its own subclass of SavePlan.
    module = "megatron.core.dist_checkpointing.strategies.torch"
    for part in ("megatron", module):
        monkeypatch.setitem(sys.modules, part, types.SimpleNamespace(MCoreSavePlan=dcp.SavePlan))
    to_megatron(SAMPLES / name.replace("bridge08", "tp2") / "hf", *sizes.split())
    our_entries, ours = read_with_pytorch("saved")
    their_entries, theirs = read_with_pytorch(SAMPLES / name / "megatron")
    common = "common_state/shard_0_1"
    # The samples' norms were not Transformer Engine's, which have an extra state.
    norms = {key for key in ours if "norm._extra_state" in key}
    assert ours.keys() == theirs.keys() | norms | {common}
    theirs.pop(common, None)
    for key, value in theirs.items():
        if not torch.is_tensor(value):
            assert ours[key] == value, key
            continue
        if key in (EMBEDDING, "output_layer.weight"):  # the samples' padding is random, or absent
            assert bits(ours[key][:521]) == bits(value[:521]) and not ours[key][521:].any()
            if len(value) == 521:
                continue
        elif "out_norm" in key:
            assert bits(ours[key]) == bits(value.float()), key
        else:
            assert bits(ours[key]) == bits(value), key
            assert our_entries[key].properties == their_entries[key].properties
        assert sorted(map(str, our_entries[key].chunks)) == sorted(
            map(str, their_entries[key].chunks)
        )
    assert [torch.load("saved/iter_0000000/common.pt")] == ours[common]


def test_every_item_is_a_sound_archive(llama):
    to_megatron(llama, "--tp", 2)
    folder = Path("saved/iter_0000000")
    files = {path.name: path.read_bytes() for path in folder.glob("*.distcp")}
    places = dcp.FileSystemReader(folder).read_metadata().storage_data.values()
    assert sum(place.length for place in places) == sum(map(len, files.values()))
    for place in places:
        item = io.BytesIO(files[place.relative_path][place.offset :][: place.length])
        assert zipfile.ZipFile(item).testzip() is None


@pytest.mark.parametrize("name", ["qwen3_moe_tp2_ep2", "deepseek_v3_pp2_ep2", "qwen3_5_moe_tp2"])
def test_transformers_loads_a_checkpoint_with_experts(name):
    twin = SAMPLES / name / "hf"
    to_hf(shutil.copytree(SAMPLES / name / "megatron", "alone"), "--tokenizer", twin)
    assert_loads_as("back", twin)


@pytest.mark.parametrize("name", ["llama_tp2_pp2", "llama_legacy_tp2_pp2"])
def test_a_checkpoint_without_a_twin_becomes_a_model(name):
    twin = SAMPLES / name / "hf"
    checkpoint = shutil.copytree(SAMPLES / name / "megatron", "alone")
    to_hf(checkpoint, "--tokenizer", twin)
    assert_same_weights("back", twin)
    assert_loads_as("back", twin)
    config, theirs = (json.loads(Path(at, "config.json").read_text()) for at in ("back", twin))
    tokenizer = check_output.load_tokenizer(twin)
    assert config["eos_token_id"] == tokenizer.eos_token_id
    assert config["bos_token_id"] == tokenizer.bos_token_id
    assert config["rope_theta"] == theirs["rope_parameters"]["rope_theta"]

    flags = ["--to", "megatron", "--tp", 4, "--tokenizer", twin, "--output", "recut"]
    chorus("convert", "--megatron-model-path", checkpoint, *flags)
    assert run_checkpoint("recut") == generate(twin, ROWS, *FLAGS).data


def test_the_released_format_still_opens():
    folder = ROOT / "tests" / "fixtures" / "checkpoint_v1"
    to_hf(folder / "megatron")
    assert_same_weights("back", folder / "hf")
    rows = [{"prompt": "abba"}]
    assert run_checkpoint(folder / "megatron", rows) == generate(folder / "hf", rows, *FLAGS).data

    later = copy_model(folder / "megatron", "later")
    edit_json(later / "chorus_checkpoint.json", format_version=2)
    assert "format_version" in to_hf(later, output="never", code=1).stderr
    assert "format_version" in chorus("generate", "--megatron-model-path", later, code=1).stderr


def test_a_qwen3_5_in_the_released_layout_still_opens():
    folder = ROOT / "tests" / "fixtures" / "checkpoint_v1_qwen3_5"
    twin = SAMPLES / "qwen3_5_moe_tp2" / "hf"
    to_hf(folder)
    assert_same_weights("back", twin)
    assert run_checkpoint(folder) == generate(twin, ROWS, *FLAGS).data


def test_another_tokenizer_gets_its_usual_name(llama):
    Path("gpt2-vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": 2}))
    Path("gpt2-merges.txt").write_text("a b\n")
    to_megatron(llama, "--tokenizer", "gpt2-merges.txt")
    done = chorus("tokenize", "--megatron-model-path", "saved", "--prompt", "aba")
    assert json.loads(done.stdout)["prompt_token_ids"] == [2, 0]
    assert Path("saved/chat_template.jinja").exists()


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--tp", 3], "give one of 1, 2, 4"),
        (["--tp", 8], "give one of 1, 2, 4"),
        (["--pp", 6], "5 layers"),
        (["--ep", 2], "--ep must be 1"),
        (["--etp", 2], "--etp must be 1"),
        (["--tp", 0], "whole number"),
        (["--to", "hf", "--tp", 2], "--to megatron"),
        (["--dtype", "fp32"], "is for quantised weights"),
        (["--output", "-"], "needs a folder"),
    ],
)
def test_impossible_requests_write_nothing(llama, flags, message):
    assert message in to_megatron(llama, *flags, code=2).stderr
    assert not os.listdir()


def test_it_needs_an_input():
    assert "--model" in chorus("convert", "--output", "saved", code=2).stderr


def test_bad_weights_are_named(llama):
    name = "model.layers.3.self_attn.k_proj.weight"
    for change in (None, lambda t: t[1:], lambda t: t.float()):
        model = copy_model(llama)
        edit_weights(model, lambda t, f=change: t.update({name: f(t[name])}) if f else t.pop(name))
        assert name in to_megatron(model, code=1).stderr
        shutil.rmtree(model)
        assert not os.listdir()


def test_nothing_is_replaced_by_accident(llama):
    model = copy_model(llama)
    to_megatron(model)
    Path("notes").mkdir()
    Path("notes/config.json").write_text("{}")
    Path("busy.partial").mkdir()
    Path("busy.partial/mine").write_text("mine")
    Path("link").symlink_to("model")
    shutil.copytree(model.absolute(), "linked", copy_function=os.symlink)
    before = contents(".")

    assert "--overwrite" in to_megatron(model, code=2).stderr
    for output in ("notes", "notes/config.json"):
        assert "did not write it" in to_megatron(model, "--overwrite", output=output, code=2).stderr
    for source, output in [(model, "model/"), (model, "link"), (model, "."), ("linked", model)]:
        assert "the input" in to_megatron(source, "--overwrite", output=output, code=2).stderr
    assert "the input" in to_hf("saved/iter_0000000", "--overwrite", output="saved", code=2).stderr
    assert "in the way" in to_megatron(model, output="busy", code=2).stderr
    assert contents(".") == before

    Path("empty").mkdir()
    for output in ("empty/", "new/nested", "model/inside"):
        to_megatron(model, output=output)
        assert contents(output) == contents("saved")


def train_on(folder):
    shutil.copytree(folder / "iter_0000000", folder / "iter_0000100")
    (folder / "latest_checkpointed_iteration.txt").write_text("100")


def change_a_weight(folder):
    path = max(folder.rglob("*"), key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def assert_is_kept(folder, model, name):
    before = contents(folder)
    assert name in to_megatron(model, "--overwrite", output=folder, code=2).stderr
    assert contents(folder) == before


def test_overwrite_deletes_only_what_chorus_wrote(llama):
    assert_is_kept(copy_model(SAMPLES / "llama_tp2_pp2" / "megatron", "run"), llama, "not write it")
    assert_is_kept(copy_model(llama, "theirs"), llama, "not write it")
    to_megatron(llama)
    to_hf("saved")
    released = ROOT / "tests" / "fixtures" / "checkpoint_v1" / "megatron"
    additions = [
        ("NOTES.md", lambda folder: (folder / "NOTES.md").write_text("mine")),
        ("results", lambda folder: (folder / "results").mkdir()),
        ("latest", lambda folder: (folder / "latest").symlink_to("config.json")),
    ]
    training = [
        ("iter_0000100", train_on),
        ("train_state.pt", lambda folder: (folder / "iter_0000000/train_state.pt").write_text("")),
    ]
    edits = [
        ("config.json has changed", lambda folder: edit_json(folder / "config.json", mine=1)),
        ("has changed", change_a_weight),
    ]
    for source, changes in [
        ("saved", additions + training + edits),
        ("back", additions + edits),
        (released, additions + training),
    ]:
        for name, change in changes:
            change(copy_model(source, "out"))
            assert_is_kept("out", llama, name)
            shutil.rmtree("out")
        to_megatron(llama, "--overwrite", output=copy_model(source, "out"))
        assert contents("out") == contents("saved")
        shutil.rmtree("out")


def test_a_replaced_folder_keeps_its_modes(llama):
    Path("saved").mkdir(mode=0o700)
    to_megatron(llama)
    assert os.stat("saved").st_mode & 0o7777 == 0o700
    modes = {"saved": 0o2750, "saved/config.json": 0o600, "saved/iter_0000000/.metadata": 0o640}
    for path, mode in modes.items():
        os.chmod(path, mode)
    to_megatron(llama, "--overwrite")
    assert {path: os.stat(path).st_mode & 0o7777 for path in modes} == modes


def convert_with_a_file_limit(arguments, on_limit):
    def limit():
        signal.signal(signal.SIGXFSZ, on_limit)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    words = command("convert", *arguments, "--output", "out", "--overwrite")
    return subprocess.run(words, preexec_fn=limit, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("flag", ["--model", "--megatron-model-path"])
def test_a_full_disk_or_a_kill_leaves_nothing_that_looks_whole(llama, flag):
    to_megatron(llama)
    arguments = [flag, llama if flag == "--model" else "saved"]
    full = convert_with_a_file_limit(arguments, signal.SIG_IGN)
    assert full.returncode == 1 and "cannot write" in full.stderr
    assert os.listdir() == ["saved"]

    assert convert_with_a_file_limit(arguments, signal.SIG_DFL).returncode == -signal.SIGXFSZ
    assert not Path("out").exists()
    left = {path.name for path in contents("out.partial")}
    assert not left & {"config.json", ".metadata", "latest_checkpointed_iteration.txt"}
    with open("out.partial/convert.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "another job" in chorus("convert", *arguments, "--output", "out", code=1).stderr

    chorus("convert", *arguments, "--output", "out")
    assert sorted(os.listdir()) == ["out", "saved"]
    whole = contents("out")
    for on_limit in (signal.SIG_IGN, signal.SIG_DFL):
        assert convert_with_a_file_limit(arguments, on_limit).returncode != 0
        assert contents("out") == whole


def test_only_one_rank_converts(llama):
    to_megatron(llama, "--tp", 2, output="alone")
    assert to_megatron(llama, "--tp", 2, ranks=3).stderr.count("finished") == 1
    assert contents("saved") == contents("alone")


def test_memory_stays_below_the_largest_tensor(llama):
    sizes = {"vocab_size": 65536, "n_embd": 512, "n_inner": 4096, "n_layer": 1, "n_head": 4}
    model = random_model("model", llama, "gpt2", **sizes)
    limit = peak_bytes("convert", "--help") + 65536 * 512 * 2
    assert peak_bytes("convert", "--model", model, "--tp", 2, "--output", "saved") < limit
    assert peak_bytes("convert", "--megatron-model-path", "saved", "--output", "back") < limit
    assert_same_weights("back", model)
