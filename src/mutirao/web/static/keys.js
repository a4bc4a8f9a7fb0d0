// An element names its own shortcut in data-key.
function step(by) {
  const items = [...document.querySelectorAll("[data-item]")].filter((item) => item.checkVisibility());
  const here = document.activeElement;
  const isAfter = (item) => item !== here && here.compareDocumentPosition(item) & Node.DOCUMENT_POSITION_FOLLOWING;
  (by > 0 ? items.find(isAfter) : items.findLast((item) => item !== here && !isAfter(item)))?.focus();
}

export function listenToKeys() {
  let prefix = "";
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (target.matches("input, textarea, select")) {
      if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form?.requestSubmit();
      if (key === "Escape") target.blur();
      return;
    }
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const named = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === prefix + key);
    prefix = key === "g" ? "g " : "";
    if (named) {
      event.preventDefault();
      if (named.matches("textarea")) named.focus();
      else named.click();
    } else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  });
}
