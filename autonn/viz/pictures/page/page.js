// Shows what Python has worked out: scenes.py, steps.py and arrays.py describe the data.
// Text reaches the page only as text nodes, so a name can never become markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const picture = byId("picture");
const LINE = 18;
const PADDING = 8;

let scene; // the one that is open
let drawn; // its elements: boxes and arrows
let camera = { x: 0, y: 0, scale: 1 };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(picture.namespaceURI, tag), attributes, children);

function button(action, ...children) {
  const node = html("button", { type: "button" }, ...children);
  node.addEventListener("click", action);
  return node;
}

// Drawing a scene

const rect = ([x, y, width, height], rx = 8) => svg("rect", { x, y, width, height, rx });

function textLines(lines, [x, y], skipped = 0) {
  const top = y + PADDING + 14 + skipped * LINE;
  return lines.map((line, k) => svg("text", { x: x + PADDING, y: top + k * LINE }, line));
}

function badge(kind, sign, x, y) {
  const place = { class: kind, transform: `translate(${x} ${y})` };
  return svg("g", place, svg("circle", { r: 10 }), svg("text", { y: 5 }, sign));
}

function drawBox(box, index) {
  const { cards, gradients } = data.layouts[scene.layout];
  const [card, below] = [cards[index], gradients[index]];
  const title = textLines(box.title, card);
  title[0].classList.add("name");
  const gradient = below.length
    ? [rect(below), ...textLines(box.gradient, below)]
    : textLines(box.gradient, card, box.title.length + box.value.length);
  const label = `${box.opens ? "Open " : ""}${box.title.join(" ")}`;
  const node = svg(
    "g",
    { class: `box ${box.kind}`, tabindex: 0, role: "button", "aria-label": label },
    rect(card, box.kind === "data" ? 0 : 8),
    title,
    svg("g", { class: "numbers" }, textLines(box.value, card, box.title.length)),
    svg("g", { class: "gradient" }, gradient),
    box.findings && badge("mark", "!", card[0] + card[2], card[1]),
    box.opens && badge("opener", "+", card[0] + card[2], card[1] + card[3]),
  );
  node.addEventListener("click", () => choose(index));
  node.addEventListener("keydown", ({ key }) => ["Enter", " "].includes(key) && choose(index));
  node.addEventListener("focus", () => node.matches(":focus-visible") && bringIntoView(index));
  return node;
}

function drawArrow([, , role, slope], index) {
  const { arrows, labels } = data.layouts[scene.layout];
  const [x, y] = labels[index] ?? [];
  const words = [slope ? `${role} `.trimStart() : role, svg("tspan", { class: "slope" }, slope)];
  const label = (role || slope) && svg("text", { x, y: y + 5 }, words);
  return svg("g", { class: "arrow" }, svg("path", { d: arrows[index] }), label);
}

function drawFrame([frame, ...place]) {
  return svg("g", { class: "frame" }, rect(place), textLines([scene.frames[frame]], place));
}

function ancestors(of) {
  return of.parent === null ? [of] : [...ancestors(data.scenes[of.parent]), of];
}

function open(next, position = next.position ?? 0) {
  scene = next;
  drawn = { boxes: scene.boxes.map(drawBox), arrows: scene.arrows.map(drawArrow) };
  const frames = data.layouts[scene.layout].frames.map(drawFrame);
  const inOrder = drawn.boxes.map((node, k) => ({ node, when: firstUse(k) }));
  inOrder.sort((a, b) => a.when - b.when); // for the Tab key
  byId("scene").replaceChildren(...frames, ...drawn.arrows, ...inOrder.map(({ node }) => node));
  const trail = ancestors(scene).map((each) => button(() => goBack(each), each.title));
  trail.at(-1).setAttribute("aria-current", "page");
  byId("trail").replaceChildren(...trail.flatMap((each) => ["›", each]).slice(1));
  byId("slider").max = scene.steps.length - 1;
  byId("details").hidden = true;
  fit();
  showStep(position);
}

