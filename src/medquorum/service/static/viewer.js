// The canvas that shows a plane, and what the mouse, fingers and keys do on it.

import { h, toast } from "./dom.js";
import { disputed, heat, labelColour, memberColour, raster, shapes, windowed } from "./layers.js";
import { flood, paint } from "./planes.js";

const AHEAD = 6;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Viewer {
  base = "pixels"; saving = false;
  tool = "move"; label = 1; brush = 14; opacity = 0.25; zoom = 1; shift = [0, 0]; cursor = null;
  #pointers = new Map(); #picture = {}; #frame = 0; #loading = false; #heading = 1; #stroke = null;

  // `changed` is called after anything that the controls around it may want to show.
  constructor(viewing, planes, changed) {
    Object.assign(this, { viewing, planes, changed, index: viewing.start, window: viewing.window });
    [this.count, this.rows, this.columns] = viewing.shape;
    this.tall = viewing.spacing ? viewing.spacing[1] / viewing.spacing[2] : 1;
    this.layers = new Set(viewing.layers.filter((each) => each === "mask" || each === "heat"));
    this.canvas = h("canvas", {
      tabindex: 0, autofocus: true, role: "application", "aria-label": "The scan. Its keys are listed under Keyboard.",
      onpointerdown: (event) => this.#down(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: (event) => this.#up(event),
      onpointercancel: (event) => this.#up(event),
      onpointerleave: () => this.set({ cursor: null }),
      onkeydown: (event) => this.#key(event) && event.preventDefault(),
    });
    this.canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => this.set()).observe(this.canvas);
  }

  get draws() {
    return ["brush", "eraser", "fill"].includes(this.tool);
  }

  set(changes = {}) {
    Object.assign(this, changes);
    this.#frame ||= requestAnimationFrame(() => this.#draw());
    this.#load();
  }

  go(index) {
    if (this.#stroke) return;
    this.#heading = Math.sign(index - this.index) || this.#heading;
    this.set({ index: Math.max(0, Math.min(this.count - 1, index)) });
  }

  magnify(factor, about = [0, 0]) {
    const zoom = Math.max(0.5, Math.min(40, this.zoom * factor));
    this.set({ zoom, shift: this.shift.map((own, n) => about[n] + ((own - about[n]) * zoom) / this.zoom) });
  }

  reset() {
    this.set({ zoom: 1, shift: [0, 0], window: this.base === "pixels" ? this.viewing.window : this.window });
  }

  // Each sequence has values of its own.
  async showSequence(number) {
    const base = number ? `pixels:${number}` : "pixels";
    const { index } = this;
    await this.planes.load(base, index);
    const sorted = this.planes.peek(base, index).data.slice().sort();
    this.set({ base, window: [0.005, 0.995].map((share) => sorted[Math.floor(share * sorted.length)]) });
  }

  undo() {
    if (!this.saving) this.go(this.planes.undo() ?? this.index);
  }

  #has(index) {
    return [this.base, ...this.layers].every((layer) => this.planes.peek(layer, index));
  }

  // A few planes at a time, chosen anew each time, so that scrolling never waits behind a queue.
  async #load() {
    if (this.#loading) return;
    const near = Array.from({ length: AHEAD + 3 }, (_, n) => this.index + this.#heading * (n <= AHEAD ? n : AHEAD - n));
    const lacking = near.filter((index) => index >= 0 && index < this.count && !this.#has(index));
    if (!lacking.length) return;
    this.#loading = true;
    const wanted = lacking.slice(0, lacking[0] === this.index ? 1 : 3);
    try {
      await Promise.all(wanted.flatMap((index) => [this.base, ...this.layers].map((layer) => this.planes.load(layer, index))));
      this.#loading = false;
      if (wanted.length === 1 && !this.#has(this.index)) this.#draw(wanted[0]);
      this.set();
    } catch (error) {
      toast(error.message);
      setTimeout(() => (this.#loading = false), 1000);
    }
  }

  #scale() {
    const { clientWidth, clientHeight } = this.canvas;
    return this.zoom * Math.min(clientWidth / this.columns, clientHeight / (this.rows * this.tall));
  }

  #draw(index = this.index) {
    this.#frame = 0;
    // The last whole plane stays until the next one is whole: no outline lies on another slice.
    if (this.#has(index) && this.canvas.clientWidth) {
      this.#render(index);
      this.shown = index;
    }
    this.changed();
  }

  #render(index) {
    const { canvas, planes } = this;
    const [width, height, scale] = [canvas.clientWidth, canvas.clientHeight, this.#scale()];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(width / 2, height / 2);
    pen.save();
    pen.translate(...this.shift);
    pen.scale(scale, scale * this.tall);
    pen.translate(-this.columns / 2, -this.rows / 2);
    const cover = (image, alpha) => ((pen.globalAlpha = alpha), pen.drawImage(image, 0, 0, this.columns, this.rows));

    if (this.#picture.index !== index || this.#picture.window !== this.window) {
      const pixels = planes.peek(this.base, index);
      this.#picture = { index, window: this.window, image: raster(pixels, windowed(pixels, this.window), this.#picture.image) };
    }
    cover(this.#picture.image, 1);
    pen.lineCap = "square";
    for (const layer of this.viewing.layers.filter((each) => this.layers.has(each)).reverse()) {
      const plane = planes.peek(layer, index);
      if (layer === "heat") cover((plane.image ??= raster(plane, heat(plane))), 1.6 * this.opacity);
      else if (layer === "agreement") cover((plane.image ??= raster(plane, disputed(plane))), 0.8);
      else {
        for (const [label, { area, border }] of shapes(plane)) {
          const whole = layer === "mask";
          pen.fillStyle = pen.strokeStyle = whole ? labelColour(label) : memberColour(Number(layer.slice("member".length)));
          pen.globalAlpha = whole ? this.opacity : 0;
          pen.fill(area);
          Object.assign(pen, { globalAlpha: 1, lineWidth: (whole ? 1.8 : 1.2) / scale });
          pen.stroke(border);
        }
      }
    }
    pen.restore();

    Object.assign(pen, { fillStyle: "#e6edf3", shadowColor: "#000", shadowBlur: 4, strokeStyle: "#fff", font: "600 14px system-ui", textAlign: "center" });
    if (this.viewing.sided) [["R", 14 - width / 2], ["L", width / 2 - 14]].forEach(([side, x]) => pen.fillText(side, x, 5));
    if (this.draws && this.cursor) {
      pen.beginPath();
      pen.arc(...this.cursor, this.tool === "fill" ? 3 : this.brush, 0, 7);
      pen.stroke();
    }
  }

  // From the middle of the canvas.
  #place(event) {
    const box = this.canvas.getBoundingClientRect();
    return [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
  }

  #pixel([x, y]) {
    const scale = this.#scale();
    return [(x - this.shift[0]) / scale + this.columns / 2, (y - this.shift[1]) / (scale * this.tall) + this.rows / 2];
  }

  #begin(at) {
    if (this.saving || this.shown !== this.index || !this.layers.has("mask")) return;
    this.#stroke = this.planes.begin(this.index);
    if (this.tool === "fill") flood(this.#stroke, this.#pixel(at), this.label);
    this.#extend(at, at);
  }

  #extend(from, to) {
    if (!this.#stroke || this.tool === "fill") return;
    const radius = Math.max(0.75, this.brush / this.#scale());
    paint(this.#stroke, this.#pixel(from), this.#pixel(to), radius, this.tall, this.tool === "eraser" ? 0 : this.label);
  }

  #down(event) {
    this.canvas.setPointerCapture(event.pointerId);
    const at = this.#place(event);
    this.#pointers.set(event.pointerId, at);
    if (this.#pointers.size === 1 && this.draws && event.button === 0) this.#begin(at);
    else if (this.#stroke) {
      // The first finger of a pinch was not meant to draw.
      this.#stroke = null;
      this.planes.undo();
    }
    this.set({ cursor: at });
  }

  #move(event) {
    const [from, to] = [this.#pointers.get(event.pointerId), this.#place(event)];
    if (from) {
      const [other] = [...this.#pointers].filter(([id]) => id !== event.pointerId).map(([, at]) => at);
      const [across, down] = to.map((own, n) => own - from[n]);
      this.#pointers.set(event.pointerId, to);
      if (other) {
        const apart = (at) => Math.hypot(at[0] - other[0], at[1] - other[1]) || 1;
        this.shift = [this.shift[0] + across / 2, this.shift[1] + down / 2];
        this.magnify(apart(to) / apart(from), to.map((own, n) => (own + other[n]) / 2));
      } else if (this.#stroke) this.#extend(from, to);
      else if (this.tool === "window") this.#rewindow(across, down);
      else this.shift = [this.shift[0] + across, this.shift[1] + down];
    }
    if (from || this.draws) this.set({ cursor: to });
  }

  #up(event) {
    this.#pointers.delete(event.pointerId);
    this.#stroke = null;
  }

  #rewindow(across, down) {
    const [low, high] = this.window;
    const [level, half] = [(low + high) / 2 + (down * (high - low)) / 400, ((high - low) / 2) * Math.exp(across / 200)];
    this.window = [level - half, level + half];
  }

  #wheel(event) {
    event.preventDefault();
    if (this.count > 1 && !event.ctrlKey) this.go(this.index - Math.sign(event.deltaY));
    else this.magnify(Math.exp(-event.deltaY / 400), this.#place(event));
  }

  // Whether the key was one of ours.
  #key(event) {
    const arrow = ARROWS[event.key];
    if (event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z")) return false;
    if (arrow && this.draws) {
      const from = this.cursor ?? [0, 0];
      this.cursor = from.map((own, n) => own + 5 * arrow[n]);
      if (event.shiftKey) this.#dab(from, this.cursor);
    } else if (arrow && this.tool === "window") this.#rewindow(10 * arrow[0], 10 * arrow[1]);
    else if (arrow?.[1] && this.count > 1 && !event.shiftKey) this.go(this.index - arrow[1]);
    else if (arrow) this.shift = this.shift.map((own, n) => own - 30 * arrow[n]);
    else {
      const action = {
        "+": () => this.magnify(1.25), "=": () => this.magnify(1.25), "-": () => this.magnify(0.8), 0: () => this.reset(),
        PageUp: () => this.go(this.index + 1), PageDown: () => this.go(this.index - 1), z: () => this.undo(),
        " ": () => this.draws && this.#dab((this.cursor ??= [0, 0]), this.cursor),
      }[event.key];
      if (!action) return false;
      action();
    }
    this.set();
    return true;
  }

  #dab(from, to) {
    this.#begin(from);
    this.#extend(from, to);
    this.#stroke = null;
  }
}
