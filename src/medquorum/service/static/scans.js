// Sending scans, and the work list.

import { get, upload } from "./api.js";
import { badge, button, card, check, choice, empty, field, fill, folded, h, heading, item, notice, page, values, when } from "./dom.js";
import { dropZone } from "./drop.js";
import { isOpen, jobItem } from "./jobs.js";

const STATUS = { review: "Review", ok: "OK", accepted: "Accepted" };
export const statusBadge = (result) => badge(result.status, STATUS[result.status]);

let search = "";

export async function scansPage(_, signal) {
  const [panels, first] = await Promise.all([get("panels"), get("results", { search })]);
  const names = panels.map((each) => [each.name, each.takes ? `${each.name} (${each.takes})` : each.name]);
  const options = h("div.stack", {},
    choice("Panel", "panel", names, localStorage.panel),
    folded("Options", h("div.fields", {},
      field("Pixel size, mm", "pixel_size", { type: "number", min: 0 }),
      field("Modality, if not stated", "modality", { placeholder: "CT" }),
      field("Margins to crop", "crop", { placeholder: "top=60" }),
      field("Slide tile width, mm", "tile_mm", { type: "number", min: 0 })),
      check("Also take pictures unlike the training images", { name: "force" }),
      check("Do not predict: I will label these myself", { name: "blank" })));

  const zone = dropZone("Drop pictures, a DICOM folder or a zip here", async (files, progress) => {
    const query = values(options);
    localStorage.panel = query.panel;
    const answer = await upload("predictions", query, files, progress);
    if (!signal.aborted) location.hash = `#/${answer.viewing ? "results" : "jobs"}/${answer.id}`;
  });

  const [list, more, jobs] = [h("div.list"), h("div.stack"), h("div.list", { hidden: true })];
  let asked = 0;

  function draw(found, earlier = []) {
    const items = found.results.map((each) =>
      item(`#/results/${each.id}`, each.name, [each.label || "not labelled", each.panel, when(each.created)].join(" · "), statusBadge(each)));
    const none = empty(search ? "No result matches that search." : "No scans yet. Send one above, and it will be listed here.");
    fill(list, earlier, items, !items.length && !earlier.length && none);
    fill(more, found.next && button("Show more", async () => draw(await get("results", { search, before: found.next }), [...list.children])));
  }

  async function reload() {
    const turn = ++asked;
    try {
      const found = await get("results", { search });
      if (turn === asked) draw(found);
    } catch (error) {
      fill(more, notice(error.message, "bad"));
    }
  }

  let working = false;
  async function watch() {
    const recent = await get("jobs", { kind: "predict" }).catch(() => []);
    const troubled = (job) => (job.state === "failed" || job.outcome?.failures?.length) && Date.now() - new Date(job.created) < 864e5;
    const shown = recent.filter((job) => isOpen(job) || troubled(job));
    fill(jobs, shown.map(jobItem)).hidden = !shown.length;
    if (working) reload();
    working = recent.some(isOpen);
    if (working) setTimeout(() => signal.aborted || watch(), 1000);
  }

  draw(first);
  watch();
  const finder = h("input.grow", {
    type: "search", value: search, placeholder: "Search", "aria-label": "Search names, patients, panels and labels",
    oninput: () => ((search = finder.value), reload()),
  });
  return page(card("Read a scan", options, zone), jobs, heading("Work list", finder), list, more);
}
