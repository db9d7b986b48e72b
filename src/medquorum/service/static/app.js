// Which page to show, and signing in.

import { accessPage } from "./access.js";
import { get, manages, session } from "./api.js";
import { datasetPage, trainPage } from "./datasets.js";
import { button, card, empty, field, fill, form, h, notice, page, quiet, row } from "./dom.js";
import { jobPage } from "./jobs.js";
import { pacsPage } from "./pacs.js";
import { panelsPage } from "./panels.js";
import { resultPage } from "./result.js";
import { scansPage } from "./scans.js";

// Each gets the rest of the address, and a signal that fires when it is left.
const PAGES = { "": scansPage, results: resultPage, jobs: jobPage, train: trainPage, datasets: datasetPage, panels: panelsPage, pacs: pacsPage, access: accessPage };
const TABS = [["", "Scans", "results"], ["train", "Train", "datasets"], ["panels", "Panels"], ["pacs", "PACS"], ["access", "Access"]];

const main = document.querySelector("main");
let shown = new AbortController();

async function show() {
  shown.abort();
  const { signal } = (shown = new AbortController());
  if (location.hash.startsWith("#token=")) {
    localStorage.token = location.hash.slice("#token=".length);
    session.person = null;
    history.replaceState(null, "", "#/");
  }
  if (!localStorage.token) return signIn();
  const [name = "", id] = location.hash.slice(2).split("/");
  fill(main, empty("Loading…"));
  try {
    session.person ??= await get("me");
    const offered = { train: manages(), pacs: session.person.pacs };
    fill(document.querySelector("nav"), TABS.filter(([tab]) => offered[tab] ?? true).map(([tab, label, within]) =>
      h("a", { href: `#/${tab}`, "aria-current": (name === tab || name === within) && "page" }, label)));
    const content = await (Object.hasOwn(PAGES, name) ? PAGES[name] : scansPage)(encodeURIComponent(id ?? ""), signal);
    if (signal.aborted) return;
    fill(main, content);
    (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  } catch (error) {
    if (signal.aborted) return;
    const back = h("a.button", { href: "#/" }, "Back to the scans");
    fill(main, page(notice(error.message, "bad"), row(button("Try again", show), back)));
  }
}

function signIn(problem) {
  shown.abort();
  session.person = null;
  fill(document.querySelector("nav"));
  const token = field("Token", "token", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const signing = form("Sign in", async (given) => ((localStorage.token = given.token), show()), token);
  const help = quiet("Open the link that the service printed, or paste a token from whoever runs it.");
  fill(main, h("div.page.narrow", {}, card("Sign in", problem && notice(problem, "bad"), help, signing)));
}

addEventListener("signedout", () => {
  if (!localStorage.token) return;
  localStorage.removeItem("token");
  signIn("That token is not valid. It may have been revoked, or the service restarted.");
});
addEventListener("hashchange", show);
addEventListener("refresh", show);
show();
