// A comment on a line joins the page's review form, and goes to the developer with it.
export const LINES = "[data-commentable] tr:is(.added, .removed, .same)";

export function placeOf(row) {
  const [old, now, code] = [...row.cells].map((cell) => cell.textContent);
  return JSON.stringify({ path: row.closest("[data-path]").dataset.path, line: Number(now || old), code, removed: !now });
}

export function fillWithBox(parent, place, hint = "Request changes sends this, with your other comments.") {
  const field = Object.assign(document.createElement("textarea"), { name: "comments", rows: 2 });
  field.placeholder = field.ariaLabel = "Comment on this line";
  field.setAttribute("form", "revision");
  field.dataset.line = place;
  parent.append(field, Object.assign(document.createElement("small"), { textContent: hint }));
  return field;
}

export function boxUnder(row) {
  if (row.nextElementSibling?.matches(".comment")) return row.nextElementSibling.querySelector("textarea");
  const added = Object.assign(row.closest("table").insertRow(row.rowIndex + 1), { className: "comment" });
  return fillWithBox(Object.assign(added.insertCell(), { colSpan: 3 }), placeOf(row));
}

function comment(row) {
  dropEmptyComments();
  boxUnder(row).focus();
}

// Not on losing focus: that would move the lines in the middle of a click on one.
function dropEmptyComments() {
  for (const field of document.querySelectorAll(".comment textarea")) if (!field.value) field.closest(".comment").remove();
}

const focus = (row) => Object.assign(row, { tabIndex: -1 }).focus();

export function commentOnLines() {
  document.addEventListener("click", ({ target }) => {
    if (target.matches(`${LINES} > td:not(:last-child)`)) comment(target.parentElement);
  });
  // From a file's heading, the arrow keys walk its lines and Enter comments on one.
  document.addEventListener("keydown", (event) => {
    const file = event.target.matches("summary, tr") && event.target.closest("[data-commentable] .file");
    if (!file) return;
    const rows = [...file.querySelectorAll(LINES)];
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = by && rows[rows.indexOf(event.target) + by];
    if (next) focus(next);
    else if (event.key === "Enter" && rows.includes(event.target)) comment(event.target);
    else return;
    event.preventDefault();
  });
  document.addEventListener("keydown", ({ key, target }) => {
    if (key !== "Escape" || !target.matches("tr.comment textarea")) return;
    focus(target.closest("tr").previousElementSibling);
    dropEmptyComments();
  });
}
