// Sorts and searches the table of campaigns. Without it the table shows every row, by spend.
const table = document.getElementById("campaigns");
const search = document.getElementById("search");
const body = table.tBodies[0];
const rows = [...body.rows];
const headings = [...table.tHead.rows[0].cells];
const names = new Intl.Collator(undefined, { numeric: true });

function sortBy(column) {
  const before = headings[column].ariaSort;
  const ascending = before ? before === "descending" : column === 0;
  const sign = ascending ? 1 : -1;
  for (const heading of headings) heading.ariaSort = null;
  headings[column].ariaSort = ascending ? "ascending" : "descending";
  const number = (row) => parseFloat(row.cells[column].dataset.key);
  rows.sort((a, b) => {
    if (column === 0) return sign * names.compare(a.cells[0].textContent, b.cells[0].textContent);
    // A cell without a number goes last, whichever way the rest are sorted.
    return isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0;
  });
  body.replaceChildren(...rows);
}

function showMatches() {
  const wanted = search.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  const found = rows.filter((row) => !row.hidden).length.toLocaleString("en");
  const all = `${rows.length.toLocaleString("en")} campaigns`;
  document.getElementById("found").textContent = wanted ? `${found} of ${all}` : all;
}

headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
headings[1].ariaSort = "descending";
search.addEventListener("input", showMatches);
search.hidden = false;
