// A finished job's files, and the state of its review.

import { createIdempotencyKey, retryWhilePreparing, sendRequest } from "./api.js";
import { createButton, h, setChildren } from "./dom.js";
import { formatCount, formatFraction, formatSize } from "./format.js";
import { createJobLink, joinWithCommas, loadOverview } from "./job_components.js";
import { createAlertBox } from "./notices.js";
import { hasRole } from "./session.js";

const FILE_DESCRIPTIONS = {
  edited: "Every record, edited",
  changes: "Each changed cell, and why",
  error_probabilities: "The probability that each cell is wrong",
  imputations: "Completed data sets, for standard errors",
  review: "The review list",
  patterns: "The corrected systematic errors",
  summary: "Counts, diagnostics and options",
  report: "The report, to keep or print",
  model: "The fitted model, to score new records",
  status: "A Banff status file",
};

export function createFileList(job) {
  const createLink = (kind, name) => h("a", { href: `v1/jobs/${job.id}/${kind}/${name}`, download: true }, name);
  const getStem = (file) => file.name.split(".")[0];
  const getSortKey = (file) => Object.keys(FILE_DESCRIPTIONS).indexOf(getStem(file)) + 1 || Infinity;
  const items = job.results
    .toSorted((first, second) => getSortKey(first) - getSortKey(second))
    .map((file) =>
      h(
        "li",
        createLink("results", file.name),
        h("span", FILE_DESCRIPTIONS[getStem(file)]),
        h("span.muted", formatSize(file.size)),
      ),
    );
  const reportLink = h(
    "a.button",
    { href: `v1/jobs/${job.id}/report`, target: "_blank" },
    "Open the report in a new tab",
  );
  return h(
    "section.card",
    h("h2", "Files"),
    job.results.some((file) => file.name === "report.html") && h("p", reportLink),
    h("ul.files", items),
    h("p.muted", "As submitted: ", joinWithCommas(job.inputs.map((file) => createLink("inputs", file.name)))),
  );
}

export function createReviewCard(id, signal) {
  const alerts = createAlertBox();
  const content = h("div");
  const headers = { "Idempotency-Key": createIdempotencyKey() }; // A second click returns the same job.

  async function startRerun() {
    const job = await retryWhilePreparing(() => sendRequest("POST", `jobs/${id}/reruns`, { headers, signal }));
    location.hash = `#/jobs/${job.id}`;
  }

  function renderOverview({ progress, reviewed, revised, earlier_job_id: earlierJobId, later_job_ids: laterJobIds }) {
    const decisionsLink = h("a", { href: `v1/jobs/${id}/decisions.csv`, download: true }, "decisions.csv");
    setChildren(
      content,
      earlierJobId && h("p", "This run has the decisions made on ", createJobLink(earlierJobId), ", locked."),
      h(
        "p",
        `${formatCount(reviewed, "record")} reviewed.`,
        progress && [
          " The error expected to remain is ",
          h("strong", formatFraction(progress.remaining)),
          " of a total, on average.",
        ],
      ),
      revised > 0 &&
        h(
          "p",
          `${formatCount(revised, "record")} with decisions that only a new run brings into the files. `,
          hasRole("submit") ? "This result stays as it is." : "Ask someone who may submit jobs to start one.",
        ),
      laterJobIds.length > 0 &&
        h("p", "Later runs: ", joinWithCommas(laterJobIds.map((jobId) => createJobLink(jobId))), "."),
      h(
        "div.actions",
        h(
          "a.button.primary",
          { href: `#/jobs/${id}/review` },
          reviewed || revised ? "Go on with the review" : "Start the review",
        ),
        revised > 0 &&
          hasRole("submit") &&
          createButton("Run again with the decisions", () => alerts.runAction(startRerun)),
      ),
      h("p", decisionsLink, " lists who decided what, when and why."),
    );
  }

  alerts.runAction(async () => renderOverview(await loadOverview(content, id, signal)));
  return h("section.card", h("h2", "Review"), content, alerts.node);
}
