"""What the tests of the pages share."""

import html
import re
from contextlib import contextmanager
from pathlib import Path

PLOT = "document.querySelector('[data-check=\"' + check + '\"] [data-figure=\"' + index + '\"]')"
# Prints in the same task in which the page finishes loading, and counts the plots that have no curve then.
PRINT_AT_ONCE = """addEventListener("load", () => {
    dispatchEvent(new Event("beforeprint"));
    const plots = [...document.querySelectorAll(".plot")];
    window.blank = plots.filter(plot => !plot.querySelector(".trace path")).length;
    dispatchEvent(new Event("afterprint"));
})"""
# All that a mouse can work: links, buttons, fields, plots, each table of leaks, and what scrolls.
_CONTROLS = """() => [...document.querySelectorAll("body *:not(svg *)")].filter(each => {
    const control = each.matches("a[href], button, [contenteditable], .plot, .leaks:has([data-address])");
    const scrolls = /auto|scroll/.test(getComputedStyle(each).overflow)
        && (each.scrollHeight > each.clientHeight || each.scrollWidth > each.clientWidth);
    return each.checkVisibility() && (control || scrolls);
})"""


def words(page):
    """Without scripts, style and tags."""
    page = page.read_text(encoding="utf-8") if isinstance(page, Path) else page
    body = page[page.index("<body>") : page.index("</main>")]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@contextmanager
def opened(browser, path, script=None):
    """Fails if the page logs anything, or asks for anything but a page. `script` runs before it loads."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on(
        "request", lambda sent: re.match(r"blob:|data:|file:.*\.html", sent.url) or trouble.append(sent.url)
    )
    if script:
        page.add_init_script(script)
    page.goto(path.resolve().as_uri())
    page.wait_for_selector("html[data-state=ready], html:not(:has(#data))")
    yield page
    page.close()
    assert trouble == []


def of_plot(page, check, index, expression):
    return page.evaluate(
        f"([check, index]) => {{ const plot = {PLOT}; return {expression}; }}", [check, index]
    )


def point(page, check, index, sample, value=None):
    """Where a sample is on the screen: at the height of `value`, or else halfway up."""
    area = page.locator(f'[data-check="{check}"] [data-figure="{index}"] .nsewdrag').first
    area.evaluate("area => area.scrollIntoView({block: 'center'})")
    box = area.bounding_box()
    (start, stop), (low, high) = of_plot(
        page, check, index, "[plot.layout.xaxis.range, plot.layout.yaxis.range]"
    )
    down = 0.5 if value is None else (high - value) / (high - low)
    return box["x"] + box["width"] * (sample - start) / (stop - start), box["y"] + box["height"] * down


def saved(page, check, index, button):
    """The name and the content of the file that a figure's button saves."""
    with page.expect_download() as download:
        figure = page.locator(f'[data-check="{check}"] figure:has([data-figure="{index}"])')
        figure.get_by_text(button, exact=True).press("Enter")
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def assert_tab_reaches_everything(page):
    """From the first control to beyond the last, with a visible outline at each stop and none twice."""
    page.evaluate(
        """() => {
            window.stops = [document.querySelector("a[href], [contenteditable]")];
            stops[0].focus();
            document.addEventListener("focusin", ({ target }) => stops.push(target));
        }"""
    )
    unmarked = "getComputedStyle(document.activeElement).outlineStyle === 'none'"
    for _ in range(2 * page.evaluate(f"({_CONTROLS})().length") + 10):
        page.keyboard.press("Tab")
        if page.evaluate(f"document.activeElement === stops[0] || {unmarked}"):
            break
    assert page.evaluate("[document.body, stops[0]].includes(document.activeElement)")
    assert page.evaluate("new Set(stops.slice(1)).size === stops.length - 1")
    missed = f"({_CONTROLS})().filter(each => !stops.some(stop => each.contains(stop)))"
    missed = page.evaluate(f"{missed}.map(each => each.outerHTML.slice(0, 100))")
    assert not missed, missed


def assert_fits_a_phone(page):
    """Nothing sticks out of a window of 400 pixels, and a listing's source has most of its width."""
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")
    cells = page.locator(".listing .chosen td:nth-child(3)")
    assert all(width > 250 for width in cells.evaluate_all("all => all.map(cell => cell.offsetWidth)"))
    page.set_viewport_size({"width": 1280, "height": 800})
