// The open record: its fields, evidence and comment, and the revisions that are saved from them.

import { announceStatus, createButton, createFormField, h, setChildren, updateChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { createNotice } from "../notices.js";
import { convertToChoices, createEvidencePanel } from "./evidence.js";
import { createFieldTable } from "./field_table.js";
import { createGroupTable } from "./group_table.js";
import { addShortcutHint, createKeyboard, createKeyboardHelp } from "./keyboard.js";
import { createRecordHeader } from "./record_header.js";
import { createSaveQueue } from "./save_queue.js";

const MAX_COMMENT_LENGTH = 2000;

// `navigation` has the commands that can open another record. onsaved(record) is called after each response.
export function createWorkspace({ jobId, layout, canDecide, signal, navigation, onsaved }) {
  const fieldTable = createFieldTable(layout, canDecide ? (cells) => saveRevision("decisions", { cells }) : null, () =>
    showError(null),
  );
  const evidence = createEvidencePanel(layout, canDecide ? useExplanation : undefined);
  const saveQueue = createSaveQueue(jobId, signal, {
    onrecord: updateRecord,
    onretry: showRetry,
    onsettled: settleRevision,
  });
  const commentInput = h("input", {
    type: "text",
    maxlength: MAX_COMMENT_LENGTH,
    placeholder: "Enter saves it",
    autocomplete: "off",
  });
  const [header, alertBox, statusText] = [
    h("div.record-heading"),
    h("div.alerts", { role: "alert" }),
    h("span.save-status"),
  ];
  const groupBox = h("div");
  let [record, errorMessage, retryMessage] = [null, null, null];

  const commands = {
    ...fieldTable.commands,
    openNextRecord: navigation.openNextRecord,
    openPreviousRecord: navigation.openPreviousRecord,
    ...(canDecide && {
      approveRecord: navigation.approveRecord,
      undoRevision: navigation.undoRevision,
      useExplanation,
      focusComment: () => commentInput.focus(),
      saveComment() {
        saveComment();
        commands.focusField();
      },
      // The explanations change with each decision, so their numbers are valid only once all are saved.
      focusExplanations() {
        if (!saveQueue.getPendingCount()) return evidence.focusExplanations();
        keyboard.runPaused(async () => {
          const wasSaved = await saveQueue.waitUntilEmpty();
          if (wasSaved) evidence.focusExplanations();
          return wasSaved;
        });
      },
    }),
  };
  const createAction = (label, command, key, attributes) =>
    addShortcutHint(
      createButton(label, () => command(), attributes),
      key,
    );
  const actions = h(
    "div.actions",
    canDecide && [
      createAction("Approve and go on", commands.approveRecord, "Shift+Enter", { class: "primary" }),
      createAction("Undo", commands.undoRevision, "U"),
    ],
    createAction("Back", commands.openPreviousRecord, "P"),
    createAction("Skip", commands.openNextRecord, "N"),
    statusText,
  );
  const footer = h("div.record-footer", alertBox, canDecide && createFormField("Comment", commentInput), actions);
  const node = h(
    "section.workspace",
    { "aria-labelledby": "record-name", hidden: true },
    h("div.card.record", header, groupBox, fieldTable.node, footer),
    h("div.evidence-column", evidence.node, createKeyboardHelp(canDecide)),
  );
  const keyboard = createKeyboard(node, commands, signal, renderStatus);

  function openRecord(opened) {
    [record, errorMessage, retryMessage] = [opened, null, null];
    node.hidden = false;
    saveQueue.setRecord(record);
    setChildren(header, createRecordHeader(record, layout));
    setChildren(groupBox, createGroupTable(record, layout, navigation.visitRecord));
    evidence.renderRecord(record);
    fieldTable.openRecord(record);
  }

  function updateRecord(updated) {
    [record, retryMessage] = [updated, null];
    updateChildren(header, createRecordHeader(record, layout));
    setChildren(groupBox, createGroupTable(record, layout, navigation.visitRecord));
    evidence.renderRecord(record);
    fieldTable.updateRecord(record);
    onsaved(record);
  }

  // A comment that is still in its input goes with the revision.
  function saveRevision(path, body) {
    const comment = commentInput.value.trim();
    [commentInput.value, errorMessage] = ["", null];
    const saving = saveQueue.enqueueRevision({ path, body: { ...body, comment } });
    renderStatus();
    return saving;
  }

  function saveComment() {
    if (commentInput.value.trim()) saveRevision("decisions", {});
  }

  function settleRevision({ body: { cells = [], comment } }, error) {
    fieldTable.settleChoices(cells, error);
    if (error) {
      errorMessage = error.message;
      if (comment) commentInput.setRangeText(commentInput.value ? `${comment} ` : comment, 0, 0, "preserve");
    } else {
      const openCount = record.cells.filter((cell) => cell.changed && !cell.decision).length;
      announceStatus(`Saved. ${formatCount(openCount, "proposed change")} still open.`);
    }
    renderStatus();
    if (error) fieldTable.revealSelection();
  }

  function useExplanation(index) {
    const explanation = record.reviewed ? null : record.explanations?.[index];
    if (!explanation) return showError(`There is no explanation ${index + 1}. Escape returns to the fields.`);
    const choices = convertToChoices(explanation, record);
    if (choices.length) fieldTable.submitChoices(choices);
    else commands.focusField();
  }

  // Saves the typed value and waits for the queue. Resolves to true if no input of a field is left unsaved.
  async function flushValues() {
    fieldTable.commitModifiedValue();
    const wasSaved = await saveQueue.waitUntilEmpty();
    const [[field] = []] = fieldTable.listUnsavedRows();
    if (field !== undefined) {
      fieldTable.selectField(field);
      showError(`Save or cancel your entry for ${field} first.`);
    }
    return wasSaved && field === undefined;
  }

  async function flushInput() {
    if (!(await flushValues())) return false;
    saveComment();
    return saveQueue.waitUntilEmpty();
  }

  function hasUnsavedWork() {
    const hasUnsavedValue = fieldTable.listUnsavedRows().some(([, row]) => row.rejection || row.editor.isModified);
    return (
      hasUnsavedValue ||
      commentInput.value.trim() !== "" ||
      saveQueue.getPendingCount() > 0 ||
      keyboard.getBufferedCount() > 0
    );
  }

  function showError(message) {
    errorMessage = message;
    renderStatus();
  }

  function showRetry(error) {
    retryMessage =
      error && `${error.status ? error.message : "The service is not responding."} Retrying: keep this page open.`;
    renderStatus();
  }

  function renderStatus() {
    const rejections = fieldTable.listUnsavedRows().map(([, row]) => row.rejection?.message);
    const discardedKeys = keyboard.describeDiscarded();
    const resumeButton = createButton("Resume", () => {
      keyboard.resumeInput();
      commands.focusField();
    });
    updateChildren(
      alertBox,
      [...new Set([...rejections, errorMessage])].map((message) =>
        message ? createNotice("error", h("span", message)) : null,
      ),
      retryMessage && createNotice("warning", retryMessage),
      Boolean(discardedKeys) &&
        createNotice(
          "warning",
          "The record did not change as expected, so these keys were not applied: ",
          h("code.discarded-keys", discardedKeys),
          addShortcutHint(resumeButton, "Escape"),
        ),
    );
    const [pendingCount, bufferedCount] = [saveQueue.getPendingCount(), keyboard.getBufferedCount()];
    statusText.textContent = bufferedCount
      ? `${formatCount(bufferedCount, "key")} waiting`
      : pendingCount
        ? "Saving"
        : "";
    node.ariaBusy = pendingCount || keyboard.isPaused() ? "true" : null;
    node.classList.toggle("paused", keyboard.isPaused());
  }

  return {
    node,
    keyboard,
    getRecord: () => record,
    dismissRejectedActions: fieldTable.dismissRejectedActions,
    openRecord,
    saveRevision,
    flushValues,
    flushInput,
    hasUnsavedWork,
    showError,
    showRetry,
  };
}
