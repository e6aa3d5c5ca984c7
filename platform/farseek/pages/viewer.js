// Pans and zooms an image of any size. The browser holds only an overview, and the part that is on screen.
"use strict";

const MAX_SCALE = 8;
const MAX_SIDE = 4096;
const SETTLE_MS = 150;

class Viewer {
  // `fetchView(box, side)` gives the address of a picture of that region.
  constructor(frame, fetchView) {
    Object.assign(this, { frame, fetchView, size: null, pointers: new Map(), asked: 0 });
    frame.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(2 ** (-event.deltaY / (event.deltaMode ? 10 : 400)), this.within(event));
    }, { passive: false });
    frame.addEventListener("pointerdown", (event) => {
      frame.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, this.within(event));
    });
    frame.addEventListener("pointermove", (event) => this.drag(event));
    frame.addEventListener("lostpointercapture", (event) => this.pointers.delete(event.pointerId));
    frame.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(frame);
  }

  open(size, overview) {
    const [whole, detail] = [element("img"), element("img")];
    Object.assign(this, { size, detail, sheet: element("div", "sheet") });
    [whole.src, whole.alt, detail.alt, detail.hidden] = [overview, "", "", true];
    this.sheet.append(placed(whole, [0, 0, ...size], size), detail);
    for (const old of this.frame.querySelectorAll("img")) URL.revokeObjectURL(old.src);
    this.frame.replaceChildren(this.sheet);
    this.showAll();
  }

  mark(kind, box) {
    this.sheet.append(boxView(kind, box, this.size));
  }

  clearMarks() {
    for (const mark of this.frame.querySelectorAll(".box")) mark.remove();
  }

  showAll() {
    if (this.size) this.show([0, 0, ...this.size], 1);
  }

  // Puts `box` in the middle, with `room` times its size on screen.
  show([x1, y1, x2, y2], room = 3) {
    this.centre = [(x1 + x2) / 2, (y1 + y2) / 2];
    this.scale = Math.min(this.fitting(x2 - x1, y2 - y1) / room, Math.max(1.5, this.fitting(...this.size)));
    this.draw();
  }

  fitting(width, height) {
    return Math.min(this.frame.clientWidth / width, this.frame.clientHeight / height);
  }

  // `at` stays where it is. Like every point on screen here, it counts from the frame's middle.
  zoom(factor, at = [0, 0]) {
    if (!this.size) return;
    const scale = this.limited(this.scale * factor);
    this.centre = this.centre.map((x, axis) => x + at[axis] / this.scale - at[axis] / scale);
    this.scale = scale;
    this.draw();
  }

  pan(by) {
    if (!this.size) return;
    this.centre = this.centre.map((x, axis) => x - by[axis] / this.scale);
    this.draw();
  }

  limited(scale) {
    return Math.max(Math.min(scale, MAX_SCALE), this.fitting(...this.size));
  }

  within(event) {
    const { left, top, width, height } = this.frame.getBoundingClientRect();
    return [event.clientX - left - width / 2, event.clientY - top - height / 2];
  }

  drag(event) {
    const [from, to] = [this.pointers.get(event.pointerId), this.within(event)];
    if (!from) return;
    const other = [...this.pointers].find(([id]) => id !== event.pointerId)?.[1];
    const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    if (other) this.zoom(apart(to) / apart(from), other);
    else this.pan([to[0] - from[0], to[1] - from[1]]);
    this.pointers.set(event.pointerId, to);
  }

  press(event) {
    const by = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || (!by && factor === undefined)) return;
    event.preventDefault();
    if (by) this.pan(by);
    else this.zoom(factor);
  }

  draw() {
    if (!this.size) return;
    const scale = (this.scale = this.limited(this.scale));
    const half = [this.frame.clientWidth / 2 / scale, this.frame.clientHeight / 2 / scale];
    this.centre = this.size.map((side, axis) => {
      const margin = Math.min(half[axis], side / 2);
      return Math.min(Math.max(this.centre[axis], margin), side - margin);
    });
    const [left, top] = this.centre.map((x, axis) => x - half[axis]);
    const [width, height] = this.size;
    const pixels = (length) => `${length * scale}px`;
    Object.assign(this.sheet.style, { left: pixels(-left), top: pixels(-top), width: pixels(width), height: pixels(height) });
    const starts = [left, top].map((x) => Math.max(Math.floor(x), 0));
    const ends = this.size.map((side, axis) => Math.min(Math.ceil(this.centre[axis] + half[axis]), side));
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.sharpen([...starts, ...ends]), SETTLE_MS);
  }

  async sharpen(box) {
    const [asked, { detail, size }] = [++this.asked, this];
    const side = Math.max(box[2] - box[0], box[3] - box[1]) * this.scale * devicePixelRatio;
    const source = await this.fetchView(box, Math.min(Math.ceil(side), MAX_SIDE)).catch(() => null);
    if (!source) return; // the overview still shows it
    const next = Object.assign(placed(element("img"), box, size), { src: source, alt: "" });
    await next.decode();
    const current = asked === this.asked && detail === this.detail;
    URL.revokeObjectURL(current ? detail.src : source);
    if (current) detail.replaceWith((this.detail = next));
  }
}
