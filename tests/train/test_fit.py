import copy
import functools
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import autonn as an
from autonn import nn, optim
from autonn.compiler import dispatcher
from autonn.train import batches
from tests.train import runs
from tests.train.runs import X, Y, both_ways, fit, line, network, state


@both_ways
def test_fit_is_the_loop_that_one_would_write(compiled):
    expected, losses, scores = network(), [], []
    opt = optim.SGD(expected.parameters(), 0.1)
    for _ in range(2):
        losses.append(0)
        for rows in (slice(0, 10), slice(10, 20), slice(20, 23)):
            opt.zero_grad()
            loss = nn.cross_entropy(expected.train()(X[rows]), Y[rows])
            loss.backward()
            optim.clip_grad_norm(opt.params, 0.5)
            opt.step()
            losses[-1] += loss.item() * len(Y[rows]) / 23
        scores.append(nn.cross_entropy(expected.eval()(X[:13]), Y[:13]).item())
    model = network().eval()
    options = {"shuffle": False, "validation": (X[:13], Y[:13]), "max_grad_norm": 0.5}
    with an.no_grad():
        history = fit(model, compiled=compiled, **options)
    found = [*history.loss, *history.val_loss, *state(model)]
    assert found == pytest.approx([*losses, *scores, *state(expected)], abs=1e-5)
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize("batch_size", [None, 4])
def test_epochs_that_run_in_one_go_are_those_that_run_one_by_one(batch_size):
    options = {"x": X[:20], "y": Y[:20], "batch_size": batch_size, "shuffle": False}
    expected = network()
    losses = [fit(expected, epochs=1, **options).loss[0] for _ in range(45)]
    history = fit(model := network(), epochs=45, compiled=True, **options)
    assert history.loss + state(model) == pytest.approx(losses + state(expected), abs=1e-4)


class Recorder(nn.Module):
    def __init__(self):
        self.line, self.batches = nn.Linear(1, 1), []

    def forward(self, x):
        if self.training:
            self.batches.append(x[:, 0].tolist())
        return self.line(x / 100)


@pytest.mark.parametrize(
    ("rows", "size", "sizes"),
    [(23, 5, [5, 5, 5, 5, 3]), (21, 5, [5, 5, 5, 6]), (6, 5, [6]), (6, 9, [6]), (6, 1, [1] * 6)],
)
def test_each_epoch_takes_every_row_once_in_a_new_order(rows, size, sizes, monkeypatch):
    monkeypatch.setattr(batches, "BLOCK_BYTES", 250)
    model, x = Recorder(), np.arange(rows)[:, None]
    fit(model, x, x, loss=nn.mse_loss, batch_size=np.int64(size))
    first, second = np.hstack(model.batches).reshape(2, -1).tolist()
    assert list(map(len, model.batches)) == sizes * 2
    assert sorted(first) == sorted(second) == list(range(rows))
    assert first != second or size > rows


def test_a_loss_that_cannot_compile_runs_once_for_each_batch_with_one_warning():
    def logging(prediction, target):
        loss = nn.cross_entropy(prediction, target)
        seen.append(loss.item())
        return loss

    seen, options = [], {"loss": logging, "validation": (X, Y)}
    with pytest.warns(UserWarning, match="plain Python.*seen") as caught:
        history = fit(model := network(), compiled=True, **options)
    assert ([warning.filename for warning in caught], len(seen)) == ([runs.__file__], 12)
    expected = fit(plain := network(), **options).val_loss + state(plain)
    assert history.val_loss + state(model) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "held_as",
    [
        np.ndarray.tolist,
        tuple,  # of rows, as zip(*samples) gives
        an.Tensor,
        lambda a: np.asfortranarray(a, float),
        lambda a: a.repeat(2, 0)[::2],
        lambda a: pd.DataFrame(a).astype({0: "Int64"}) if a.ndim == 2 else pd.Series(a, -a),
    ],
)
def test_data_in_any_form_gives_the_same_run(held_as):
    assert fit(network(), held_as(X), held_as(Y)) == fit(network())


def with_entry(array, row, value):
    array = array.astype(float)
    array[row] = value
    return array


