// The sign-in form.

import { createFormField, createTitle, h, setChildren } from "../dom.js";
import { createAlertBox, createNotice } from "../notices.js";
import { signIn } from "../session.js";

const INVALID_KEY_MESSAGE = "That key is unknown, or has been revoked. Check that you have all of it.";

// Resolves after a successful sign-in. endedSession is the session that this tab had before, or null.
export function showSignInScreen(view, endedSession) {
  const { promise, resolve } = Promise.withResolvers();
  const alerts = createAlertBox();
  const keyInput = h("input", { type: "password", autocomplete: "current-password", required: true });

  function onsubmit(event) {
    event.preventDefault();
    alerts.runAction(async () => {
      const key = keyInput.value.trim();
      if (!/^[ -~]+$/.test(key)) throw new Error(INVALID_KEY_MESSAGE);
      await signIn(key).catch((error) => {
        throw error.status === 401 ? new Error(INVALID_KEY_MESSAGE) : error;
      });
      resolve();
    });
  }

  setChildren(
    view,
    h(
      "form.card.sign-in",
      { onsubmit },
      createTitle("Sign in"),
      endedSession &&
        createNotice(
          "warning",
          `The sign-in of ${endedSession.name} (${endedSession.organisation}) has ended, or was replaced in another tab. `,
          "The last request was refused. Sign in with the same key to complete it and go on. Another key starts afresh.",
        ),
      h("input", { hidden: true, autocomplete: "username", value: "editrules" }), // For password managers.
      createFormField(
        "Your key",
        keyInput,
        "Whoever runs this service makes a key for each person. Decisions carry its name.",
      ),
      alerts.node,
      h("button.primary", "Sign in"),
    ),
  );
  // Keystrokes meant for the interrupted screen must not land in the key field.
  (endedSession ? view.querySelector("h1") : keyInput).focus();
  return promise;
}
