// Drafts and filters that survive a reload. They hold confidential text, so they are confined to one tab and one key.

const OWNER_ITEM = "editrules-owner";

// Clears the storage unless it belongs to keyId.
export function claimStorage(keyId) {
  if (sessionStorage.getItem(OWNER_ITEM) !== keyId) sessionStorage.clear();
  if (keyId) sessionStorage.setItem(OWNER_ITEM, keyId);
}

export const loadItem = (name) => JSON.parse(sessionStorage.getItem(`editrules-${name}`));

export function storeItem(name, value) {
  try {
    sessionStorage.setItem(`editrules-${name}`, JSON.stringify(value));
  } catch {
    sessionStorage.removeItem(`editrules-${name}`); // Over the quota. An outdated draft must not be restored.
  }
}
