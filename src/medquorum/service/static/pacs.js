// What the DICOM node has received, and what waits to be sent back.

import { get } from "./api.js";
import { card, counted, empty, fill, h, heading, item, notice, page, quiet, when } from "./dom.js";

export async function pacsPage(_, signal) {
  const content = h("div.stack");

  function draw({ address, undelivered, trouble, series }) {
    const waiting = undelivered ? `${counted(undelivered, "result")} to be sent.` : "No result waits to be sent.";
    const items = series.map((each) => item(each.job ? `#/jobs/${each.job}` : "#/pacs",
      [each.patient, each.modality, each.body_part, each.description].filter(Boolean).join(" · "),
      `${each.outcome} ${counted(each.images, "image")} from ${each.caller} · ${when(each.received)}`));
    fill(content,
      card(null, h("p", {}, address ? `Send series to ${address}.` : "Send series by DICOMweb."),
        trouble ? notice(`${waiting} ${trouble}`, "bad") : quiet(waiting)),
      h("div.list.wrapped", {}, items.length ? items : empty("No series has come lately.")));
  }

  draw(await get("pacs"));
  const timer = setInterval(() => get("pacs").then(draw, () => {}), 3000);
  signal.aborted ? clearInterval(timer) : signal.addEventListener("abort", () => clearInterval(timer));
  return page(heading("PACS"), content);
}
