// What page.py wrote, and the helpers that all the scripts share.

const $ = id => document.getElementById(id);
// A row is [name, kind, note, stamp, folder, file], without the last two if its photo has a thumbnail. A name is the photo's line in
// rejected.txt. A stamp tells one cut-out from another, and is 0 where there is none. Each of `lines` is [text, name].
const {hasBackgrounds, lines, folders, rows} = JSON.parse($("data").textContent);
$("data").remove();
const DOUBTFUL = 0, MISSED = 1, NO_PHOTO = 3;
const hasCutOut = row => row[3] !== 0;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
