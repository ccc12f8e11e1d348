"""The interactive page, in a real browser. `.ci/run` installs one."""

import html
import json
import re
import shutil

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn
from tests.viz.graphs import Transformer, chain, network, normal, recurrence

XOR = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "msedge")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        found = [*map(shutil.which, BROWSERS), shutil.which(driver.chromium.executable_path)]
        if not any(found):
            pytest.skip("The page's tests need Chromium on PATH, or `playwright install chromium`.")
        started = driver.chromium.launch(executable_path=next(filter(None, found)))
        yield started
        started.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a tensor. Afterwards it must have logged nothing and fetched nothing."""
    page, path, complaints = browser.new_page(), tmp_path / "graph.html", []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda sent: sent.url == path.as_uri() or complaints.append(sent.url))

    def opened(thing, **options):
        if isinstance(thing, str):
            path.write_text(thing, encoding="utf-8")
        else:
            an.draw(thing, path, **options)
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert complaints == []


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])


def numbers(text):
    return [float(word) for word in text.replace("−", "-").split()]


def arrays_in(page, where):
    """The name and the numbers of each array in the panel."""
    read = "all => all.map(x => [x.querySelector('span').textContent, x.lastChild.innerText])"
    return [
        (name, numbers(text)) for name, text in page.locator(f"{where} .array").evaluate_all(read)
    ]


def box(page, name):
    return page.get_by_role("button", name=re.compile(f"^(Open )?{name}( |$)")).and_(
        page.locator(".box")
    )


def trail(page):
    return page.locator("#trail button").all_inner_texts()


def test_stepping_through_xor_shows_the_engines_numbers_and_explains_equations(show):
    model, (x, y) = nn.MLP([2, 3, 1], "tanh", "sigmoid", dtype=float), XOR
    named = dict(zip(["W₁", "b₁", "W₂", "b₂"], model.parameters(), strict=True))
    value = x
    for name, layer in zip(["z₁", "a₁", "z₂", "a₂"], model, strict=True):
        value = named[name] = layer(value).named(name)
    nn.mse_loss(value, y).named("C").backward()
    loss = nn.mse_loss(model(x), y)
    engine = {"x": x, "y": y, "C": loss.item(), "∇C": 1} | {k: v.numpy() for k, v in named.items()}
    engine |= {f"∇{name}".replace("∇z", "δ"): tensor.grad.numpy() for name, tensor in named.items()}

    page, seen, equations, visible = show(loss), set(), set(), []
    for _ in range(16):
        for name, shown in arrays_in(page, "#step"):
            np.testing.assert_allclose(shown, np.ravel(engine[name]), 6e-4)
            seen.add(name)
        equations.update(page.locator(".equation").all_inner_texts())
        visible.append(page.locator(".numbers:visible, .gradient:visible").count())
        page.keyboard.press("ArrowRight")
    assert seen == engine.keys()
    assert equations == set(re.findall(r"(?m)^ +(\S+ = .*?)(?:  |$)", str(an.explain(loss))))
    assert visible == sorted(visible)
    assert (visible[0], visible[7], visible[-1]) == (6, 11, 20)  # leaves; values; gradients
    assert page.locator("#next").is_disabled()
    for name in named:
        for part, key in ((".numbers", name), (".gradient", f"∇{name}".replace("∇z", "δ"))):
            text = " ".join(box(page, name).locator(f"{part} text").all_text_contents())
            np.testing.assert_allclose(numbers(text.removeprefix(key)), engine[key].ravel(), 0.05)


def test_gradients_that_meet_show_their_sum(show):
    a, b = Parameter(2.0, name="a"), Parameter(3.0, name="b")
    page = show((a * b) * (a + b))
    page.locator("#slider").fill("6")
    assert "+ … = ∇a" in page.locator(".sum").first.inner_text()
    page.click("#next")
    assert arrays_in(page, ".sum")[:3] == [("from add", [6]), ("from multiply", [15]), ("∇a", [21])]
    assert "∇a = ∇u₂ + ∇u₁ · b" in page.locator(".equation").all_inner_texts()
    page.click("#previous")
    assert page.locator("#count").inner_text() == "6 / 7"


def test_modules_open_and_names_are_found(show):
    model = Transformer()
    page = show(model([[1, 2, 3, 4, 5]]).mean())
    box(page, "blocks.2").click()
    box(page, "blocks.2.attention").click()
    assert trail(page) == ["whole graph", "blocks.2 Block", "blocks.2.attention MultiheadAttention"]
    box(page, "A₃").click()
    assert page.locator("#details canvas[width='5'][height='5']").count() == 4  # 2 heads, and ∇
    assert page.locator("#details .histogram").count() == 2
    assert page.locator("#details dd").nth(2).inner_text() == "0.2"  # the mean
    page.locator("#trail button").first.click()
    assert trail(page) == ["whole graph"]
    page.fill("#search", "Q5")
    page.locator("#results button").first.click()
    assert trail(page)[1] == "blocks.4 Block"
    assert page.locator("#details h2").inner_text() == "Q₅"
    page.fill("#search", "no such name")
    assert page.inner_text("#results") == "Nothing has that name."


def test_the_keyboard_is_enough(show):
    page = show(recurrence())
    page.keyboard.press("/")
    page.keyboard.type("×30")
    page.keyboard.press("Enter")  # finds the loop
    page.keyboard.press("Enter")  # and opens it
    for _ in range(20):
        if "pass 2 " not in page.evaluate("document.activeElement.ariaLabel ?? ''"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert trail(page) == ["whole graph", "×30", "pass 2"]
    views = []
    for key in ("0", "+", "Shift+ArrowUp", "0"):
        page.keyboard.press(key)
        views.append(page.get_attribute("#scene", "transform"))
    assert len(set(views)) == 3
    assert views[0] == views[-1]
    page.keyboard.press("Escape")
    assert trail(page) == ["whole graph", "×30"]


def test_dragging_pans_and_the_wheel_zooms(show):
    page = show(network()[1])
    before = box(page, "W₁").bounding_box()
    page.mouse.move(before["x"] + 5, before["y"] + 5)
    page.mouse.down()
    page.mouse.move(before["x"] + 65, before["y"] + 5, steps=3)
    page.mouse.up()
    assert box(page, "W₁").bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    assert page.locator("#details").is_hidden()
    page.dispatch_event("#picture", "wheel", {"deltaY": -200})
    assert box(page, "W₁").bounding_box()["width"] > 1.5 * before["width"]


def test_one_click_goes_to_the_first_nan(show):
    x = Parameter(40.5, name="x")
    with np.errstate(invalid="ignore"):
        for _ in range(100):
            x = np.square(np.sqrt(x - 1))
    page = show(x)
    assert page.locator(".mark").count() == 1
    page.get_by_role("button", name="Go to the first NaN").click()
    assert trail(page)[-1] == "pass 41"
    assert page.locator("#step h2").inner_text() == "Forward: sqrt"
    assert "made by sqrt" in page.inner_text(".finding")


def test_dead_units_are_marked_and_filters_are_images(show):
    model = nn.Sequential(nn.Conv2d(3, 6, 5), nn.ReLU())
    model[0].bias.assign(-100)
    page = show(model(normal(8, 3, 9, 9)).sum(), open=nn.Conv2d)
    box(page, "W").click()
    assert page.locator("#details canvas[width='5'][height='5']").count() == 12
    page.locator("#trail button").first.click()
    box(page, "a").click()
    assert "dead" in page.inner_text(".finding")


def test_it_fits_a_phone_and_follows_the_dark_mode(show):
    page = show(network()[1])
    page.set_viewport_size({"width": 360, "height": 640})
    page.click("#next")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    current = page.locator(".box.current").bounding_box()
    assert 0 < current["x"] < current["x"] + current["width"] < 360
    assert page.locator(".equation").bounding_box()["y"] < 640
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert (light, page.evaluate(paper)) == ("rgb(255, 255, 255)", "rgb(17, 24, 39)")


def test_names_stay_text_in_a_notebook_too(show):
    name = "</script><img src=x>\"'$data"
    op = an.Op(name, lambda x: x, lambda g, out, x: g)
    module = type(name, (nn.Module,), {"forward": lambda self, x: op(x)})()
    page = an.explore(module(Parameter(1.0, name=name)).named(name[::-1]))
    frame = show(page._repr_html_()).frame_locator("iframe")
    frame.locator("#next").click()
    assert frame.locator("#step h2").inner_text() == f"Forward: {name}"
    assert name[::-1] in frame.locator("h1").inner_text()
    assert frame.locator("img").count() == 0
    assert html.escape(page.html) in page._repr_html_()


def test_without_values_it_holds_none(show):
    def secret(scale):
        w = Parameter(np.array([1.25, 2.5]) * scale, name="w")
        return (w[[scale % 2]] * (0.75 * scale) + np.array([3.0, scale])).sum()

    pages = [an.explore(secret(scale), values=False).html for scale in (7, 8)]
    assert pages[0] == pages[1]
    assert "none of your values" in show(pages[0]).inner_text("#about")


def test_large_arrays_are_summarised_and_the_page_says_so():
    page = an.explore((Parameter(normal(1000, 1000)) * np.ones(3)[0]).sum())
    assert len(page.html) < 150_000
    assert re.search(r"holds 2 numbers.* 3\d,\d{3} as cells", data_of(page)["about"])


def test_alike_modules_share_a_layout():
    data = data_of(an.explore(Transformer()([[1, 2, 3]]).mean()))
    assert len(data["scenes"]) > 24
    assert len(data["layouts"]) <= 6


def test_too_many_ops_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"page takes at most 10,000.*detach"):
        an.draw(chain(10_002), tmp_path / "graph.html")
    assert not list(tmp_path.iterdir())


def test_every_pass_of_a_recurrent_layer_has_a_scene():
    layer = nn.RNN(3, 4, 2, "relu", bidirectional=True, batch_first=True)
    scenes = data_of(an.explore(layer(normal(2, 50, 3))[0].sum()))["scenes"]
    names = {word for scene in scenes for shown in scene["boxes"] for word in shown["words"]}
    assert sum(name.startswith("h") for name in names) == 200
