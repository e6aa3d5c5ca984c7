// Draws an episode, as evaluation/views.py describes it. Text only ever goes in through textContent.
"use strict";

function element(tag, className, text) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  if (text !== undefined && text !== null) node.textContent = text;
  return node;
}

function placed(node, [x1, y1, x2, y2], [width, height]) {
  Object.assign(node.style, {
    left: `${(100 * x1) / width}%`,
    top: `${(100 * y1) / height}%`,
    width: `${(100 * (x2 - x1)) / width}%`,
    height: `${(100 * (y2 - y1)) / height}%`,
  });
  return node;
}

function boxView(kind, box, size) {
  const mark = element("span", `box ${kind}`);
  mark.title = `${kind}: ${box.map(Math.round).join(", ")}`;
  return placed(mark, box, size);
}

// Only a web address becomes a link: any other could run a script.
function sourceView(source) {
  const line = element("div", "source");
  const link = /^https?:\/\//i.test(source) && { href: source, target: "_blank", rel: "noreferrer" };
  line.append(link ? Object.assign(element("a", "", source), link) : source);
  return line;
}

// `sourceOf` gives a picture's address, or a promise of it.
function pictureView(picture, sourceOf) {
  const source = sourceOf(picture.id);
  if (!source) return element("p", "quiet", `${picture.id} is left out, to keep this page small`);
  const figure = element("figure", "picture");
  const image = element("img");
  Promise.resolve(source).then((address) => (image.src = address));
  image.alt = picture.id;
  figure.append(image);
  for (const { kind, box } of picture.boxes) figure.append(boxView(kind, box, picture.size));
  return figure;
}

function stepView(step, sourceOf) {
  const item = element("li", ["model", "searcher"].includes(step.name) ? "step model" : "step");
  item.append(element("b", "", step.name));
  if (step.text) item.append(element("pre", "", step.text));
  for (const call of step.calls ?? []) item.append(element("pre", "call", call));
  for (const picture of step.pictures ?? []) item.append(pictureView(picture, sourceOf));
  item.append(...(step.sources ?? []).filter((source) => !source.startsWith("img_")).map(sourceView));
  return item;
}

function episodeView(episode, sourceOf) {
  const given = element("div");
  given.append(...episode.pictures.map((picture) => pictureView(picture, sourceOf)));
  given.append(element("pre", "", episode.question));
  for (const [n, option] of (episode.options ?? []).entries()) {
    given.append(element("pre", "", `${String.fromCharCode(65 + n)}. ${option}`));
  }
  given.append(element("pre", "accepted", `Accepted: ${episode.accepted.join(" | ")}`));
  given.append(element("pre", "answered", `Answer: ${episode.answer ?? "(none)"}`));
  const steps = element("ol", "steps");
  steps.append(...episode.steps.map((step) => stepView(step, sourceOf)));
  const view = element("div", "episode");
  view.append(given, steps);
  return view;
}
