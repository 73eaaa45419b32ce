// Review of one record at a time, and navigation through the review list.

import { getJson, sendWithRetry, sleep } from "../api.js";
import { announceStatus, h, setChildren, updateChildren } from "../dom.js";
import { formatTime } from "../format.js";
import { createJobHeader, createJobLink, joinWithCommas, loadOverview } from "../job_components.js";
import { setLeaveGuard } from "../leave_guard.js";
import { confirmAction, createNotice } from "../notices.js";
import { describeRevision } from "../review/evidence.js";
import { createReviewList } from "../review/list.js";
import { createProgressPanel, loadTarget } from "../review/progress.js";
import { createWorkspace } from "../review/workspace.js";
import { hasRole, session } from "../session.js";

export async function showReviewScreen(view, signal, jobId, initialRecordNumber) {
  const content = h("div");
  setChildren(view, createJobHeader(await getJson(`jobs/${jobId}`, signal), "Review"), content);
  const overview = await loadOverview(content, jobId, signal, loadTarget());
  const canDecide = hasRole("review");
  const [rerunBox, endBox] = [h("div.pinned", { role: "alert" }), h("div", { role: "status" })];
  const visitedRecords = [];
  let approvedRecords = []; // The unbroken run of approvals that led to the open record, which U unwinds.
  let arrivalVersion = null; // The open record's version, if an approval opened it.

  const navigation = {
    openNextRecord: () => runNavigation(skipRecord),
    openPreviousRecord: () => runNavigation(openPreviousRecord),
    visitRecord: (number) => runNavigation(() => visitRecord(number)),
    approveRecord: () => runNavigation(approveRecord),
    undoRevision: () => runNavigation(undoRevision),
  };
  const workspace = createWorkspace({ jobId, layout: overview.layout, canDecide, signal, navigation, onsaved });
  const progress = createProgressPanel(jobId, signal, overview);
  const list = createReviewList(jobId, signal, {
    onselect: navigation.visitRecord,
    onrestart: navigation.openNextRecord,
    onretry: workspace.showRetry,
  });

  // `action` resolves to true if it led where the clerk expected, so that the keys typed meanwhile apply.
  function runNavigation(action) {
    return workspace.keyboard.runPaused(async () => {
      workspace.showError(null);
      try {
        return await action();
      } catch (error) {
        if (!signal.aborted) workspace.showError(error.message);
        return false;
      } finally {
        workspace.showRetry(null);
      }
    });
  }

  const fetchRecord = (number) =>
    sendWithRetry("GET", `jobs/${jobId}/records/${number}`, { signal, onretry: workspace.showRetry });

  function openRecord(record, page) {
    if (location.hash.startsWith(`#/jobs/${jobId}/review`))
      history.replaceState(null, "", `#/jobs/${jobId}/review/${record.record}`);
    arrivalVersion = null;
    setChildren(endBox);
    renderRerunNotice(record);
    workspace.openRecord(record);
    list.openRecord(record, page);
    announceStatus(`Record ${record.id}, number ${record.rank} in the list.`);
  }

  function onsaved(record) {
    renderRerunNotice(record);
    list.updateRecord(record);
    progress.refreshProgress();
  }

  function renderRerunNotice({ later_job_ids: laterJobIds }) {
    const links = joinWithCommas(laterJobIds.map((id) => createJobLink(id)));
    updateChildren(
      rerunBox,
      laterJobIds.length > 0 &&
        createNotice(
          "warning",
          "A later run was made from this one: ",
          links,
          ". Decisions saved here since then are not in its files, so repeat them there and go on there.",
        ),
    );
  }

  // Requests the list and the expected record concurrently, which usually makes a step one round trip.
  async function fetchNext() {
    const expectedNumber = list.getDisplayedNext();
    const [page, expected] = await Promise.all([list.fetchNextPage(), expectedNumber && fetchRecord(expectedNumber)]);
    const number = page.items[0]?.record;
    const record = number === expectedNumber ? expected : number && (await fetchRecord(number));
    return { page, record, isExpected: expectedNumber === undefined || number === expectedNumber };
  }

  function openNext({ page, record, isExpected }) {
    const current = workspace.getRecord();
    if (!record) {
      if (!current) list.renderList();
      const summaryLink = h("a", { href: `#/jobs/${jobId}` }, "Go to the summary");
      setChildren(endBox, createNotice("success", "No other record is left to review. ", summaryLink));
      return false;
    }
    if (current) visitedRecords.push(current.record);
    openRecord(record, page);
    return isExpected;
  }

  async function skipRecord() {
    if (!(await workspace.flushInput())) return false;
    approvedRecords = [];
    return openNext(await fetchNext());
  }

  async function visitRecord(number) {
    if (!(await workspace.flushInput())) return false;
    const record = await fetchRecord(number);
    visitedRecords.push(workspace.getRecord().record);
    approvedRecords = [];
    openRecord(record);
    return true;
  }

  async function openPreviousRecord() {
    if (!visitedRecords.length) throw new Error("You have not come from another record.");
    if (!(await workspace.flushInput())) return false;
    openRecord(await fetchRecord(visitedRecords.at(-1)));
    visitedRecords.pop();
    approvedRecords = [];
    return true;
  }

  async function approveRecord() {
    if (!(await workspace.flushValues())) return false;
    const { record: number, id, reviewed: wasReviewed } = workspace.getRecord();
    const [isSaved, next] = await Promise.all([workspace.saveRevision("decisions", { approve: true }), fetchNext()]);
    if (!isSaved) return false;
    announceStatus(`Record ${id} approved.`);
    const isExpected = openNext(next);
    if (next.record) {
      approvedRecords = wasReviewed ? [] : [...approvedRecords, number];
      arrivalVersion = next.record.version;
    }
    return isExpected;
  }

  // Reverts the open record's last step or, if the clerk has made none there, the approval that led to it.
  async function undoRevision() {
    workspace.dismissRejectedActions();
    if (!(await workspace.flushInput())) return false;
    let record = workspace.getRecord();
    const hasStepSinceArrival = record.can_undo && (arrivalVersion === null || record.undo_version > arrivalVersion);
    if (!hasStepSinceArrival && approvedRecords.length) {
      openRecord((record = await fetchRecord(approvedRecords.at(-1))));
      approvedRecords.pop();
      visitedRecords.pop();
    }
    if (!record.can_undo) {
      workspace.showError("This record has nothing to undo.");
      return true;
    }
    if (!(await confirmUndo(record.history[record.undo_version - 1]))) return !workspace.keyboard.getBufferedCount();
    const isSaved = await workspace.saveRevision("undo", {});
    if (isSaved) announceStatus(`Undone, in record ${record.id}.`);
    return isSaved;
  }

  function confirmUndo(revision) {
    if (revision.key_id === session.key_id) return true;
    const detail = `${revision.by}, ${formatTime(revision.time)}: ${describeRevision(revision, overview.layout)}.`;
    return confirmAction(`Undo a decision by ${revision.by}?`, detail, "Undo it");
  }

  async function saveWork() {
    while (workspace.keyboard.isPaused()) await sleep(50);
    await runNavigation(workspace.flushInput);
  }

  setChildren(
    content,
    rerunBox,
    !canDecide && createNotice("warning", "Your key may read records, but not decide on them."),
    endBox,
    h("div.review", h("div.sidebar", progress.node, list.node), workspace.node),
  );
  renderRerunNotice(overview);
  setLeaveGuard({ hasUnsavedWork: workspace.hasUnsavedWork, saveWork });
  if (initialRecordNumber) openRecord(await fetchRecord(initialRecordNumber));
  else openNext(await fetchNext());
}
