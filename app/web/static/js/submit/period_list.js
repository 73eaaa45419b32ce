// The earlier periods of a repeated survey: files and finished jobs, in order.

import { getJson } from "../api.js";
import { createButton, createFormField, h, setChildren, setOptions } from "../dom.js";
import { formatTime } from "../format.js";
import { formatJobId } from "../job_components.js";
import { createAlertBox } from "../notices.js";
import { createFileInput, isModified } from "./file_picker.js";

const MAX_JOB_COUNT = 500;
const NAME_COLLATOR = new Intl.Collator("en", { numeric: true });

export function createPeriodList(signal, onchange) {
  const periods = []; // Oldest first. Each has a label, and a source that is a File or a job id.
  const alerts = createAlertBox();
  const list = h("ol.periods", { "aria-label": "Earlier periods, oldest first" });
  const jobSelect = h("select", { onchange: addSelectedJob });
  const fileInput = createFileInput(addFile, { multiple: true }, (first, second) =>
    NAME_COLLATOR.compare(first.name, second.name),
  );

  // A file that has changed on disk is replaced in its position. Any other is added, as periods may share a file name.
  async function addFile(file) {
    const namesake = periods.find(({ source }) => source.name === file.name);
    if (namesake && (await isModified(namesake.source))) namesake.source = file;
    else periods.push({ label: file.name, source: file });
    renderPeriods();
  }

  function addSelectedJob() {
    const { value, text } = jobSelect.selectedOptions[0];
    if (value && periods.every(({ source }) => source !== value)) periods.push({ label: text, source: value });
    jobSelect.value = "";
    renderPeriods();
  }

  function movePeriodEarlier(index) {
    periods.splice(index - 1, 0, ...periods.splice(index, 1));
    renderPeriods();
    list.children[index - 1].querySelector("button").focus();
  }

  function removePeriod(index) {
    periods.splice(index, 1);
    renderPeriods();
    fileInput.focus();
  }

  function createItem({ label }, index) {
    const lag = periods.length - index;
    const createAction = (text, action) =>
      createButton(text, () => action(index), { class: "link", "aria-label": `${text}: ${label}` });
    return h(
      "li",
      h("span.muted", lag === 1 ? "The previous period" : `${lag} periods before`),
      h("strong", label),
      index > 0 && createAction("Move earlier", movePeriodEarlier),
      createAction("Remove", removePeriod),
    );
  }

  function renderPeriods() {
    setChildren(list, periods.map(createItem));
    onchange();
  }

  alerts.runAction(async () => {
    const { items } = await getJson(`jobs?status=successful&limit=${MAX_JOB_COUNT}`, signal);
    const options = items.filter((job) => job.kind === "edit").map((job) => [job.id, describeJob(job)]);
    setOptions(jobSelect, [["", options.length ? "Choose…" : "No job has finished"], ...options]);
  });
  return {
    controls: [
      createFormField("Add files of earlier periods", fileInput, "Oldest first, with none left out. Joined by id."),
      createFormField("Or add an earlier job", jobSelect, "Its imputed and doubtful cells count for less."),
    ],
    node: h("div.full-width", list, alerts.node),
    listSources: () => periods.map(({ source }) => source),
  };
}

// A rerun has the title of its earlier job, so the label says which of them has the decisions.
function describeJob({ id, title, created, inputs }) {
  const isRerun = inputs.some((file) => file.name === "decisions.json");
  return [title, isRerun && "after review", formatTime(created), formatJobId(id)].filter(Boolean).join(" · ");
}
