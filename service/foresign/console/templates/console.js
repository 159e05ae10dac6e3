// Keeps the parts marked `data-live` current. Nothing moves under the pointer: a new request goes at the end,
// and one that was answered elsewhere stays in its place, greyed out.
"use strict";

const INTERVAL = 2000;
const shown = new Map(liveParts(document).map((part) => [part.id, part.outerHTML]));

function liveParts(page) {
  return [...page.querySelectorAll("[data-live]")];
}

function replace(old, fresh) {
  const focused = [...old.querySelectorAll("a, button, input")].indexOf(document.activeElement);
  const typed = old.querySelector("[name=reason]")?.value;
  old.replaceWith(fresh);
  const reason = fresh.querySelector("[name=reason]");
  if (reason && typed) reason.value = typed;
  fresh.querySelectorAll("a, button, input")[focused]?.focus();
}

function merge(page) {
  for (const old of liveParts(document)) {
    if (page.getElementById(old.id)) continue;
    if (old.dataset.live === "request") {
      old.classList.add("gone");
      old.inert = true;
    } else {
      old.remove();
    }
    shown.delete(old.id);
  }
  for (const fresh of liveParts(page)) {
    if (shown.get(fresh.id) === fresh.outerHTML) continue;
    shown.set(fresh.id, fresh.outerHTML);
    const old = document.getElementById(fresh.id);
    if (old) replace(old, fresh);
    else document.querySelector("main").append(fresh);
  }
  document.title = page.title;
}

async function refresh(source) {
  let reached = false;
  try {
    const response = await fetch(source);
    if (response.redirected) return location.reload(); // the session has ended
    reached = response.ok;
    if (reached) merge(new DOMParser().parseFromString(await response.text(), "text/html"));
  } catch {
    // shown below
  }
  document.getElementById("offline").hidden = reached;
  setTimeout(refresh, INTERVAL, source);
}

if (document.body.dataset.source) setTimeout(refresh, INTERVAL, document.body.dataset.source);
