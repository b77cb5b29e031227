for (const form of document.querySelectorAll("form.overview")) {
  const body = form.querySelector("tbody");
  const headers = [...form.querySelectorAll("th")];
  const rows = [...body.rows];
  const { search, count } = form.elements;
  const collator = new Intl.Collator("en", { numeric: true });

  function sortRows(header) {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    const isNumeric = header.classList.contains("number");
    const entries = rows.map(row => {
      const text = row.cells[header.cellIndex].firstChild?.textContent ?? "";
      // "< 0.001" sorts before "0.0010".
      const value = parseFloat(text.replace("\u2212", "-").replace(/[<,]/g, "")) * (text.startsWith("<") ? 0.5 : 1);
      return { row, text, value };
    });
    const compareNumbers = (a, b) => isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0;
    entries.sort(isNumeric ? compareNumbers : (a, b) => sign * collator.compare(a.text, b.text));
    body.replaceChildren(...entries.map(entry => entry.row));
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
  }

  function filterRows() {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const row of rows) row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));
    count.value = `${rows.filter(row => !row.hidden).length} of ${rows.length} shown`;
  }

  for (const header of headers) {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: header.textContent });
    button.addEventListener("click", () => sortRows(header));
    header.replaceChildren(button);
  }
  form.addEventListener("input", filterRows);
  form.addEventListener("submit", event => event.preventDefault());
  form.querySelector(".controls").hidden = false;
  filterRows();
}
