// The filters, and one page of cards.

const PAGE_SIZE = 60;
const header = document.querySelector("header"), main = document.querySelector("main");
let chosen = rows, page = 1;  // `chosen` has the rows that the filters let through
const firstShown = () => (page - 1) * PAGE_SIZE;
const lastPage = () => Math.max(1, Math.ceil(chosen.length / PAGE_SIZE));
const classOf = row => row[1] === NO_PHOTO ? "" : row[0].split("/", 2)[1];
const cards = () => [...main.querySelectorAll(".card")];

function figure(row, place) {
  // A <button> would take Space for a click, even far off the screen, and the page would not scroll.
  const card = element("div", {className: "card", role: "button", tabIndex: 0, ariaLabel: `Reject ${row[0]}`}, ...tiles(row));
  card.onclick = () => toggle(row);
  const enlarge = element("button", {ariaLabel: `Enlarge ${row[0]}`, onclick: () => showLarge(firstShown() + place)}, "Enlarge");
  return element("figure", {}, card, element("figcaption", {}, enlarge, ...caption(row)));
}

function mark() {
  cards().forEach((card, place) => {
    const row = chosen[firstShown() + place];
    card.ariaPressed = card.parentNode.classList.toggle("rejected", isRejected(row[0]));
    card.ariaDisabled = !canReject(row);
  });
  const pending = unsaved().filter(([name]) => !isComment(name)).length;
  $("status").textContent = `${countRejected().toLocaleString("en")} rejected${pending ? `, ${counted(pending, "change")} not saved` : ""}`;
  $("forget").disabled = !unsaved().length;
  if ($("large").open) markLarge();
}

function turnTo(number) {
  page = Math.min(Math.max(1, Math.trunc(number) || 1), lastPage());
  main.replaceChildren(...chosen.slice(firstShown(), firstShown() + PAGE_SIZE).map(figure));
  $("page").value = page;
  $("count").textContent = `of ${lastPage().toLocaleString("en")} (${counted(chosen.length, "photo")})`;
  $("previous").disabled = page === 1;
  $("next").disabled = page === lastPage();
  history.replaceState(null, "", `#${new URLSearchParams({show: $("show").value, class: $("class").value, page})}`);
  mark();
  scrollTo(0, 0);
}

function filter(number = 1) {
  const className = $("class").value;
  const isShown = {
    doubtful: row => row[1] === DOUBTFUL,
    missed: row => row[1] === MISSED,
    rejected: row => isRejected(row[0]),
    changed: row => choices.has(row[0]),
  }[$("show").value] ?? (() => true);
  chosen = rows.filter(row => isShown(row) && (!className || classOf(row) === className));
  turnTo(number);
}

// Takes a place in `chosen`, on any page.
function focusOn(place) {
  if (!chosen[place]) return;
  const number = Math.floor(place / PAGE_SIZE) + 1;
  if (number !== page) turnTo(number);
  const card = cards()[place - firstShown()];
  card.focus({preventScroll: true});
  card.scrollIntoView({block: "nearest"});
}

function restoreView() {
  for (const name of [...new Set(rows.map(classOf))].sort()) if (name) $("class").add(new Option(name, name));
  const view = new URLSearchParams(location.hash.slice(1));
  for (const id of ["show", "class"]) $(id).selectedIndex = Math.max(0, [...$(id).options].findIndex(each => each.value === view.get(id)));
  filter(Number(view.get("page")));
}

$("show").onchange = $("class").onchange = () => filter();
$("page").onchange = () => turnTo($("page").valueAsNumber);
$("previous").onclick = () => turnTo(page - 1);
$("next").onclick = () => turnTo(page + 1);
new ResizeObserver(() => document.documentElement.style.scrollPaddingTop = `${header.offsetHeight}px`).observe(header);