ignoring = with_entry(Y, 0, -100)
frame = pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": with_entry(X, 17, np.nan)}, "x has a NaN.* row 17"),
        ({"validation": (X, with_entry(Y, 4, np.inf))}, "validation y .* row 4"),
        ({"x": pd.DataFrame(with_entry(X, 9, np.nan)).astype("Int64")}, "row 9"),
        ({"x": frame.assign(c="red")}, "x cannot be read"),
        ({"x": [[1, 2, 3], [1]]}, "x cannot be read"),
        ({"y": Y[:20]}, "23 rows.* 20"),
        ({"x": X[:0], "y": Y[:0]}, "a row for each"),
        ({"y": with_entry(Y, 22, 3)}, "label 3"),
        ({"y": with_entry(ignoring, 22, -1)}, "label -1"),
        ({"y": with_entry(Y, 22, 1.5)}, "label 1.5"),
        ({"validation": (X[:, :2], Y)}, r"(?s)Linear\(3, 4\).*validation data"),
        ({"x": frame, "validation": (frame[list("bac")], Y)}, "same order"),
        ({"x": frame, "validation": (X[:, :2], Y)}, "validation data"),
        ({"validation": X}, "pair"),
        ({"validation": 1.0}, "fraction"),
        ({"validation": 0.99}, "leaves some"),
        ({"x": frame.assign(c=pd.to_timedelta(Y, "s"))}, r"columns \['c'\].*total_seconds"),
        ({"y": pd.Series(pd.to_timedelta(Y, "s"), name="wait")}, r"columns \['wait'\]"),
        ({"x": frame, "y": pd.Series(Y)[::-1]}, "different orders"),
        ({"y": pd.get_dummies(Y), "validation": (X, pd.get_dummies(Y)[[1, 0, 2]])}, "same order"),
        ({"metrics": "precision"}, "one of"),
        ({"metrics": [lambda p, y: 0, lambda p, y: 1]}, "names that differ"),
        ({"metrics": lambda p, y: p}, "one number"),
        ({"metrics": "mae"}, "cannot compare"),
        ({"callbacks": ["stop"]}, "function of the History"),
        ({"callbacks": lambda epoch, logs: None}, "History alone"),
        ({"callbacks": [optim.plateau(0.1)]}, "lr=plateau"),
        ({"sample_weight": np.ones(22)}, "sample_weight has 22 rows"),
        ({"sample_weight": -np.ones(23)}, "negative"),
        ({"sample_weight": np.zeros(23)}, "not all are zero"),
        ({"sample_weight": np.ones(23), "loss": lambda p, y: p.sum()}, "reduction"),
        ({"sample_weight": np.ones(23), "loss": lambda p, y, reduction: p.sum()}, "a row for"),
        ({"patience": 3}, "validation="),
        ({"epochs": 1.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"max_grad_norm": -1}, "max_grad_norm"),
        ({"loss": "mse"}, "function"),
        ({"loss": functools.partial(nn.cross_entropy, reduction="none")}, "one number"),
        ({"loss": lambda p, y: (p.sum(), p.mean())}, "is no tensor"),
        ({"y": np.ma.masked_equal(Y, 2)}, "Masked"),
        ({"optimizer": optim.Adam}, "optimizer"),
        ({"optimizer": optim.SGD([an.Parameter(1.0)])}, "none of this model's"),
    ],
)
def test_mistakes_are_named_and_change_nothing(options, message):
    model = network()
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        fit(model, shuffle=False, **options)
    assert state(model) == state(network()) and model.training and not model.input_columns


def test_an_optimiser_from_before_the_new_head_is_refused():
    model = network()
    opt = optim.SGD(model.parameters())
    for parameter in model.parameters():
        parameter.requires_grad = False
    model[-1] = nn.Linear(4, 3)
    with pytest.raises(ValueError, match="frozen"):
        fit(model, optimizer=opt)


@both_ways
def test_a_nan_loss_stops_before_it_reaches_the_weights(compiled):
    model = nn.Linear(1, 1, bias=False)
    model.weight.assign(44.5)
    opt, ones = optim.SGD(model.parameters(), 1), np.ones((4, 1))

    def loss(prediction, target):  # which lowers the weight by 1 in each step
        return np.mean(prediction + 0 * np.log(prediction))

    with pytest.raises(FloatingPointError, match=r"NaN at step 46, in epoch 23.*diagnose"):
        fit(model, ones, ones, loss=loss, optimizer=opt, epochs=90, batch_size=2, compiled=compiled)
    assert model.weight.item() == -0.5


