// A record's fields. Commands apply to the selected row at once, and their decisions are saved in the background.

import { createButton, createTableHead, h, setChildren } from "../dom.js";
import { PROBABILITY_LEVELS } from "../format.js";
import { createFieldRow } from "./field_row.js";
import { addShortcutHint } from "./keyboard.js";

const MAX_EXPANDED_FIELD_COUNT = 16; // Larger records show only the relevant fields by default.

// saveChoices(choices) enqueues decisions. It is null if the key may not decide. ondiscard() follows a cancellation.
export function createFieldTable(layout, saveChoices, ondiscard) {
  const columns = new Map(layout.columns.map((column) => [column.name, column]));
  const table = h("table.record-fields", { role: "grid", "aria-labelledby": "record-name" });
  const toggleButton = addShortcutHint(createButton(h("span"), toggleAllFields, { class: "plain" }), "F");
  let rows = new Map(); // By field name.
  let [selectedField, relevantFields, isCollapsible, isExpanded] = [null, new Set(), false, false];

  const getSelectedRow = () => rows.get(selectedField);
  const decideSelected = (action) => () => submitChoices([{ field: selectedField, action }]);
  const commands = {
    selectPreviousField: () => moveSelection(-1),
    selectNextField: () => moveSelection(1),
    toggleAllFields,
    focusField,
    ...(saveChoices && {
      acceptProposed: decideSelected("accept"),
      keepReported: decideSelected("keep"),
      clearDecision: decideSelected("clear"),
      editValue,
      commitValue,
      discardValue,
    }),
  };

  function openRecord(record) {
    const hasPrevious = record.cells.some((cell) => cell.previous !== null);
    rows = new Map(
      record.cells.map(({ field }) => [field, createFieldRow(columns.get(field), layout.rules, hasPrevious, commands)]),
    );
    for (const [field, { node }] of rows) {
      // The capture phase selects the row before one of its buttons acts on the selection.
      node.addEventListener("click", () => field === selectedField || selectField(field), { capture: true });
      node.addEventListener(
        "focusin",
        ({ target }) => target.matches("input") && field !== selectedField && selectField(field),
      );
    }
    const numberLabels = [hasPrevious && "Last period", "Reported", "Proposed", "Wrong?"].filter(Boolean);
    setChildren(
      table,
      createTableHead("Field", ...numberLabels.map((label) => h("th.number", label)), "Reason or decision"),
      h(
        "tbody",
        [...rows.values()].map((row) => row.node),
      ),
    );
    [selectedField, relevantFields] = [findInitialField(record), new Set()];
    updateRecord(record);
    // Where all changes fit on the screen, none is hidden behind the approval button.
    rows.get(record.cells.findLast((cell) => cell.changed)?.field)?.node.scrollIntoView({ block: "nearest" });
    focusField();
  }

  function updateRecord(record) {
    for (const cell of record.cells) rows.get(cell.field).cell = cell;
    for (const field of findRelevantFields(record)) relevantFields.add(field); // A displayed row stays.
    isCollapsible = record.cells.length > MAX_EXPANDED_FIELD_COUNT && record.resolved;
    renderRows();
  }

  function renderRows() {
    const focused = table.contains(document.activeElement) ? document.activeElement : null;
    for (const [field, row] of rows) {
      if (row.editor || row.rejection || row.pendingChoices.length) relevantFields.add(field);
      row.node.hidden = isCollapsible && !isExpanded && !relevantFields.has(field) && field !== selectedField;
      if (!row.node.hidden) row.render(field === selectedField);
    }
    toggleButton.hidden = !isCollapsible;
    toggleButton.firstChild.textContent = isExpanded
      ? "Show only the fields in question"
      : `Show all ${rows.size} fields`;
    if (focused && !focused.checkVisibility()) focusField();
  }

  function focusField() {
    const { editor, rejection, node } = getSelectedRow();
    (editor && (!rejection || editor.isModified) ? editor.input : node).focus({ preventScroll: true });
    revealSelection();
  }

  // Unlike focus(), this respects the row's scroll margin, which clears the sticky footer.
  function revealSelection() {
    getSelectedRow().node.scrollIntoView({ block: "nearest" });
  }

  function selectField(field) {
    commitModifiedValue();
    if (field !== selectedField && !getSelectedRow().rejection) getSelectedRow().editor = null;
    selectedField = field;
    renderRows();
    if (!getSelectedRow().node.contains(document.activeElement)) focusField();
  }

  function moveSelection(step) {
    const fields = [...rows.keys()].filter((field) => !rows.get(field).node.hidden);
    selectField(fields[fields.indexOf(selectedField) + step] ?? selectedField);
  }

  function toggleAllFields() {
    isExpanded = !isExpanded;
    renderRows();
    focusField();
  }

  // Without `firstCharacter`, the editor starts with the current value selected.
  function editValue(firstCharacter) {
    const row = getSelectedRow();
    const currentText = row.editor?.input.value ?? row.pendingChoices.at(-1)?.value ?? row.cell.proposed ?? "";
    row.openEditor(firstCharacter ?? currentText, firstCharacter !== undefined);
    row.rejection = null;
    renderRows();
    const { input } = row.editor;
    focusField();
    input.setSelectionRange(firstCharacter ? input.value.length : 0, input.value.length);
  }

  function commitValue() {
    const value = getSelectedRow().editor.input.value.trim();
    if (value) submitChoices([{ field: selectedField, action: "set", value }]);
    else discardValue();
  }

  function discardValue() {
    Object.assign(getSelectedRow(), { editor: null, rejection: null });
    renderRows();
    focusField();
    ondiscard();
  }

  // Leaving a field saves what was typed in it, as in a spreadsheet.
  function commitModifiedValue() {
    if (getSelectedRow()?.editor?.isModified) commitValue();
  }

  function submitChoices(choices) {
    if (choices.every(({ field }) => field !== selectedField)) commitModifiedValue();
    for (const choice of choices) {
      const row = Object.assign(rows.get(choice.field), { editor: null, rejection: null });
      row.pendingChoices.push(choice);
    }
    saveChoices(choices);
    renderRows();
    focusField();
  }

  // A rejected value returns to its editor without taking the focus, since the clerk may be typing elsewhere.
  function settleChoices(choices, error) {
    for (const choice of choices) {
      const row = rows.get(choice.field);
      row.pendingChoices.shift();
      if (!error || row.pendingChoices.length || row.editor) continue;
      row.rejection = { choice, message: error.message };
      if (choice.value) row.openEditor(choice.value, false);
    }
    renderRows();
  }

  function dismissRejectedActions() {
    for (const row of rows.values()) if (!row.editor) row.rejection = null;
    renderRows();
  }

  // Returns [field, row] pairs with input that is neither saved nor queued.
  const listUnsavedRows = () => [...rows].filter(([, row]) => row.editor || row.rejection);

  return {
    node: h("div", table, toggleButton),
    commands,
    openRecord,
    updateRecord,
    selectField,
    revealSelection,
    submitChoices,
    settleChoices,
    commitModifiedValue,
    dismissRejectedActions,
    listUnsavedRows,
  };
}

function findRelevantFields({ cells, failed_rules: failedRules, explanations, suspect, reviewed }) {
  const identifiers = failedRules.flatMap(({ rule }) => rule.match(/`[^`]+`|[\p{L}\p{N}_.]+/gu) ?? []);
  const mentionedFields = new Set([
    suspect,
    ...identifiers.map((identifier) => identifier.replaceAll("`", "")),
    ...(explanations ?? []).flatMap(({ values }) => Object.keys(values)),
  ]);
  const isRelevant = ({ field, changed, probability, decision }) =>
    changed || probability >= PROBABILITY_LEVELS[0] || (decision && !reviewed) || mentionedFields.has(field);
  return cells.filter(isRelevant).map((cell) => cell.field);
}

function findInitialField({ cells, suspect }) {
  const undecided = cells.filter((cell) => !cell.decision);
  const [mostProbable] = undecided
    .filter((cell) => cell.probability >= PROBABILITY_LEVELS[0])
    .sort((first, second) => second.probability - first.probability);
  return (mostProbable ?? undecided.find((cell) => cell.field === suspect) ?? undecided[0] ?? cells[0]).field;
}
