// The large view: one cut-out on a plain ground, with its photo and background beside it.

let enlarged = 0;  // a place in `chosen`
let largest = 1;  // which of the pictures fills the view

function showLarge(place) {
  if (!chosen[place]) return;
  enlarged = place;
  const pictures = tiles(chosen[place]);
  const enlarge = number => pictures.forEach((each, own) => each.classList.toggle("largest", own === number));
  pictures.forEach((each, number) => each.onclick = () => enlarge(largest = number));
  enlarge(hasCutOut(chosen[place]) ? largest : 0);
  $("large-pictures").replaceChildren(...pictures);
  $("large-caption").replaceChildren(...caption(chosen[place]));
  $("large-count").textContent = `${(place + 1).toLocaleString("en")} of ${chosen.length.toLocaleString("en")}`;
  $("large-previous").disabled = place === 0;
  $("large-next").disabled = place === chosen.length - 1;
  markLarge();
  if ($("large").open) return;
  $("large").showModal();
  $("large").focus();
}

function markLarge() {
  const row = chosen[enlarged];
  $("large-reject").textContent = $("large").classList.toggle("rejected", isRejected(row[0])) ? "Take back (X)" : "Reject (X)";
  $("large-reject").disabled = !canReject(row);
}

function closeLarge() {
  $("large").close();
  focusOn(enlarged);
}

$("large-previous").onclick = () => showLarge(enlarged - 1);
$("large-next").onclick = () => showLarge(enlarged + 1);
$("large-reject").onclick = () => toggle(chosen[enlarged]);
$("ground").onclick = () => $("ground").textContent = `${$("large").classList.toggle("light") ? "Dark" : "Light"} ground (G)`;
$("close").onclick = closeLarge;
