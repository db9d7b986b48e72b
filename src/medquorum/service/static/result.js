// One result: the viewer with its tools, and what the panel found.

import { get, manages, request, save, send, session } from "./api.js";
import { ask, button, check, choice, facts, field, fill, folded, h, notice, percent, quiet, refresh, row, table, toast, values, when } from "./dom.js";
import { DISPUTED, labelColour, memberColour } from "./layers.js";
import { Planes } from "./planes.js";
import { statusBadge } from "./scans.js";
import { surface } from "./surface.js";
import { Viewer } from "./viewer.js";

const WINDOWS = { Lung: [-1100, 300], "Soft tissue": [-160, 240], Bone: [-500, 1300], Brain: [0, 80] };
const MEASURES = {
  lesions: "Lesions", area_mm2: "Area, mm²", diameter_mm: "Diameter, mm", area_px: "Area, pixels", diameter_px: "Diameter, pixels",
  volume_ml: "Volume, ml", mean_hu: "Mean, HU", percent_below_950: "Under −950 HU, %", perc15_hu: "15th percentile, HU",
  kernel: "Kernel", slice_thickness_mm: "Slice thickness, mm", contrast: "Contrast",
};
const KEYS = [
  ["Arrows", "slices, or move; with a drawing tool, move the brush"], ["Page Up, Down", "slices"], ["+ − 0", "zoom, and reset"],
  ["Shift + arrows, Space", "draw"], ["Z", "undo"], ["M W B E F", "choose a tool"],
];

// Edits outlast a visit to another page, until they are accepted.
const unsaved = new Map();
addEventListener("beforeunload", (event) => [...unsaved.values()].some((each) => each.edited.size) && event.preventDefault());

export async function resultPage(id, signal) {
  const result = await get(`results/${id}`);
  const planes = unsaved.get(id) ?? new Planes(id);
  unsaved.set(id, planes);
  signal.addEventListener("abort", () => planes.edited.size || unsaved.delete(id));
  const updates = [];
  const viewer = new Viewer(result.viewing, planes, () => updates.forEach((update) => update()));
  // An element, and how to keep it in step with the viewer.
  const live = (element, update) => (updates.push(() => update(element)), element);
  return h("div.reader", {}, stage(result, viewer, live), side(result, viewer, live));
}

function stage(result, viewer, live) {
  const { kind, units, sequences } = result.viewing;
  const outlines = result.task === "segment";
  const tools = ["Move", "Window", ...(outlines ? ["Brush", "Eraser", "Fill"] : [])];
  const corner = live(h("span.corner"), (element) => {
    const [low, high] = viewer.window;
    const window = `W ${Math.round(high - low)} L ${Math.round((high + low) / 2)}`;
    fill(element, viewer.shown === undefined ? "Loading…" : kind === "volume" && `Slice ${viewer.shown + 1} of ${viewer.count} · ${window}`);
    viewer.canvas.classList.toggle("drawing", viewer.draws);
  });
  const screen = h("div.screen", {}, viewer.canvas, corner);

  function flat() {
    if (!viewer.canvas.isConnected) fill(screen, viewer.canvas, corner);
    solid?.setAttribute("aria-pressed", false);
  }

  function take(name) {
    flat();
    viewer.set({ tool: name.toLowerCase() });
    if (viewer.draws) viewer.layers.add("mask");
    viewer.canvas.focus({ preventScroll: true });
  }

  const solid = kind === "volume" ? button("3D", async () => {
    if (!viewer.canvas.isConnected) return flat();
    const mesh = await (await request("GET", `results/${result.id}/files/mesh.ply`)).arrayBuffer();
    fill(screen, surface(mesh), h("span.corner", {}, "As last saved, first seen from the front. Drag to turn."));
    solid.setAttribute("aria-pressed", true);
    screen.firstChild.focus({ preventScroll: true });
  }) : null;

  viewer.canvas.addEventListener("keydown", (event) => {
    const name = tools.find((each) => each[0].toLowerCase() === event.key);
    if (name && !event.ctrlKey && !event.metaKey) take(name);
  });
  const slices = live(h("input.grow", {
    type: "range", min: 0, max: viewer.count - 1, "aria-label": "Slice", oninput: () => (flat(), viewer.go(slices.valueAsNumber)),
  }), (element) => (element.value = viewer.index));
  const presets = h("select", { "aria-label": "Window", onchange: () => ((viewer.set({ window: WINDOWS[presets.value] })), (presets.selectedIndex = 0)) },
    h("option", { hidden: true }, "Preset"), Object.keys(WINDOWS).map((name) => h("option", {}, name)));
  const sequence = h("select", { "aria-label": "Sequence", onchange: () => viewer.showSequence(sequence.selectedIndex).catch((error) => toast(error.message)) },
    sequences.map((name) => h("option", {}, name)));
  const zoom = (text, label, factor) => Object.assign(button(text, () => viewer.magnify(factor)), { ariaLabel: label });

  return h("div.stage", {}, screen,
    kind === "volume" && h("div.row.tools", {}, slices, sequences.length > 1 && sequence, units === "HU" && presets, solid),
    h("div.row.tools", { role: "toolbar", "aria-label": "Tools" },
      tools.map((name) => live(button(name, () => take(name)), (element) => element.setAttribute("aria-pressed", viewer.tool === name.toLowerCase()))),
      outlines && live(button("Undo", () => viewer.undo()), (element) => (element.disabled = !viewer.planes.edited.size)),
      zoom("−", "Zoom out", 0.8), zoom("+", "Zoom in", 1.25), button("Reset", () => viewer.reset())));
}

