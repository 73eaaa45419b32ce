// The heading of a record, with its warnings.

import { h } from "../dom.js";
import { formatFraction, formatNumber } from "../format.js";
import { createNotice } from "../notices.js";

const WARNING_PROBABILITY = 0.6; // Closer to 0.5, Monte Carlo error would decide whether to warn.

export function createRecordHeader(record, layout) {
  const warning = getProposalWarning(record);
  const status = record.reviewed ? "✓ Reviewed" : record.resolved ? null : "Unresolved";
  return [
    h("h2", { id: "record-name" }, `Record ${record.id}`),
    status && h(`span.badge.${record.reviewed ? "successful" : "failed"}`, status),
    h(
      "span.muted",
      `Number ${formatNumber(record.rank)} in the list`,
      layout.estimates_error && ` · expected error ${formatFraction(record.score)} of a total`,
    ),
    warning && createNotice("warning", warning),
    record.chains_disagree &&
      !record.reviewed &&
      createNotice("warning", "The model found this record hard, so its probabilities are rough."),
  ];
}

// Approval takes one keystroke, so a proposal that the model does not favour needs a warning.
function getProposalWarning({ resolved, cells, explanations }) {
  if (!resolved) return "No values pass the rules as this record stands. Type a value for the field at fault.";
  const suspects = cells.filter((cell) => !cell.changed && !cell.held && cell.probability > WARNING_PROBABILITY);
  if (suspects.length) {
    const subject = suspects.length > 1 ? `${suspects.length} values are` : `${suspects[0].field} is`;
    return `${subject} probably wrong, but left as reported. Weigh that before you approve.`;
  }
  const [mostProbable] = explanations ?? [];
  return (
    mostProbable?.probability > WARNING_PROBABILITY &&
    !mostProbable.proposed &&
    "The likeliest explanation is not the proposed one."
  );
}
