// Zooms and searches each flame graph. It runs before tips.js, which removes the titles that it reads.
"use strict";
for (const figure of document.querySelectorAll(".flame")) {
  const [graph, controls] = [".explored", ".controls"].map((name) => figure.querySelector(name));
  const [search, reset, matched] = ["input", "button", "output"].map((name) => controls.querySelector(name));
  // Positions are percentages of the whole graph, rounded to three places.
  const ROUNDING = 0.002;
  const WHOLE = { x: 0, width: 100, row: -1 };
  const pen = document.createElement("canvas").getContext("2d");
  const boxes = [...graph.querySelectorAll("g")].flatMap((group, row) =>
    [...group.children].map((element) => {
      // The name, its file if it has one, and the figures.
      const lines = element.querySelector("title").textContent.split("\n");
      const [x, width] = ["x", "width"].map((name) => parseFloat(element.getAttribute(name)));
      const label = element.querySelector("text") ?? element.appendChild(document.createElementNS(graph.namespaceURI, "text"));
      label.setAttribute("x", 3);
      label.setAttribute("y", 12.5);
      const words = lines.slice(0, -1).join("\n").toLowerCase();
      return { element, label, row, x, width, words, name: lines[0], mark: element.dataset.mark ?? "" };
    }),
  );
  const holds = (outer, inner) => inner.x > outer.x - ROUNDING && inner.x + inner.width < outer.x + outer.width + ROUNDING;
  let zoomed = WHOLE;

  // The longest end of the name that fits.
  const fitted = ({ name, mark }, room) => {
    const fits = (text) => pen.measureText(mark + text).width <= room;
    if (fits(name)) return mark + name;
    let length = Math.min(name.length, Math.floor(room / 3));
    while (length > 2 && !fits(`…${name.slice(-length)}`)) length--;
    return length > 2 ? `${mark}…${name.slice(-length)}` : "";
  };
  const draw = () => {
    const [pixels, { fontSize, fontFamily }] = [graph.getBoundingClientRect().width, getComputedStyle(graph)];
    for (const box of boxes) {
      const isCaller = box.row < zoomed.row && holds(box, zoomed);
      const isShown = isCaller || (box.row >= zoomed.row && holds(zoomed, box));
      box.element.style.display = isShown ? "" : "none";
      if (!isShown) continue;
      const [x, width] = isCaller ? [0, 1] : [(box.x - zoomed.x) / zoomed.width, box.width / zoomed.width];
      box.element.setAttribute("x", `${100 * x}%`);
      box.element.setAttribute("width", `${100 * width}%`);
      box.element.classList.toggle("caller", isCaller);
      pen.font = `${box.element.classList.contains("application") ? 600 : 400} ${fontSize} ${fontFamily}`;
      box.label.textContent = fitted(box, width * pixels - 6);
    }
    reset.disabled = zoomed === WHOLE;
  };
  const zoom = (box) => {
    zoomed = box;
    draw();
  };
  const find = () => {
    const wanted = search.value.trim().toLowerCase();
    const found = boxes.filter((box) => box.element.classList.toggle("match", wanted !== "" && box.words.includes(wanted)));
    // The samples of a match that is below another are counted once.
    const outermost = found.filter((box) => !found.some((other) => other.row < box.row && holds(other, box)));
    const share = outermost.reduce((sum, box) => sum + box.width, 0);
    graph.classList.toggle("searched", wanted !== "");
    matched.value = !wanted ? "" : found.length ? `Matching boxes hold ${share.toFixed(1)}% of all samples` : "No box matches";
  };

  graph.addEventListener("choose", ({ target }) => {
    const box = boxes.find((box) => box.element === target);
    zoom(box === zoomed ? WHOLE : box);
  });
  graph.addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoom(WHOLE);
    if (event.key !== "/") return;
    event.preventDefault();
    search.focus();
  });
  reset.addEventListener("click", () => {
    zoom(WHOLE);
    graph.focus({ preventScroll: true });
  });
  search.addEventListener("input", find);
  addEventListener("resize", draw);
  controls.hidden = false;
  draw();
}
