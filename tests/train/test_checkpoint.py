import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import autonn as an
from autonn import nn, optim
from autonn.ops import random
from tests.nn.cases import RESULTS, Autonn, assert_as_recorded
from tests.nn.tied import TOKENS, tied_model

VERSION_1 = Path(__file__).with_name("version_1.safetensors")  # never to be written again


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def new_run(seed):
    """Two groups, one with a schedule, and a parameter that is no part of the model."""
    an.seed(seed)
    model, scale = tied_model(Autonn), an.Parameter(1.0 + seed)
    groups = [
        {"params": model.parameters()},
        {"params": scale, "lr": 0.1 + seed, "eps": 0.1 + seed},
    ]
    return model, optim.AdamW(groups, optim.cosine(0.05, 20))


def train(model, opt, epochs, compiled=False):
    def loss(logits, labels, scale=opt.params[-1]):
        return nn.cross_entropy(scale * logits, labels)

    options = {"epochs": epochs, "batch_size": 3, "progress": False, "compiled": compiled}
    return an.fit(model, TOKENS, TOKENS[::-1], loss=loss, optimizer=opt, **options).loss


def everything(model, opt):
    kept = [tensor for state in opt.state.values() for tensor in state.values()]
    tensors = [*model.state_dict().values(), *opt.params, *kept]
    groups = [(group["eps"], group["steps"]) for group in opt.state_dict()["param_groups"]]
    return [tensor.tolist() for tensor in tensors], groups, random.get_state()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(path, compiled):
    unbroken = new_run(0)
    expected = train(*unbroken, 4, compiled), everything(*unbroken)
    losses = train(*(first := new_run(0)), 2, compiled)
    an.save(path, *first)
    an.load(path, *(second := new_run(1)))
    assert (losses + train(*second, 2, compiled), everything(*second)) == expected


def test_a_version_1_file_opens_and_goes_on_as_it_did():
    an.load(VERSION_1, *(run := new_run(1)))
    assert train(*run, 2) == pytest.approx([2.12621814077, 1.66138852922], rel=1e-9)


def test_a_file_from_pytorch_loads_with_tied_weights_and_statistics():
    model = tied_model(Autonn).eval()
    an.load(RESULTS.with_name("from_pytorch.safetensors"), model)
    assert_as_recorded("checkpoint", {"output": model(TOKENS).numpy()}, 1e-10)


def test_without_an_optimiser_the_file_is_the_state_dict_whatever_its_strides(path):
    model = tied_model(Autonn)
    model.register_buffer("turned", an.Tensor(np.arange(6).reshape(2, 3) > 1).T)
    an.save(str(path), model)
    found = {key: array.tolist() for key, array in safetensors.numpy.load_file(path).items()}
    assert found == {key: tensor.tolist() for key, tensor in model.state_dict().items()}
    an.load(path, model)


def test_the_model_alone_loads_from_a_whole_run_and_leaves_the_generator():
    model = tied_model(Autonn)
    before = random.get_state()
    an.load(VERSION_1, model)
    assert (model[1].num_batches_tracked.item(), random.get_state()) == (4, before)


def test_state_follows_the_parameters_in_any_order(path):
    model = nn.MLP([2, 2, 2])
    opt, reordered = optim.Adam(model.parameters()), optim.Adam(model.parameters()[::-1])
    model(np.ones(2)).sum().backward()
    opt.step()
    an.save(path, model, opt)
    an.load(path, model, reordered)
    for parameter, state in opt.state.items():
        assert reordered.state[parameter]["exp_avg"].tolist() == state["exp_avg"].tolist()


def test_the_state_of_a_tied_parameter_may_be_under_any_of_its_keys(path):
    renamed = {
        key.replace("optimizer/0.weight", "optimizer/3.weight"): array
        for key, array in safetensors.numpy.load_file(VERSION_1).items()
    }
    with safetensors.safe_open(VERSION_1, "np") as file:
        text = {k: v.replace('"0.weight"', '"3.weight"') for k, v in file.metadata().items()}
    safetensors.numpy.save_file(renamed, path, text)
    an.load(VERSION_1, *(expected := new_run(1)))
    an.load(path, *(found := new_run(2)))
    assert everything(*found) == everything(*expected)


def test_what_was_loaded_does_not_change_with_the_file(path):
    path.write_bytes(VERSION_1.read_bytes())
    an.load(path, *(run := new_run(1)))
    before = everything(*run)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert everything(*run) == before


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bfloat16_is_widened_and_keys_may_differ_if_not_strict(path, dtype):
    header = json.dumps({
        "weight": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]},
        "other": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [4, 5]},
    })  # fmt: skip
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\xc0\x3f\x00\xc0\0")
    model = nn.Linear(2, 1, dtype=dtype)
    assert an.load(path, model, strict=False) == (["bias"], ["other"])
    assert (model.weight.tolist(), model.weight.dtype) == ([[1.5, -2]], dtype)
    model.register_buffer("other", [0.0])
    with pytest.raises(ValueError, match="F8_E4M3"):
        an.load(path, model, strict=False)


