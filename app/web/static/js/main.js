// The router. The URL fragment selects the screen, and holds only job ids and record numbers.

import { authentication } from "./api.js";
import { createButton, createTitle, h, setChildren } from "./dom.js";
import { confirmLeave, setLeaveGuard } from "./leave_guard.js";
import { closeDialogs, createNotice } from "./notices.js";
import { showGridScreen } from "./screens/grid.js";
import { showJobScreen } from "./screens/job.js";
import { showJobsScreen } from "./screens/jobs.js";
import { showReviewScreen } from "./screens/review.js";
import { showSignInScreen } from "./screens/sign_in.js";
import { showSubmitScreen } from "./screens/submit.js";
import { hasRole, resumeSession, session, signOut } from "./session.js";

// Each screen is called with (view, signal, ...captured groups), and stops its work when the signal is aborted.
const ROUTES = [
  [/^(?:#\/?)?$/, showJobsScreen],
  [/^#\/new$/, showSubmitScreen],
  [/^#\/jobs\/(\w+)$/, showJobScreen],
  [/^#\/jobs\/(\w+)\/records$/, showGridScreen],
  [/^#\/jobs\/(\w+)\/review(?:\/(\d+))?$/, showReviewScreen],
];
const main = document.getElementById("view");
let screenController = new AbortController();
let navigationCount = 0;
let pendingSignIn = null;

async function showScreen() {
  screenController.abort();
  setLeaveGuard(null);
  const { signal } = (screenController = new AbortController());
  const view = h("div.screen");
  setChildren(main, view);
  renderTopBar(session);
  try {
    const [pattern, showRoute] = ROUTES.find(([pattern]) => pattern.test(location.hash)) ?? [];
    if (!showRoute) throw new Error("There is no such page.");
    await showRoute(view, signal, ...location.hash.match(pattern).slice(1));
  } catch (error) {
    if (!signal.aborted) showError(view, error);
  }
  if (!view.contains(document.activeElement)) view.querySelector("h1")?.focus({ preventScroll: true });
}

async function handleNavigation({ oldURL, newURL }) {
  const navigationNumber = ++navigationCount;
  closeDialogs(); // A dialog's action belongs to the screen that opened it.
  await pendingSignIn;
  const mayLeave = await confirmLeave();
  if (navigationNumber !== navigationCount) return;
  history.replaceState(null, "", mayLeave ? newURL : oldURL);
  if (mayLeave) showScreen();
}

// The current screen is detached, not destroyed, so that its unsaved work continues if the same key signs in.
function requestSignIn() {
  return (pendingSignIn ??= (async () => {
    const [screenNodes, focused, title] = [[...main.children], document.activeElement, document.title];
    const view = h("div.screen");
    closeDialogs();
    setChildren(main, view);
    renderTopBar(null);
    await showSignInScreen(view, session);
    setChildren(main, screenNodes);
    renderTopBar(session);
    document.title = title;
    focused?.focus();
    pendingSignIn = null;
  })());
}

function showError(view, error) {
  const actions = h("div.actions", createButton("Try again", showScreen));
  setChildren(view, createTitle("That did not work"), createNotice("error", error.message), actions);
}

function renderTopBar(user) {
  const createLink = (href, text) => h("a", { href, "aria-current": href === (location.hash || "#/") && "page" }, text);
  async function handleSignOut() {
    if (await confirmLeave()) signOut().catch((error) => showError(main, error));
  }
  setChildren(
    document.getElementById("site"),
    user && [createLink("#/", "Jobs"), hasRole("submit") && createLink("#/new", "New job")],
  );
  setChildren(
    document.getElementById("account"),
    user && [h("span", `${user.name} · ${user.organisation}`), createButton("Sign out", handleSignOut)],
  );
}

// By default, a file dropped outside a drop zone would replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
authentication.renewSession = requestSignIn;
await resumeSession();
if (!session) await requestSignIn();
addEventListener("hashchange", handleNavigation);
showScreen();
