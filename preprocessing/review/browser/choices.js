// Which cut-outs are rejected, and how the browser remembers that.

const STORAGE_KEY = `dali-foraug choices ${location.pathname}`;
// What rejected.txt held when segment last ran. A comment counts as a name, so that those of an added list are saved too.
const listed = new Set(lines.map(([text, name]) => name ?? text.trim()).filter(Boolean));
// Maps a name to {stamp, now, saved}: whether it is rejected now, and in the list last saved if that differs from `listed`.
const choices = new Map();

const isComment = name => name.startsWith("#");
const isRejected = name => choices.get(name)?.now ?? listed.has(name);
const isRejectedAsSaved = name => choices.get(name)?.saved ?? listed.has(name);
const canReject = row => hasCutOut(row) || listed.has(row[0]);
const unsaved = () => [...choices].filter(([name, {now}]) => now !== isRejectedAsSaved(name));

function choose(name, stamp, now, saved = choices.get(name)?.saved) {
  if (saved === listed.has(name)) saved = undefined;
  if (saved === undefined && now === listed.has(name)) choices.delete(name);
  else choices.set(name, {stamp, now, saved});
}

function toggle(row) {
  if (!canReject(row)) return;
  choose(row[0], row[3], !isRejected(row[0]));
  remember();
}

const added = () => [...choices.keys()].filter(name => isRejected(name) && !listed.has(name));
const countRejected = () => [...listed, ...added()].filter(name => isRejected(name) && !isComment(name)).length;

function stored() {
  try {
    const kept = JSON.parse(localStorage.getItem(STORAGE_KEY));
    return kept?.output === OUTPUT ? kept.choices : [];
  } catch {
    return [];  // `remember` warns
  }
}

// A choice is about one cut-out. It follows that to a new name, and lapses with it. Returns how many have lapsed.
function recall() {
  const kept = stored(), namesByStamp = new Map(kept.map(([, {stamp}]) => [stamp, new Set()]));
  if (kept.length) for (const row of rows) namesByStamp.get(row[3])?.add(row[0]);
  let lapsed = 0;
  choices.clear();
  for (const [name, {stamp, now, saved}] of kept) {
    const names = namesByStamp.get(stamp);
    if (names.has(name) || isComment(name)) choose(name, stamp, now, saved);
    else if (stamp && names.size) choose([...names][0], stamp, now);  // a list that was saved has the old name
    else lapsed += now;
  }
  return lapsed;
}

function remember() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify({output: OUTPUT, edition: EDITION, choices: [...choices]}));
    $("warning").textContent = "";
  } catch {
    $("warning").textContent = "This browser cannot keep your choices. Save them before you leave or reload the page.";
  }
  mark();
}