@both_ways
@pytest.mark.parametrize(("epochs", "message"), [(41, "weight is NaN"), (90, "NaN at step 42")])
def test_a_nan_gradient_leaves_the_last_finite_weights_and_state(epochs, message, compiled):
    model = nn.Linear(1, 1, bias=False, dtype=np.float64)
    model.weight.assign(40)
    opt = optim.SGD(model.parameters(), 1, momentum=1e-20)

    def loss(prediction, target):  # whose slope is 1, but 0 times infinity at 0
        return np.mean(prediction + 0 * np.sqrt(prediction))

    with pytest.raises(FloatingPointError, match=f"{message}.*back to step") as caught:
        fit(model, [[1]], [[1]], loss=loss, optimizer=opt, epochs=epochs, compiled=compiled)
    steps = opt.param_groups[0].steps_taken
    assert f"back to step {steps}." in str(caught.value) and (compiled or steps == 40)
    assert (model.weight.item(), len(caught.value.history.loss)) == (40 - steps, 41)
    assert opt.state[model.weight]["momentum_buffer"].item() == 1


@both_ways
def test_a_nan_loss_does_not_reach_the_statistics_of_batch_norm(compiled):
    x = with_entry(X, 15, 1e300)  # which is infinite in float32
    with pytest.raises(FloatingPointError, match="step 2"):
        fit(model := network(), x, shuffle=False, compiled=compiled)
    fit(expected := network(), X[:10], Y[:10], epochs=1)
    assert state(model) == pytest.approx(state(expected), abs=1e-5)


@pytest.mark.parametrize("error", [KeyboardInterrupt, FloatingPointError])
def test_ctrl_c_or_nan_leaves_the_best_weights_and_the_history(error, keyboard):
    def rate(step):
        if step == 5 and error is KeyboardInterrupt:
            signal.raise_signal(signal.SIGINT)
        return 1e300 if step == 6 else 0.1

    model = nn.Linear(1, 1, bias=False)
    model.weight.assign(0)
    options = {"validation": ([[1]], [[0.5]]), "patience": 20, "epochs": 50, "lr": rate}
    with pytest.raises(error, match="best epoch, 3") as caught:
        fit(model, [[1]], [[1]], loss=nn.mse_loss, **options)
    assert caught.value.history.best_epoch == 3 and len(caught.value.history.val_loss) >= 5
    assert model.weight.item() == pytest.approx(0.488)


@both_ways
def test_early_stopping_restores_the_best_epoch(compiled):
    model = nn.Linear(1, 1, bias=False)
    model.weight.assign(0)
    # The weight goes 0.2, 0.36, 0.488, 0.59 on its way to 1, and validation wants 0.5.
    options = {"validation": ([[1]], [[0.5]]), "patience": 2, "epochs": 50, "compiled": compiled}
    history = fit(model, [[1]], [[1]], loss=nn.mse_loss, **options)
    assert (len(history.loss), len(history.val_loss), history.best_epoch) == (5, 5, 3)
    assert model.weight.item() == pytest.approx(0.488)


