// Who is signed in, the tokens, and the audit log.

import { get, manages, send, session } from "./api.js";
import { ask, badge, button, card, choice, empty, field, form, h, heading, page, quiet, refresh, row, table, when } from "./dom.js";

const ROLES = [["read", "Read scans"], ["manage", "Also manage models"]];

export async function accessPage() {
  const signOut = () => (localStorage.removeItem("token"), refresh());
  const own = card(null, row(h("p.grow", {}, `Signed in as ${session.person.name}.`), button("Sign out", signOut)));
  if (!manages()) return page(heading("Access"), own);

  const [people, log] = await Promise.all([get("tokens"), get("audit")]);
  async function issue(given) {
    const { token } = await send("POST", "tokens", given);
    const link = h("code", {}, `${location.origin}${location.pathname}#token=${token}`);
    await ask(`A link for ${given.name}`, ["It signs them in, and is shown only now: ", link], "Done");
    refresh();
  }
  const revoke = (name) => async () => {
    if (!(await ask(`Revoke ${name}?`, "The token stops working at once.", "Revoke"))) return;
    await send("DELETE", `tokens/${encodeURIComponent(name)}`);
    refresh();
  };
  const lines = log.slice(0, 100).map((each) => [when(each.time), each.who, each.action.replaceAll("_", " "), each.status, Object.values(each.about).join(" ")]);
  return page(heading("Access"), own,
    card("Tokens", quiet("Give each person their own, so that the log can say who did what."),
      people.map(({ name, role }) => h("div.member.row", {}, h("p.grow", {}, name), badge("ok", role), name !== session.person.name && button("Revoke", revoke(name), "danger"))),
      h("div.member", {}, form("Make a token", issue, field("Name", "name", { required: true }), choice("May", "role", ROLES)))),
    card("Audit log", table([["When", "Who", "Did", "Status", "To"], ...lines]) ?? empty("Nothing has been done yet.")));
}
