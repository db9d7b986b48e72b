// Following a job, and what it made.

import { get, request, save, send } from "./api.js";
import { ask, badge, button, card, choice, counted, facts, fill, folded, form, h, heading, item, notice, page, pause, percent, quiet, refresh, row, table, toast, when } from "./dom.js";
import { COLOURS } from "./layers.js";

const NAMES = {
  predict: "Reading", inspect: "Inspecting", train: "Training", evaluate: "Scoring", fit: "Fitting",
  merge: "Merging", audit: "Privacy audit", compare: "Comparing recipes", import: "Importing",
};
const FILES = { "model.mqm": "Download the signed model", "summary.json": "Download the summary to share" };

export const isOpen = (job) => job.state === "queued" || job.state === "running";
const title = (job) => `${NAMES[job.kind]}: ${job.title}`;

export function jobItem(job) {
  const failures = job.outcome?.failures?.length;
  const state = job.state === "running" ? badge("running", percent(job.progress.fraction)) : failures ? badge("failed", `${failures} failed`) : badge(job.state);
  return item(`#/jobs/${job.id}`, title(job), job.outcome?.error ?? `${job.owner} · ${when(job.created)}`, state);
}

export async function start(work) {
  location.hash = `#/jobs/${(await send("POST", "jobs", work)).id}`;
}

// An element that shows the job's progress, and then whatever `ended` makes of it.
export function following(job, signal, ended) {
  const [element, bar, words, trouble, figures] = [h("div.stack"), h("progress", { "aria-label": "Progress" }), h("p.grow"), h("div.stack"), h("div.stack")];
  const cancel = button("Cancel", () => send("POST", `jobs/${job.id}/cancel`));
  const waiting = isOpen(job);
  fill(element, waiting && card(null, row(words, cancel), bar, trouble), figures);

  (async () => {
    while (isOpen(job) && !signal.aborted) {
      const { stage, fraction, seconds_left: left } = job.progress;
      fill(words, stage, fraction > 0 && ` ${percent(fraction)}`, left != null && `, ${left < 90 ? `${Math.round(left)} s` : `${Math.round(left / 60)} min`} left`);
      bar.value = fraction;
      fill(figures, learning(job.progress));
      await pause(job.kind === "predict" ? 150 : 600);
      try {
        job = await get(`jobs/${job.id}`);
        fill(trouble);
      } catch (error) {
        fill(trouble, notice(error.message, "bad"));
        if (error.status === 404) return;
        await pause(1500);
      }
    }
    if (signal.aborted) return;
    const stopped = job.state === "failed" ? notice(job.outcome.error, "bad") : job.state === "cancelled" && notice("It was cancelled.", "plain");
    fill(element, stopped || (await ended(await get(`jobs/${job.id}`), waiting)));
  })().catch((error) => fill(element, notice(error.message, "bad")));
  return element;
}

export async function jobPage(id, signal) {
  const job = await get(`jobs/${id}`);
  async function remove() {
    if (!(await ask("Delete this job?", "Its report and model file are deleted. Results, and members of panels, stay.", "Delete"))) return;
    await send("DELETE", `jobs/${id}`);
    history.back();
  }
  return page(heading(title(job)), following(job, signal, job.kind === "predict" ? predicted : made), row(button("Delete", remove, "danger")));
}

function predicted({ outcome: { results, failures, skipped } }, watched) {
  if (watched && results.length === 1 && !failures.length) {
    if (skipped.length) toast(skipped.join(" "));
    return location.replace(`#/results/${results[0]}`);
  }
  return card(`${counted(results.length, "scan")} answered`,
    failures.slice(0, 50).map((each) => notice(each, "bad")),
    failures.length > 50 && quiet(`And ${failures.length - 50} more.`),
    skipped.length > 0 && folded(`${counted(skipped.length, "file")} passed over`, skipped.slice(0, 50).map((each) => quiet(each))),
    row(h("a.button.primary", { href: "#/" }, "Open the work list")));
}

