// What a finished job found, from its summary.json. A result of an earlier version lacks some of the keys.

import { postJson, retryWhilePreparing } from "./api.js";
import { createButton, createScrollRegion, createTableHead, h } from "./dom.js";
import { formatCount, formatNumber, formatProbability, formatSignedFraction } from "./format.js";
import { clearFilters, loadQuery, storeQuery } from "./grid/filters.js";
import { joinWithCommas } from "./job_components.js";
import { createAlertBox, createNotice } from "./notices.js";

const PATTERN_SOURCES = { learnt: "Learnt", declared: "Declared", model: "Stored model" };

export function createFindings({ records, cells, groups, warnings, influential_records: influentialRecords }) {
  const createFigure = (count, label) => h("div", h("dt", label), h("dd", formatNumber(count)));
  const unresolvedText = `${formatCount(records.unresolved, "record")} could not be made to pass the rules. Look under Records.`;
  const influentialText = influentialRecords.map(({ id, field }) => `${id} (${field})`).join(", ");
  return h(
    "section",
    { "aria-label": "Findings" },
    records.unresolved > 0 && createNotice("warning", unresolvedText),
    influentialRecords.length > 0 && createNotice("warning", `Records that could move a total: ${influentialText}.`),
    warnings.map((warning) => createNotice("warning", warning)),
    h(
      "dl.figures",
      createFigure(records.total, "Records"),
      createFigure(records.failing, "Failed a rule"),
      createFigure(records.edited, "Changed or filled"),
      createFigure(cells.changed, "Values changed"),
      createFigure(cells.filled, "Blanks filled"),
      records.unit_nonresponse > 0 && createFigure(records.unit_nonresponse, "Nonrespondents"),
      createFigure(records.unresolved, "Unresolved"),
    ),
    groups &&
      h(
        "p",
        `${formatCount(groups.total, "group")} by ${groups.column}: ${formatNumber(groups.failing)} failed a rule, `,
        `${formatNumber(groups.edited)} changed or filled, ${formatNumber(groups.unresolved)} unresolved.`,
      ),
  );
}

// Returns a card for each kind of finding, or a falsy value if the job has none of that kind.
export function createFindingCards(jobId, summary, signal) {
  const alerts = createAlertBox();

  // Ids are kept out of URLs, so the record's number is looked up. An exact id is the first match.
  async function openRecord(id) {
    const { items } = await retryWhilePreparing(() => postJson(`jobs/${jobId}/search`, { id, limit: 1 }, signal));
    if (!items.length) throw new Error(`The job has no record ${id}.`);
    location.hash = `#/jobs/${jobId}/review/${items[0].record}`;
  }

  function showNonrespondents() {
    clearFilters(jobId);
    storeQuery(jobId, { ...loadQuery(jobId), unit_nonresponse: true });
    location.hash = `#/jobs/${jobId}/records`;
  }

  const createRecordLink = (id) => createButton(id, () => alerts.runAction(() => openRecord(id)), { class: "link" });
  const { patterns = [], largest_changes: changes = [], suggested_rules: rules = [], known_totals: totals } = summary;
  const nonrespondentCount = summary.history ? summary.records.unit_nonresponse : 0;
  return {
    alerts: alerts.node,
    patterns: patterns.length > 0 && createPatternCard(patterns, createRecordLink),
    largestChanges: changes.length > 0 && createChangeCard(changes, createRecordLink),
    history: summary.history && createHistoryCard(summary.history, createRecordLink),
    nonresponse:
      nonrespondentCount > 0 &&
      createCard(
        "Unit nonresponse",
        `${formatCount(nonrespondentCount, "record")} had no value in any editable field, so every field was imputed.`,
        h("div.actions", createButton("Show the nonrespondents", showNonrespondents)),
      ),
    suggestedRules:
      rules.length > 0 &&
      createCard(
        "Suggested routing rules",
        "These questions are blank throughout a subgroup. Add the rules to a new job to check the routing too.",
        h("pre", rules.join("\n")),
      ),
    knownTotals: totals?.length > 0 && createTotalCard(totals),
  };
}

const createCard = (title, description, content) =>
  h("section.card", { "aria-label": title }, h("h2", title), h("p.muted", description), content);

function createTableCard(title, description, headings, rows) {
  const body = h(
    "tbody",
    rows.map(([name, ...cells]) => h("tr", h("th", { scope: "row" }, name), cells)),
  );
  const table = h("table.finding", createTableHead(...headings), body);
  return createCard(title, description, createScrollRegion(`Table: ${title}`, table));
}

function createPatternCard(patterns, createRecordLink) {
  const rows = patterns.map((pattern) => [
    [pattern.description, h("small", h("code", pattern.pattern))],
    h("td", PATTERN_SOURCES[pattern.source]),
    h(
      "td.number",
      formatNumber(pattern.records),
      pattern.passing_records > 0 && h("small", `${formatNumber(pattern.passing_records)} broke no rule`),
    ),
    h(
      "td.number",
      pattern.relative_effect != null && [formatSignedFraction(pattern.relative_effect), h("small", pattern.field)],
    ),
    h("td", pattern.concentrated_in),
    h("td", joinWithCommas(pattern.example_ids.map(createRecordLink))),
  ]);
  return createTableCard(
    "Systematic errors",
    "If a pattern is no error, start a new job with its formula under Rejected patterns.",
    ["Pattern", "Source", h("th.number", "Corrected"), h("th.number", "Bias of total"), "Concentrated in", "Examples"],
    rows,
  );
}

function createChangeCard(changes, createRecordLink) {
  const rows = changes.map(({ id, field, change_of_total: fraction, probability }) => [
    createRecordLink(id),
    h("td", field),
    h("td.number", formatSignedFraction(fraction)),
    h("td.number", probability !== null && formatProbability(probability)),
  ]);
  return createTableCard(
    "Largest changes",
    "Each moved a total by itself, so check it before you publish.",
    ["Record", "Field", h("th.number", "Change of total"), h("th.number", "Error probability")],
    rows,
  );
}

function createHistoryCard({ periods, matched, births, deaths, change }, createRecordLink) {
  const title = "Change since the previous period";
  const counts = `${formatCount(matched, "record")} matched, ${formatCount(births, "birth")}, ${formatCount(deaths, "death")}`;
  const description = `${formatCount(periods, "earlier period")}: ${counts}. Growth is among the matched records.`;
  const createDriver = ({ id, contribution }) =>
    h("span.driver", createRecordLink(id), ` ${formatSignedFraction(contribution)}`);
  const rows = change.map(({ field, growth, drivers }) => [
    field,
    h("td.number", formatSignedFraction(growth)),
    h("td", joinWithCommas(drivers.map(createDriver))),
  ]);
  return rows.length
    ? createTableCard(title, description, ["Field", h("th.number", "Growth"), "Largest contributions"], rows)
    : createCard(title, description);
}

function createTotalCard(totals) {
  const maxRowCount = 200;
  const describeGroup = (group) =>
    Object.entries(group)
      .map(([column, code]) => `${column} = ${code}`)
      .join(", ");
  const rows = totals
    .slice(0, maxRowCount)
    .map(({ field, group, total }) => [
      field,
      h("td", describeGroup(group) || "All records"),
      h("td.number", formatNumber(total)),
    ]);
  const remark = totals.length > maxRowCount ? ` These are the first ${maxRowCount}; summary.json has all.` : "";
  return createTableCard(
    "Known totals",
    `The edited file and each imputation meet ${formatCount(totals.length, "total")}.${remark}`,
    ["Field", "Group", h("th.number", "Total")],
    rows,
  );
}
