// A review that has not been sent stays in this tab, by task, until it is sent or the task is merged.
import { boxUnder, fillWithBox, LINES, placeOf } from "./comments.js";

const PREFIX = "review:";
const form = () => document.getElementById("revision");
const stored = (task) => JSON.parse(sessionStorage.getItem(PREFIX + task)) ?? { text: "", comments: [] };
const size = ({ text, comments }) => comments.length + Boolean(text.trim());
const counted = (number) => `${number} unsent comment${number === 1 ? "" : "s"}`;
const toMerge = (form) => [...form.querySelectorAll("[name^='commits.']")].map(({ name }) => name.split(".")[1]);

function written() {
  const fields = [...document.querySelectorAll(".comment textarea")].filter((field) => field.value.trim());
  return { text: form().elements.text.value, comments: fields.map((field) => [field.dataset.line, field.value]) };
}

function showCount() {
  if (!form()) return;
  const number = size(written());
  document.getElementById("unsent").textContent = number ? `${counted(number)}. Request changes sends ${number === 1 ? "it" : "them"}.` : "";
}

function save() {
  const key = PREFIX + form().dataset.task;
  showCount();
  if (size(written())) sessionStorage.setItem(key, JSON.stringify(written()));
  else sessionStorage.removeItem(key);
}

// A comment whose line is not in this diff goes above it, and is still sent.
function restoreComments(diff) {
  const { comments } = stored(form().dataset.task);
  const rows = new Map(comments.length ? [...diff.querySelectorAll(LINES)].map((row) => [placeOf(row), row]) : []);
  for (const [place, text] of comments) {
    const row = rows.get(place);
    rows.delete(place);
    (row ? boxUnder(row) : boxAbove(diff, place)).value = text;
  }
}

function boxAbove(diff, place) {
  const { path, line } = JSON.parse(place);
  const card = Object.assign(document.createElement("div"), { className: "card comment" });
  diff.prepend(card);
  return fillWithBox(card, place, `On ${path}, line ${line}, as you read it then. Request changes sends this too.`);
}

function askBeforeMerging(event) {
  const number = toMerge(event.target).reduce((sum, task) => sum + size(stored(task)), 0);
  if (!number || confirm(`Merging discards your ${counted(number)}. Merge anyway?`)) return;
  event.preventDefault();
  event.stopPropagation();
}

function forget({ detail: { source, result } }) {
  const isReview = source.id === "revision";
  for (const task of isReview ? [source.dataset.task] : (result.merged ?? [])) sessionStorage.removeItem(PREFIX + task);
  if (source.dataset.api === "POST /logout") sessionStorage.clear();
  if (!isReview && !result.merged?.includes(form()?.dataset.task)) return;
  document.querySelectorAll(".comment").forEach((comment) => comment.remove());
  form()?.reset();
}

export function keepDrafts() {
  document.addEventListener("submit", askBeforeMerging, true);
  document.addEventListener("sent", forget);
  if (!form()) return;
  const updated = ({ target }) => {
    if (form() && target?.matches("[data-commentable]")) restoreComments(target);
    showCount();
  };
  document.addEventListener("input", ({ target }) => target.form?.id === "revision" && save());
  document.addEventListener("updated", updated);
  form().elements.text.value = stored(form().dataset.task).text;
  // Before the diff arrives too, so that the form never lacks them.
  updated({ target: document.querySelector("[data-commentable]") });
}
