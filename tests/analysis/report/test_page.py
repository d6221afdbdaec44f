"""The page as a user sees it, in headless Chromium."""

import pytest

from tests.browser import CHROMIUM, Browser
from tests.networks import deep_network, sharded_copy
from tests.paths import SAMPLES
from ttbin import load
from ttbin.analysis.report import write_report
from ttbin.analysis.timing import predict
from ttbin.formats.builder import Builder, tensor
from ttbin.model.tensor import MemoryLayout, ShardOrientation

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def page(browser, tmp_path):
    def show(binary):
        write_report(predict(binary), tmp_path / "report.html")
        browser.open(tmp_path / "report.html")
        return browser

    yield show
    assert browser.problems == []
    assert browser.requests == [(tmp_path / "report.html").as_uri()]


def text_of(browser, element):
    return browser.value(f"document.getElementById({element!r}).innerText")


def labels(browser):
    return browser.value("graph.boxes.map((box) => box.label)")


def click_box(browser, label, times=1):
    x, y = browser.value(
        f"""(() => {{
            const box = graph.boxes.find((box) => box.label === {label!r}), view = graph.view;
            const corner = graph.canvas.getBoundingClientRect();
            return [corner.x + view.x + (box.x + 60) * view.scale, corner.y + view.y + (box.y + 12) * view.scale];
        }})()"""
    )
    browser.click(x, y, times)


def colors_in(browser, canvas):
    pixels = f"{canvas}.pen.getImageData(0, 0, {canvas}.width, {canvas}.height).data.buffer"
    return browser.value(f"new Set(new Uint32Array({pixels})).size")


@pytest.mark.parametrize("name", ["convnet", "mesh", "transformer"])
def test_a_sample_is_drawn_and_its_slowest_op_is_a_click_away(page, name):
    binary = load(SAMPLES / f"{name}.ttnn")
    browser, timing = page(binary), predict(binary)
    assert f"{timing.device_ns / 1000:.1f} µs" in text_of(browser, "figures")
    assert min(colors_in(browser, "graph"), colors_in(browser, "timeline")) > 20
    browser.click_on("#slowest h3:last-of-type + button")
    assert "predicted" in text_of(browser, "details")
    assert browser.value("state.selected.total * Math.max(state.found.size, 1)") >= max(op.ns for op in timing.steady)


def test_modules_and_const_eval_programs_fold(page):
    browser = page(deep_network(layers=2))
    assert {"layer0", "attention", "matmul", "scale_0"} <= set(labels(browser))
    assert "neg" not in labels(browser)
    click_box(browser, "scale_0", times=2)
    assert "neg" in labels(browser)
    browser.click_on("#fold")
    assert labels(browser) == ["layer0", "layer1", "output 0"]
    click_box(browser, "layer1", times=2)
    assert labels(browser) == ["layer0", "layer1", "attention", "mlp", "output 0"]


def test_boxes_never_overlap_and_edges_point_down(page):
    browser = page(load(SAMPLES / "transformer.ttnn"))
    browser.click_on("#unfold")
    boxes = browser.value(
        "graph.boxes.filter((box) => !box.open).map((b) => [b.x, b.y, b.x + b.width, b.y + b.height])"
    )
    assert len(boxes) > 80
    for number, a in enumerate(boxes):
        assert not [b for b in boxes[:number] if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]]
    assert browser.value("graph.routes.length > 80 && graph.routes.every((edge) => edge.y1 > edge.y0)")


@pytest.mark.parametrize(
    ("orientation", "expected"),
    [(ShardOrientation.ROW_MAJOR, "shard 1: [0:64, 32:64]"), (ShardOrientation.COL_MAJOR, "shard 3: [64:128, 0:32]")],
)
def test_shards_are_shown_on_their_cores(page, orientation, expected):
    browser = page(sharded_copy((192, 96), MemoryLayout.BLOCK_SHARDED, (3, 3), (64, 32), orientation))
    click_box(browser, "to_memory_config")
    cells = browser.value("[...document.querySelectorAll('#picture .cell')].map((cell) => cell.ariaLabel)")
    assert len(cells) == 110
    assert cells[1] == f"core (1, 0): {expected}"
    assert sum("shard" in cell for cell in cells) == 9
    browser.click_on("#details .row[aria-current=false]")
    assert "18 tiles of 2.0 KiB, dealt in turn to 8 DRAM banks" in text_of(browser, "picture")


def test_an_overflow_is_announced_and_its_op_found(page):
    browser = page(sharded_copy((1024, 1024), MemoryLayout.HEIGHT_SHARDED, (1, 1), (1024, 1024)))
    assert "would not fit" in text_of(browser, "overflow")
    browser.click_on("#l1-peak")
    assert "ttnn.to_memory_config" in text_of(browser, "details")


def test_five_thousand_ops_are_searched_and_only_those_in_view_painted(page):
    browser = page(deep_network(layers=500))
    assert "5,000 ops" in text_of(browser, "title")
    assert len(labels(browser)) == 501
    browser.click_on("#unfold")
    assert len(labels(browser)) > 5000
    browser.press("/")
    browser.send("Input.insertText", text="layer321/ softmax")
    browser.press("Enter")
    assert text_of(browser, "matches") == "1 of 1"
    assert "layer321/attention" in text_of(browser, "details")
    browser.value("painted = []; graph.paintBox = (box) => painted.push(box); graph.repaint()")
    browser.settle()
    assert browser.value("painted.includes(state.selected) && painted.length < 50")
    assert browser.value("document.querySelectorAll('*').length") < 1000
    browser.press("Escape")
    browser.press("ArrowDown")
    assert browser.value("state.selected.label") == "multiply"


def test_the_chart_selects_the_op_under_the_pointer(page):
    browser = page(deep_network(layers=1))
    chart = browser.value("timeline.canvas.getBoundingClientRect().toJSON()")
    browser.click(chart["right"] - 25, chart["top"] + 30)
    assert browser.value("state.selected === running.at(-1)")


def test_text_from_the_file_stays_text(page):
    markup = "<!--<script></script><img src=x onerror=window.ran=1> $script &amp; \u2028"
    builder = Builder()
    main = builder.program(markup)
    x = main.input(tensor((32, 32), "bfloat16"), markup)
    main.returns(main.op(f"odd.{markup}", x, result=x.type, location=markup.replace("/", ""), note=markup))
    browser = page(builder.build())
    browser.press("ArrowRight")
    assert markup.replace("\u2028", "\\u2028") in browser.value("document.getElementById('details').textContent")
    assert markup.replace("\u2028", "\\u2028") in browser.value("document.getElementById('title').textContent")
    assert "op 0 of <!--" in browser.value("document.getElementById('details').textContent")
    assert browser.value("[document.images.length, document.scripts.length, window.ran]") == [0, 2, None]


def test_a_program_without_ops_makes_a_page(page):
    builder = Builder()
    builder.program().returns()
    browser = page(builder.build())
    for button in ("#fit", "#unfold", "#l1-peak", "#timeline", "#graph"):
        browser.click_on(button)
    browser.press("ArrowDown")
    assert "No op launches" in text_of(browser, "slowest")
