// From a plane's values to something that a canvas can draw.

// Okabe and Ito's palette, which stays distinct with colour blindness.
export const COLOURS = ["#e69f00", "#56b4e9", "#cc79a7", "#f0e442", "#009e73", "#d55e00", "#0072b2"];
export const labelColour = (label) => COLOURS[(label - 1) % COLOURS.length];
export const memberColour = (place) => COLOURS[(place + 1) % COLOURS.length];
export const DISPUTED = "#ffffff";

const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const packed = (red, green, blue, alpha = 255) => (alpha << 24) | (blue << 16) | (green << 8) | red;

export function raster(plane, colourAt, canvas = document.createElement("canvas")) {
  const image = new ImageData(plane.columns, plane.rows);
  const pixels = new Uint32Array(image.data.buffer);
  for (let at = 0; at < pixels.length; at++) pixels[at] = colourAt(at);
  Object.assign(canvas, { width: plane.columns, height: plane.rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function windowed({ data, channels }, [low, high]) {
  const scale = 255 / (high - low || 1);
  const shade = (at) => Math.max(0, Math.min(255, (data[at] - low) * scale)) | 0;
  if (channels === 3) return (at) => packed(shade(3 * at), shade(3 * at + 1), shade(3 * at + 2));
  return (at) => 0xff000000 | (0x010101 * shade(at));
}

export const disputed = ({ data }) => (at) => packed(255, 255, 255, Math.max(0, 215 - data[at]));

export const heat = ({ data }) => (at) => {
  const place = (data[at] / 256) * (VIRIDIS.length - 1);
  const [below, above] = VIRIDIS.slice(place | 0);
  return packed(...below.map((own, n) => own + (above[n] - own) * (place % 1)));
};

// By label, its area and its border along the pixels' edges.
export function shapes(mask) {
  if (mask.drawn) return mask.drawn;
  const { data, rows, columns } = mask;
  const found = new Map();
  for (let row = 0; row < rows; row++) {
    for (let column = 0, start = 0; column < columns; column++) {
      const at = row * columns + column;
      const label = data[at];
      if (!label) continue;
      if (!found.has(label)) found.set(label, { area: new Path2D(), border: new Path2D() });
      const { area, border } = found.get(label);
      const edge = (x, y, across, down) => (border.moveTo(x, y), border.lineTo(x + across, y + down));
      if (!column || data[at - 1] !== label) edge((start = column), row, 0, 1);
      if (data[at - columns] !== label) edge(column, row, 1, 0);
      if (data[at + columns] !== label) edge(column, row + 1, 1, 0);
      if (column === columns - 1 || data[at + 1] !== label) {
        edge(column + 1, row, 0, 1);
        area.rect(start, row, column + 1 - start, 1);
      }
    }
  }
  return (mask.drawn = found);
}
