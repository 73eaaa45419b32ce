// One job: its progress while it runs, and then its summary.

import { getJson, postJson, sendRequest } from "../api.js";
import { announceStatus, createButton, debounce, h, setChildren, updateChildren } from "../dom.js";
import { formatTime } from "../format.js";
import { createJobHeader, createStatusBadge, formatJobId, isUnfinished, reloadJob } from "../job_components.js";
import { createFindingCards, createFindings } from "../job_findings.js";
import { createFileList, createReviewCard } from "../job_summary.js";
import { confirmAction, createAlertBox, createNotice } from "../notices.js";
import { hasRole } from "../session.js";

const STAGE_LABELS = {
  starting: "Loading the sampler",
  compiling: "Compiling the sampler, which happens once on each machine",
  reading: "Reading the data",
  locating: "Locating errors",
  fitting: "Fitting the model",
  editing: "Editing the records",
  summarising: "Writing the result",
};
const RECONNECT_DELAY_MS = 1000;

export async function showJobScreen(view, signal, id) {
  const alerts = createAlertBox();
  const initialJob = await getJson(`jobs/${id}`, signal);
  const jobName = initialJob.title ? `“${initialJob.title}” (${formatJobId(id)})` : formatJobId(id);

  async function deleteJob() {
    const detail = `${jobName} is removed for good, with its data, its results and the decisions made on it.`;
    if (!(await confirmAction("Delete this job?", detail, "Delete"))) return;
    await sendRequest("DELETE", `jobs/${id}`, { signal });
    location.hash = "#/";
  }

  async function cancelJob() {
    if (await confirmAction("Cancel this job?", `${jobName} stops, and gives no result.`, "Cancel job"))
      await postJson(`jobs/${id}/cancel`, undefined, signal);
  }

  async function retryJob() {
    await postJson(`jobs/${id}/retry`, undefined, signal);
    await showJobScreen(view, signal, id);
  }

  function createFailure({ status, error }) {
    const retryButton = createButton("Retry", () => alerts.runAction(retryJob));
    const hint = error.cause === "input" ? "To correct the input, start a new job." : "It runs with the same inputs.";
    return [
      createNotice("error", error.detail),
      status === "failed" && hasRole("submit") && h("p.actions", retryButton, h("span.muted", hint)),
    ];
  }

  function renderJob(job, currentTab, ...content) {
    const hadFocus = view.contains(document.activeElement);
    const canDelete = hasRole("submit") && job.status !== "deleted";
    setChildren(
      view,
      createJobHeader(job, currentTab),
      h(
        "p.job-line",
        createStatusBadge(job),
        h("span", job.title && `${formatJobId(id)} · `, `Submitted ${formatTime(job.created)}`),
        canDelete && createButton("Delete job", () => alerts.runAction(deleteJob), { class: "plain" }),
      ),
      alerts.node,
      content,
    );
    if (hadFocus) view.querySelector("h1").focus();
  }

  async function renderFinishedJob(job) {
    if (job.status === "deleted") return renderJob(job, null, createNotice("warning", "This job has been deleted."));
    if (job.kind !== "edit" || job.status !== "successful")
      return renderJob(job, null, job.error && createFailure(job), createFileList(job));
    const summary = await getJson(`jobs/${id}/results/summary.json`, signal);
    const cards = createFindingCards(id, summary, signal);
    renderJob(
      job,
      "Summary",
      createFindings(summary),
      cards.alerts,
      h(
        "div.columns",
        h("div", createReviewCard(id, signal), cards.suggestedRules, cards.largestChanges),
        h("div", createFileList(job), cards.nonresponse),
      ),
      cards.patterns,
      h("div.columns", cards.history, cards.knownTotals),
    );
  }

  function followProgress() {
    const stageText = h("p", { role: "status" });
    const progressBar = h("progress", { max: 1, "aria-label": "Progress" });
    const percentText = h("span");
    const cancelButton = hasRole("submit") && createButton("Cancel", () => alerts.runAction(cancelJob));
    renderJob(
      initialJob,
      null,
      h("div.card", stageText, h("div.meter", progressBar, percentText), h("div.actions", cancelButton)),
    );

    async function updateJob(job) {
      if (!isUnfinished(job)) {
        announceStatus(`The job has ended: ${createStatusBadge(job).textContent}.`);
        return renderFinishedJob(job);
      }
      updateChildren(
        stageText,
        job.status === "accepted" ? "Waiting for a free worker" : (STAGE_LABELS[job.stage] ?? "Working"),
      );
      progressBar.value = job.progress;
      setChildren(percentText, `${Math.round(100 * job.progress)}%`);
      view.querySelector(".badge").replaceWith(createStatusBadge(job));
    }

    // An EventSource does not expose why its stream ended, so a plain request finds out.
    const scheduleReconnect = debounce(() => alerts.runAction(reconnect), RECONNECT_DELAY_MS, signal);
    async function reconnect() {
      try {
        const job = await reloadJob(initialJob, signal);
        await updateJob(job);
        if (isUnfinished(job)) openEventStream();
      } catch (error) {
        scheduleReconnect();
        throw error;
      }
    }

    function openEventStream() {
      const events = new EventSource(`v1/jobs/${id}/events`);
      signal.addEventListener("abort", () => events.close());
      events.onerror = () => {
        events.close();
        scheduleReconnect();
      };
      events.onmessage = ({ data }) => {
        const job = JSON.parse(data);
        if (!isUnfinished(job)) events.close();
        updateJob(job).catch(scheduleReconnect);
      };
    }

    updateJob(initialJob);
    openEventStream();
  }

  await (isUnfinished(initialJob) ? followProgress() : renderFinishedJob(initialJob));
}
