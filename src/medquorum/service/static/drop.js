// A place to drop or choose files and folders. `send` gets them, and a function for its progress.

import { button, counted, fill, h, notice, quiet, row } from "./dom.js";

export function dropZone(text, send, { folders = true, accept } = {}) {
  const state = h("div.stack", { role: "status" });
  let busy = false;

  async function take(found) {
    if (busy) return;
    busy = true;
    try {
      const files = (await found).filter(({ name }) => !/(^|\/)\./.test(name));
      if (!files.length) throw new Error("That holds no file.");
      const bar = h("progress", { max: 1, value: 0 });
      const words = quiet(`Sending ${counted(files.length, "file")}…`);
      fill(state, words, bar);
      await send(files, (share) => ((bar.value = share), share === 1 && fill(words, "Working…")));
      fill(state);
    } catch (error) {
      fill(state, notice(error.message, "bad"));
    }
    busy = false;
  }

  function chooser(label, attributes, kind) {
    const input = h("input", { type: "file", hidden: true, multiple: true, ...attributes });
    input.addEventListener("change", () => {
      take([...input.files].map((file) => ({ file, name: file.webkitRelativePath || file.name })));
      input.value = "";
    });
    return [input, button(label, () => input.click(), kind)];
  }

  const buttons = row(chooser("Choose files", { accept }, folders ? "primary" : ""), folders && chooser("Choose a folder", { webkitdirectory: true }));
  const zone = h("div.drop", {
    ondragover: (event) => (event.preventDefault(), zone.classList.add("over")),
    ondragleave: () => zone.classList.remove("over"),
    ondrop(event) {
      event.preventDefault();
      zone.classList.remove("over");
      const items = [...event.dataTransfer.items].filter((each) => each.kind === "file");
      take(Promise.all(items.map((each) => within(each.webkitGetAsEntry(), each.getAsFile()))).then((all) => all.flat()));
    },
  }, quiet(text), buttons);
  return h("div.stack", {}, zone, state);
}

async function within(entry, file) {
  if (!entry) return [{ file, name: file.name }];
  if (entry.isFile) return [{ file: await new Promise((...ends) => entry.file(...ends)), name: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const found = [];
  // A folder is read a hundred entries at a time.
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    for (const files of await Promise.all(some.map((each) => within(each)))) files.forEach((each) => found.push(each));
  }
  return found;
}