@pytest.fixture
def keyboard():
    """A process that runs in the background starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@both_ways
def test_ctrl_c_in_the_middle_of_an_update_leaves_a_whole_model(compiled, keyboard):
    def interrupting(step):
        if step == 2:
            signal.raise_signal(signal.SIGINT)
        return 0.1

    model, expected = network(), network()
    first, *others = model.parameters()
    opt = optim.SGD([{"params": first}, {"params": others, "lr": interrupting}], 0.1)
    with pytest.raises(KeyboardInterrupt):
        fit(model, optimizer=opt, epochs=500, batch_size=None, compiled=compiled)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    fit(network(), epochs=0)  # which puts the generator where it was
    fit(expected, epochs=model[1].num_batches_tracked.item(), batch_size=None)
    assert state(model) == pytest.approx(state(expected), abs=1e-5)


def test_a_layer_that_is_held_in_eval_stays_so_and_other_threads_can_fit():
    model = network()
    model[1].eval()
    with ThreadPoolExecutor() as pool:
        pool.submit(fit, model, validation=(X, Y)).result()
    assert (model[1].num_batches_tracked.item(), model[1].training, model.training) == (
        0,
        False,
        True,
    )


def test_the_bar_shows_the_losses(capsys):
    model = network()
    fit(copy.deepcopy(model))
    assert capsys.readouterr() == ("", "")
    history = fit(model, validation=(X, Y), progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "epoch 2/2" in last
    assert f"loss={history.loss[-1]:.4g}, val_loss={history.val_loss[-1]:.4g}" in last


def test_the_plot_has_both_curves_and_the_best_epoch(tmp_path):
    axes = an.History([9.0, 1.0, 0.1], [8.0, 2.0, 3.0]).plot(tmp_path / "loss.png")
    curves = [line.get_xydata().tolist() for line in axes.lines]
    assert curves == [[[1, 9], [2, 1], [3, 0.1]], [[1, 8], [2, 2], [3, 3]], [[2, 2]]]
    assert axes.get_yscale() == "log"
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


class Lookup(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(3, 3)

    def forward(self, x):
        return self.table(x[:, 0]) * x[:, 1:2]


@pytest.mark.parametrize("bad", [-1, 1.5, 3])
@pytest.mark.parametrize("place", ["label", "token"])
def test_a_bad_label_or_token_in_any_row_leaves_the_model_as_it_was(bad, place):
    x, y, model = np.c_[Y, 10 * X[:, 0]], Y.astype(float), Lookup()
    before = state(model)
    (y if place == "label" else x[:, 0])[17] = bad
    with pytest.raises(IndexError, match=f"(label|index) {float(bad)}"):
        fit(model, x, y, batch_size=2, shuffle=False)
    assert state(model) == before


@both_ways
def test_an_error_late_in_the_first_epoch_undoes_it(compiled):
    model, x, y = network(), np.tile(X, (4, 1)), np.append(np.tile(Y, 4)[:-1], 3)
    opt = optim.Adam(model.parameters(), optim.cosine(0.1, 20))
    options = {"optimizer": opt, "batch_size": 2, "shuffle": False, "compiled": compiled}
    with pytest.raises(IndexError, match=r"(?s)label 3.*undone"):
        fit(model, x, y, **options)
    history = fit(model, optimizer=opt)
    fresh = network()
    assert history == fit(fresh, optimizer=optim.Adam(fresh.parameters(), opt.lr))


class Counter(nn.Module):
    """It has a second output only in training, and remembers each call."""

    def __init__(self):
        self.line = nn.Linear(3, 3)
        self.register_buffer("calls", 0.0)

    def forward(self, x):
        self.calls.assign(self.calls + 1)
        return (self.line(x), self.line.weight.sum()) if self.training else self.line(x)


@both_ways
def test_forward_runs_once_for_each_batch_and_in_training_mode(compiled):
    def loss(outputs, labels):
        logits, penalty = outputs
        return nn.cross_entropy(logits, labels) + penalty**2

    fit(model := Counter(), loss=loss, compiled=compiled)
    assert model.calls.item() == 6


def test_a_train_method_of_ones_own_is_called_after_validation_too():
    class Switched(nn.Linear):
        def train(self, mode=True):
            self.scale = float(mode)
            return super().train(mode)

        def forward(self, x):
            scales.append(self.scale)
            return super().forward(x)

    scales = []
    fit(nn.Sequential(Switched(3, 3)), batch_size=None, validation=(X, Y))
    assert scales == [1, 0, 1, 0]


class Pair(Lookup):
    def forward(self, tokens, scales):
        return self.table(tokens) * scales


@both_ways
def test_a_tuple_of_inputs_trains_as_their_joined_columns_do(compiled):
    tokens, scales, y = np.tile(Y, 4), np.tile(X[:, :1], (4, 1)), np.tile(Y[::-1], 4)
    found = []
    for kind, x, held_out in [
        (Pair, (tokens.tolist(), pd.DataFrame(scales)), (tokens[:2], scales[:2])),
        (Lookup, np.c_[tokens, scales].astype("f"), np.c_[tokens, scales][:2].astype("f")),
    ]:
        an.seed(0)
        options = {"batch_size": 2, "compiled": compiled and kind is Pair}
        history = fit(model := kind(), x, y, validation=(held_out, y[:2]), **options)
        found.append([*history.loss, *history.val_loss, *state(model)])
    assert found[0] == pytest.approx(found[1], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": (Y, X[:20])}, r"x\[1\] has 20 rows and y has 23"),
        ({"x": (Y, with_entry(X, 5, np.nan))}, r"x\[1\] has a NaN.* row 5"),
        ({"x": [Y, Y]}, "go in a tuple"),
        ({"x": (Y, X, X)}, "an argument of forward"),
        ({"x": {"tokens": Y, "scales": X}}, "go in a tuple"),
        ({"validation": (X, Y)}, r"validation has \['x', 'y'\]"),
        ({"x": (Y, frame), "validation": ((Y, frame[list("bac")]), Y)}, "same order"),
        ({"x": (Y, frame.assign(town="Oslo"))}, r"columns \['town'\]"),
        ({"y": pd.Series(["cat"] * 23)}, "np.unique"),
        ({"y": (Y, X)}, "as columns"),
        ({"y": None}, "no target"),
    ],
)
def test_data_that_does_not_fit_gets_a_remedy(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(Pair(), **{"x": (Y, X)} | options)


def test_a_tuple_of_rows_stays_rows_for_a_forward_that_takes_any_arguments():
    class Wrapper(nn.Sequential):
        def forward(self, *inputs):
            return super().forward(*inputs)

    losses = []
    for x in (X[:3], tuple(X[:3])):
        an.seed(0)
        losses.append(fit(Wrapper(nn.Linear(3, 3)), x, Y[:3]).loss)
    assert losses[0] == losses[1]


def test_dummies_as_features_and_as_targets_train_as_clean_arrays_do():
    table = pd.get_dummies(pd.DataFrame({"size": X[:, 0], "big": np.where(Y > 0, "yes", "no")}))
    assert table.values.dtype == object
    found = fit(line(), table.values, pd.get_dummies(np.array(list("abc"))[Y]))
    assert found.loss == pytest.approx(fit(line(), table.to_numpy(float), Y).loss, abs=1e-12)


def test_following_either_advice_for_a_shuffled_index_trains():
    y = pd.Series(Y)[::-1]
    assert fit(line(), frame, y.loc[frame.index]) == fit(line())
    assert fit(line(), frame, y.to_numpy()) == fit(line(), X, Y[::-1])


def test_a_model_refuses_its_columns_in_another_order_also_after_loading(tmp_path):
    fit(inner := line(), frame)
    an.save(tmp_path / "model", nn.Sequential(inner))
    an.load(tmp_path / "model", loaded := nn.Sequential(line()))
    for run in (inner, loaded, copy.deepcopy(inner), lambda x: fit(inner, x)):
        with pytest.raises(ValueError, match=r"\['a', 'b', 'c'\], but got \['b', 'a', 'c'\]"):
            run(frame[list("bac")])
    with pytest.raises(ValueError, match="same order"):
        loaded(frame[list("bac")].iloc[0])
    for model in (inner, loaded):
        with pytest.raises(ValueError, match="same order"):
            an.predict(model, frame[list("bac")])
        for x in (frame[list("bac")][list(frame.columns)], X, pd.DataFrame(X)):
            assert model(x).tolist() == inner(frame).tolist()
    an.save(tmp_path / "model", line())
    an.load(tmp_path / "model", inner)
    assert inner.input_columns == ()


def test_a_tracking_tensor_that_is_no_parameter_is_named_and_the_advice_works():
    class Scaled(nn.Module):
        def __init__(self, scale):
            self.line, self.scales = line(), [scale]

        def forward(self, x):
            return self.scales[0] * self.line(x)

    stray = an.Tensor(1.0, requires_grad=True)
    with pytest.raises(TypeError, match=r"scales\.0 tracks.*nn\.Parameter"):
        fit(Scaled(stray))
    fit(model := Scaled(nn.Parameter(1.0)))
    assert model.scales[0].item() != 1
    model = Scaled(stray)
    fit(model, optimizer=optim.SGD([stray, *model.parameters()], 0.1))
    assert stray.item() != 1


def test_it_trains_where_there_is_no_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert fit(line(), progress=True) == fit(line())


@both_ways
def test_lbfgs_trains_in_fit(compiled):
    model, targets = line(1), X @ [[1], [-2], [3]] + 4
    opt = optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")
    options = {"loss": nn.mse_loss, "batch_size": None, "compiled": compiled}
    first = nn.mse_loss(model(X), targets).item()
    assert fit(model, X, targets, optimizer=opt, **options).loss[0] == pytest.approx(first)
    assert state(model) == pytest.approx([1, -2, 3, 4], abs=1e-4)


def test_a_plateau_follows_the_validation_loss_once_in_each_epoch():
    model, schedule = line(), optim.plateau(0.5, factor=0.5, patience=1)
    groups = [{"params": model.weight}, {"params": model.bias, "lr": optim.warmup(schedule, 2)}]
    opt = optim.SGD(groups, schedule)
    history = fit(model, optimizer=opt, validation=(X, (Y + 1) % 3), epochs=7)
    assert history.best_epoch == 1 and opt.next_lr == 0.5 / 8


def test_callbacks_run_after_each_epoch_and_true_stops():
    def peek(history):
        seen.append((len(history.val_loss), model.eval()(X).sum().item()))
        return 5  # as file.write() might

    seen, model = [], network()
    stop = lambda history: np.size(history.loss) == np.int64(3)  # noqa: E731
    history = fit(model, epochs=9, validation=(X, Y), callbacks=[stop, peek], compiled=True)
    assert [epoch for epoch, _ in seen] == [1, 2, 3]
    assert history.loss == pytest.approx(fit(network(), epochs=3).loss, abs=1e-5)


def test_a_validation_fraction_holds_out_the_same_shuffled_rows_in_every_call():
    model, x = Recorder(), np.arange(50)[:, None]
    spy = {"rows": lambda prediction, target: seen.append(target.ravel().tolist()) or 0}
    seen = []
    fit(model, x, x, loss=nn.mse_loss, validation=0.2, metrics=spy, lr=0)
    fit(model, x, x, loss=nn.mse_loss, validation=0.2, metrics=spy, lr=0)
    trained, held_out = seen[:2]
    assert sorted(trained + held_out) == list(range(50)) and seen[-1] == held_out
    assert len(held_out) == 10 and min(held_out) < 40


@pytest.fixture
def traced(monkeypatch):
    """The names of the functions that are traced."""
    names, trace = [], dispatcher.Programs._trace
    monkeypatch.setattr(
        dispatcher.Programs, "_trace", lambda self, *x: names.append(self.name) or trace(self, *x)
    )
    return names


def test_short_fits_with_one_optimiser_share_their_programs(traced):
    def run(compiled):
        model, found = network(), []
        options = {"optimizer": optim.SGD(model.parameters(), 0.1), "validation": (X[:9], Y[:9])}
        changes = [{}, {}, {"max_grad_norm": 1e-9}, {"metrics": "accuracy"}, {"loss": doubled}, {}]
        for change in changes:
            history = fit(model, compiled=compiled, shuffle=False, **options, **change)
            found += [*history.loss, *history.val_loss, *state(model), len(history.curves())]
            counts.append(len(traced))
        return found, options["optimizer"]

    def doubled(prediction, target):
        return 2 * nn.cross_entropy(prediction, target)

    counts = []
    found, optimizer = run(compiled=True)
    assert counts == [3, 3, 6, 9, 12, 15]
    assert found == pytest.approx(run(compiled=False)[0], abs=1e-5)
    assert copy.deepcopy(optimizer)._compiler is None


def test_a_model_that_computes_the_names_of_its_layers_is_compiled_by_predict(traced):
    class Named(nn.Module):
        def __init__(self):
            self.layer, self.names = nn.Identity(), ["layer"]

        def forward(self, x):
            return getattr(self, self.names[0])(x)

    model = Named()
    for _ in range(3):
        np.testing.assert_array_equal(an.predict(model, X), X)
    assert traced == ["forward"]
