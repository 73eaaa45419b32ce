// The members of the open record's group, side by side, with the values that would be published.

import { createButton, createHiddenText, h } from "../dom.js";
import { formatCount } from "../format.js";
import { createCell } from "../grid/table.js";

// visitRecord(number) opens another member. Returns null for a record without a group.
export function createGroupTable({ group, record: openNumber }, layout, visitRecord) {
  if (!group) return null;
  const title = `${layout.group_column} ${group.id ?? ""}`;
  if (!group.members.length)
    return h("p.muted", `The record is in ${title}, which is too large to be edited or shown as a whole.`);
  const columns = [...layout.columns.entries()].filter(([, column]) => column.field);
  const head = h(
    "tr",
    h("th", { scope: "col" }, layout.id),
    columns.map(([, { name }]) => h("th.number", { scope: "col" }, name)),
  );
  const rows = group.members.map((member) => {
    const isOpen = member.record === openNumber;
    const name = isOpen ? h("strong", member.id) : createButton(member.id, () => visitRecord(member.record));
    return h(
      "tr",
      { "aria-current": isOpen && "true" },
      h("th", { scope: "row" }, name, member.reviewed && [" ✓", createHiddenText(" reviewed")]),
      columns.map(([index, column]) =>
        createCell(
          column,
          member.reported[index],
          member.values[index],
          member.probabilities[index],
          member.decided.includes(column.name),
        ),
      ),
    );
  });
  return h(
    "div.group-members",
    { tabindex: 0, role: "region", "aria-label": title },
    h("table", h("caption", `${title}: ${formatCount(rows.length, "record")}`), h("thead", head), h("tbody", rows)),
  );
}
