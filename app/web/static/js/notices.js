// Errors, warnings and confirmation dialogs.

import { createButton, createHiddenText, h, setChildren } from "./dom.js";

const NOTICE_LABELS = { error: "Problem", warning: "Note", success: "Done" };

export const createNotice = (kind, ...content) =>
  h(`div.notice.${kind}`, createHiddenText(`${NOTICE_LABELS[kind]}: `), content);

// A live region for the error of the most recent action.
export function createAlertBox() {
  const node = h("div.alerts", { role: "alert" });
  const clearError = () => setChildren(node);
  const showError = (...content) => setChildren(node, createNotice("error", content));
  async function runAction(action) {
    try {
      clearError();
      return await action();
    } catch (error) {
      if (error.name !== "AbortError") showError(error.message);
    }
  }
  return { node, showError, clearError, runAction };
}

// Resolves to true if the user confirms, and to false if the dialog is closed in any other way.
export function confirmAction(question, detail, confirmLabel) {
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question" },
    h("h2", { id: "question" }, question),
    h("p", detail),
    h(
      "div.actions",
      createButton("Go back", () => dialog.close(), { autofocus: true }),
      createButton(confirmLabel, () => dialog.close("yes"), { class: "danger" }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
