// Controls for the common options, and a JSON box for all others. The service validates them.

import { getJson } from "../api.js";
import { createFormField, createSelect, h, setChildren, setOptions } from "../dom.js";
import { formatCount, formatTime } from "../format.js";
import { createOptionalFilePicker } from "./file_picker.js";
import { createPatternFields } from "./pattern_fields.js";
import { createPeriodList } from "./period_list.js";

const ABSENT_LABEL = " (not in this file)";

export function createOptionsForm(signal, onchange) {
  const readers = {}; // By option name. A reader returns undefined for the default, which is not sent.
  const columnControls = []; // Each has getSelected() and renderColumns().
  let [columns, models] = [[], []];

  function registerOption(name, control, parseText = (text) => text) {
    readers[name] = () => (control.value.trim() ? parseText(control.value) : undefined);
    return control;
  }
  const createText = (name, parseText) => registerOption(name, h("input", { type: "text" }), parseText);
  const createNumber = (name, attributes) =>
    registerOption(name, h("input", { type: "number", ...attributes }), Number);
  const createChoice = (name, labels) => registerOption(name, createSelect(Object.entries(labels)));

  // A selected column stays selected if a new file lacks it, so that no choice is dropped silently.
  const listColumnOptions = (selected) => [
    ...selected.filter((name) => !columns.includes(name)).map((name) => [name, name + ABSENT_LABEL]),
    ...columns.map((name) => [name, name]),
  ];

  function createColumnSelect(name, defaultLabel) {
    const select = createChoice(name, { "": defaultLabel });
    const getSelected = () => (select.value ? [select.value] : []);
    columnControls.push({
      getSelected,
      renderColumns: () => setOptions(select, [["", defaultLabel], ...listColumnOptions(getSelected())]),
    });
    return select;
  }

  function createColumnCheckboxes(name, legend, hint) {
    const list = h("div.choices", h("small", "Add data to see its columns."));
    const getSelected = () => [...list.querySelectorAll(":checked")].map((checkbox) => checkbox.value);
    readers[name] = () => (getSelected().length ? getSelected() : undefined);
    function renderColumns() {
      const selected = getSelected();
      const createCheckbox = ([value, label]) =>
        h("label", h("input", { type: "checkbox", value, checked: selected.includes(value) }), label);
      setChildren(list, listColumnOptions(selected).map(createCheckbox));
    }
    columnControls.push({ getSelected, renderColumns });
    return h("fieldset", h("legend", legend), list, h("small", hint));
  }

  const sideTables = {
    cells: createOptionalFilePicker("Marked cells", "Locked or wrong cells, or a Banff status file.", onchange),
    totals: createOptionalFilePicker("Known totals", "Columns: field, total, and any that define groups.", onchange),
  };
  const periodList = createPeriodList(signal, onchange);
  const patternFields = createPatternFields(onchange);
  const jsonInput = h("textarea", { rows: 2, spellcheck: "false", placeholder: '{"error_model": "uniform"}' });
  const noModelOption = ["", "None: fit a new one"];
  const modelSelect = createSelect([noModelOption]);
  const splitCodes = (text) =>
    text
      .split(",")
      .map((code) => code.trim())
      .filter(Boolean);
  const createGroup = (summary, ...content) => h("details", h("summary", summary), h("div.fields", content));
  const patternGroup = createGroup("Systematic errors", patternFields.controls);
  patternGroup.open = patternFields.hasDraft; // A draft from an earlier job must not apply unseen.
  const node = h(
    "div",
    { oninput: onchange },
    h(
      "div.fields",
      createFormField("Id column", createColumnSelect("id", "“id”, or row numbers")),
      createFormField("Household or other group", createColumnSelect("household", "None")),
      createFormField("Survey weights", createColumnSelect("weight", "None")),
      createFormField(
        "Records that pass",
        createChoice("passing", {
          "": "Correct if nearly certain",
          keep: "Keep as reported",
          edit: "Correct them too",
        }),
      ),
      createFormField("Format of the result", createChoice("format", { "": "CSV", xlsx: "Excel", parquet: "Parquet" })),
    ),
    createGroup(
      "Earlier periods",
      periodList.controls,
      createFormField(
        "Order of review",
        createChoice("review_order", { "": "Expected error", change: "Effect on change" }),
      ),
      periodList.node,
    ),
    createGroup(
      "What you know",
      createColumnCheckboxes("by", "Groups", "Each combination has its own levels."),
      createColumnCheckboxes("trusted", "Trusted fields", "Their reported values never change."),
      createColumnCheckboxes("impute", "Also fill in", "Columns that no rule names."),
      Object.values(sideTables).map((picker) => picker.node),
    ),
    patternGroup,
    createGroup(
      "Reading the file",
      createFormField("Codes for missing", createText("missing", splitCodes), "Such as -9, 99999"),
      createFormField(
        "Code for not applicable",
        createText("not_applicable", splitCodes),
        "Such as -8, or hours=99. By default it is a blank.",
      ),
      createFormField(
        "Decimal mark",
        createChoice("decimal", { "": "As the data show", point: "Point", comma: "Comma" }),
      ),
      createFormField("Sheet", createText("sheet")),
      createFormField("Header row", createNumber("header_row", { min: 1 })),
      createFormField("Encoding", createText("encoding"), "By default it is detected."),
    ),
    createGroup(
      "The run",
      createFormField("Method", createChoice("method", { "": "Bayesian", "minimum-change": "Minimum change" })),
      createFormField("Stored model", modelSelect, "It brings its own rules."),
      createFormField("Imputations", createNumber("imputations", { min: 1, max: 200, placeholder: 5 })),
      createFormField("Seed", createNumber("seed", { min: 0, max: Number.MAX_SAFE_INTEGER, placeholder: 1 })),
      createFormField(
        "Effort",
        createNumber("effort", { min: 0.1, max: 100, step: "any", placeholder: 1 }),
        "Scales the length of the chains.",
      ),
      createFormField("Tolerance", createText("tolerance"), "The gap allowed in each balance."),
      createFormField("Any other options", jsonInput, "A JSON object, as in the API."),
    ),
  );
  // The browser cannot report an invalid control inside a closed group.
  node.addEventListener("invalid", (event) => (event.target.closest("details").open = true), { capture: true });

  async function loadModels() {
    ({ items: models } = await getJson("models", signal).catch(() => ({ items: [] })));
    const describeModel = ({ id, records, created }) =>
      `${id.slice(0, 8)}: ${formatCount(records, "record")}, ${formatTime(created)}`;
    setOptions(modelSelect, [noModelOption, ...models.map((model) => [model.id, describeModel(model)])]);
  }
  loadModels();

  return {
    node,
    serializeOptions() {
      const entries = Object.entries(readers).map(([name, readOption]) => [name, readOption()]);
      const options = { ...Object.fromEntries(entries), ...patternFields.readOptions() };
      return JSON.stringify({ ...options, ...parseJsonOptions(jsonInput.value) });
    },
    // Returns pairs of a part's name and a File or job id.
    listSideTables: () => [
      ...periodList.listSources().map((source) => ["previous", source]),
      ...Object.entries(sideTables)
        .map(([name, picker]) => [name, picker.getFile()])
        .filter(([, file]) => file),
    ],
    getModel: () => models.find((model) => model.id === modelSelect.value),
    listAbsentColumns: () =>
      [...new Set(columnControls.flatMap((control) => control.getSelected()))].filter(
        (name) => !columns.includes(name),
      ),
    setColumns(names) {
      if (JSON.stringify(names) === JSON.stringify(columns)) return;
      columns = names;
      for (const control of columnControls) control.renderColumns();
    },
  };
}

function parseJsonOptions(text) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (value.constructor === Object) return value;
  } catch {
    // Reported below.
  }
  throw new Error("options: “Any other options” is not a JSON object.");
}
