// File selection. A browser snapshots a file when it is chosen, so a file that changes on disk must be chosen again.

import { createButton, createFormField, h, setChildren } from "../dom.js";

const MAX_RULE_FILE_BYTES = 2_000_000;

// The input is reset after each choice, because choosing the same path again would otherwise fire no event.
// Several files are passed to onfile one by one, in the order of compareFiles.
export function createFileInput(onfile, attributes = {}, compareFiles = undefined) {
  const input = h("input", { type: "file", ...attributes });
  input.addEventListener("change", () => {
    const files = [...input.files].sort(compareFiles);
    input.value = "";
    for (const file of files) onfile(file);
  });
  return input;
}

// A labelled input for an optional file, with the chosen name and a button to remove it.
export function createOptionalFilePicker(label, hint, onchange) {
  const nameBox = h("div.file-name", { role: "status" });
  let file = null;
  function setFile(value) {
    file = value;
    const removeButton = createButton("Remove", () => setFile(null), {
      class: "link",
      "aria-label": `Remove ${file?.name}`,
    });
    setChildren(nameBox, file && [h("strong", file.name), " ", removeButton]);
    onchange();
  }
  const node = createFormField(label, createFileInput(setFile), hint);
  node.append(nameBox);
  return { node, getFile: () => file };
}

export async function isModified(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
    return false;
  } catch {
    return true;
  }
}

// Uploading a modified file would fail as a network error, which names the wrong cause.
export async function requireUnmodified(file) {
  if (await isModified(file)) throw new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
}

export function enableFileDrop(zone, onfile) {
  zone.addEventListener("dragover", () => zone.classList.add("drag-over"));
  zone.addEventListener("dragleave", () => zone.classList.remove("drag-over"));
  zone.addEventListener("drop", ({ dataTransfer: { files } }) => {
    zone.classList.remove("drag-over");
    if (files.length) onfile(files[0]);
  });
}

export async function readRuleFile(file) {
  if (file.size > MAX_RULE_FILE_BYTES) throw new Error(`${file.name} is over the limit of 2 MB for rules.`);
  return decodeText(await file.arrayBuffer());
}

// Decodes UTF-8, UTF-16 or cp1252. The user sees the text, so a wrong guess is evident.
export function decodeText(buffer) {
  const [first, second] = new Uint8Array(buffer);
  const encoding =
    first === 0xff && second === 0xfe ? "utf-16le" : first === 0xfe && second === 0xff ? "utf-16be" : "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(buffer);
  } catch {
    return new TextDecoder("windows-1252").decode(buffer);
  }
}
