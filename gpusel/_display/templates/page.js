// All rows stay in the document, for printing. The screen lays out one page of them.
const PAGE = 100;
const table = document.querySelector("#columns"), body = table.tBodies[0];
const heads = [...table.tHead.rows[0].cells], rows = [...body.rows];
const filter = document.querySelector("input"), count = document.querySelector("output");
const pager = document.querySelector("nav"), [previous, next] = pager.children;
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
// Invisible characters, such as joiners, count for nothing in a search.
const folded = text =>
  text.normalize("NFKC").toLowerCase().replace(/\p{Cf}/gu, "").replace(/\s+/g, " ").trim();
const words = new Map(rows.map(row =>
  [row, [0, 1, heads.length - 1].map(at => folded(row.cells[at].textContent))]));
let first = 0, laidOut = [...rows];

function show() {
  // A reason is searched only if no name or decision matches: one letter is in every reason.
  const wanted = folded(filter.value);
  const within = places => rows.filter(row => places.some(at => words.get(row)[at].includes(wanted)));
  const named = within([0, 1]), matching = new Set(named.length ? named : within([2]));
  const isExact = row => Boolean(wanted) && words.get(row)[0] === wanted;
  const inOrder = [...rows.filter(isExact), ...rows.filter(row => !isExact(row))];
  if (inOrder.some((row, at) => row !== laidOut[at])) {
    body.replaceChildren();
    for (const row of inOrder) body.append(row);
    laidOut = inOrder;
  }
  let place = 0;
  for (const row of inOrder) {
    const matches = matching.has(row);
    if (row.hidden === matches) row.hidden = !matches;
    row.classList.toggle("later", !(matches && place >= first && place < first + PAGE));
    place += matches;
  }
  const all = `${rows.length.toLocaleString("en")} column${rows.length === 1 ? "" : "s"}`;
  count.textContent = !place ? `No match among ${all}` : wanted ? `${place.toLocaleString("en")} of ${all}` : all;
  pager.hidden = place <= PAGE;
  pager.lastElementChild.textContent = `Rows ${first + 1} to ${Math.min(first + PAGE, place)}`;
  previous.disabled = !first;
  next.disabled = first + PAGE >= place;
}

function turnTo(row) {
  first = row;
  show();
  if (table.getBoundingClientRect().top < 0) filter.scrollIntoView();
}

heads.forEach((head, at) => head.addEventListener("click", () => {
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  heads.forEach(other => other.removeAttribute("aria-sort"));
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyOf = cell => "number" in cell.dataset ? Number(cell.dataset.number) : cell.textContent;
  const keys = new Map(rows.map(row => [row, keyOf(row.cells[at])]));
  const order = (a, b) => (a === "") - (b === "") || sign * (typeof a === "number" ? a - b : byText(a, b));
  rows.sort((a, b) => order(keys.get(a), keys.get(b)));
  turnTo(0);
}));
for (const button of [previous, next])
  button.addEventListener("click", () => {
    turnTo(first + PAGE * button.dataset.step);
    // The button may be disabled or out of sight by now, so the focus goes on to the first new row.
    const top = body.querySelector("tr:not(.later)");
    top.tabIndex = -1;
    top.focus({ preventScroll: true });
  });
for (const link of document.querySelectorAll("a[href='#filter']"))
  link.addEventListener("click", () => {
    filter.value = link.textContent;
    turnTo(0);
  });
filter.addEventListener("input", () => turnTo(0));
// After Back, a browser restores the filter's text without an event.
addEventListener("pageshow", () => setTimeout(show));
show();
