// Keeps the parts marked `data-live` current, and sends votes without leaving the page. Nothing moves under the
// pointer: a new request goes at the end, and an answered one keeps its place and its height.
"use strict";

const INTERVAL = 2000;
const SECOND_CLICK = 1000;
const source = document.body.dataset.source;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const shown = new Map(all("[data-live]").map((part) => [part.id, part.outerHTML]));
let newest = 0;

function replace(old, fresh) {
  const focused = all("a, button", old).indexOf(document.activeElement);
  old.replaceWith(fresh);
  all("a, button", fresh)[focused]?.focus({ preventScroll: true });
}

function merge(page) {
  for (const card of all("article.request")) {
    const fresh = page.getElementById(card.id);
    card.style.minHeight = `${card.offsetHeight}px`;
    card.classList.toggle("gone", !fresh || fresh.classList.contains("gone"));
    card.inert = !fresh;
  }
  for (const card of all("article.request", page)) {
    if (!document.getElementById(card.id)) document.querySelector("main").append(card.cloneNode(true));
  }
  if (document.querySelector("article.request")) document.getElementById("nothing")?.remove();
  for (const fresh of all("[data-live]", page)) {
    const old = document.getElementById(fresh.id);
    if (!old || shown.get(fresh.id) === fresh.outerHTML) continue;
    shown.set(fresh.id, fresh.outerHTML);
    replace(old, fresh);
  }
  const csrf = page.querySelector("[name=csrf]").value; // it changes if the person signs in again in another tab
  for (const field of all("[name=csrf]")) field.value = csrf;
  for (const form of all("[data-ballot][aria-busy]")) hold(form);
  document.title = page.title;
}

async function pageIn(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function refresh() {
  const turn = ++newest;
  const cards = all("article.request").map((card) => card.id);
  const response = await fetch(`${source}?shown=${cards.slice(-100)}`, { headers: { "x-refresh": "1" } }).catch(() => null);
  const page = response?.ok && !response.redirected ? await pageIn(response).catch(() => null) : null;
  if (turn !== newest) return; // on a slow link, an older answer may come last
  if (page) merge(page);
  document.getElementById("signed-out").hidden = !response?.redirected;
  document.getElementById("offline").hidden = Boolean(page || response?.redirected);
}

async function keepCurrent() {
  await refresh();
  setTimeout(keepCurrent, INTERVAL);
}

function hold(form) {
  for (const button of all("button[name]", form)) button.disabled = form.hasAttribute("aria-busy");
}

async function problemWith(response) {
  if (!response) return "Foresign did not answer, so it is not known whether your answer was recorded.";
  if (response.type === "opaqueredirect") return "";
  const alerts = all("[role=alert]:not([hidden])", await pageIn(response));
  return alerts[0]?.textContent ?? `Your answer was not recorded (HTTP ${response.status}).`;
}

async function cast(event) {
  const form = event.target;
  if (!form.matches("[data-ballot]")) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  form.setAttribute("aria-busy", "true");
  hold(form);
  const response = await fetch(form.action, { method: "POST", body, redirect: "manual" }).catch(() => null);
  const alert = form.querySelector("[role=alert]");
  alert.textContent = await problemWith(response);
  alert.hidden = !alert.textContent;
  if (alert.hidden) sessionStorage.removeItem(form.action);
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, SECOND_CLICK));
  form.removeAttribute("aria-busy");
  hold(form);
}

// A reason outlives a reload, and a visit to the sign-in page.
for (const form of all("[data-ballot]")) form.reason.value ||= sessionStorage.getItem(form.action) ?? "";
document.addEventListener("input", ({ target }) => {
  if (target.form?.matches("[data-ballot]")) sessionStorage.setItem(target.form.action, target.value);
});
document.addEventListener("submit", cast);
window.addEventListener("resize", () => all("article.request").forEach((card) => (card.style.minHeight = "")));
if (source) setTimeout(keepCurrent, INTERVAL);
