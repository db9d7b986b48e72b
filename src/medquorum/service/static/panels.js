// The panels with their members, and whose models are trusted.

import { get, manages, send, upload } from "./api.js";
import { ask, badge, button, card, choice, counted, facts, field, folded, form, h, heading, notice, page, quiet, refresh, row, table, toast } from "./dom.js";
import { dropZone } from "./drop.js";
import { adds, start } from "./jobs.js";


export async function panelsPage() {
  const [panels, [own, ...signers]] = await Promise.all([get("panels"), get("signers")]);
  const create = async ({ labels, ...given }) => {
    await send("POST", "panels", { ...given, labels: labels?.split(",").map((each) => each.trim()) ?? [] });
    refresh();
  };
  const distrust = ({ key, name }) => async () => {
    if (!(await ask(`Stop trusting ${name}?`, "Their models lose their votes in every panel.", "Stop trusting"))) return;
    await send("DELETE", `signers/${key}`);
    refresh();
  };
  return page(
    heading("Panels"),
    panels.map(panelCard),
    manages() && card(null, folded("Start a new panel", quiet("Scans that are sent to a panel with no member wait for you to label them."),
      form("Create", create, field("Name", "name", { required: true, pattern: "[A-Za-z0-9][\\w\\-]*", title: "Letters, digits and dashes" }),
        choice("Task", "task", [["segment", "Outline"], ["classify", "Classify"]]), field("Labels or classes", "labels", { required: true, value: "lesion" })))),
    card("Signers", quiet("This site's key, for others to trust:"), h("code", {}, own.key),
      signers.map((each) => h("div.member.row", {}, h("div.grow", {}, h("p", {}, each.name), h("code.quiet", {}, each.key)), manages() && button("Stop trusting", distrust(each), "danger")))));
}

function panelCard(panel) {
  const about = [panel.task && `${panel.task === "segment" ? "Outlines" : "Tells apart"} ${panel.labels.join(", ")}`, panel.takes].filter(Boolean).join(" in ");
  const improve = async () => start({ kind: "train", panel: panel.name, minutes: panel.members.length ? 2 : 5 });
  return h("section.card", { "aria-label": panel.name }, h("h2", {}, panel.name), quiet(about),
    panel.problems.map((each) => notice(each, "bad")),
    panel.members.length ? panel.members.map((each) => memberRow(panel, each)) : quiet("It has no member yet."),
    manages() && h("div.member.stack", {},
      quiet(panel.accepted ? `${counted(panel.accepted, "case")} accepted from the work list.` : "Accept results in the work list to train a new member from them."),
      panel.accepted > 0 && row(button("Train a new member", improve, "primary"),
        panel.members.length > 0 && button("See what each member adds", async () => {
          if (await ask("Fit the panel?", "This weighs the members on the accepted cases, and changes the panel's answers from now on.", "Fit")) await start({ kind: "fit", panel: panel.name });
        })),
      folded("Add a file from another site", dropZone("Drop a .mqm file", (files, progress) => join(panel, files, progress), { folders: false, accept: ".mqm" }))));
}

async function join(panel, files, progress) {
  try {
    await upload(`panels/${panel.name}/members`, {}, files, progress);
  } catch (error) {
    const key = error.body?.signer;
    if (!key) throw error;
    const text = [error.message, " Trust it only if its maker confirms this key by another route, such as a phone call: ", h("code", {}, key)];
    const given = await ask("Trust this signer?", text, "Trust and add", field("Their name", "name", { required: true }));
    if (!given) return;
    await send("POST", "signers", { key, ...given });
    return join(panel, files, progress);
  }
  toast("It votes from now on.");
  refresh();
}

function memberRow(panel, member) {
  const { counts, run, credits, privacy, audit, public_sets: seen } = member.card;
  async function remove() {
    if (!(await ask(`Remove ${member.name}?`, "It loses its vote. Its file is kept on the service.", "Remove"))) return;
    await send("DELETE", `panels/${panel.name}/members/${member.id}`);
    refresh();
  }
  return h("div.member.stack", {},
    row(h("b.grow", {}, h("p", {}, member.name)), member.absent ? badge("review", "No vote") : badge("accepted", `Weight ${member.weight}`)),
    facts([["Signed by", member.trusted_as ?? "someone who is not trusted"], ["No vote", member.absent], ["Adds", member.adds && adds(member.adds)], ["Fit", member.adds?.note]]),
    folded("Its card",
      facts([
        ["Id", h("code", {}, member.id)], ["Key", h("code", {}, member.signer)], ["Recipe", run?.recipe],
        ["Trained on", counts?.train && counted(counts.train.cases, "case")], ["Has seen", seen.join(", ")],
        ["Privacy", privacy && `ε ${privacy.epsilon}, δ ${privacy.delta}, for each ${privacy.unit}`], ["Membership AUC", audit?.auc.mean.toFixed(2)],
      ]),
      table(member.scores), credits.map((each) => h("p.quiet", {}, h("small", {}, each))),
      manages() && row(button("Remove from the panel", remove, "danger"))));
}
