// Shows the values behind a picture: under the pointer, at a touch, or by the arrow keys. The page reads without it.
"use strict";
const [tip, mark] = [".tip", ".mark"].map((name) => document.querySelector(name));
const REACH = 40;

function hide() {
  tip.hidden = mark.hidden = true;
}

// In the window. A point of a chart has no size.
function boxOf(element, frame) {
  if (element instanceof HTMLElement) return element.getBoundingClientRect();
  const length = (name) => (element.hasAttribute(name) ? element[name].baseVal.value : 0);
  return new DOMRect(frame.x + length("x"), frame.y + length("y"), length("width"), length("height"));
}

function distance(box, x, y) {
  return Math.hypot(Math.max(box.left - x, 0, x - box.right), Math.max(box.top - y, 0, y - box.bottom));
}

function show({ text, box }) {
  const put = (element, x, y) => Object.assign(element.style, { left: `${x + scrollX}px`, top: `${y + scrollY}px` });
  const margin = box.width ? 0 : 6;
  tip.hidden = mark.hidden = false;
  tip.textContent = text;
  put(mark, box.x - margin, box.y - margin);
  Object.assign(mark.style, { width: `${box.width + 2 * margin}px`, height: `${box.height + 2 * margin}px` });
  mark.classList.toggle("round", margin > 0);
  // From the left edge it takes its full width, which is then kept within the window.
  put(tip, 0, 0);
  const [width, above] = [tip.offsetWidth, box.top - tip.offsetHeight - 12];
  const left = Math.min(box.x + (box.width - width) / 2, document.documentElement.clientWidth - width - 4);
  put(tip, Math.max(left, 4), above > 0 ? above : box.bottom + 12);
}

for (const picture of document.querySelectorAll(".explored")) {
  // The titles go, or the browser would show them a second time.
  const all = [...picture.querySelectorAll("title, [title]")].map((titled) => {
    const [element, text] = titled.title ? [titled, titled.title] : [titled.parentNode, titled.textContent];
    titled.title ? titled.removeAttribute("title") : titled.remove();
    return { element, text, series: element.closest("g, .explored") };
  });
  let spots, series, shown;

  const measure = () => {
    const frame = picture.getBoundingClientRect();
    // A zoomed flame graph hides some of its boxes.
    spots = all.filter((spot) => spot.element.style.display !== "none");
    series = [...new Set(spots.map((spot) => spot.series))];
    for (const spot of spots) spot.box = boxOf(spot.element, frame);
  };
  const nearest = (some, x, y) => some.reduce((a, b) => (distance(b.box, x, y) < distance(a.box, x, y) ? b : a));
  const of = (group) => spots.filter((spot) => spot.series === group).sort((a, b) => a.box.x - b.box.x);

  const point = ({ clientX: x, clientY: y }) => {
    measure();
    shown = nearest(spots, x, y);
    distance(shown.box, x, y) <= REACH ? show(shown) : hide();
  };
  // A flame graph zooms to the chosen box, which moves it.
  const choose = () => {
    if (!shown || tip.hidden) return;
    shown.element.dispatchEvent(new Event("choose", { bubbles: true }));
    measure();
    show(shown);
  };
  const press = (event) => {
    if (event.key === "Escape") hide();
    if (event.key === "Enter") choose();
    const [along, across] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    if (along === undefined) return;
    event.preventDefault();
    measure();
    const step = (list, from, by) => list.at((list.indexOf(from) + by) % list.length);
    if (!spots.includes(shown)) shown = of(series[0])[0];
    else if (along) shown = step(series.flatMap(of), shown, along);
    else shown = nearest(of(step(series, shown.series, across)), shown.box.x + Math.min(shown.box.width / 2, 1), shown.box.y);
    show(shown);
  };

  if (!all.length) continue;
  picture.tabIndex = 0;
  picture.addEventListener("pointermove", point);
  picture.addEventListener("pointerdown", point);
  picture.addEventListener("click", choose);
  picture.addEventListener("keydown", press);
  // A finger leaves as soon as it lifts, and would have hidden the value until then.
  picture.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hide());
  picture.addEventListener("blur", () => picture.matches(":hover") || hide());
}
addEventListener("pointerdown", hide, { capture: true });
addEventListener("resize", hide);
addEventListener("input", hide);