class Mixed(nn.Module):
    """Its parameters came in another order when the files of version 1 were written."""

    def __init__(self, dtype):
        self.inner = nn.Linear(2, 2, dtype=dtype)
        self.gain = an.Parameter(np.zeros((2, 2)), dtype=dtype)
        self.last = nn.Linear(2, 2, dtype=dtype)
        self.shift = an.Parameter(np.zeros(2), dtype=dtype)

    def forward(self, x):
        return self.last(np.tanh(self.inner(x)) @ self.gain) + self.shift


@pytest.mark.parametrize(
    ("name", "kind", "dtype", "expected"),
    [
        ("adam", optim.Adam, np.float64, [0.4468709140145407, -0.3691856652006037]),
        ("sgd", optim.SGD, np.float64, [0.49425107275440555, 3.0918026306562294]),
        ("half", optim.Adam, np.float16, [0.333984375, -1.3095703125]),
    ],
)
def test_files_of_release_0_3_resume_with_each_state_on_its_parameter(name, kind, dtype, expected):
    """`expected` is what 0.3.0 gave three steps after it had written the file."""
    file = VERSION_1.with_stem(f"version_1_{name}")
    model, scale = Mixed(dtype), an.Parameter(np.zeros(2), dtype=dtype)
    an.load(file, model, opt := kind([*model.parameters(), scale]))
    saved = safetensors.numpy.load_file(file)
    for key, parameter in [*model.named_parameters(), ("#6", scale)]:
        for state, tensor in opt.state[parameter].items():
            assert tensor.tolist() == saved[f"optimizer/{key}/{state}"].tolist()
            assert tensor.dtype != np.float16
    x = np.array([[1.0, -2.0], [0.5, 3.0], [-1.0, 1.0]])
    for _ in range(3):
        opt.zero_grad()
        np.sum((scale * model(x) - x) ** 2).backward()
        opt.step()
    assert model(np.ones(2)).tolist() == pytest.approx(
        expected, abs=9 * float(np.finfo(dtype).resolution)
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda params: optim.LBFGS(params, 0.1, max_iter=2, history_size=3),
        lambda params: optim.Adagrad(params, optim.warmup(optim.plateau(0.1, 0.5, 1, 0.9), 2)),
        lambda params: optim.Adadelta(params, optim.one_cycle(1, 10)),
    ],
)
def test_the_other_optimisers_and_schedules_resume_bit_for_bit(path, build):
    def go_on(model, opt):
        options = {"loss": nn.mse_loss, "epochs": 4, "progress": False, "compiled": False}
        return an.fit(model, np.eye(2), [[1], [-2]], optimizer=opt, **options).loss

    first, second = ((model, build(model.parameters())) for model in map(nn.MLP, [[2, 8, 1]] * 2))
    go_on(*first)
    an.save(path, *first)
    an.load(path, *second)
    assert go_on(*second) == go_on(*first)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_parameters_train_and_resume(path, dtype):
    class Filter(nn.Module):
        def __init__(self):
            self.taps, self.gain = (an.Parameter(x, dtype=dtype) for x in ([0, 0], 0))

        def forward(self, x):
            return x @ self.taps + self.gain

    def go_on(model, opt):
        x = np.array([[1, 1j], [2j, -1], [0, 1]])
        options = {"loss": lambda z, y: np.mean(abs(z - y) ** 2), "epochs": 300, "progress": False}
        return an.fit(model, x, x @ [1 - 1j, 0.5j] + 1j, optimizer=opt, **options).loss

    first, second = ((m, optim.Adam(m.parameters(), 0.05)) for m in (Filter(), Filter()))
    go_on(*first)
    an.save(path, *first)
    an.load(path, *second)
    assert go_on(*second) == go_on(*first)
    assert second[0].taps.tolist() == pytest.approx([1 - 1j, 0.5j], abs=1e-3)
    assert second[0].taps.dtype == second[1].state[second[0].gain]["exp_avg"].dtype == dtype


def test_an_integer_that_does_not_fit_loads_nothing(path):
    safetensors.numpy.save_file({"weight": np.ones((1, 1)), "count": np.array([300])}, path)
    model = nn.Linear(1, 1, bias=False)
    model.register_buffer("count", np.zeros(1, np.int8))
    with pytest.raises(ValueError, match=r"'count'.*int8"):
        an.load(path, model)
    assert model.weight.item() != 1 and model.count.item() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's maps from /proc")
