// The review list: unreviewed records, in descending order of expected error.

import { sendWithRetry } from "../api.js";
import { createButton, h, setChildren } from "../dom.js";
import { formatCount, formatFraction } from "../format.js";
import { clearFilters, getReviewFilters } from "../grid/filters.js";
import { createNotice } from "../notices.js";

const DISPLAYED_COUNT = 8;

// Callbacks: onselect(recordNumber), onrestart() if filters are cleared with no record open, and onretry(error).
export function createReviewList(jobId, signal, { onselect, onrestart, onretry }) {
  const [itemList, summaryBox] = [h("ol.queue"), h("div")];
  // The open record, its position when it was opened, and the page of records after it (null while loading).
  let cursor = { record: null, position: 0, page: null };

  // The service is queried at each step, because other clerks work through the same list.
  async function fetchPage(position, excludedRecord) {
    const body = { ...getReviewFilters(jobId), reviewed: false, after_rank: position, limit: DISPLAYED_COUNT + 2 };
    const { items, total } = await sendWithRetry("POST", `jobs/${jobId}/search`, { body, signal, onretry });
    const others = items.filter((item) => item.record !== excludedRecord?.record);
    return { items: others, total: total - (items.length - others.length) };
  }

  // Returns the page that starts with the next record. At the end of the list it wraps around to skipped records.
  async function fetchNextPage() {
    const { record, position } = cursor;
    const page = await fetchPage(position, record);
    return page.total || !position ? page : fetchPage(0, record);
  }

  // `page` is the result of fetchNextPage that led to the record, if there is one.
  async function openRecord(record, page) {
    const current = (cursor = {
      record,
      position: record.position,
      page: page && { items: page.items.slice(1), total: page.total - 1 },
    });
    renderList();
    current.page ??= await fetchPage(record.position, record).catch(() => null); // The next step reports any error.
    if (!page && current === cursor) renderList();
  }

  function updateRecord(record) {
    cursor.record = record;
    const item = itemList.querySelector("[aria-current]");
    if (item) setChildren(item, describeRecord(record));
  }

  function showAllRecords() {
    clearFilters(jobId);
    if (cursor.record) openRecord(cursor.record);
    else onrestart();
  }

  const describeRecord = ({ reviewed, id, score, suspect }) => [
    h("strong", reviewed && "✓ ", id),
    h("span", formatFraction(score)),
    h("small", suspect),
  ];

  function renderList() {
    const { record, page } = cursor;
    const createItem = (item) =>
      h(
        "li",
        createButton(describeRecord(item), () => onselect(item.record), { "aria-current": item === record && "true" }),
      );
    setChildren(itemList, record && [record, ...(page?.items.slice(0, DISPLAYED_COUNT) ?? [])].map(createItem));
    const isFiltered = Object.keys(getReviewFilters(jobId)).length > 0;
    setChildren(
      summaryBox,
      isFiltered &&
        createNotice(
          "warning",
          "Narrowed by the filters under Records. ",
          createButton("Show all", showAllRecords, { class: "link" }),
        ),
      h(
        "p.muted",
        !record
          ? "No record is left to review."
          : page
            ? `${formatCount(page.total, "record")} after this one`
            : "Loading",
      ),
    );
  }

  return {
    node: h(
      "nav.card",
      { "aria-labelledby": "list-name" },
      h("h2", { id: "list-name" }, "Review list"),
      summaryBox,
      itemList,
    ),
    fetchNextPage,
    openRecord,
    updateRecord,
    renderList,
    // The number of the record displayed as next: null if there is none, and undefined while the list is loading.
    getDisplayedNext: () => (cursor.page ? (cursor.page.items[0]?.record ?? null) : undefined),
  };
}
