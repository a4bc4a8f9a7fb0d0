// A comment on a line joins the page's review form, and goes to the developer with it.
function comment(row) {
  dropEmptyComments();
  if (!row.nextElementSibling?.matches(".comment")) {
    const [old, now, code] = [...row.cells].map((cell) => cell.textContent);
    const field = Object.assign(document.createElement("textarea"), { name: "comments", rows: 2 });
    field.placeholder = field.ariaLabel = "Comment on this line. It is sent with Request changes.";
    field.setAttribute("form", "revision");
    field.dataset.line = JSON.stringify({ path: row.closest("[data-path]").dataset.path, line: Number(now || old), code });
    const added = Object.assign(row.closest("table").insertRow(row.rowIndex + 1), { className: "comment" });
    Object.assign(added.insertCell(), { colSpan: 3 }).append(field);
  }
  row.nextElementSibling.querySelector("textarea").focus();
}

// Not on losing focus: that would move the lines in the middle of a click on one.
function dropEmptyComments() {
  for (const field of document.querySelectorAll(".comment textarea")) if (!field.value) field.closest("tr").remove();
}

const focus = (row) => Object.assign(row, { tabIndex: -1 }).focus();

export function commentOnLines() {
  const LINES = "[data-commentable] tr:is(.added, .removed, .same)";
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
    if (key !== "Escape" || !target.matches(".comment textarea")) return;
    focus(target.closest("tr").previousElementSibling);
    dropEmptyComments();
  });
}
