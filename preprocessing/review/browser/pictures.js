// A row's named pictures and its caption, for the grid and the large view.

// Python holds a byte that is not UTF-8 as a lone surrogate.
const quoted = path => path.replace(/[^/]/gu, character =>
  /[\udc80-\udcff]/u.test(character) ? `%${character.charCodeAt(0).toString(16).slice(2)}` : encodeURIComponent(character));

function picture(alt, paths) {
  // Files that were copied from macOS may have their accents apart.
  const urls = [...new Set([...paths, paths[0].normalize("NFD")])].map(quoted);
  const image = element("img", {alt, loading: "lazy", decoding: "async", src: urls.shift()});
  image.onerror = () => {
    if (urls.length) image.src = urls.shift();
    else image.replaceWith(element("span", {}, `The ${alt} cannot be shown`));
  };
  return image;
}

const tile = (title, paths) => element("div", {className: "tile"},
  element("span", {}, title), paths ? picture(title.toLowerCase(), paths) : element("span", {}, `No ${title.toLowerCase()}`));

function tiles(row) {
  const [name, kind, , , folder, file] = row;
  const key = name.replace(/\\u(.{4})/g, (_, code) => String.fromCharCode(parseInt(code, 16)));
  const part = (within, suffix) => hasCutOut(row) && [key.replace("/", `/${within}/`) + suffix];
  const photo = file ? folders[folder].map(path => `${path}/${file}`) : [`thumbnails/${key}.JPEG`];
  const made = [tile("Photo", kind !== NO_PHOTO && photo), tile("Cut-out", part("foregrounds", ".WEBP"))];
  return hasBackgrounds ? [...made, tile("Background", part("backgrounds", ".JPEG"))] : made;
}

const caption = ([name, , note]) => [element("span", {className: "name"}, name), element("span", {className: "note"}, note)];