function firstUse(index) {
  const arrow = scene.arrows.find(([source]) => source === index);
  return scene.boxes[index].forward || (arrow ? scene.boxes[arrow[1]].forward : 0);
}

function choose(index) {
  const box = scene.boxes[index];
  if (!box.opens) return showDetails(index);
  // The inside has come as far as its box has.
  const inside = data.scenes[box.opens];
  const isDone = box.backward && scene.position >= box.backward;
  const forward = scene.position >= box.forward ? inside.turn - 1 : 0;
  open(inside, isDone ? inside.steps.length - 1 : forward);
  byId("trail").lastChild.focus();
}

function goBack(outer) {
  const left = ancestors(scene).find((each) => data.scenes[each.parent] === outer);
  open(outer);
  const box =
    drawn.boxes[scene.boxes.findIndex(({ opens }) => opens && data.scenes[opens] === left)];
  (box ?? byId("trail").lastChild).focus({ preventScroll: true });
}

function goTo(target, index, position) {
  open(target, position);
  showDetails(index);
  drawn.boxes[index].focus({ preventScroll: true });
  bringIntoView(index);
}

// Stepping

function showStep(wanted) {
  const last = scene.steps.length - 1;
  const position = Math.max(0, Math.min(wanted, last));
  const step = scene.steps[position];
  scene.position = position;
  scene.boxes.forEach((box, k) => {
    const node = drawn.boxes[k];
    node.classList.toggle("waiting", position < box.forward);
    node.classList.toggle("current", k === step.box);
    node.querySelector(".numbers").classList.toggle("unknown", position < box.forward);
    node.querySelector(".gradient").classList.toggle("unknown", position < box.backward);
  });
  scene.arrows.forEach(([source, target], k) => {
    const { forward, backward } = scene.boxes[target];
    drawn.arrows[k].classList.toggle("waiting", position < forward);
    const carries = position < scene.turn || scene.boxes[source].kind !== "data";
    drawn.arrows[k].classList.toggle("current", carries && [source, target].includes(step.box));
    drawn.arrows[k].querySelector(".slope")?.classList.toggle("unknown", position < backward);
  });
  for (const id of ["scene", "step", "slider"]) {
    byId(id).classList.toggle("backward", position >= scene.turn);
  }
  byId("slider").value = position;
  byId("count").value = `${position} / ${last}`;
  byId("previous").disabled = position === 0;
  byId("next").disabled = position === last;
  byId("step").replaceChildren(
    html("h2", {}, step.title),
    ...(step.equations ?? []).map((line) => html("div", { class: "equation" }, line)),
    ...(step.sums ?? []).map(showSum),
    ...step.arrays.map(showArray),
  );
}

function stepTo(position) {
  byId("details").hidden = true;
  showStep(position);
  const { box } = scene.steps[scene.position];
  if (box !== undefined) bringIntoView(box);
}

function showSum({ terms, total, isComplete }) {
  const added = terms.flatMap((term) => ["+", showArray(term)]).slice(1);
  const end = isComplete ? ["=", showArray(total)] : [`+ … = ${data.arrays[total].name}`];
  return html("div", { class: "sum" }, added, end);
}

// Arrays

function showArray(place) {
  const { name, shape, rows, range } = data.arrays[place];
  const row = (cells) => html("tr", {}, ...cells.map((cell) => html("td", {}, cell)));
  const body = rows ? html("table", {}, rows.map(row)) : html("div", { class: "range" }, range);
  const heading = html("h3", {}, html("span", {}, name), html("small", {}, ` ${shape}`));
  return html("div", { class: "array" }, heading, body);
}

function showStatistics(place) {
  const { statistics, histogram, images } = data.arrays[place];
  const entry = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html(
    "div",
    {},
    showArray(place),
    statistics && html("dl", {}, Object.entries(statistics).map(entry)),
    histogram && showHistogram(histogram, statistics),
    images && showImages(images),
  );
}

