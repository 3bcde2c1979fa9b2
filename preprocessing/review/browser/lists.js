// Saving the list, adding another, and telling the user what came of it.

function report(message, undo) {
  $("message").textContent = message;
  $("undo").hidden = !undo;
  $("undo").onclick = undo;
}

function placeOfList() {
  const url = new URL("rejected.txt", location);
  try {
    return url.protocol === "file:" ? decodeURIComponent(url.pathname) : "rejected.txt beside review.html";
  } catch {
    return url.pathname;  // not UTF-8
  }
}

function save() {
  const kept = lines.filter(([, name]) => !name || isRejected(name)).map(line => line[0]);
  const file = new Blob([[...kept, ...added(), ""].join("\n")], {type: "text/plain"});
  element("a", {href: URL.createObjectURL(file), download: "rejected.txt"}).click();
  for (const [name, {stamp, now}] of unsaved()) choose(name, stamp, now, now);
  remember();
  report(`Saved ${counted(countRejected(), "rejection")} to your downloads, perhaps as “rejected (1).txt”. `
    + `Move that file to ${placeOfList()}, in place of any older list. Then run pack.`);
}

function reportRecalled(lapsed) {
  const waiting = [...choices].filter(([name, {saved}]) => saved !== undefined && !isComment(name)).length;
  const dropped = `Dropped ${counted(lapsed, "rejection")} of cut-outs that have been made again or are gone. `;
  const unseen = `segment has not seen ${counted(waiting, "change")} that you saved. If that list is not in place yet, save it again.`;
  report((lapsed ? dropped : "") + (waiting ? unseen : ""));
}

// As `_key` in _cutouts/rejected.py reads a line that is not a name as the page writes it.
function nameIn(line) {
  const path = line.replace(/^"+|"+$/g, "").replaceAll("\\", "/").normalize();
  const match = path.match(/(?:^|\/)(train|val|test)\/(?:foregrounds|backgrounds)\/(.+)\.(?:WEBP|JPEG)$/i)
    ?? path.match(/(?:^|\/)masks\/(train|val|test)\/(.+)\.png$/i);
  return match ? `${match[1]}/${match[2]}` : path;
}

function addList(title, text) {
  const given = text.split(/[\r\n]/).map(line => line.trim()).filter(Boolean), named = given.filter(line => !isComment(line));
  const wanted = new Set(named.flatMap(line => [line, nameIn(line)]));
  const stamps = new Map(rows.filter(row => wanted.has(row[0]) && canReject(row)).map(row => [row[0], row[3]]));
  const resolved = line => stamps.has(line) || isComment(line) ? line : nameIn(line);
  const strays = named.filter(line => !stamps.has(resolved(line)));
  if (strays.length === named.length) {
    report(`Nothing was added, since no line of ${title} names a cut-out of this page. A list has a line for each, as SPLIT/CLASS/STEM.`);
    return;
  }
  const fresh = [...new Set(given.map(resolved))].filter(name => (stamps.has(name) || isComment(name)) && !isRejected(name));
  const setAll = rejected => {
    for (const name of fresh) choose(name, stamps.get(name) ?? 0, rejected);
    remember();
    filter(page);
  };
  setAll(true);
  const examples = strays.slice(0, 3).map(line => `“${line.slice(0, 80)}”`).join(", ");
  const leftOut = strays.length ? ` Left out ${counted(strays.length, "line")} with no cut-out here, such as ${examples}.` : "";
  const undo = () => {
    setAll(false);
    report(`Took back what ${title} had added.`);
  };
  report(`Added ${counted(fresh.filter(name => !isComment(name)).length, "rejection")} from ${title}.${leftOut}`, fresh.length && undo);
}

$("save").onclick = save;
$("add").onclick = () => $("file").click();
$("file").onchange = async () => {
  const [file] = $("file").files;
  const text = await file.arrayBuffer().then(bytes => new TextDecoder("utf-8", {fatal: true}).decode(bytes)).catch(() => null);
  $("file").value = "";
  if (text === null) report(`Nothing was added, since ${file.name} cannot be read as text in UTF-8.`);
  else addList(file.name, text);
};
$("forget").onclick = () => {
  if (!confirm("Forget the changes that you have not saved?")) return;
  for (const [name, {stamp}] of unsaved()) choose(name, stamp, isRejectedAsSaved(name));
  remember();
  filter(page);
  report("");
};
