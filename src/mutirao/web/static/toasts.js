export function toast(text, style = "") {
  const node = Object.assign(document.createElement("div"), { className: `toast ${style}`, textContent: text });
  // A popover, so that it shows above an open dialog.
  const shelf = Object.assign(document.getElementById("toasts"), { popover: "manual" });
  shelf.append(node);
  shelf.togglePopover(false);
  shelf.togglePopover(true);
  node.onclick = () => node.remove();
  setTimeout(() => node.remove(), (style ? 8000 : 3000) + text.length * 40);
}

export function toastAfterNavigation(notes) {
  sessionStorage.notes = JSON.stringify(notes);
}

JSON.parse(sessionStorage.notes ?? "[]").forEach((note) => toast(note));
sessionStorage.removeItem("notes");