function showHistogram(counts, { min, max }) {
  const highest = Math.max(...counts);
  const bars = counts.map((count) => html("div", { style: `height:${(100 * count) / highest}%` }));
  const caption = html("figcaption", {}, `Histogram from ${min} to ${max}`);
  return html("figure", {}, html("div", { class: "histogram" }, bars), caption);
}

// A level is from −127 to 127, or −128 for a NaN or inf.
function colour(levels) {
  if (levels.includes(-128)) return [255, 233, 77];
  if (levels.length === 3) return levels.map((level) => level + 128);
  const full = levels[0] < 0 ? [194, 84, 0] : [0, 114, 178];
  return full.map((part) => 255 + ((part - 255) * Math.abs(levels[0])) / 127);
}

function showImages({ shape: [count, channels, height, width], levels, note }) {
  const cells = Int8Array.from(atob(levels), (letter) => letter.charCodeAt(0));
  const area = height * width;
  const longest = Math.max(36, 330 / Math.ceil(Math.sqrt(count)) - 6);
  const zoom = Math.min(longest / Math.max(height, width), 28);
  const style = `width:${Math.max(zoom * width, 14)}px; height:${Math.max(zoom * height, 14)}px`;
  const canvases = Array.from({ length: count }, (_, image) => {
    const pixels = new ImageData(width, height);
    for (let cell = 0; cell < area; cell++) {
      const level = (_, channel) => cells[(image * channels + channel) * area + cell];
      pixels.data.set([...colour(Array.from({ length: channels }, level)), 255], 4 * cell);
    }
    const canvas = html("canvas", { width, height, style });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas;
  });
  const key = channels === 3 ? "Red, green and blue" : "Blue is positive, orange negative";
  return html("figure", {}, canvases, html("figcaption", {}, `${key}; ${note}.`));
}

function showDetails(index) {
  const { title, words, findings = [], arrays = [] } = scene.boxes[index];
  const details = byId("details");
  for (const [k, node] of drawn.boxes.entries()) node.classList.toggle("selected", k === index);
  details.replaceChildren(
    button(closeDetails, "Close"),
    html("h2", {}, words.join("  ") || title[0]),
    ...findings.map((finding) => html("p", { class: "finding" }, finding)),
    ...arrays.map(showStatistics),
  );
  details.hidden = false;
  details.parentNode.scrollTop = 0;
}

function closeDetails() {
  byId("details").hidden = true;
  for (const node of drawn.boxes) node.classList.remove("selected");
}

// Panning and zooming

