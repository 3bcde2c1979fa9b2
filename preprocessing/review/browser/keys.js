// The keyboard. No key acts on a card that the user cannot see.

const LEAST_SEEN = 40;  // pixels of a card's height

function isOnScreen(card) {
  const {top, bottom} = card.getBoundingClientRect();
  return bottom > header.getBoundingClientRect().bottom + LEAST_SEEN && top < innerHeight - LEAST_SEEN;
}

function gridKeys() {
  const focused = cards().findIndex(card => card.parentNode.contains(document.activeElement) && isOnScreen(card));
  // Without a card in focus, the arrows and E begin at the first on the screen.
  const place = firstShown() + (focused < 0 ? Math.max(0, cards().findIndex(isOnScreen)) : focused);
  const step = focused < 0 ? 0 : 1, reject = once(() => focused < 0 || toggle(chosen[place]));
  return {
    arrowleft: () => focusOn(place - step),
    arrowright: () => focusOn(place + step),
    p: () => focusOn(firstShown() - PAGE_SIZE),
    n: () => focusOn(firstShown() + PAGE_SIZE),
    x: reject,
    enter: document.activeElement.matches(".card") && reject,
    e: once(() => showLarge(place)),
    s: once(save),
  };
}

const largeKeys = () => ({
  arrowleft: $("large-previous").onclick,
  arrowright: $("large-next").onclick,
  x: once($("large-reject").onclick),
  g: once($("ground").onclick),
  e: once(closeLarge),
  escape: closeLarge,
  s: once(() => {
    closeLarge();  // which would hide the next step
    save();
  }),
});

const once = action => event => event.repeat || action();  // however long the key is held

let byKeyboard = false;
onpointerdown = () => { byKeyboard = false; };
onkeydown = event => {
  byKeyboard = true;
  const isTyping = event.target.matches("select") || (event.target.matches("input") && event.key.startsWith("Arrow"));
  if (event.ctrlKey || event.metaKey || event.altKey || isTyping) return;
  const action = ($("large").open ? largeKeys() : gridKeys())[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action(event);
};
// A control that was used with the mouse gives the keys back to the page. One that was used with the keys keeps them.
onchange = ({target}) => { if (!byKeyboard) target.blur(); };
onclick = ({target}) => { if (!byKeyboard) target.closest("button")?.blur(); };
