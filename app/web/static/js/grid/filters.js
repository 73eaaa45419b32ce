// The filters of the grid, which also apply to the review list.

import { createButton, createFormField, createSelect, debounce, h } from "../dom.js";
import { PROBABILITY_LEVELS } from "../format.js";
import { loadItem, storeItem } from "../storage.js";

const EMPTY_FILTERS = {
  id: "",
  status: null,
  unit_nonresponse: null,
  reviewed: null,
  rule: null,
  least_probability: 0,
  field: null,
  where: [],
};
const DEFAULT_QUERY = { ...EMPTY_FILTERS, sort: "rank", sort_column: null, descending: false, offset: 0 };
const TEST_OPTIONS = [
  ["is", "is"],
  ["contains", "contains"],
  ["at-least", "is at least"],
  ["at-most", "is at most"],
  ["blank", "is blank"],
];
const NONRESPONDENT = "nonrespondent"; // In the menu of statuses, but a member of its own in a query.
const STATUS_OPTIONS = [
  ["edited", "Edited"],
  ["unchanged", "Unchanged"],
  ["unresolved", "Unresolved"],
];
const REVIEWED_OPTIONS = [
  ["false", "Not yet"],
  ["true", "Reviewed"],
];
const DEBOUNCE_MS = 250;

// Queries hold ids and values, so they are never put in the URL.
export const loadQuery = (jobId) => ({ ...DEFAULT_QUERY, ...loadItem(`query-${jobId}`) });

export const storeQuery = (jobId, query) => storeItem(`query-${jobId}`, query);

export const clearFilters = (jobId) => storeQuery(jobId, { ...loadQuery(jobId), ...EMPTY_FILTERS, offset: 0 });

// Returns the active filters except `reviewed`, which the review list sets itself.
export function getReviewFilters(jobId) {
  const isActive = ([name, value]) =>
    name in EMPTY_FILTERS && name !== "reviewed" && String(value) !== String(EMPTY_FILTERS[name]);
  return Object.fromEntries(Object.entries(loadQuery(jobId)).filter(isActive));
}

export function createFilterBar(jobId, layout, query, signal, onchange, sortSelect) {
  const getNames = (columns) => columns.map((column) => column.name);
  const createOptional = (emptyLabel, options) => createSelect([["", emptyLabel], ...options]);
  const ruleOptions = layout.rules.map(({ name, rule }) => [name, name === rule ? name : `${name}: ${rule}`]);
  const probabilityOptions = PROBABILITY_LEVELS.map((level) => [String(level), `${100 * level}% or more`]);
  const controls = {
    id: h("input", { type: "search", autocomplete: "off" }),
    status: createOptional("Any", [
      ...STATUS_OPTIONS,
      ...(layout.has_history ? [[NONRESPONDENT, "Nonrespondent"]] : []),
    ]),
    reviewed: createOptional("Any", REVIEWED_OPTIONS),
    rule: createOptional("Any or none", ruleOptions),
    probability: createOptional("Any", probabilityOptions),
    field: createOptional("Any field", getNames(layout.columns.filter((column) => column.field))),
    column: createOptional("None", getNames(layout.columns)),
    test: createSelect(TEST_OPTIONS),
    value: h("input", { type: "text", autocomplete: "off" }),
  };

  function writeControls(filters) {
    const [condition = { test: "is" }] = filters.where;
    const values = { ...filters, ...condition, probability: filters.least_probability || "" };
    if (filters.unit_nonresponse) values.status = NONRESPONDENT;
    if (condition.value === "") values.test = "blank";
    for (const [name, control] of Object.entries(controls)) control.value = values[name] ?? "";
  }

  function readConditions() {
    const [column, test, value] = [controls.column.value, controls.test.value, controls.value.value];
    if (column && test === "blank") return [{ column, test: "is", value: "" }];
    return column && value.trim() ? [{ column, test, value }] : [];
  }

  function readControls() {
    const { id, status, reviewed, rule, probability, field } = controls;
    if (field.value && !probability.value && field.value !== query.field) probability.value = "0.2";
    Object.assign(query, {
      id: id.value,
      status: (status.value !== NONRESPONDENT && status.value) || null,
      unit_nonresponse: status.value === NONRESPONDENT || null,
      reviewed: reviewed.value ? reviewed.value === "true" : null,
      rule: rule.value || null,
      least_probability: Number(probability.value),
      field: field.value || null,
      where: readConditions(),
    });
  }

  const scheduleChange = debounce(onchange, DEBOUNCE_MS, signal);
  // The query is stored at once, so that a filter also applies if the user leaves before the debounced request.
  function oninput() {
    readControls();
    storeQuery(jobId, { ...query, offset: 0 });
    scheduleChange();
  }

  writeControls(query);
  const clearButton = createButton("Clear", () => {
    writeControls(EMPTY_FILTERS);
    readControls();
    onchange();
  });
  return h(
    "div.filters",
    { role: "search", oninput },
    createFormField("Id contains", controls.id),
    createFormField("Status", controls.status),
    createFormField("Review", controls.reviewed),
    createFormField("Failed rule", controls.rule),
    createFormField("Error probability", controls.probability),
    createFormField("In", controls.field),
    createFormField("Column", controls.column),
    createFormField("Test", controls.test),
    createFormField("Value", controls.value),
    createFormField("Sort fields by", sortSelect),
    clearButton,
  );
}
