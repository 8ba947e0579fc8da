// The login, and which view the address asks for.

import { Problem, call, sleep, token } from "./api.js";
import { cluster } from "./cluster.js";
import { fill, h } from "./dom.js";
import { overview } from "./overview.js";
import { badge, quiet } from "./parts.js";
import { timeline } from "./timeline.js";

const RETRY_MS = 3000;
const [main, trouble, who] = ["main", "#trouble", "#caller"].map((selector) => document.querySelector(selector));
let visit = new AbortController();

/** @type {(text: string) => void} */
function complain(text) {
  trouble.textContent = text;
  trouble.hidden = !text;
}

function logOut() {
  token.forget();
  show();
}

function login() {
  const field = h("input", { type: "password", id: "token", required: "", autocomplete: "current-password" });
  const submit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    show();
  };
  const help = h("p", {}, quiet("On the controller, ", h("code", {}, "windlass token create NAME"), " prints one."));
  const label = h("label", { for: "token" }, "Token");
  fill(who);
  main.replaceChildren(h("form", { submit }, h("h1", {}, "Log in"), label, field, h("button", {}, "Log in"), help));
  field.focus();
}

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  complain("");
  if (!token.get()) return login();
  main.replaceChildren();

  // Each piece of work takes back only its own complaint.
  let complainer;
  /** @type {import("./parts.js").View["attempt"]} */
  const attempt = async (work) => {
    try {
      await work();
      if (complainer === work && !signal.aborted) complain("");
    } catch (error) {
      if (signal.aborted) return;
      if (error.code === "unauthorized") logOut();
      complainer = work;
      complain(error instanceof Problem ? error.message : `Cannot reach the controller: ${error.message}`);
    }
  };
  /** @type {import("./parts.js").View["repeat"]} */
  const repeat = async (milliseconds, work) => {
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      if (isFirst || !document.hidden) await attempt(work);
      await sleep(milliseconds);
    }
  };

  let caller;
  await attempt(async () => (caller = await call("caller", signal)));
  if (!caller) return sleep(RETRY_MS).then(() => signal.aborted || show());
  fill(who, quiet(caller.actor), badge(caller.role), h("button", { click: logOut }, "Log out"));
  const [, kind, name] = location.hash.match(/^#\/(clusters|operations)\/([a-z0-9][a-z0-9.-]*)$/i) ?? [];
  const view = { clusters: cluster, operations: timeline }[kind?.toLowerCase()] ?? overview;
  view({ main, signal, caller, attempt, repeat }, name);
}

addEventListener("hashchange", show);
show();
