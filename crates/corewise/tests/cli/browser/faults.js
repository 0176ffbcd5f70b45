// What is wrong with the page as it is laid out: a list of "check: detail".
(() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  all("details").forEach((details) => (details.open = true));

  const shows = (mark, frame) => {
    const [box, style] = [mark.getBoundingClientRect(), getComputedStyle(mark)];
    const inside = box.left > frame.left - 12 && box.right < frame.right + 12 && box.top > frame.top - 12 && box.bottom < frame.bottom + 12;
    return inside && box.width + box.height > 0 && (style.stroke !== "none" || style.fill !== "none");
  };
  const pictures = { ".plot": ":scope > g :is(circle, path, polyline)", ".flame > svg": "rect", ".ratios": ".parity", ".placement": ".core" };
  const faults = Object.entries(pictures).flatMap(([picture, mark]) =>
    all(picture).flatMap((one, index) => {
      const [frame, marks] = [one.getBoundingClientRect(), all(mark, one)];
      const drawn = frame.width > 100 && frame.height > 10 && marks.length > 0 && marks.every((it) => shows(it, frame));
      return drawn ? [] : [`undrawn: ${picture} ${index + 1} ${one.ariaLabel ?? ""}`];
    }),
  );
  if (!all(Object.keys(pictures).join()).length) faults.push("undrawn: the page has no picture");

  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) faults.push(`sideways: ${scrollWidth} px in a window of ${clientWidth}`);
  if (document.getElementById("injected")) faults.push("injected: text became an element");
  return faults;
})();
