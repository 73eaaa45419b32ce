// The signed-in user. The API key is sent once and not stored, and scripts cannot read the session cookie.

import { authentication, sendRequest } from "./api.js";
import { setLeaveGuard } from "./leave_guard.js";
import { claimStorage } from "./storage.js";

const ROLES = ["read", "review", "submit"];
const SIGNED_IN_ITEM = "editrules-signed-in"; // Avoids a request that would get status 401.

export let session = null;

export const hasRole = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

function setSession(value) {
  session = value;
  authentication.keyId = session.key_id;
  claimStorage(session.key_id);
}

export async function resumeSession() {
  if (!localStorage.getItem(SIGNED_IN_ITEM)) return;
  await sendRequest("GET", "session", { renew: false }).then(setSession, () => {});
}

// If another key was signed in before, the document is reloaded and the promise never resolves.
export async function signIn(key) {
  const created = await sendRequest("POST", "session", { headers: { Authorization: `Bearer ${key}` }, renew: false });
  localStorage.setItem(SIGNED_IN_ITEM, "yes");
  if (session && session.key_id !== created.key_id) await resetDocument();
  setSession(created);
}

export async function signOut() {
  try {
    await sendRequest("DELETE", "session", { renew: false });
    localStorage.removeItem(SIGNED_IN_ITEM);
  } catch (error) {
    if (error.status !== 401) throw error;
  }
  await resetDocument();
}

// Discards all of the current user's state, in storage and in memory.
function resetDocument() {
  setLeaveGuard(null);
  claimStorage(null);
  history.replaceState(null, "", location.pathname);
  location.reload();
  return new Promise(() => {});
}
