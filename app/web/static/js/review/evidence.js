// The evidence on a record: failed rules, competing explanations, history, and the columns that are not edited.

import { createButton, createHiddenText, h, setChildren } from "../dom.js";
import { formatProbability, formatTime, formatValue } from "../format.js";
import { addShortcutHint } from "./keyboard.js";

const MAX_LISTED_FIELD_COUNT = 4;

// useExplanation(index) is undefined if the key may not decide.
export function createEvidencePanel(layout, useExplanation) {
  const createSection = (title, className) => {
    const body = h(`div.evidence-body.${className}`, { tabindex: 0, role: "group", "aria-label": title });
    return [h("h3", title), body];
  };
  const sections = {
    rules: createSection("Rules that failed", "rules"),
    explanations: createSection("Competing explanations", "explanations"),
    history: createSection("History", "history"),
    others: createSection("About this record", "others"),
  };
  const [, explanationsBody] = sections.explanations;

  function renderRecord(record) {
    const hadFocus = explanationsBody.contains(document.activeElement);
    const others = Object.entries(record.others).map(([name, value]) => [h("dt", name), h("dd", value ?? "blank")]);
    const revisions = record.history
      .toReversed()
      .map((revision) =>
        h(
          "li",
          describeRevision(revision, layout),
          revision.comment && h("q", revision.comment),
          h("small", `${revision.by}, ${formatTime(revision.time)}`),
        ),
      );
    const contents = {
      rules: createFailedRules(record),
      explanations: createExplanations(record, layout, useExplanation),
      history: revisions.length > 0 && h("ol", { reversed: true }, revisions),
      others: others.length > 0 && h("dl.pairs", others),
    };
    for (const [name, [heading, body]] of Object.entries(sections)) {
      heading.hidden = body.hidden = !contents[name];
      setChildren(body, contents[name]);
    }
    if (hadFocus) focusExplanations();
  }

  // The focus enters the section even if it has no button, so that a following digit is not taken for a value.
  const focusExplanations = () => (explanationsBody.querySelector("button") ?? explanationsBody).focus();

  return { node: h("div.card.evidence", Object.values(sections)), renderRecord, focusExplanations };
}

function createFailedRules({ failed_rules: rules, cells }) {
  const items = rules.map(({ rule, label, soft }) =>
    h("li", h("code", rule), soft && " (soft)", label && h("small", label)),
  );
  if (items.length) return h("ul", items);
  const hasBlanks = cells.some((cell) => cell.reported === null);
  return h(
    "p.muted",
    hasBlanks
      ? "None outright, but a rule cannot be checked where it needs a blank field."
      : "None. A record that passes can still be wrong.",
  );
}

function formatFieldValue(layout, field, value) {
  const column = layout.columns.find(({ name }) => name === field);
  return formatValue(column, value);
}

function createExplanations({ explanations, cells, reviewed }, layout, useExplanation) {
  if (reviewed) return h("p.muted", "Every field is decided.");
  if (explanations === null)
    return h(
      "p.muted",
      "This result has no model that can judge the record, so there are none, and probabilities do not follow your decisions.",
    );
  if (!explanations.length) return h("p.muted", "None was found.");
  const noErrorText = `No ${cells.some((cell) => cell.decision) ? "undecided" : "reported"} value is wrong`;
  const items = explanations.map(({ probability, values, proposed }, index) => {
    const assignments = Object.entries(values).map(([field, value]) =>
      h(
        "div.assignment",
        h("span", field, createHiddenText(" would be ")),
        h("strong", formatFieldValue(layout, field, value)),
      ),
    );
    const useButton = createButton(["Use", createHiddenText(` explanation ${index + 1}`)], () => useExplanation(index));
    return h(
      "li",
      h(
        "div.explanation-header",
        h("strong.probability", formatProbability(Math.min(probability, 0.999))), // Finite draws cannot show certainty.
        proposed && h("span.badge", "Proposed"),
        Boolean(useExplanation) &&
          (assignments.length > 0 || !proposed) &&
          addShortcutHint(useButton, String(index + 1)),
      ),
      assignments.length ? assignments : h("div", noErrorText),
    );
  });
  const remainder = explanations.reduce((sum, { probability }) => sum - probability, 1);
  return [
    h("ol", items),
    remainder >= 0.005 && h("p.muted.remainder", `Rarer ones share ${formatProbability(remainder)}.`),
  ];
}

export function describeRevision({ action, fields, decided }, layout) {
  const changes = fields.slice(0, MAX_LISTED_FIELD_COUNT).map((field) => {
    if (!Object.hasOwn(decided, field)) return `${field} reopened`;
    return `${field} ${decided[field].action === "keep" ? "kept at" : "→"} ${formatFieldValue(layout, field, decided[field].value)}`;
  });
  const omittedCount = fields.length - changes.length;
  const list = changes.join(", ") + (omittedCount ? ` and ${omittedCount} more` : "");
  return { approve: "Approved the record", undo: `Undo: ${list}`, decide: list, comment: null }[action];
}

// Returns the explanation's values, and keeps the reported values that only the proposal would change.
export function convertToChoices({ values }, { cells }) {
  return cells.flatMap(({ field, changed, probability }) => {
    if (Object.hasOwn(values, field)) return { field, action: "set", value: values[field] };
    return changed && probability !== null && probability < 1 ? { field, action: "keep" } : [];
  });
}
