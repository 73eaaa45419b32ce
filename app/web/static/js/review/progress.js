// The stopping rule: the error expected to remain in the totals, and its projection under further review.

import { getJson } from "../api.js";
import { createFormField, createSelect, h, setChildren, updateChildren } from "../dom.js";
import { formatCount, formatFraction, formatNumber } from "../format.js";
import { createAlertBox } from "../notices.js";
import { hasRole } from "../session.js";

const TARGETS = [0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001];
const DEFAULT_TARGET = 0.001;
const MAX_ERROR_REDUCTION = 0.05; // Errors are relative to the run's totals, which a larger correction invalidates.
const TARGET_ITEM = "editrules-target";
const [WIDTH, HEIGHT, MARGIN] = [200, 64, 4];

export const loadTarget = () =>
  TARGETS.find((target) => String(target) === localStorage.getItem(TARGET_ITEM)) ?? DEFAULT_TARGET;

export function createProgressPanel(jobId, signal, overview) {
  // Minimum change does not estimate the remaining error.
  if (!overview.progress) return { node: null, refreshProgress() {} };
  const targetOptions = TARGETS.map((value) => [String(value), formatFraction(value)]);
  const targetSelect = createSelect(targetOptions, { onchange });
  const [figureBox, adviceBox, chartBox] = [h("div"), h("p", { role: "status" }), h("div")];
  const alerts = createAlertBox();
  let [isLoading, isStale] = [false, false];

  function onchange() {
    localStorage.setItem(TARGET_ITEM, targetSelect.value);
    refreshProgress();
  }

  // At most one request is in flight, so that a burst of saves does not use up the browser's connections.
  async function refreshProgress() {
    isStale = true;
    if (isLoading) return;
    isLoading = true;
    while (isStale) {
      isStale = false;
      await alerts.runAction(async () =>
        renderProgress(await getJson(`jobs/${jobId}/review?target=${targetSelect.value}`, signal)),
      );
    }
    isLoading = false;
  }

  function renderProgress({ progress, reviewed }) {
    setChildren(
      figureBox,
      h("strong.remaining", formatFraction(progress.remaining)),
      h("small", "of a total, on average"),
      h("small", `${formatFraction(progress.at_start)} at first · ${formatNumber(reviewed)} reviewed`),
    );
    updateChildren(adviceBox, createAdvice(progress));
    setChildren(chartBox, progress.outlook.length > 1 && createChart(progress, Number(targetSelect.value)));
  }

  targetSelect.value = loadTarget();
  renderProgress(overview);
  const content = [figureBox, chartBox, createFormField("Target", targetSelect), adviceBox, alerts.node];
  return { node: h("section.card.review-progress", h("h2", "Expected error left"), content), refreshProgress };
}

function createAdvice({ at_start: initial, remaining, to_target: recordsToTarget }) {
  if (initial - remaining > MAX_ERROR_REDUCTION) {
    const action = hasRole("submit") ? "Run again from the Summary" : "Ask someone who may submit jobs for a new run";
    return h("strong", `The totals may have moved far. ${action}, to renew this figure and the list.`);
  }
  if (recordsToTarget) return h("span", `About ${formatCount(recordsToTarget, "more record")} to reach it.`);
  return h("strong.decided", "✓ Within the target. You can stop.");
}

function createChart({ outlook, remaining }, target) {
  const last = outlook.at(-1);
  const scaleX = (recordCount) => MARGIN + ((WIDTH - 2 * MARGIN) * recordCount) / last.records;
  const scaleY = (error) => HEIGHT - (HEIGHT - MARGIN) * (error / Math.max(remaining, target));
  const label = `It would fall to ${formatFraction(last.remaining)} after ${formatCount(last.records, "more record")}.`;
  return h(
    "svg.curve",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT + 15}`, role: "img", "aria-label": label },
    h("line.axis", { x1: 0, x2: WIDTH, y1: HEIGHT, y2: HEIGHT }),
    h("line.target", { x1: 0, x2: WIDTH, y1: scaleY(target), y2: scaleY(target) }),
    h("path", { d: `M${outlook.map((step) => `${scaleX(step.records)},${scaleY(step.remaining)}`).join("L")}` }),
    h("circle", { cx: scaleX(0), cy: scaleY(remaining), r: 3 }),
    h("text", { x: 0, y: HEIGHT + 13 }, "now"),
    h("text", { x: WIDTH, y: HEIGHT + 13, "text-anchor": "end" }, `after ${formatNumber(last.records)} more`),
  );
}
