// Makes one element like another in place, so that focus, typing, scrolling and open folds all survive.
const THE_READERS = ["open", "aria-busy"];

// A form is never turned into one that does something else, or a click could land on the wrong decision.
// Nor is a loaded part turned into anything else, since it may hold comments.
const identity = (node) => [node.nodeName, node.getAttribute?.("id"), node.dataset?.api, node.dataset?.load].join(" ");

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.dataset.pinned && old.dataset.pinned !== fresh.dataset.pinned) {
    old.querySelector(".stale").hidden = false;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !THE_READERS.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !THE_READERS.includes(name)) old.setAttribute(name, value);
  }
  if (!old.matches("[data-load], [data-draft]:not(:empty), [data-refusal]")) morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(identity(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving an element takes its focus away, so what is around the one that has it moves instead.
  let place = old.firstChild;
  for (const node of wanted) {
    while (place !== node && place && node.contains(document.activeElement)) {
      place = place.nextSibling;
      place.previousSibling.remove();
    }
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
  }
}
