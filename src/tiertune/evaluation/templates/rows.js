// Every row is in the page already. This only hides those that do not match.
const form = document.querySelector("#rows form");
const status = document.querySelector("#rows [role=status]");
const showAll = document.querySelector("#show-all");
const menus = [...form.querySelectorAll("select")];
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const rows = [...document.querySelectorAll(".row")].map((element) => ({
  element,
  tags: element.dataset.tags.split(" "),
  wrong: element.classList.contains("bad"),
}));
const FIRST = 20;

// The row's own text, without the page's captions.
const textOf = (row) =>
  (row.text ??= plain([...row.element.querySelectorAll("[dir]")].map((part) => part.textContent).join("\n")));

function show(limit) {
  const words = plain(form.elements.words.value).split(/\s+/).filter(Boolean);
  const tags = menus.map((menu) => menu.value).filter(Boolean);
  let matching = 0;
  let shown = 0;
  for (const row of rows) {
    const matches = tags.every((tag) => row.tags.includes(tag)) && words.every((word) => textOf(row).includes(word));
    row.element.hidden = !(matches && (row.wrong || shown < limit));
    matching += matches;
    shown += !row.element.hidden;
  }
  const count = (number) => number.toLocaleString("en");
  const total = `${count(matching)}${words.length || tags.length ? " matching" : ""} ${matching === 1 ? "row" : "rows"}`;
  status.textContent = matching ? `Showing ${count(shown)} of ${total}.` : "No row matches.";
  showAll.textContent = `Show all ${total}`;
  showAll.hidden = shown === matching;
}

form.hidden = false;
form.addEventListener("input", () => show(FIRST));
form.addEventListener("submit", (event) => event.preventDefault());
showAll.addEventListener("click", () => {
  const before = new Set(rows.filter((row) => !row.element.hidden));
  show(Infinity);
  rows.find((row) => !row.element.hidden && !before.has(row)).element.querySelector("summary").focus();
});
for (const link of document.querySelectorAll("a[data-tags]")) {
  link.addEventListener("click", () => {
    form.reset();
    for (const option of form.querySelectorAll("option")) {
      if (link.dataset.tags.split(" ").includes(option.value)) option.selected = true;
    }
    show(FIRST);
  });
}
// Going back restores the form's values after the script has run.
addEventListener("pageshow", () => show(FIRST));
show(FIRST);
