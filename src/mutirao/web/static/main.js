import { commentOnLines } from "./comments.js";
import { keepDrafts } from "./drafts.js";
import { submitToApi } from "./forms.js";
import { listenToKeys } from "./keys.js";
import { followEvents, loadParts } from "./live.js";

const actions = {
  close: (button) => button.closest("dialog").close(),
  theme() {
    const root = document.documentElement;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    document.cookie = `theme=${root.dataset.theme}; path=/app; max-age=31536000; samesite=lax`;
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do], [data-open]");
  if (button?.dataset.do) actions[button.dataset.do](button);
  if (button?.dataset.open) document.getElementById(button.dataset.open).showModal();
});

// A link's secret travels in the fragment, which no server or proxy logs.
function takeSecret() {
  const field = document.querySelector("[data-from-link]");
  if (!field || !location.hash) return;
  field.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  if ("atOnce" in field.form.dataset) field.form.requestSubmit();
  describeInvitation(field.value).catch(() => {}); // joining reports a server that has gone
}

async function describeInvitation(secret) {
  const place = document.getElementById("offer");
  if (!place) return;
  const headers = { "Content-Type": "application/json" };
  const response = await fetch("/login/invitation/offer", { method: "POST", headers, body: JSON.stringify({ secret }) });
  const { project, role, by, detail } = await response.json();
  place.textContent = response.ok ? `${by} invites you to ${project}, as ${role}.` : detail;
}

submitToApi();
listenToKeys();
commentOnLines();
keepDrafts();
loadParts();
takeSecret();
addEventListener("hashchange", takeSecret);
if (document.getElementById("live")) followEvents();
