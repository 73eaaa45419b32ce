// Protects a screen's unsaved work from navigation, sign-out, reload and closing the tab.

import { sleep } from "./api.js";
import { confirmAction } from "./notices.js";

const SAVE_TIMEOUT_MS = 8000;
let guard = null;

// A guard has hasUnsavedWork(), and saveWork(), which resolves once nothing more can be saved.
export const setLeaveGuard = (value) => (guard = value);

// Resolves to true if the current screen's work is saved, or if the user chooses to discard it.
export async function confirmLeave() {
  if (guard?.hasUnsavedWork()) await Promise.race([guard.saveWork(), sleep(SAVE_TIMEOUT_MS)]);
  if (!guard?.hasUnsavedWork()) return true;
  return confirmAction("Leave without saving?", "Some of what you entered on this screen is not saved.", "Leave");
}

addEventListener("beforeunload", (event) => guard?.hasUnsavedWork() && event.preventDefault());
