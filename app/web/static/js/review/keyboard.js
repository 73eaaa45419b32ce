// Keyboard commands of review, and the type-ahead buffer.
//
// While another record is loading, keystrokes are buffered. They are replayed in order once it is displayed, so a
// sequence of keys has the same effect at any typing speed and network latency. If the expected record does not
// appear, the keyboard is suspended, because the keys that follow were meant for that record.

import { h } from "../dom.js";

const COMMAND_NAMES = {
  ArrowDown: "selectNextField",
  ArrowUp: "selectPreviousField",
  a: "acceptProposed",
  k: "keepReported",
  t: "editValue",
  Delete: "clearDecision",
  Backspace: "clearDecision",
  c: "focusComment",
  e: "focusExplanations",
  u: "undoRevision",
  f: "toggleAllFields",
  n: "openNextRecord",
  p: "openPreviousRecord",
};
const CONTROL_KEYS = ["Enter", "Escape", "Backspace", "Delete", "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"];
const KEY_SYMBOLS = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };
const REACTION_TIME_MS = 1000; // A key that arrives this soon after an interruption was typed without seeing it.
const NAVIGATION_HELP = [
  ["↑ ↓", "Choose a field"],
  ["F", "Show all fields, or fewer"],
  ["N", "Next record"],
  ["P", "Back to the last record"],
];
const DECISION_HELP = [
  ["A", "Accept the proposed value"],
  ["K", "Keep the reported value"],
  ["T", "Type a value, then Enter. A number can be typed straight away"],
  ["Esc", "Discard a value that is not saved"],
  ["Delete", "Take the decision back"],
  ["E", "Go to the explanations; then Enter, or a number, uses one"],
  ["C", "Write a comment, then Enter"],
  ["U", "Undo, also the approval that you just made"],
  ["Shift+Enter", "Approve and lock the whole record as shown"],
];

const isCharacter = (key) => [...key].length === 1;

// onchange() is called whenever the buffer or the suspension changes.
export function createKeyboard(workspace, commands, signal, onchange) {
  let buffer = []; // Keystrokes {key, shiftKey}, and pasted text {text}.
  let isPaused = false;
  let suspendedUntil = 0; // A performance.now() time, or Infinity until the clerk resumes.
  let discarded = [];

  const isSuspended = () => performance.now() < suspendedUntil;
  const isInScope = ({ target }) =>
    workspace.isConnected &&
    !document.querySelector("dialog[open]") &&
    (workspace.contains(target) || target === document.body || (isPaused && target.matches("button")));

  function handleKeydown(event) {
    const { key, shiftKey, repeat } = event;
    const hasModifier = event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"));
    if (!key || hasModifier || event.isComposing || !isInScope(event)) return;
    if (!isCharacter(key) && !CONTROL_KEYS.includes(key)) return;
    const isIgnoredRepeat = repeat && !key.startsWith("Arrow"); // A held key must not decide record after record.
    if (isSuspended() && (key === "Escape" || (!discarded.length && /^[up]$/i.test(key)))) {
      const hadDiscarded = discarded.length > 0;
      resumeInput();
      if (hadDiscarded) return;
    }
    if (isPaused || isSuspended()) {
      event.preventDefault();
      if (!isIgnoredRepeat) deferInput({ key, shiftKey });
      return;
    }
    const command = findCommand(event, event.target, commands);
    if (!command) return;
    event.preventDefault();
    if (!isIgnoredRepeat) command();
  }

  function handlePaste(event) {
    if (!isInScope(event) || !(isPaused || isSuspended())) return;
    event.preventDefault();
    deferInput({ text: event.clipboardData.getData("text").replace(/\s+/g, " ") });
  }

  function deferInput(input) {
    if (isPaused) buffer.push(input);
    else {
      discarded.push(input);
      suspendedUntil = Infinity;
    }
    onchange();
  }

  function resumeInput() {
    [discarded, suspendedUntil] = [[], 0];
    onchange();
  }

  // Buffers input while `action` runs. It resolves to false if the buffered keys must not be applied.
  async function runPaused(action) {
    if (isPaused) return;
    isPaused = true;
    onchange();
    const shouldReplay = await action();
    isPaused = false;
    if (signal.aborted) return;
    if (!shouldReplay) {
      discarded.push(...buffer.splice(0));
      suspendedUntil = discarded.length ? Infinity : performance.now() + REACTION_TIME_MS;
    }
    while (buffer.length && !isPaused) replayInput(buffer.shift(), workspace, commands);
    onchange();
  }

  document.addEventListener("keydown", handleKeydown, { signal });
  document.addEventListener("paste", handlePaste, { signal });
  // A click shows that the clerk is looking at the screen. During a pause it would hit a record that is being replaced.
  workspace.addEventListener("click", (event) => isPaused && event.stopPropagation(), { capture: true });
  workspace.addEventListener("pointerdown", () => discarded.length || (suspendedUntil = 0));
  return {
    runPaused,
    resumeInput,
    isPaused: () => isPaused,
    getBufferedCount: () => buffer.length,
    describeDiscarded: () => discarded.map(describeInput).join("").trim(),
  };
}

