// Correction rules, and declared and rejected error patterns. Their text survives a reload, as the edit rules' does.

import { createFormField, h } from "../dom.js";
import { createAlertBox } from "../notices.js";
import { loadItem, storeItem } from "../storage.js";
import { createFileInput, readRuleFile } from "./file_picker.js";

const DRAFT_ITEM = "patterns";

export function createPatternFields(onchange) {
  const draft = loadItem(DRAFT_ITEM) ?? {};
  const alerts = createAlertBox();

  function updateDraft(name, text) {
    storeItem(DRAFT_ITEM, Object.assign(draft, { [name]: text }));
    onchange();
  }

  function createTextArea(name, placeholder) {
    const textArea = h("textarea.code", { rows: 4, spellcheck: "false", placeholder });
    textArea.value = draft[name] ?? "";
    textArea.addEventListener("input", () => updateDraft(name, textArea.value));
    return textArea;
  }

  function listLines(name) {
    const lines = (draft[name] ?? "").split("\n").map((line) => line.trim());
    return lines.some(Boolean) ? lines.filter(Boolean) : undefined;
  }

  const corrections = createTextArea("corrections", "if (costs < 0) costs <- -costs");
  const fileInput = createFileInput((file) =>
    alerts.runAction(async () => updateDraft("corrections", (corrections.value = await readRuleFile(file)))),
  );
  return {
    controls: [
      createFormField("Declared patterns", createTextArea("patterns", "wages = true / 12"), "One on each line."),
      createFormField(
        "Rejected patterns",
        createTextArea("rejected_patterns", "staff = 999"),
        "Not to be learnt. A field's name rejects all of its patterns.",
      ),
      createFormField("Correction rules", corrections, "As in R's dcmodify. They run before the model."),
      h("div", createFormField("Open a file of corrections", fileInput), alerts.node),
    ],
    hasDraft: Object.values(draft).some((text) => text.trim()),
    readOptions: () => ({
      patterns: listLines("patterns"),
      rejected_patterns: listLines("rejected_patterns"),
      corrections: draft.corrections?.trim() ? draft.corrections : undefined,
    }),
  };
}
