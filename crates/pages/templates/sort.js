// A cell sorts by its data-v, else by its text. Unknown values go last either way.
function sortTable(table, [title, falls]) {
  const body = table.tBodies[0], heads = [...table.tHead.rows[0].cells];
  const at = heads.findIndex(head => head.textContent == title);
  if (at < 0) return;
  heads.forEach(head => head.removeAttribute("aria-sort"));
  heads[at].setAttribute("aria-sort", falls ? "descending" : "ascending");
  const number = text => parseFloat(text.replace(/[,≥]/g, ""));
  const byText = new Intl.Collator(undefined, { numeric: true }).compare;
  const compare = heads[at].classList.contains("n") ? (a, b) => number(a) - number(b) : byText;
  const leadingRows = body.querySelectorAll("tr:not(.rest)").length;
  const keyed = [...body.rows].map(row => [row.cells[at].dataset.v ?? row.cells[at].textContent.trim(), row]);
  keyed.sort(([a], [b]) => (a == "-") - (b == "-") || (falls ? compare(b, a) : compare(a, b)) || 0);
  keyed.forEach(([, row], place) => row.classList.toggle("rest", place >= leadingRows));
  body.append(...keyed.map(([, row]) => row));
}

// The title of the column that a table is sorted by, and whether it falls. Null if it is not sorted.
function orderOf(table) {
  const head = table.querySelector("th[aria-sort]");
  return head && [head.textContent, head.getAttribute("aria-sort") == "descending"];
}

{
  const tables = () => [...document.querySelectorAll("table.sorts")];
  // The headings are not buttons, because Chromium leaves those out when it repeats a heading on paper.
  const sortBy = event => {
    const head = event.target.closest("table.sorts thead th");
    if (!head) return;
    event.preventDefault();
    const was = head.getAttribute("aria-sort");
    sortTable(head.closest("table"), [head.textContent, was ? was == "ascending" : head.classList.contains("n")]);
    // So that Back and Reload bring the same order.
    history.replaceState({ orders: tables().map(orderOf) }, "");
  };
  document.addEventListener("click", sortBy);
  document.addEventListener("keydown", event => ["Enter", " "].includes(event.key) && sortBy(event));
  const orders = history.state?.orders ?? [];
  tables().forEach((table, at) => orders[at] && sortTable(table, orders[at]));
}
