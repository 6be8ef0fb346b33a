// A cell sorts by its data-v, else by its text. Unknown values go last either way.
for (const table of document.querySelectorAll("table.sorts")) {
  const body = table.tBodies[0], heads = [...table.tHead.rows[0].cells];
  const byText = new Intl.Collator(undefined, { numeric: true }).compare;
  heads.forEach((head, at) => head.querySelector("button").addEventListener("click", () => {
    const isNumber = head.classList.contains("n"), was = head.getAttribute("aria-sort");
    const falls = was ? was == "ascending" : isNumber;
    heads.forEach(other => other.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", falls ? "descending" : "ascending");
    const keyed = [...body.rows].map(row => [row.cells[at].dataset.v ?? row.cells[at].textContent.trim(), row]);
    const compare = (a, b) => isNumber ? parseFloat(a.replaceAll(",", "")) - parseFloat(b.replaceAll(",", "")) : byText(a, b);
    keyed.sort(([a], [b]) => (a == "-") - (b == "-") || (falls ? compare(b, a) : compare(a, b)) || 0);
    body.append(...keyed.map(([, row]) => row));
  }));
}