def test_a_failed_load_leaves_its_file_neither_mapped_nor_open(path):
    """Windows would refuse to replace such a file, for as long as the traceback lives."""
    an.save(path, nn.Linear(2, 2))
    with pytest.raises(ValueError, match="shape") as caught:
        an.load(path, nn.Linear(3, 3))
    assert caught.tb and str(path) not in Path("/proc/self/maps").read_text(encoding="utf-8")
    assert path not in map(Path.resolve, Path("/proc/self/fd").iterdir())


def test_metadata_is_the_users_text_alone(path):
    text = {"note": 'σ "run"\n3', "": ""}
    an.save(path, *new_run(0), metadata=text)
    assert an.metadata(path) == text and an.metadata(VERSION_1) == {}
    for wrong in ("note", {"epoch": 3}, {"autonn.version": "7"}):
        with pytest.raises((TypeError, ValueError), match=r"text|format's own"):
            an.save(path, nn.Linear(1, 1), metadata=wrong)
    an.load(path, *new_run(1))


def edited(tensors=(), metadata=(), replace=("", "")):
    with safetensors.safe_open(VERSION_1, "np") as file:
        notes = {k: v.replace(*replace) for k, v in file.metadata().items()} | dict(metadata)
    arrays = safetensors.numpy.load_file(VERSION_1) | dict(tensors)
    return safetensors.numpy.save({k: v for k, v in arrays.items() if v is not None}, notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: edited()[:-1], "cut off"),
        (lambda: edited()[:50], "cut off"),
        (lambda: b"", "cut off"),
        (lambda: b"PK\3\4" + bytes(50), "torch.save"),
        (lambda: edited({"3.bias": None}), "missing keys: '3.bias'"),
        (lambda: edited({"9.bias": np.ones(1)}), "unexpected keys: '9.bias'"),
        (lambda: edited({"3.bias": np.ones(1)}), r"'3.bias' has shape \(1,\).*\(5,\)"),
        (lambda: edited({"3.weight": np.ones((5, 3))}), "'0.weight' and '3.weight' differ"),
        (lambda: edited({"1.num_batches_tracked": np.array(0.5)}), "must hold int64"),
        (lambda: edited({"optimizer/#4/exp_avg": None}), "'#4'.*exp_avg"),
        (lambda: edited({"optimizer/#4/value": None}), "missing keys: 'optimizer/#4/value'"),
        (lambda: edited({"optimizer/3.bias/exp_avg": np.ones(2)}), r"'3.bias'.*\(2,\)"),
        (lambda: edited({"optimizer/9.bias/step": np.ones(2)}), "unexpected.*9.bias"),
        (lambda: edited(metadata={"autonn.version": "2"}), "version 2.*Upgrade"),
        (lambda: edited(metadata={"autonn.generator": "{}"}), "damaged"),
        (lambda: edited(replace=("AdamW", "SGD")), "SGD, not of AdamW"),
        (lambda: edited(replace=('"3.bias"', '"9.bias"')), "groups"),
        (lambda: edited(replace=('"lr": 0.1', '"lr": null')), "schedule"),
        (lambda: edited(replace=('"eps": 0.1', '"eps": -1')), "eps"),
        (lambda: safetensors.numpy.save({}), "holds no optimiser"),
    ],
)
def test_a_file_that_does_not_fit_is_named_and_changes_nothing(path, content, message):
    path.write_bytes(content())
    before = everything(*(run := new_run(1)))
    with pytest.raises(ValueError, match=message):
        an.load(path, *run)
    assert everything(*run) == before


def test_arguments_in_pytorchs_order_are_explained(path):
    with pytest.raises(TypeError, match=r"a path, a module.*not Linear, "):
        an.save(nn.Linear(1, 1), path)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*run\.safetensors"):
        an.save(path, nn.Linear(1, 1))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_process_killed_while_it_writes_leaves_the_old_file(path):
    path.write_bytes(b"old")
    code = """if True:
        import resource, signal, sys, autonn as an
        save, model = an.save, an.nn.Linear(100, 100)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        save(sys.argv[1], model)"""
    assert subprocess.run([sys.executable, "-B", "-c", code, path]).returncode < 0
    assert sorted(file.stat().st_size for file in path.parent.iterdir()) == [3, 1000]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_over_a_file_keeps_its_links_and_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    an.save(link, nn.Linear(1, 1))
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name != "posix", reason="named pipes and file modes")
def test_saving_replaces_neither_a_pipe_nor_a_read_only_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (kept := tmp_path / "kept").write_text("old")
    kept.chmod(0o444)
    for path in [pipe, kept] if os.geteuid() else [pipe]:  # root may write to anything
        with pytest.raises(PermissionError, match="nothing was saved"):
            an.save(path, nn.Linear(1, 1))
    assert pipe.is_fifo() and kept.read_text() == "old"
