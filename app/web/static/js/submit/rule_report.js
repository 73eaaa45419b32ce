// The result of checking the rules.

import { createButton, createScrollRegion, createTableHead, h } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { createNotice } from "../notices.js";

const FIELD_TYPE_LABELS = {
  amount: "Amount",
  classification: "Classification",
  ordinal: "Ordinal",
  date: "Date",
  product: "Product",
};

// `model` is the selected stored model, if any.
export function createReportSummary(report, recordCount, model) {
  if (!report && model) return createModelRules(model);
  if (!report)
    return h(
      "p.muted",
      "Mistakes, conflicts and counts appear here as you type. With no rules, the job only fills blanks.",
    );
  if (report.errors.length)
    return createNotice("error", `${formatCount(report.errors.length, "mistake")} in the rules.`);
  if (report.feasible === false)
    return createNotice("error", "The rules are in conflict: no record can pass all of these.");
  const ruleCount = formatCount(report.rules.length, "rule");
  if (!report.feasible)
    return createNotice("warning", `${ruleCount}. It is not known whether any record can pass them all.`);
  if (!report.data)
    return createNotice("success", `${ruleCount}, with no conflict. Add valid data to see how many records pass.`);
  const { records: checkedCount, passed, failed, undecided } = report.data;
  const scope =
    checkedCount < recordCount
      ? `In a random sample of ${formatNumber(checkedCount)} of the ${formatNumber(recordCount)} records,`
      : `Of ${formatCount(checkedCount, "record")},`;
  const counts = `${formatNumber(passed)} pass, ${formatNumber(failed)} fail, and ${formatNumber(undecided)} are undecided because of blanks.`;
  const usesHistory = report.rules.some(({ text }) => /\bprevious\s*\(/.test(text));
  return createNotice(
    "success",
    `${ruleCount}, with no conflict. ${scope} ${counts}`,
    report.groups && ` Of ${formatCount(report.groups.groups, "group")}, ${formatNumber(report.groups.failed)} fail.`,
    usesHistory && " Rules on earlier periods count as undecided here. The job checks them.",
  );
}

function createModelRules({ rules }) {
  if (!rules.length) return h("p.muted", "The stored model has no rules, so the job only fills blanks.");
  const items = rules.map(({ rule, soft }) => h("li", h("code", rule), soft && " (soft)"));
  return [
    createNotice("success", `The job edits with the stored model's ${formatCount(rules.length, "rule")}.`),
    h("ul.rule-errors", { tabindex: 0, "aria-label": "The model's rules" }, items),
  ];
}

export function createReportDetails(report, goToLine, areFieldTypesOpen) {
  const createLineLink = (line, column) =>
    line && createButton(`Line ${line}`, () => goToLine(line, column), { class: "link" });
  const rules = new Map(report.rules.map((rule) => [rule.name, rule]));
  const errorItems = [
    ...report.errors.map(({ line, column, message, fix }) =>
      h("li", createLineLink(line, column), ` ${message} ${fix ?? ""}`),
    ),
    ...report.conflict.map((name) =>
      h("li", createLineLink(getLineNumber(rules.get(name))), " ", h("code", rules.get(name)?.text ?? name)),
    ),
  ];
  const remarkItems = listRemarks(report).map((text) => h("li", text));
  return [
    errorItems.length > 0 && h("ul.rule-errors", errorItems),
    report.data && createCountTable(report.rules),
    report.fields.length > 0 &&
      h(
        "details.field-types",
        { open: areFieldTypesOpen },
        h("summary", `Types of ${formatCount(report.fields.length, "field")}`),
        createFieldTable(report),
      ),
    remarkItems.length > 0 &&
      h(
        "details",
        { open: report.data?.suspect_rules.length > 0 },
        h("summary", formatCount(remarkItems.length, "remark")),
        h("ul", remarkItems),
      ),
  ];
}

export const listErrorLines = ({ errors, conflict, rules }) => [
  ...errors.map((error) => error.line),
  ...rules.filter((rule) => conflict.includes(rule.name)).map(getLineNumber),
];

const getLineNumber = (rule) => Number(rule?.origin.match(/line (\d+)$/)?.[1]) || null;

function createCountTable(rules) {
  const createRow = (rule) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("code", rule.text), rule.soft && " (soft)"),
      h("td.number", formatNumber(rule.passed)),
      h("td.number", rule.failed ? h("strong", formatNumber(rule.failed)) : "0"),
      h("td.number", formatNumber(rule.undecided)),
    );
  const head = createTableHead("Rule", ...["Pass", "Fail", "Undecided"].map((label) => h("th.number", label)));
  return createScrollRegion("Counts for each rule", h("table.counts", head, h("tbody", rules.map(createRow))));
}

function createFieldTable({ fields, rules }) {
  const ruleTexts = new Map(rules.map(({ name, text }) => [name, text.replace(/^applies .+? (?=if )/, "applies ")]));
  const createRow = ({ name, type, date_format: dateFormat, levels, routed_by: routingRules }) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("code", name)),
      h("td", FIELD_TYPE_LABELS[type], (dateFormat || levels) && h("small", dateFormat || levels.join(" < "))),
      h(
        "td",
        routingRules.map((rule) => h("div", h("code", ruleTexts.get(rule) ?? rule))),
      ),
    );
  const table = h("table.counts", createTableHead("Field", "Type", "Routing"), h("tbody", fields.map(createRow)));
  return [
    createScrollRegion("Types of the fields", table),
    h("small", "To change a type, add is_amount(x), is_code(x), is_ordinal(x) or is_date(x) to the rules."),
  ];
}

function listRemarks(report) {
  const { data } = report;
  const formatCause = (ruleNames) => (ruleNames.length ? `, because of ${ruleNames.join(", ")}.` : ".");
  return [
    ...(data?.suspect_rules ?? []).map(
      ({ rule, failed, applied }) => `${rule} fails in ${failed} of the ${applied} records it applies to. Is it right?`,
    ),
    ...(data?.incompletable
      ? [`${formatCount(data.incompletable, "undecided record")} cannot pass, however the blanks are filled.`]
      : []),
    ...report.fixed.map(({ field, value, because }) => `${field} can only be ${value}${formatCause(because)}`),
    ...report.hidden_equalities.map(({ equality, because }) => `${equality} must always hold${formatCause(because)}`),
    ...report.impossible_codes.map(
      ({ field, code, because }) => `${field} can never be ${code}${formatCause(because)}`,
    ),
    ...report.never_fire.map(({ rule, because }) => `The condition of ${rule} never holds${formatCause(because)}`),
    ...report.redundant.map(({ rule, implied_by: impliedBy }) => `${rule} adds nothing${formatCause(impliedBy)}`),
    ...report.notes,
  ];
}
