// The organisation's jobs, newest first.

import { getJson } from "../api.js";
import { createButton, createScrollRegion, createTableHead, createTitle, debounce, h, setChildren } from "../dom.js";
import { formatCount, formatSize, formatTime } from "../format.js";
import { createJobLink, createStatusBadge, formatJobId, isUnfinished, reloadJob } from "../job_components.js";
import { createAlertBox } from "../notices.js";
import { hasRole } from "../session.js";

const POLL_INTERVAL_MS = 2000;
const MAX_PAGE_SIZE = 500;

export async function showJobsScreen(view, signal) {
  const alerts = createAlertBox();
  const body = h("tbody");
  const olderButton = createButton("Show older jobs", () => olderButton.ariaDisabled || alerts.runAction(appendPage));
  const statusCells = new Map(); // By the id of each unfinished job.
  const schedulePoll = debounce(() => alerts.runAction(pollJobs), POLL_INTERVAL_MS, signal);
  let nextCursor;

  function createRow(job) {
    const statusCell = h("td", createStatus(job));
    if (isUnfinished(job)) statusCells.set(job.id, statusCell);
    return h(
      "tr",
      h("th.title", { scope: "row" }, createJobLink(job.id, job.title), job.title && h("small", formatJobId(job.id))),
      h("td", formatTime(job.created)),
      h("td.wide", describeInputs(job)),
      statusCell,
    );
  }

  async function appendPage() {
    olderButton.ariaDisabled = "true";
    const page = await getJson(nextCursor ? `jobs?before=${nextCursor}` : "jobs", signal).finally(
      () => (olderButton.ariaDisabled = null),
    );
    const rows = page.items.map(createRow);
    body.append(...rows);
    if (nextCursor) rows[0]?.querySelector("a").focus();
    nextCursor = page.next;
    olderButton.hidden = !nextCursor;
    schedulePoll();
  }

  async function pollJobs() {
    if (!statusCells.size) return;
    try {
      const { items } = await getJson(`jobs?limit=${Math.min(body.rows.length + 50, MAX_PAGE_SIZE)}`, signal);
      for (const [id, cell] of statusCells) {
        const job = items.find((item) => item.id === id) ?? (await reloadJob({ id }, signal));
        setChildren(cell, createStatus(job));
        if (!isUnfinished(job)) statusCells.delete(id);
      }
    } finally {
      schedulePoll();
    }
  }

  await appendPage();
  const table = h("table", createTableHead("Job", "Submitted", h("th.wide", "Input"), "Status"), body);
  setChildren(
    view,
    h("div.job-header", createTitle("Jobs"), hasRole("submit") && h("a.button.primary", { href: "#/new" }, "New job")),
    alerts.node,
    body.rows.length
      ? [createScrollRegion("Jobs", table), h("div.actions", olderButton)]
      : h("p.card", "There are no jobs yet. A job takes a file of records and its edit rules."),
  );
}

function describeInputs(job) {
  const findInput = (name) => job.inputs.find((file) => file.name === name);
  return [
    { regress: "Regression", fit: "Fitting a model" }[job.kind],
    job.kind === "edit" && job.model && "With a stored model",
    findInput("data") && `${formatSize(findInput("data").size)} of data`,
    job.rule_set && `rules ${job.rule_set}`,
    findInput("decisions.json") && "with decisions from review",
  ]
    .filter(Boolean)
    .join(", ");
}

function createStatus(job) {
  return [
    createStatusBadge(job),
    job.status === "running" && ` ${Math.round(100 * job.progress)}%`,
    job.unresolved > 0 && ` ${formatCount(job.unresolved, "record")} unresolved`,
  ];
}
