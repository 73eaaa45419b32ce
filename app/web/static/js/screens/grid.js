// All records, a page at a time. The service sorts and filters.

import { getJson, postJson, retryWhilePreparing } from "../api.js";
import { createButton, createScrollRegion, h, setChildren } from "../dom.js";
import { formatNumber } from "../format.js";
import { createFilterBar, loadQuery, storeQuery } from "../grid/filters.js";
import { createGridBody, createGridHead, createLegend } from "../grid/table.js";
import { createJobHeader, loadOverview } from "../job_components.js";
import { createAlertBox } from "../notices.js";

const PAGE_SIZE = 50;

export async function showGridScreen(view, signal, id) {
  const content = h("div");
  setChildren(view, createJobHeader(await getJson(`jobs/${id}`, signal), "Records"), content);
  const { layout } = await loadOverview(content, id, signal);
  const query = loadQuery(id);
  const alerts = createAlertBox();
  const head = createGridHead(layout, query, () => loadPage(0));
  const table = h("table.grid", head.node, h("tbody"));
  const scrollRegion = createScrollRegion("Records", table);
  const [rangeText, pageCountText] = [h("span", { role: "status" }), h("span")];
  const pageInput = h("input", {
    type: "number",
    min: 1,
    id: "page",
    onchange: () => goToOffset((Math.floor(pageInput.value) - 1) * PAGE_SIZE),
  });
  const previousButton = createButton("Previous", () => goToOffset(query.offset - PAGE_SIZE));
  const nextButton = createButton("Next", () => goToOffset(query.offset + PAGE_SIZE));
  let [matchCount, displayedOffset, requestController] = [0, 0, new AbortController()];

  const getLastOffset = () => Math.max(Math.floor((matchCount - 1) / PAGE_SIZE) * PAGE_SIZE, 0);
  const goToOffset = (offset) => loadPage(Math.max(Math.min(offset, getLastOffset()), 0));

  function loadPage(offset) {
    requestController.abort();
    requestController = new AbortController();
    const requestSignal = AbortSignal.any([signal, requestController.signal]);
    query.offset = offset;
    storeQuery(id, query);
    table.ariaBusy = "true";
    return alerts.runAction(async () => {
      try {
        renderPage(
          await retryWhilePreparing(() => postJson(`jobs/${id}/search`, { ...query, limit: PAGE_SIZE }, requestSignal)),
        );
      } catch (error) {
        if (!requestSignal.aborted) handleFailure(offset);
        throw error;
      } finally {
        if (!requestSignal.aborted) table.ariaBusy = null;
      }
    });
  }

  // Paging continues from the displayed page. After a failed first page, the rows may be those of another query.
  function handleFailure(requestedOffset) {
    if (requestedOffset === 0) {
      [matchCount, displayedOffset] = [0, 0];
      table.tBodies[0].replaceWith(h("tbody"));
      setChildren(
        rangeText,
        createButton("Load the records again", () => loadPage(0)),
      );
    }
    query.offset = displayedOffset;
    storeQuery(id, query);
    renderPager();
  }

  function renderPage({ total, items }) {
    matchCount = total;
    if (query.offset > getLastOffset()) return loadPage(getLastOffset());
    displayedOffset = query.offset;
    table.tBodies[0].replaceWith(createGridBody(layout, items, id));
    scrollRegion.scrollTop = 0;
    const range = `${formatNumber(displayedOffset + 1)} to ${formatNumber(displayedOffset + items.length)}`;
    setChildren(rangeText, total ? `Records ${range} of ${formatNumber(total)}` : "No record matches.");
    renderPager();
  }

  function renderPager() {
    pageInput.value = displayedOffset / PAGE_SIZE + 1;
    setChildren(pageCountText, `of ${formatNumber(getLastOffset() / PAGE_SIZE + 1)}`);
    previousButton.ariaDisabled = displayedOffset === 0 ? "true" : null;
    nextButton.ariaDisabled = displayedOffset >= getLastOffset() ? "true" : null;
  }

  await loadPage(query.offset);
  const pager = h(
    "div.pager",
    previousButton,
    h("label", { for: "page" }, "Page"),
    pageInput,
    pageCountText,
    nextButton,
  );
  setChildren(
    content,
    createFilterBar(id, layout, query, signal, () => loadPage(0), head.sortSelect),
    alerts.node,
    scrollRegion,
    h("div.grid-footer", rangeText, createLegend(), pager),
  );
}
