// What several views show.

import { h, table } from "./dom.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} main
 * @property {AbortSignal} signal Aborted when the user leaves the view.
 * @property {{actor: string, role: string}} caller
 * @property {(work: () => Promise<void>) => Promise<void>} attempt Shows what goes wrong.
 * @property {(milliseconds: number, work: () => Promise<void>) => Promise<void>} repeat
 */

const DAY_MS = 24 * 3600 * 1000;
const SOON_DAYS = 30;
const TONES = {
  good: ["ready", "succeeded"],
  busy: ["creating", "deleting", "running", "info"],
  bad: ["failed", "error", "unreachable", "not ready"],
  poor: ["degraded", "warning", "interrupted", "agent unreachable"],
};

/** @type {(word: string) => HTMLElement} */
export function badge(word) {
  const tone = Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
  return h("span", { class: `badge ${tone}` }, word);
}

/** @type {(...text: import("./dom.js").Child[]) => HTMLElement} */
export const quiet = (...text) => h("span", { class: "quiet" }, text);

/** @type {(name: string) => HTMLElement} */
export const clusterLink = (name) => h("a", { href: `#/clusters/${name}` }, name);

/** @type {(at: string) => HTMLElement} */
export const time = (at) => h("time", { datetime: at }, new Date(at).toLocaleString("sv"));

/** @type {(milliseconds: number) => string} */
export function duration(milliseconds) {
  const seconds = Math.max(milliseconds, 0) / 1000;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

/** @type {(end: string | null) => HTMLElement} */
export function certificateDate(end) {
  if (!end) return quiet("–");
  const days = Math.floor((Date.parse(end) - Date.now()) / DAY_MS);
  const left = days < 0 ? "expired" : `${days} d`;
  const note = days < SOON_DAYS ? h("span", { class: `badge ${days < 0 ? "bad" : "poor"}` }, left) : quiet(left);
  return h("span", {}, h("time", { datetime: end }, end.slice(0, 10)), " ", note);
}

/** Findings put commands in backticks. @type {(text: string) => import("./dom.js").Child[]} */
const withCode = (text) => text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));

/** @type {(finding: any) => HTMLElement} */
export function finding({ severity, code, node, alsoOn = [], summary, evidence, fix }) {
  const nodes = [node, ...alsoOn].filter(Boolean).join(", ");
  return h(
    "article",
    { class: `finding ${severity}` },
    h("p", {}, badge(severity), " ", h("code", {}, code), nodes && quiet(` on ${nodes}`)),
    h("p", { class: "summary" }, withCode(summary)),
    evidence.length > 0 && h("pre", {}, evidence.join("\n")),
    fix && h("p", {}, h("b", {}, "Fix: "), withCode(fix)),
  );
}

/** @type {(operations: any[]) => HTMLElement} */
export function operationTable(operations) {
  if (operations.length === 0) return h("p", {}, quiet("None yet."));
  const rows = operations.map(({ id, kind, cluster, state, started, ended, actor }) => [
    h("a", { href: `#/operations/${id}` }, kind),
    cluster && clusterLink(cluster),
    badge(state),
    time(started),
    ended && duration(Date.parse(ended) - Date.parse(started)),
    actor,
  ]);
  return table(["Operation", "Cluster", "State", "Started", "Took", "By"], rows);
}