function side(result, viewer, live) {
  const path = `results/${result.id}`;
  const outlines = result.task === "segment";
  const slider = (label, name, attributes) =>
    h("label", {}, label, h("input", { type: "range", ...attributes, value: viewer[name], oninput: (event) => viewer.set({ [name]: event.target.valueAsNumber }) }));

  function layer(name, label, colours = []) {
    if (!result.viewing.layers.includes(name)) return null;
    const toggle = (event) => (viewer.layers[event.target.checked ? "add" : "delete"](name), viewer.set());
    const box = check([colours.map((colour) => h("span.swatch", { style: `color: ${colour}` })), label], { onchange: toggle });
    return live(box, () => (box.firstChild.checked = viewer.layers.has(name)));
  }

  async function replace(source) {
    const { shown: index, planes } = viewer;
    if (viewer.saving || index !== viewer.index) return;
    await planes.load(source, index);
    const mask = planes.begin(index, planes.peek(source, index));
    if (source === "mask") mask.data.fill(0);
    viewer.set();
  }

  const chosen = h("div.stack", {}, !outlines && choice("Class", "label", [...(result.label ? [] : [["", "Choose…"]]), ...result.labels], result.label),
    field("Patient id, if known", "patient", { value: result.patient, maxlength: 200 }));

  async function accept() {
    const sent = viewer.planes;
    const untouched = outlines && !result.label && !sent.edited.size;
    if (untouched && !(await ask("Is there nothing to outline?", "It will be learnt as a normal scan.", "Accept as normal"))) return;
    viewer.saving = true;
    await send("PUT", `${path}/acceptance`, { patient: "", ...values(chosen), planes: sent.asRuns() }).finally(() => (viewer.saving = false));
    sent.edited.clear();
    unsaved.delete(result.id);
    toast("Accepted. It can now train a new member.");
    refresh();
  }

  async function remove() {
    if (!(await ask("Delete this result?", "Its scan and any correction are deleted for good.", "Delete"))) return;
    await send("DELETE", path);
    viewer.planes.edited.clear();
    location.hash = "#/";
  }

  async function deliver() {
    if (viewer.planes.edited.size) return toast("Save your correction first.");
    await send("PUT", `${path}/delivery`);
    toast("It is on its way.");
  }

  async function next() {
    const [first] = (await get("results", { limit: 2 })).results.filter((each) => each.status === "review" && each.id !== result.id);
    location.hash = first ? `#/results/${first.id}` : "#/";
    if (!first) toast("Nothing else waits for review.");
  }

  const labels = outlines && result.labels.length > 1 && choice("Draw", null, result.labels.map((name, n) => [n + 1, name]));
  if (labels) labels.addEventListener("change", (event) => viewer.set({ label: Number(event.target.value) }));
  const accepted = result.status === "accepted";

  return h("aside.side.stack", {},
    h("div.stack", {}, row(h("h1.grow", {}, result.name), statusBadge(result)), quiet(`${result.panel} · ${when(result.created)}`),
      accepted ? quiet(`${result.corrected ? "Corrected and accepted" : "Accepted"} by ${result.accepted_by}.`) : result.message && notice(result.message)),
    live(h("div.stack", {}, slider("Brush size", "brush", { min: 2, max: 60 }), labels,
      row(button(viewer.count > 1 ? "Clear the slice" : "Clear", () => replace("mask")), button("As predicted", () => replace("predicted")))),
    (element) => (element.hidden = !viewer.draws)),
    measures(result),
    Object.entries(result.probabilities).map(([name, share]) =>
      h("div", {}, row(h("span.grow", {}, name), percent(share)), h("progress", { value: share, "aria-label": name }))),
    h("div", {},
      layer("mask", result.labels.length > 1 ? result.labels.join(", ") : "Outline", result.labels.slice(0, 7).map((_, n) => labelColour(n + 1))),
      layer("heat", `Heat map: yellow speaks for ${result.predicted}`),
      layer("agreement", "Where the votes disagree", [DISPUTED]),
      result.members.map((each, n) => layer(`member${n}`, `${each.name}: ${each.answer}`, [memberColour(n)])),
      result.viewing.layers.length > 0 && slider("Opacity", "opacity", { min: 0, max: 0.6, step: 0.05 })),
    chosen,
    row(live(button("", accept, "primary"), (element) => fill(element, viewer.planes.edited.size ? "Save and accept" : accepted ? "Save" : "Accept")),
      accepted && button("Reopen", async () => (await send("DELETE", `${path}/acceptance`), refresh())),
      button("Next to review", next),
      session.person.pacs && result.dicom.length > 0 && button("Send to PACS", deliver)),
    result.delivery && quiet(`${deliveryState(result.delivery)} ${result.delivery.note}`),
    h("div", {},
      folded("Downloads", row(result.files.map((name) => button(name, () => save(`${path}/files/${name}`, `${result.name.split("/").at(-1)}.${name}`))))),
      result.members.length > 0 && folded("Members that made it", facts(result.members.map((each) => [each.name, `${each.answer} · weight ${each.weight} · ${each.id.slice(0, 12)}`]))),
      folded("Keyboard", facts(KEYS))),
    (manages() || session.person.name === result.owner) && row(button("Delete", remove, "danger")));
}

function deliveryState({ due, outdated }) {
  if (due != null) return "Waiting to be sent to the PACS.";
  return outdated ? "The PACS has an earlier version. Send this one if it should have it too." : "Sent to the PACS.";
}

// Measures that each label has too make a table.
function measures(result) {
  const given = result.measurements;
  const shown = (value) => (typeof value === "number" ? value.toLocaleString() : value);
  const names = Object.keys(MEASURES).filter((name) => name in given && !(name.endsWith("_px") && given.area_mm2 != null));
  const byLabel = names.filter((name) => result.labels.length > 1 && `${name} ${result.labels[0]}` in given);
  const found = result.label === "none" ? "Nothing outlined" : result.label;
  const others = names.filter((name) => !byLabel.includes(name)).map((name) => [MEASURES[name], shown(given[name])]);
  return [
    facts([["Found", found], ["Agreement", result.agreement != null && percent(result.agreement)], ...others]),
    table([["", "All", ...result.labels], ...byLabel.map((name) => [MEASURES[name], ...["", ...result.labels].map((label) => shown(given[`${name} ${label}`.trim()]))])]),
  ];
}
