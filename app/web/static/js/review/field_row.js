// The row of one field: its values, its decision, and the clerk's input that is not saved yet.
// Elements are updated in place, so that a response cannot move the caret or swallow a click.

import { createButton, createHiddenText, h, setChildren, updateChildren } from "../dom.js";
import { formatProbability, formatValue, getProbabilityClass } from "../format.js";
import { addShortcutHint } from "./keyboard.js";

const DECISION_LABELS = { accept: "Accepted", keep: "Kept", set: "Set" };
const CHOICE_LABELS = { accept: "Accept", keep: "Keep", clear: "Take back" };
const MAX_SUGGESTION_COUNT = 12;

export function createFieldRow(column, rules, hasPrevious, commands) {
  const createNumberCell = (label) => h("td.number", { "data-label": label });
  const [previousCell, reportedCell, proposedCell, probabilityCell] = [
    "Last period",
    "Reported",
    "Proposed",
    "Wrong?",
  ].map(createNumberCell);
  const [reasonBox, unsavedBox, controlBox] = [h("div"), h("div"), h("div")];
  const node = h(
    "tr",
    h("th", { scope: "row" }, h("div", column.name)),
    hasPrevious && previousCell,
    reportedCell,
    proposedCell,
    probabilityCell,
    h("td.reason", reasonBox, unsavedBox, controlBox),
  );
  const row = {
    node,
    cell: null,
    pendingChoices: [],
    rejection: null, // {choice, message} of a decision that the service did not save.
    editor: null, // {node, input, isModified} while a value is being typed.
    render,
    openEditor,
  };
  let buttons = null;

  function formatCell(value) {
    if (value === null) return h("span.muted", "blank");
    return value === column.not_applicable ? h("em", "not applicable") : formatValue(column, value);
  }
  const describeChoice = ({ action, value }) => value ?? CHOICE_LABELS[action];

  function render(isSelected) {
    const { cell, pendingChoices, rejection, editor } = row;
    node.ariaSelected = String(isSelected);
    node.tabIndex = isSelected ? 0 : -1;
    updateChildren(previousCell, h("span.muted", formatCell(cell.previous)));
    updateChildren(reportedCell, formatCell(cell.reported));
    updateChildren(
      proposedCell,
      cell.changed ? h("strong", formatCell(cell.proposed)) : h("span.muted", cell.proposed === null ? "none" : "same"),
      cell.changed &&
        !cell.decision &&
        cell.lower !== cell.upper &&
        h("small", createHiddenText("likely from "), formatCell(cell.lower), " to ", formatCell(cell.upper)),
      cell.likely !== null && h("small", "perhaps ", formatCell(cell.likely)),
    );
    probabilityCell.className = `number ${getProbabilityClass(cell.probability)}`;
    updateChildren(probabilityCell, cell.probability !== null && formatProbability(cell.probability));
    updateChildren(reasonBox, createReason(cell, rules));
    updateChildren(
      unsavedBox,
      pendingChoices.length > 0 && h("em", `Saving: ${describeChoice(pendingChoices.at(-1))}`),
      rejection && h("strong.rejected", `Not saved: ${describeChoice(rejection.choice)}`),
    );
    const controls = editor?.node ?? (isSelected && commands.editValue ? renderButtons() : null);
    if (controlBox.firstChild !== controls) setChildren(controlBox, controls);
  }

  function renderButtons() {
    const createAction = (label, command, key) =>
      addShortcutHint(
        createButton(label, () => command()),
        key,
      );
    buttons ??= h(
      "div.actions",
      createAction("Accept", commands.acceptProposed, "A"),
      createAction("Keep", commands.keepReported, "K"),
      createAction("Type", commands.editValue, "T"),
      createAction("Take back", commands.clearDecision, "Delete"),
      createAction("Dismiss", commands.discardValue, "Escape"),
    );
    const [acceptButton, keepButton, , clearButton, dismissButton] = buttons.children;
    const { changed, decision, reported } = row.cell;
    acceptButton.hidden = decision ? decision.action === "accept" : !changed;
    keepButton.hidden = reported === null || decision?.action === "keep";
    clearButton.hidden = !decision;
    dismissButton.hidden = !row.rejection;
    return buttons;
  }

  // Categorical fields also get a text input, so that a code is typed exactly as a number is.
  function openEditor(text, isModified) {
    const input = h("input.value-input", {
      type: "text",
      autocomplete: "off",
      "aria-label": `New value for ${column.name}`,
    });
    const suggestionBox = h("div.suggestions");
    const editorNode = h(
      "div.actions",
      input,
      suggestionBox,
      createButton("Save", () => commands.commitValue(), { class: "primary" }),
      createButton("Cancel", () => commands.discardValue()),
    );
    const editor = (row.editor = { node: editorNode, input, isModified });

    function renderSuggestions() {
      const query = editor.isModified ? input.value.trim().toLowerCase() : "";
      const codes = [...(column.codes ?? []), column.not_applicable].filter((code) =>
        code?.toLowerCase().includes(query),
      );
      const createSuggestion = (code) =>
        createButton(code === column.not_applicable ? "Not applicable" : code, () => {
          input.value = code;
          commands.commitValue();
        });
      setChildren(
        suggestionBox,
        codes.slice(0, MAX_SUGGESTION_COUNT).map(createSuggestion),
        codes.length > MAX_SUGGESTION_COUNT &&
          h("small", `${codes.length - MAX_SUGGESTION_COUNT} more: type to narrow`),
      );
    }

    input.value = text;
    input.oninput = () => {
      editor.isModified = true;
      renderSuggestions();
    };
    renderSuggestions();
  }

  return row;
}

function createReason({ decision, changed, reason, held }, rules) {
  if (decision) return [h("strong.decided", `✓ ${DECISION_LABELS[decision.action]}`), ` by ${decision.by}`];
  if (!changed) return h("span.muted", held ? "trusted or locked" : reason);
  // A generated rule name is meaningless to a clerk, so the rule's text replaces it.
  const [, prefix, ruleName] = reason?.match(/^(.*(?:deduced from|to satisfy) )rule (rule_\d+)$/) ?? [];
  const rule = rules.find(({ name }) => name === ruleName);
  return rule ? [prefix, h("code", rule.rule)] : reason;
}
