// A volume's surface, turned by dragging or by the arrow keys. It is drawn without WebGL, which
// remote desktops and locked-down browsers often lack.

import { h } from "./dom.js";

const SIDE = 640;

// From the binary PLY that the service writes.
function parsed(buffer) {
  const header = new TextDecoder("latin1").decode(buffer.slice(0, 600)).split(/(?<=end_header\n)/)[0];
  const [vertices, faces] = [...header.matchAll(/element \w+ (\d+)/g)].map((each) => Number(each[1]));
  const view = new DataView(buffer, header.length);
  const triples = (Type, count, read) => Type.from({ length: 3 * count }, (_, n) => read((n / 3) | 0, n % 3));
  const points = triples(Float32Array, vertices, (n, axis) => view.getFloat32(15 * n + 4 * axis, true));
  const colours = triples(Uint8Array, vertices, (n, part) => view.getUint8(15 * n + 12 + part));
  const corners = triples(Int32Array, faces, (n, corner) => view.getInt32(15 * vertices + 13 * n + 1 + 4 * corner, true));

  const [low, high] = [[Infinity, Infinity, Infinity], [-Infinity, -Infinity, -Infinity]];
  points.forEach((own, n) => ((low[n % 3] = Math.min(low[n % 3], own)), (high[n % 3] = Math.max(high[n % 3], own))));
  const scale = (1.1 * SIDE) / Math.hypot(...high.map((own, n) => own - low[n]));
  points.forEach((own, n) => (points[n] = (own - (low[n % 3] + high[n % 3]) / 2) * scale));
  return { points, colours, corners };
}

function rendered({ points, colours, corners }, turn, tilt) {
  const [x, y, depth, ...normal] = Array.from({ length: 6 }, () => new Float32Array(points.length / 3));
  const [cosTurn, sinTurn, cosTilt, sinTilt] = [turn, tilt].flatMap((angle) => [Math.cos(angle), Math.sin(angle)]);
  for (let n = 0; n < x.length; n++) {
    const [left, back, up] = [points[3 * n], points[3 * n + 1], points[3 * n + 2]];
    const away = left * sinTurn + back * cosTurn;
    x[n] = SIDE / 2 + left * cosTurn - back * sinTurn;
    y[n] = SIDE / 2 - (up * cosTilt + away * sinTilt);
    depth[n] = away * cosTilt - up * sinTilt;
  }
  for (let n = 0; n < corners.length; n += 3) {
    const [a, b, c] = [corners[n], corners[n + 1], corners[n + 2]];
    const cross = (u, v) => (u[b] - u[a]) * (v[c] - v[a]) - (v[b] - v[a]) * (u[c] - u[a]);
    const [across, down, forth] = [cross(y, depth), cross(depth, x), cross(x, y)];
    for (const corner of [a, b, c]) (normal[0][corner] += across), (normal[1][corner] += down), (normal[2][corner] += forth);
  }
  const light = x.map((_, n) => 0.2 + (0.8 * Math.abs(normal[2][n])) / (Math.hypot(normal[0][n], normal[1][n], normal[2][n]) || 1));

  const image = new ImageData(SIDE, SIDE);
  const nearest = new Float32Array(SIDE * SIDE).fill(Infinity);
  for (let n = 0; n < corners.length; n += 3) {
    const [a, b, c] = [corners[n], corners[n + 1], corners[n + 2]];
    const area = (x[b] - x[a]) * (y[c] - y[a]) - (y[b] - y[a]) * (x[c] - x[a]);
    const [right, bottom] = [Math.min(SIDE - 1, Math.max(x[a], x[b], x[c])), Math.min(SIDE - 1, Math.max(y[a], y[b], y[c]))];
    for (let row = Math.max(0, Math.ceil(Math.min(y[a], y[b], y[c]))); row <= bottom; row++) {
      for (let column = Math.max(0, Math.ceil(Math.min(x[a], x[b], x[c]))); column <= right; column++) {
        const ofB = ((column - x[a]) * (y[c] - y[a]) - (row - y[a]) * (x[c] - x[a])) / area;
        const ofC = ((x[b] - x[a]) * (row - y[a]) - (y[b] - y[a]) * (column - x[a])) / area;
        const ofA = 1 - ofB - ofC;
        const at = row * SIDE + column;
        const far = ofA * depth[a] + ofB * depth[b] + ofC * depth[c];
        if (!(Math.min(ofA, ofB, ofC) > -1e-4 && far < nearest[at])) continue;
        nearest[at] = far;
        const shade = ofA * light[a] + ofB * light[b] + ofC * light[c];
        for (let part = 0; part < 3; part++) image.data[4 * at + part] = shade * colours[3 * a + part];
        image.data[4 * at + 3] = 255;
      }
    }
  }
  return image;
}

export function surface(buffer) {
  const mesh = parsed(buffer);
  if (!mesh.corners.length) throw new Error("Nothing is outlined, so there is no surface.");
  let [turn, tilt, frame, last] = [0, 0, 0, null];

  function rotate(across, down) {
    [turn, tilt] = [turn + across / 120, Math.max(-1.5, Math.min(1.5, tilt + down / 120))];
    frame ||= requestAnimationFrame(() => ((frame = 0), canvas.getContext("2d").putImageData(rendered(mesh, turn, tilt), 0, 0)));
  }

  const canvas = h("canvas", {
    width: SIDE, height: SIDE, tabindex: 0, role: "application", "aria-label": "The surface. Drag, or use the arrow keys, to turn it.",
    onpointerdown: (event) => (canvas.setPointerCapture(event.pointerId), (last = event)),
    onpointermove: (event) => last && (rotate(event.clientX - last.clientX, event.clientY - last.clientY), (last = event)),
    onlostpointercapture: () => (last = null),
    onkeydown(event) {
      const by = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] }[event.key];
      if (by) event.preventDefault(), rotate(...by);
    },
  });
  canvas.style.objectFit = "contain";
  rotate(0, 0);
  return canvas;
}
