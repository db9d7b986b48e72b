// Uploading a data set, and everything that can be done with one.

import { get, send, upload } from "./api.js";
import { ask, badge, button, card, check, choice, counted, empty, facts, field, folded, form, h, heading, item, notice, page, quiet, refresh, row, values, when } from "./dom.js";
import { dropZone } from "./drop.js";
import { following, jobItem, report, start } from "./jobs.js";

const RECIPES = {
  segment: ["quick", "thorough", "lungs", "unet", "attention-unet", "parsenet", "fcn", "maskrcnn-parzen", "threshold"],
  classify: ["quick", "search", "mvit-bilstm", "vgg16", "resnet50", "cnn", "lstm"],
};
const minutes = () => field("Minutes", "minutes", { type: "number", min: 0.1, value: 5 });
const listed = (text) => text?.split(",").map((each) => each.trim()).filter(Boolean) ?? [];

export async function trainPage() {
  const [datasets, panels, jobs] = await Promise.all([get("datasets"), get("panels"), get("jobs")]);
  const zone = dropZone("Drop a folder or zip of scans, with their masks or classes", async (files, progress) => {
    location.hash = `#/datasets/${(await upload("datasets", {}, files, progress)).subject}`;
  });
  const sets = [
    ...datasets.map(({ id, name, created, inspection }) => {
      const cases = inspection?.outcome?.cases;
      return item(`#/datasets/${id}`, name, when(created), cases == null ? badge(inspection?.state ?? "queued") : badge("ok", counted(cases, "case")));
    }),
    ...panels.filter((each) => each.accepted).map((each) => item("#/panels", `Accepted for ${each.name}`, "From the work list", badge("accepted", counted(each.accepted, "case")))),
  ];
  const runs = jobs.filter((job) => job.kind !== "predict" && job.kind !== "inspect").map(jobItem);
  return page(
    card("Train on your own scans", quiet("The folder stays on this service. Only the signed model file is meant to leave it."), zone),
    heading("Data sets"), h("div.list", {}, sets.length ? sets : empty("No data sets yet. Upload a folder above.")),
    heading("Runs"), h("div.list", {}, runs.length ? runs : empty("Nothing has been trained or scored yet.")));
}

export async function datasetPage(id, signal) {
  const [dataset, panels] = await Promise.all([get(`datasets/${id}`), get("panels")]);
  const reinspect = async (given) => {
    await send("PUT", `datasets/${id}/options`, { ...given, where: given.where && [given.where] });
    refresh();
  };
  const own = dataset.options;
  const options = folded("How to read it", form("Inspect again", reinspect,
    choice("Task", "task", [["", "As found"], ["segment", "Outline"], ["classify", "Classify"]], own.task),
    field("Labels to learn", "labels", { value: own.labels }),
    field("Rename labels", "label_map", { value: own.label_map, placeholder: "1=liver,2=tumour" }),
    field("Column of classes", "label_column", { value: own.label_column }),
    field("Only cases where", "where", { value: own.where?.[0], placeholder: "Device=A" }),
    field("Modality", "modality", { value: own.modality, placeholder: "US" }),
    field("Pixel size, mm", "pixel_size", { type: "number", min: 0, value: own.pixel_size }),
    field("Crop", "crop", { value: own.crop, placeholder: "top=60" }),
    field("Sequences", "sequences", { value: own.sequences }),
    choice("Slices with no outline", "undrawn", [["", "As found"], "empty", "unlabelled"], own.undrawn)));

  async function remove() {
    if (!(await ask("Delete this data set?", "Its files are deleted from the service. Models that were trained on it stay.", "Delete"))) return;
    await send("DELETE", `datasets/${id}`);
    location.hash = "#/train";
  }

  async function inspected(job) {
    const { outcome } = job;
    const problems = Object.entries(outcome.problems).map(([effect, lines]) => [h("h2", {}, effect), lines.map((line) => (effect === "Stops training" ? notice(line, "bad") : quiet(line)))]);
    return [card("What is in it", facts(outcome.facts), problems), actions(id, outcome, panels), folded("Contact sheet", await report(job))];
  }

  return page(heading(dataset.name), dataset.inspection && following(dataset.inspection, signal, inspected), card(null, options), row(button("Delete", remove, "danger")));
}

function actions(dataset, { task, trainable }, panels) {
  const fitting = panels.filter((each) => each.members.length && (!task || each.task === task)).map((each) => each.name);
  const panel = () => choice("Panel", "panel", fitting);
  const begin = (kind, change = (given) => given) => (given) => start({ kind, dataset, ...change(given) });
  const classes = () => task === "classify" && [field("Positive class", "positive"), field("Wanted sensitivity", "sensitivity", { type: "number", min: 0, max: 1, placeholder: "0.95" })];

  const preparation = h("div.fields", {}, field("Input size", "size", { placeholder: "256" }), choice("Scaling", "scaling", ["0-1", "0-255", "min-max", "z-score", "z-score-each"]),
    field("Mean", "mean"), field("Std", "std"), field("Labels, in order", "labels"));
  const network = dropZone("Drop an ONNX file", async (files, progress) => {
    location.hash = `#/jobs/${(await upload("imports", { dataset, ...values(preparation) }, files, progress)).id}`;
  }, { folders: false, accept: ".onnx" });

  return [
    trainable && card("Train a model", form("Train", begin("train", (given) => (given.epsilon ? { ...given, minutes: null } : given)),
      minutes(), choice("Recipe", "recipe", [["", "Default"], ...RECIPES[task]]), choice("Start from", "panel", [["", "Scratch"], ...fitting]), classes(),
      field("Privacy ε, if wanted", "epsilon", { type: "number", min: 0.1, max: 100, placeholder: "none" }))),
    card(null, h("div", {},
      task && fitting.length > 0 && [
        folded("Score a panel on it", form("Score", begin("evaluate", (given) => ({ ...given, by: listed(given.by) })), panel(), field("Subgroups by column", "by"), check("Summary to share", { name: "share" }))),
        folded("Fit a panel to it", quiet("This weighs the members on these cases, and changes the panel's answers from now on."), form("Fit", begin("fit"), panel(), classes())),
        folded("Audit what a panel gives away of it", form("Audit", begin("audit"), panel())),
      ],
      fitting.length > 0 && folded("Merge a panel into one model", quiet("It learns the panel's answers on these scans, and needs no labels."), form("Merge", begin("merge"), panel(), minutes())),
      trainable && folded("Compare recipes on it", form("Compare", begin("compare", (given) => ({ ...given, recipes: listed(given.recipes) })),
        field("Recipes", "recipes", { required: true, value: RECIPES[task].slice(0, 2).join(", ") }), field("Folds", "folds", { type: "number", value: 5 }), minutes())),
      folded("Import a network, checked on it", preparation, network))),
  ];
}
