// The form for a new job: the data, the rules with live validation, and the options.

import { createIdempotencyKey, postJson, sendRequest } from "../api.js";
import { createButton, createFormField, createTitle, debounce, h, setChildren, updateChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { createAlertBox, createNotice } from "../notices.js";
import { hasRole } from "../session.js";
import { createDataPicker } from "../submit/data_picker.js";
import { requireUnmodified } from "../submit/file_picker.js";
import { createOptionsForm } from "../submit/options_form.js";
import { createRuleEditor } from "../submit/rule_editor.js";
import { createReportDetails, createReportSummary, listErrorLines } from "../submit/rule_report.js";

const DEBOUNCE_MS = 400;

export function showSubmitScreen(view, signal) {
  if (!hasRole("submit")) throw new Error("Your key may not submit jobs.");
  let [isChecking, isStale, idempotencyKey] = [false, false, createIdempotencyKey()];
  let areFieldTypesOpen = false; // It outlasts a check that finds a mistake, and so has no types.
  const scheduleCheck = debounce(() => runCheck(), DEBOUNCE_MS, signal);
  const renewIdempotencyKey = () => (idempotencyKey = createIdempotencyKey());
  function handleChange() {
    renewIdempotencyKey();
    scheduleCheck();
  }

  const titleInput = h("input", { type: "text", maxlength: 100, autocomplete: "off", oninput: renewIdempotencyKey });
  const dataPicker = createDataPicker(signal, () => {
    titleInput.defaultValue = dataPicker.getFile().name.slice(0, titleInput.maxLength); // Typed text takes precedence.
    renewIdempotencyKey();
    runCheck();
  });
  const ruleEditor = createRuleEditor(signal, handleChange);
  const optionsForm = createOptionsForm(signal, handleChange);
  const [dataStatus, ruleStatus, optionStatus] = [1, 2, 3].map(() => h("div", { role: "status" }));
  const ruleDetails = h("div");
  const ruleFindings = h("div.findings", ruleStatus, ruleDetails);
  const alerts = createAlertBox();
  const progressBar = h("progress", { hidden: true, max: 1, "aria-label": "Sending the files" });
  // Not a submit button, so that Enter in a text input does not start the job.
  const startButton = createButton("Start the job", handleStart, { class: "primary" });

  function buildRuleParts() {
    const parts = new FormData();
    if (ruleEditor.getFile()) parts.append("rules", ruleEditor.getFile());
    parts.append("options", optionsForm.serializeOptions());
    return parts;
  }

  // One check runs at a time. Changes made meanwhile cause one more.
  async function runCheck(countAll = false) {
    isStale = isChecking;
    if (isChecking) return;
    isChecking = true;
    ruleFindings.ariaBusy = "true";
    const findings = await fetchFindings(countAll);
    isChecking = false;
    if (signal.aborted) return;
    if (isStale) return runCheck();
    ruleFindings.ariaBusy = null;
    renderFindings(findings);
  }

  // Assigns each error to the section that caused it. The rules are checked alone if the data cannot be used.
  async function fetchFindings(countAll) {
    const findings = {};
    const recordError = (section) => (error) =>
      (findings[/^options[.:]/.test(error.message) ? "optionError" : section] = error.message);
    const checkWithData = async () => Object.assign(findings, await dataPicker.checkUpload(buildRuleParts(), countAll));
    const checkRulesAlone = async () => (findings.report = await postJson("rules/validate", buildRuleParts(), signal));
    if (dataPicker.getFile()) await checkWithData().catch(recordError("data_error"));
    if (ruleEditor.getFile() && !findings.report) await checkRulesAlone().catch(recordError("ruleError"));
    return findings;
  }

  function renderFindings({ records, columns, notes = [], report, data_error: dataError, ruleError, optionError }) {
    if (columns) optionsForm.setColumns(columns);
    const absentColumns = columns ? optionsForm.listAbsentColumns() : [];
    const columnNames = columns?.map((name) => h("code", name));
    updateChildren(
      dataStatus,
      columns &&
        h(
          "details",
          h("summary", `${formatCount(records, "record")}, ${formatCount(columns.length, "column")}`),
          h("p.column-names", columnNames),
        ),
      dataError && createNotice("error", dataError),
      absentColumns.length > 0 &&
        createNotice("warning", `The options use columns that this file lacks: ${absentColumns.join(", ")}.`),
      notes.map((note) => createNotice("warning", note)),
    );
    updateChildren(optionStatus, optionError && createNotice("error", optionError));
    ruleEditor.markErrorLines(report ? listErrorLines(report) : []);
    const isUnchecked = ruleEditor.getFile() && !report;
    updateChildren(
      ruleStatus,
      isUnchecked
        ? createNotice(
            ruleError ? "error" : "warning",
            ruleError ?? "The rules are checked once the options are valid.",
          )
        : createReportSummary(report, records, optionsForm.getModel()),
    );
    const isSampled = report?.data && report.data.records < records;
    const countAllButton = createButton("Count in all records", () => runCheck(true));
    areFieldTypesOpen = ruleDetails.querySelector(".field-types")?.open ?? areFieldTypesOpen;
    setChildren(
      ruleDetails,
      isSampled && h("p", countAllButton),
      report && createReportDetails(report, ruleEditor.goToLine, areFieldTypesOpen),
    );
  }

  async function submitJob() {
    if (!dataPicker.getFile()) throw new Error("Choose a file of data first.");
    const body = buildRuleParts();
    const headers = { "Idempotency-Key": idempotencyKey };
    if (ruleEditor.getReference()) {
      body.delete("rules");
      body.append("rule_set", ruleEditor.getReference());
    }
    if (optionsForm.getModel()) body.append("model", optionsForm.getModel().id);
    body.append("title", titleInput.value);
    for (const [name, source] of [["data", dataPicker.getFile()], ...optionsForm.listSideTables()]) {
      if (source instanceof File) await requireUnmodified(source);
      body.append(name, source);
    }
    const onprogress = (fraction) => Object.assign(progressBar, { hidden: false, value: fraction });
    const job = await sendRequest("POST", "jobs", { body, onprogress, signal, headers });
    location.hash = `#/jobs/${job.id}`;
  }

  async function handleStart() {
    if (startButton.ariaDisabled || !form.reportValidity()) return;
    startButton.ariaDisabled = "true";
    await alerts.runAction(submitJob);
    startButton.ariaDisabled = null;
    progressBar.hidden = true;
  }

  const titleField = createFormField("Title", titleInput, "To know the job by, in the list.");
  const form = h(
    "form",
    { onsubmit: (event) => event.preventDefault() },
    h(
      "section.card",
      { id: "data-section" },
      h("h2", "1. Data"),
      h("div.columns", h("div", dataPicker.node, dataStatus), titleField),
    ),
    h("section.card", { id: "rules-section" }, h("h2", "2. Rules"), h("div.columns", ruleEditor.node, ruleFindings)),
    h("section.card", { id: "options-section" }, h("h2", "3. Options"), optionStatus, optionsForm.node),
    alerts.node,
    h("div.actions", startButton, progressBar),
  );
  setChildren(view, createTitle("New job"), form);
  runCheck();
}
