// An operation as it runs: a lane for each node, and a bar for each step.

import { call, events } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, clusterLink, duration, finding, quiet, time } from "./parts.js";

const TICK_MS = 200;
const AXIS_MARKS = [0, 0.25, 0.5, 0.75, 1];
const WHOLE_CLUSTER = "(cluster)";
const byName = new Intl.Collator("en", { numeric: true }).compare;

class Lane {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.track = h("div", { class: "track" });
    this.said = h("div", { class: "said" });
    this.element = h("div", { class: "lane", "data-node": name }, h("b", {}, name), this.track, this.said);
    /** @type {Map<string, {bar: HTMLElement, row: number, startMs: number}>} */
    this.running = new Map();
    this.rows = 1;
  }

  /** @param {{atMs: number, action: string, state: string | {working: string}}} progress */
  show({ atMs, action, state }) {
    if (state === "started") this.begin(action, atMs);
    else if (typeof state === "string") this.end(action, atMs, state);
    this.said.title = this.said.textContent = `${action}: ${state.working ?? state}`;
  }

  /** Steps that run side by side get a row each. @type {(action: string, startMs: number) => void} */
  begin(action, startMs) {
    this.end(action, startMs, "stopped");
    const taken = new Set([...this.running.values()].map(({ row }) => row));
    let row = 0;
    while (taken.has(row)) row += 1;
    const bar = h("span", { class: "bar running", title: action }, h("span", {}, action));
    bar.style.setProperty("--start", startMs);
    bar.style.setProperty("--row", row);
    this.rows = Math.max(this.rows, row + 1);
    this.track.style.setProperty("--rows", this.rows);
    this.track.append(bar);
    this.running.set(action, { bar, row, startMs });
  }

  /** @type {(action: string, endMs: number, state: string) => void} */
  end(action, endMs, state) {
    const step = this.running.get(action);
    if (!this.running.delete(action)) return;
    step.bar.className = `bar ${state}`;
    step.bar.title = `${action}: ${state} after ${duration(endMs - step.startMs)}`;
    step.bar.style.setProperty("--end", endMs);
  }
}

class Chart {
  axis = h("div", { class: "axis" });
  element = h("div", { class: "chart" }, h("div", { class: "lane" }, h("span"), this.axis));
  /** @type {Map<string, Lane>} */
  lanes = new Map();
  nowMs = 1;

  /** @param {any} progress */
  show(progress) {
    const name = progress.node ?? WHOLE_CLUSTER;
    if (!this.lanes.has(name)) {
      const lane = new Lane(name);
      const later = [...this.element.children].slice(1).find((other) => byName(other.dataset.node, name) > 0);
      this.element.insertBefore(lane.element, later ?? null);
      this.lanes.set(name, lane);
    }
    this.lanes.get(name).show(progress);
    this.nowMs = Math.max(this.nowMs, progress.atMs);
  }

  /** @param {number} passedMs */
  advance(passedMs) {
    this.nowMs += passedMs;
    this.element.style.setProperty("--now", this.nowMs);
    fill(this.axis, AXIS_MARKS.map((share) => h("span", {}, duration(share * this.nowMs))));
  }

  close() {
    for (const lane of this.lanes.values()) {
      for (const action of [...lane.running.keys()]) lane.end(action, this.nowMs, "stopped");
    }
    this.advance(0);
  }
}

/** @type {(view: import("./parts.js").View, id: string) => void} */
export function timeline({ main, signal, caller, attempt }, id) {
  const [heading, chart, outcome] = [h("div"), new Chart(), h("div", { id: "outcome" })];
  const cancel = () => confirm("Stop this operation?") && attempt(() => call(`operations/${id}/cancel`, signal, "POST"));
  const describe = async () => {
    const { kind, cluster, state, started, actor, dryRun } = await call(`operations/${id}`, signal);
    const button = state === "running" && caller.role === "admin" && h("button", { click: cancel }, "Cancel");
    const title = h("h1", {}, kind, " ", cluster && clusterLink(cluster), " ", badge(state), button);
    fill(heading, title, h("p", {}, quiet(dryRun && "A dry run. ", "Started ", time(started), ` by ${actor}.`)));
  };
  fill(main, heading, chart.element, outcome);
  attempt(async () => {
    await describe();
    const clock = setInterval(() => chart.advance(TICK_MS), TICK_MS);
    try {
      for await (const { progress, report, error } of events(id, signal)) {
        if (progress) chart.show(progress);
        else fill(outcome, error && h("p", { class: "summary" }, error.detail), ((report ?? error).findings ?? []).map(finding));
      }
    } finally {
      clearInterval(clock);
    }
    chart.close();
    await describe();
  });
}
