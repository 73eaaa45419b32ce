// Components shared by the screens of a job.

import { getJson, retryWhilePreparing } from "./api.js";
import { createTitle, h, setChildren } from "./dom.js";

const STATUS_LABELS = {
  accepted: "Waiting",
  running: "Running",
  successful: "Finished",
  failed: "Failed",
  dismissed: "Cancelled",
  deleted: "Deleted", // Not a status of the API: the page sets it when a job returns 404.
};
const TABS = [
  ["", "Summary"],
  ["/records", "Records"],
  ["/review", "Review"],
];

export const isUnfinished = (job) => ["accepted", "running"].includes(job.status);

export const formatJobId = (id) => `Job ${id.slice(0, 8)}`;

export const createJobLink = (id, title) => h("a", { href: `#/jobs/${id}` }, title ?? formatJobId(id));

export const createStatusBadge = (job) => h(`span.badge.${job.status}`, STATUS_LABELS[job.status]);

export function createJobHeader({ id, title }, currentTab) {
  const tabs = TABS.map(([path, text]) =>
    h("a", { href: `#/jobs/${id}${path}`, "aria-current": text === currentTab && "page" }, text),
  );
  const heading = createTitle(title ?? formatJobId(id));
  if (currentTab) document.title = `${currentTab} · ${document.title}`;
  return h("div.job-header", heading, currentTab && h("nav.tabs", { "aria-label": "Job" }, tabs));
}

export function reloadJob(job, signal) {
  return getJson(`jobs/${job.id}`, signal).catch((error) => {
    if (error.status !== 404) throw error;
    return { ...job, status: "deleted" };
  });
}

export function loadOverview(container, id, signal, target = 0.001) {
  setChildren(
    container,
    h("p.muted", { role: "status" }, "Preparing the records. For a large batch this takes a while, once."),
  );
  return retryWhilePreparing(() => getJson(`jobs/${id}/review?target=${target}`, signal));
}

export const joinWithCommas = (nodes) => nodes.flatMap((node, index) => (index ? [", ", node] : node));
