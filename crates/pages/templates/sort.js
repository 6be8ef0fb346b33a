// A cell sorts by its data-v, else by its text. Unknown values go last either way.
for (const table of document.querySelectorAll("table.sorts")) {
  const body = table.tBodies[0], heads = [...table.tHead.rows[0].cells];
  const byText = new Intl.Collator(undefined, { numeric: true }).compare;
  const number = text => parseFloat(text.replace(/[,≥]/g, ""));
  const leadingRows = body.querySelectorAll("tr:not(.rest)").length;
  const sortBy = (head, at) => {
    const isNumber = head.classList.contains("n"), was = head.getAttribute("aria-sort");
    const falls = was ? was == "ascending" : isNumber;
    heads.forEach(other => other.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", falls ? "descending" : "ascending");
    const keyed = [...body.rows].map(row => [row.cells[at].dataset.v ?? row.cells[at].textContent.trim(), row]);
    const compare = (a, b) => isNumber ? number(a) - number(b) : byText(a, b);
    keyed.sort(([a], [b]) => (a == "-") - (b == "-") || (falls ? compare(b, a) : compare(a, b)) || 0);
    keyed.forEach(([, row], place) => row.classList.toggle("rest", place >= leadingRows));
    body.append(...keyed.map(([, row]) => row));
  };
  // The headings are not buttons, because Chromium leaves those out when it repeats a heading on paper.
  heads.forEach((head, at) => {
    head.addEventListener("click", () => sortBy(head, at));
    head.addEventListener("keydown", event => event.key == "Enter" && sortBy(head, at));
  });
}
