// A result's planes: fetched as they are needed, and edited in place.

import { request } from "./api.js";

const TYPES = { uint8: Uint8Array, int16: Int16Array, float32: Float32Array };
const KEPT_BYTES = 300e6;
const UNDOS = 100;

export class Planes {
  #result; #asked = new Map(); #ready = new Map(); #bytes = 0; #undos = [];
  // By plane, the masks that differ from what the service has.
  edited = new Map();

  constructor(result) {
    this.#result = result;
  }

  peek(layer, index) {
    return (layer === "mask" && this.edited.get(index)) || this.#ready.get(`${layer}/${index}`);
  }

  load(layer, index) {
    const key = `${layer}/${index}`;
    if (!this.#asked.has(key)) {
      this.#asked.set(key, this.#fetch(key, layer, index).catch((error) => {
        this.#asked.delete(key);
        throw error;
      }));
    }
    return this.#asked.get(key);
  }

  // A layer such as pixels:1 names a sequence.
  async #fetch(key, layer, index) {
    const [name, sequence] = layer.split(":");
    const response = await request("GET", `results/${this.#result}/planes/${name}/${index}`, { query: { sequence } });
    const [rows, columns, channels = 1] = response.headers.get("x-shape").split(",").map(Number);
    const data = new TYPES[response.headers.get("x-type")](await response.arrayBuffer());
    this.#ready.set(key, { rows, columns, channels, data });
    this.#bytes += data.byteLength;
    for (const [oldest, plane] of this.#ready) {
      if (this.#bytes < KEPT_BYTES || this.#ready.size < 40) break;
      this.#bytes -= plane.data.byteLength;
      this.#ready.delete(oldest);
      this.#asked.delete(oldest);
    }
  }

  // A copy of the plane's mask to draw on, which `undo` takes back.
  begin(index, from = this.peek("mask", index)) {
    this.#undos = [...this.#undos.slice(1 - UNDOS), [index, this.edited.get(index)]];
    const copy = { ...from, data: from.data.slice(), drawn: null };
    this.edited.set(index, copy);
    return copy;
  }

  // It gives the plane that changed.
  undo() {
    const [index, before] = this.#undos.pop() ?? [];
    if (before) this.edited.set(index, before);
    else this.edited.delete(index);
    return index;
  }

  asRuns() {
    return [...this.edited].map(([plane, { data }]) => {
      const runs = [];
      for (const label of data) {
        if (runs.at(-1)?.[0] === label) runs.at(-1)[1]++;
        else runs.push([label, 1]);
      }
      return { plane, runs };
    });
  }
}

// A line of this radius in columns. `tall` is a pixel's height over its width.
export function paint(mask, [x0, y0], [x1, y1], radius, tall, label) {
  const steps = Math.ceil(Math.hypot(x1 - x0, y1 - y0) / Math.max(1, radius / 3)) || 1;
  for (let step = 0; step <= steps; step++) {
    const [x, y] = [x0 + ((x1 - x0) * step) / steps, y0 + ((y1 - y0) * step) / steps];
    for (let row = Math.max(0, Math.floor(y - radius / tall)); row < Math.min(mask.rows, y + radius / tall); row++) {
      const half = Math.sqrt(radius ** 2 - ((row + 0.5 - y) * tall) ** 2);
      const [left, right] = [Math.max(0, Math.round(x - half)), Math.min(mask.columns, Math.round(x + half))];
      if (left < right) mask.data.fill(label, row * mask.columns + left, row * mask.columns + right);
    }
  }
  mask.drawn = null;
}

// Give the label to the connected area around a point, such as the inside of a drawn border.
export function flood(mask, [x, y], label) {
  const { data, rows, columns } = mask;
  const start = Math.floor(y) * columns + Math.floor(x);
  const old = data[start];
  if (x < 0 || x >= columns || y < 0 || y >= rows || old === label) return;
  for (const waiting = [start]; waiting.length; ) {
    const at = waiting.pop();
    if (data[at] !== old) continue;
    data[at] = label;
    waiting.push(at - columns, at + columns, at % columns ? at - 1 : at, (at + 1) % columns ? at + 1 : at);
  }
  mask.drawn = null;
}