function look(next) {
  camera = next;
  const { x, y, scale } = camera;
  byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

function centre([x, y, width, height], scale) {
  const { clientWidth, clientHeight } = picture;
  const [right, down] = [scale * (x + width / 2), scale * (y + height / 2)];
  look({ x: clientWidth / 2 - right, y: clientHeight / 2 - down, scale });
}

function fit() {
  const [width, height] = data.layouts[scene.layout].size;
  const scales = [picture.clientWidth / (width + 40), picture.clientHeight / (height + 40)];
  centre([0, 0, width, height], Math.min(...scales, 1.4) || 1);
}

function bringIntoView(index) {
  const box = drawn.boxes[index].getBoundingClientRect();
  const { left, right, top, bottom } = picture.getBoundingClientRect();
  const isInside = box.left > left && box.right < right && box.top > top && box.bottom < bottom;
  if (isInside && camera.scale >= 0.5) return;
  centre(data.layouts[scene.layout].cards[index], Math.max(camera.scale, 0.7));
}

const pan = (right, down) => look({ ...camera, x: camera.x + right, y: camera.y + down });

function zoom(factor, x = picture.clientWidth / 2, y = picture.clientHeight / 2) {
  const scale = Math.max(0.05, Math.min(camera.scale * factor, 6));
  const change = scale / camera.scale;
  look({ x: x + change * (camera.x - x), y: y + change * (camera.y - y), scale });
}

function zoomAt({ clientX, clientY }, factor) {
  const { left, top } = picture.getBoundingClientRect();
  zoom(factor, clientX - left, clientY - top);
}

const pointers = new Map(); // the last event of each finger, or of the mouse while it is down
const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

picture.addEventListener("pointerdown", (event) => pointers.set(event.pointerId, event));
for (const name of ["pointerup", "pointercancel"]) {
  addEventListener(name, (event) => pointers.delete(event.pointerId));
}
picture.addEventListener("pointermove", (event) => {
  const before = pointers.get(event.pointerId);
  const isDragging = picture.hasPointerCapture(event.pointerId);
  if (!before || (!isDragging && distance(before, event) < 5)) return;
  picture.setPointerCapture(event.pointerId); // so that a drag does not end in a click on a box
  const other = [...pointers.values()].find((each) => each !== before);
  if (other) zoomAt(other, distance(other, event) / distance(other, before) || 1);
  else pan(event.clientX - before.clientX, event.clientY - before.clientY);
  pointers.set(event.pointerId, event);
});
picture.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomAt(event, Math.exp(-event.deltaY / 400));
});

// Searching. W1 finds W₁.

const plain = (text) => text.normalize("NFKC").toLowerCase();
const entries = data.scenes.flatMap((where) =>
  where.boxes.flatMap(({ words }, index) =>
    words.map((word) => ({ word, key: plain(word), where, index })),
  ),
);

function search() {
  const query = plain(byId("search").value.trim());
  const found = query ? entries.filter(({ key }) => key.includes(query)) : [];
  const rank = ({ key, word }) => (key !== query) + (word !== byId("search").value);
  found.sort((a, b) => rank(a) - rank(b));
  const results = found.slice(0, 8).map(({ word, where, index }) => {
    const go = () => {
      byId("results").replaceChildren();
      goTo(where, index, where.steps.length - 1);
    };
    return button(go, word, html("small", {}, `in ${where.title}`));
  });
  byId("results").replaceChildren(
    ...results,
    query && !found.length ? "Nothing has that name." : "",
  );
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", ({ key }) => {
  if (key === "Enter") byId("results").querySelector("button")?.click();
});

// Keys and buttons

function goUp() {
  if (!byId("details").hidden) closeDetails();
  else if (scene.parent !== null) goBack(data.scenes[scene.parent]);
}

const KEYS = {
  ArrowRight: () => stepTo(scene.position + 1),
  ArrowLeft: () => stepTo(scene.position - 1),
  Home: () => stepTo(0),
  End: () => stepTo(Infinity),
  Escape: goUp,
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: fit,
  "/": () => byId("search").focus(),
};
const PANS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };

addEventListener("keydown", (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.shiftKey && event.key in PANS) pan(...PANS[event.key]);
  else if (event.key in KEYS) KEYS[event.key]();
  else return;
  event.preventDefault();
});

const BUTTONS = {
  next: "ArrowRight",
  previous: "ArrowLeft",
  "zoom-in": "+",
  "zoom-out": "-",
  fit: 0,
};
for (const [id, key] of Object.entries(BUTTONS)) byId(id).addEventListener("click", KEYS[key]);
byId("slider").addEventListener("input", () => stepTo(Number(byId("slider").value)));

if (data.flaw) {
  const { scene: number, box, word, isBackward } = data.flaw;
  const { forward, backward } = data.scenes[number].boxes[box];
  const go = () => goTo(data.scenes[number], box, isBackward ? backward : forward);
  Object.assign(byId("flaw"), {
    hidden: false,
    textContent: `Go to the first ${word}`,
    onclick: go,
  });
}

byId("about").textContent = data.about;
open(data.scenes[data.start]);
addEventListener("resize", fit);
