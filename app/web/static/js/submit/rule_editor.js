// The rule editor. Rules are typed, opened from a file, or loaded from a stored rule set.

import { getJson, sendRequest } from "../api.js";
import { createButton, createFormField, h, setChildren, setOptions } from "../dom.js";
import { createAlertBox } from "../notices.js";
import { loadItem, storeItem } from "../storage.js";
import { createFileInput, decodeText, enableFileDrop, readRuleFile } from "./file_picker.js";

const PLACEHOLDER = "revenue == turnover + other_income\nwage_level: wages / staff <= 150\nif (staff > 2) wages > 0";
const DRAFT_ITEM = "rules";

export function createRuleEditor(signal, onchange) {
  // fileName is the opened file's, whose suffix hints at the format. reference is NAME@VERSION of an unmodified set.
  let draft = { text: "", fileName: null, reference: null, ...loadItem(DRAFT_ITEM) };
  let [errorLines, ruleSets] = [[], []];
  const alerts = createAlertBox();
  const gutter = h("div.gutter", { "aria-hidden": "true" });
  const textArea = h("textarea", { id: "rules", rows: 14, wrap: "off", spellcheck: "false", placeholder: PLACEHOLDER });
  const editor = h("div.editor", gutter, textArea);
  const sourceText = h("small.file-name");
  const ruleSetSelect = h("select", { onchange: () => ruleSetSelect.value && alerts.runAction(openRuleSet) });
  const ruleSetField = createFormField("Or use a stored rule set", ruleSetSelect);

  function updateDraft(changes) {
    draft = { ...draft, reference: null, ...changes };
    storeItem(DRAFT_ITEM, draft);
    renderDraft();
    onchange();
  }

  function renderDraft() {
    if (textArea.value !== draft.text) textArea.value = draft.text;
    ruleSetSelect.value = draft.reference ?? "";
    const resetButton = createButton("Detect it from the text", () => updateDraft({ fileName: null }), {
      class: "link",
    });
    setChildren(sourceText, draft.fileName && [`The format is taken from the name ${draft.fileName}. `, resetButton]);
    renderGutter();
  }

  function renderGutter() {
    const labels = textArea.value
      .split("\n")
      .map((_, index) => `${errorLines.includes(index + 1) ? "✕ " : ""}${index + 1}`);
    setChildren(gutter, labels.join("\n"));
    gutter.scrollTop = textArea.scrollTop;
  }

  // The opened file's format no longer applies once its whole text has been replaced or deleted.
  textArea.addEventListener("beforeinput", () => {
    const { value, selectionStart, selectionEnd } = textArea;
    if (!(value.slice(0, selectionStart) + value.slice(selectionEnd)).trim()) draft.fileName = null;
  });
  textArea.addEventListener("input", () =>
    updateDraft({ text: textArea.value, fileName: textArea.value.trim() ? draft.fileName : null }),
  );
  textArea.addEventListener("scroll", () => (gutter.scrollTop = textArea.scrollTop));

  function openFile(file) {
    alerts.runAction(async () => updateDraft({ text: await readRuleFile(file), fileName: file.name }));
  }

  async function openRuleSet() {
    const reference = ruleSetSelect.value;
    const { name, version, file_name: fileName } = ruleSets.find((ruleSet) => getReference(ruleSet) === reference);
    const bytes = await sendRequest("GET", `rule-sets/${name}/versions/${version}`, { signal, asBytes: true });
    if (ruleSetSelect.value === reference) updateDraft({ text: decodeText(bytes), fileName, reference });
  }

  function goToLine(line, column) {
    const precedingLines = textArea.value.split("\n").slice(0, line - 1);
    const offset = precedingLines.reduce((sum, text) => sum + text.length + 1, (column ?? 1) - 1);
    textArea.focus();
    textArea.setSelectionRange(offset, offset + 1);
    textArea.scrollTop = (line - 3) * parseFloat(getComputedStyle(textArea).lineHeight);
  }

  enableFileDrop(editor, openFile);
  renderDraft();
  ruleSetField.hidden = true;
  alerts.runAction(async () => {
    ({ items: ruleSets } = await getJson("rule-sets", signal));
    const options = ruleSets.map((ruleSet) => [getReference(ruleSet), `${ruleSet.name}, version ${ruleSet.version}`]);
    setOptions(ruleSetSelect, [["", "Choose…"], ...options], draft.reference);
    ruleSetField.hidden = !ruleSets.length;
  });
  const fileField = createFormField(
    "Open a file of rules",
    createFileInput(openFile),
    "Plain rules, R validate, Banff, JSON or a table",
  );
  return {
    node: h(
      "div",
      h("label", { for: "rules" }, "Rules, one on each line"),
      editor,
      sourceText,
      h("div.fields", fileField, ruleSetField),
      alerts.node,
    ),
    getFile: () => (draft.text.trim() ? new File([draft.text], draft.fileName ?? "rules.txt") : null),
    getReference: () => draft.reference,
    markErrorLines(lines) {
      errorLines = lines;
      renderGutter();
    },
    goToLine,
  };
}

const getReference = ({ name, version }) => `${name}@${version}`;