function findCommand({ key, shiftKey }, target, commands) {
  if (key === "Enter" && shiftKey) return commands.approveRecord;
  if (target.matches(".value-input")) {
    const { commitValue, discardValue, selectPreviousField, selectNextField } = commands;
    return { Enter: commitValue, Escape: discardValue, ArrowUp: selectPreviousField, ArrowDown: selectNextField }[key];
  }
  if (target.matches("input")) return { Enter: commands.saveComment, Escape: commands.focusField }[key];
  const isInExplanations = target.closest(".explanations");
  if (key === "Escape") return isInExplanations ? commands.focusField : commands.discardValue;
  if (isInExplanations && /^[0-9]$/.test(key)) return () => commands.useExplanation?.(key - 1);
  if (/^[-\u2212.0-9]$/.test(key)) return () => commands.editValue?.(key);
  return commands[COMMAND_NAMES[isCharacter(key) ? key.toLowerCase() : key]];
}

// A script cannot trigger a key's default action, so text editing and button activation are reproduced here.
function replayInput({ key, shiftKey, text = isCharacter(key) ? key : null }, workspace, commands) {
  if (!workspace.contains(document.activeElement)) commands.focusField();
  const target = document.activeElement;
  const command = key && findCommand({ key, shiftKey }, target, commands);
  if (command) return command();
  if (target.matches("button") && ["Enter", " "].includes(key)) return target.click();
  if (!target.matches("input")) return;
  const { selectionStart, selectionEnd } = target;
  const step = Number(selectionStart === selectionEnd);
  const [before, after] = [Math.max(selectionStart - step, 0), selectionEnd + step];
  if (key === "ArrowLeft") return target.setSelectionRange(before, before);
  if (key === "ArrowRight") return target.setSelectionRange(after, after);
  if (text !== null) target.setRangeText(text, selectionStart, selectionEnd, "end");
  else if (key === "Backspace") target.setRangeText("", before, selectionEnd, "end");
  else if (key === "Delete") target.setRangeText("", selectionStart, after, "end");
  else return;
  target.dispatchEvent(new Event("input", { bubbles: true }));
}

function describeInput({ key, shiftKey, text }) {
  return text ?? (isCharacter(key) ? key : ` ${shiftKey ? "Shift+" : ""}${KEY_SYMBOLS[key] ?? key} `);
}

export function addShortcutHint(control, key) {
  control.setAttribute("aria-keyshortcuts", key);
  control.append(h("kbd", { "aria-hidden": "true" }, key));
  return control;
}

export function createKeyboardHelp(canDecide) {
  const entries = [...(canDecide ? DECISION_HELP : []), ...NAVIGATION_HELP];
  const rows = entries.map(([key, description]) => [h("dt", h("kbd", key)), h("dd", description)]);
  return h("details.card", h("summary", "Keys"), h("dl.pairs", rows));
}