async function made(job) {
  const { outcome, files } = job;
  const fitted = outcome.members && [["Member", "Weight", "Alone", "Adds", ""], ...outcome.members.map((each) => [each.name, each.weight, each.alone.toFixed(3), adds(each), each.note])];
  return [
    card(outcome.cases && !fitted ? `On ${counted(outcome.cases, "held-out case")}` : "Done",
      outcome.verdict && notice(outcome.verdict, "plain"),
      table(fitted || outcome.table || []),
      fitted && quiet(`Scores are ${outcome.measure}. On these ${outcome.cases} cases the panel goes from ${outcome.before.toFixed(3)} to ${outcome.after.toFixed(3)}.`),
      outcome.verdict && !job.request.dataset && quiet("A case that was accepted unchanged favours the panel that answered it."),
      [...(outcome.caveats ?? []), outcome.leak].map((each) => each && quiet(each)),
      row(files.map((name) => button(FILES[name] ?? name, () => save(`jobs/${job.id}/files/${name}`, name))))),
    outcome.model && (await adoption(job)),
    learning(job.progress),
    await report(job),
  ];
}

export const adds = ({ adds: gain }) => {
  const signed = (number) => `${number < 0 ? "" : "+"}${number.toFixed(3)}`;
  return gain ? signed(gain.mean) + (gain.low == null ? "" : ` (${signed(gain.low)} to ${signed(gain.high)})`) : "";
};

async function adoption(job) {
  const panels = await get("panels");
  const holder = panels.find((panel) => panel.members.some((each) => each.id === job.outcome.model));
  if (holder) {
    const back = async () => (await send("DELETE", `panels/${holder.name}/members/${job.outcome.model}`), refresh());
    return card("Adopted", quiet(`It is a member of ${holder.name}.`), row(button("Go back to the panel without it", back)));
  }
  async function adopt({ panel }) {
    if (!panel) {
      const named = await ask("A new panel", "Letters, digits and dashes.", "Create", h("label", {}, "Name", h("input", { name: "name", required: true })));
      if (!named) return;
      panel = (await send("POST", "panels", named)).name;
    }
    await send("POST", `panels/${panel}/adoptions`, { job: job.id });
    refresh();
  }
  const names = [["", "A new panel"], ...panels.map((each) => each.name)];
  return card("Use this model", quiet("Nothing changes until you adopt it, and you can go back."), form("Adopt", adopt, choice("Into", "panel", names, job.request.panel)));
}

export async function report(job) {
  const name = job.files.find((each) => each.endsWith(".html"));
  if (!name) return null;
  const srcdoc = await (await request("GET", `jobs/${job.id}/files/${name}`)).text();
  return h("iframe", { sandbox: "", srcdoc, title: "The report" });
}

function learning({ curves, ranking, messages }) {
  const measure = curves.some((point) => "validation_dice" in point) ? "validation_dice" : "validation_accuracy";
  const charts = [chart("Training loss", curves, "loss", COLOURS[0]), chart(measure === "validation_dice" ? "Validation Dice" : "Validation accuracy", curves, measure, COLOURS[1])];
  const distinct = (name) => [...new Set(ranking.map((each) => each[name]))];
  const score = (extractor, classifier) => ranking.find((each) => each.extractor === extractor && each.classifier === classifier)?.f1.toFixed(3);
  const grid = [["F1", ...distinct("classifier")], ...distinct("extractor").map((name) => [name, ...distinct("classifier").map((each) => score(name, each))])];
  const parts = [charts.some(Boolean) && h("div.charts", {}, charts), table(grid), messages.map((each) => quiet(each))].flat().filter(Boolean);
  return parts.length > 0 && card(null, parts);
}

function chart(name, curves, measure, colour) {
  const points = curves.filter((point) => measure in point);
  if (!points.length) return null;
  const top = Math.max(1, ...points.map((point) => point[measure]));
  const places = points.map((point) => [30 + (260 * point.step) / points.at(-1).step, 110 - (100 * point[measure]) / top]);
  return h("div", {}, facts([[name, points.at(-1)[measure].toFixed(3)]]),
    h("svg", { viewBox: "0 0 300 130", role: "img", "aria-label": name },
      [[10, top.toFixed(1)], [110, "0"]].map(([y, text]) => [h("line", { x1: 30, x2: 290, y1: y, y2: y, stroke: "#303c48" }), h("text", { x: 24, y: y + 4, "text-anchor": "end" }, text)]),
      h("text", { x: 290, y: 126, "text-anchor": "end" }, `step ${points.at(-1).step}`),
      h("polyline", { points: [places[0], ...places].join(" "), fill: "none", stroke: colour, "stroke-width": 2, "stroke-linecap": "round" })));
}
