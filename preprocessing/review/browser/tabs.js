// Keeps an open tab in step with other tabs and with segment, since a tab that is out of date would save an old list.

const isCurrent = (output, edition) => output === OUTPUT && edition === EDITION;

function reload() {
  if (!$("warning").textContent) onbeforeunload = null;  // the choices are stored
  location.reload();
}

onstorage = ({key, newValue}) => {
  if (key !== STORAGE_KEY || !newValue) return;
  const {output, edition} = JSON.parse(newValue);
  if (!isCurrent(output, edition)) return reload();
  recall();
  mark();
};

// A page on the disk can read no file, but it can run a script. segment writes one that calls `noticeEdition`.
onfocus = () => {
  const script = element("script", {src: `journal/edition.js?${Date.now()}`});
  script.onload = script.onerror = () => script.remove();
  document.head.append(script);
};

function noticeEdition(output, edition) {
  // Only once for each, since the script and the page may be from different shards. A window's name outlasts a reload.
  if (isCurrent(output, edition) || window.name === `${output} ${edition}`) return;
  window.name = `${output} ${edition}`;
  reload();
}

// A private window drops what was remembered, so leaving always asks.
onbeforeunload = event => { if (unsaved().length) event.preventDefault(); };
