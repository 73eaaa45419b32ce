// The grid's header and cells. A shaded cell also shows its probability as text, and long text wraps.

import { createButton, createHiddenText, createSelect, h } from "../dom.js";
import { PROBABILITY_LEVELS, formatNumber, formatProbability, formatValue, getProbabilityClass } from "../format.js";

const STATUS_LABELS = { unchanged: "Unchanged", edited: "Edited", unresolved: "Unresolved" };

// Returns [index, column] pairs, with the edited fields first.
const sortColumns = (layout) =>
  [...layout.columns.entries()].sort(([, first], [, second]) => second.field - first.field);

export function createGridHead(layout, query, onsort) {
  const sortSelect = createSelect([
    ["probability", "Probability"],
    ["value", "Value"],
  ]);
  const isSortedByField = () => layout.columns.some((column) => column.field && column.name === query.sort_column);
  if (query.sort === "value" && isSortedByField()) sortSelect.value = "value";
  const sortHeaders = [];

  function updateSortIndicators() {
    for (const { cell, isActive } of sortHeaders)
      cell.ariaSort = isActive() ? (query.descending ? "descending" : "ascending") : null;
  }

  function createSortHeader(text, getSort, { column = null, numeric = false } = {}) {
    const isActive = () => query.sort === getSort() && query.sort_column === column;
    function onclick() {
      const descending = isActive() ? !query.descending : numeric && getSort() !== "rank";
      Object.assign(query, { sort: getSort(), sort_column: column, descending });
      updateSortIndicators();
      onsort();
    }
    const cell = h(numeric ? "th.number" : "th", { scope: "col" }, createButton(text, onclick, { class: "wrapped" }));
    sortHeaders.push({ cell, isActive });
    return cell;
  }

  sortSelect.addEventListener("input", () => {
    if (isSortedByField()) query.sort = sortSelect.value;
    updateSortIndicators();
  });
  const row = h(
    "tr",
    createSortHeader(layout.id, () => "id"),
    createSortHeader("Rank", () => "rank", { numeric: true }),
    h("th.wide", { scope: "col" }, "Status"),
    h("th.wide", { scope: "col" }, "In most doubt"),
    createSortHeader("Any error", () => "probability", { numeric: true }),
    sortColumns(layout).map(([, { name, field, numeric }]) =>
      createSortHeader(name, () => (field ? sortSelect.value : "value"), { column: name, numeric: numeric || field }),
    ),
  );
  updateSortIndicators();
  return { node: h("thead", row), sortSelect };
}

export function createGridBody(layout, rows, jobId) {
  const columns = sortColumns(layout);
  const createRow = (row) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("a.wrapped", { href: `#/jobs/${jobId}/review/${row.record}` }, row.id)),
      h("td.number", formatNumber(row.rank)),
      h("td.wide", row.reviewed ? "✓ Reviewed" : row.decided.length ? "In review" : STATUS_LABELS[row.status]),
      h("td.wide.muted", h("div.wrapped", row.suspect)),
      h("td.number", row.probability !== null && formatProbability(row.probability)),
      columns.map(([index, column]) =>
        createCell(
          column,
          row.reported[index],
          row.values[index],
          row.probabilities[index],
          row.decided.includes(column.name),
        ),
      ),
    );
  return h("tbody", rows.map(createRow));
}

export function createCell(column, reported, value, probability, isDecided) {
  const text = value === null ? "" : formatValue(column, value);
  const isSuspect = !isDecided && probability >= PROBABILITY_LEVELS[0];
  const isChanged = value !== reported;
  const classes = [
    (column.numeric || column.field) && "number",
    isSuspect && getProbabilityClass(probability),
    !column.field && "muted",
  ];
  const details = [
    isChanged && `was ${reported === null ? "blank" : formatValue(column, reported)}`,
    isChanged && isSuspect && " · ",
    isSuspect && [formatProbability(probability), createHiddenText(" likely wrong")],
  ];
  return h(
    "td",
    { class: classes.filter(Boolean).join(" ") },
    h(
      "div.wrapped",
      isDecided && h("span", { role: "img", "aria-label": "decided" }, "✓ "),
      isChanged ? h("strong", text) : text,
      (isChanged || isSuspect) && h("small", details),
    ),
  );
}

export function createLegend() {
  const swatches = PROBABILITY_LEVELS.map((level) =>
    h(`span.swatch.${getProbabilityClass(level)}`, `${100 * level}%+`),
  );
  return h("span.legend", "Error probability: ", swatches);
}
