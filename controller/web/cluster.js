// One cluster as it is now: its findings, its nodes by cloud, their logs, and its operations.

import { call } from "./api.js";
import { fill, h, table } from "./dom.js";
import { badge, certificateDate, finding, operationTable, quiet } from "./parts.js";

const REFRESH_MS = 5000;
const HEADINGS = ["Node", "Role", "State", "Address", "Kubelet", "API server", "Certificates end", "Labels", ""];

/** @type {(node: any) => string} */
function state({ ready, reachable }) {
  if (reachable) return ready ? "ready" : "not ready";
  return ready ? "agent unreachable" : "unreachable";
}

/** @type {(nodes: any[], showLog: (node: string) => void) => import("./dom.js").Child[]} */
function byCloud(nodes, showLog) {
  const row = (node) => [
    [h("b", {}, node.name), node.cloud && quiet(` ${node.cloud.zone}`)],
    node.role,
    badge(state(node)),
    node.address ?? quiet("dials in"),
    node.kubeletVersion ?? quiet("–"),
    node.api ? [badge(node.api.ready ? "ready" : "not ready"), node.api.failing.map(({ check }) => ` ${check}`)] : "",
    certificateDate(node.certificatesEnd),
    Object.entries(node.labels).map(([key, value]) => h("code", { class: "label" }, value ? `${key}=${value}` : key)),
    h("button", { click: () => showLog(node.name), "aria-label": `Logs of ${node.name}` }, "Logs"),
  ];
  const groups = Map.groupBy(nodes, ({ cloud }) => (cloud ? `${cloud.provider} ${cloud.region}` : "Own hosts"));
  return [...groups].map(([place, nodes]) => {
    const count = quiet(` ${nodes.filter((node) => node.ready).length} of ${nodes.length} ready`);
    return [h("h3", {}, place, count), table(HEADINGS, nodes.map(row))];
  });
}

/** @type {(view: import("./parts.js").View, cluster: string, node: string) => Promise<void>} */
async function showLog({ main, signal }, cluster, node) {
  const sources = (await call("openapi.json", signal)).components.schemas.LogSource.enum;
  const text = h("pre", { tabindex: "0" });
  const load = async () => {
    const source = choice.value;
    fill(text, "Loading…");
    const answer = call(`clusters/${cluster}/nodes/${node}/logs?source=${source}`, signal);
    const lines = await answer.then(({ lines }) => lines.join("\n") || "This log is empty.", (error) => error.message);
    if (source === choice.value) fill(text, lines);
    text.scrollTop = text.scrollHeight;
  };
  const choice = h("select", { change: load, "aria-label": "Log" }, sources.map((name) => h("option", {}, name)));
  const close = h("button", { click: () => dialog.close() }, "Close");
  const dialog = h("dialog", { close: () => dialog.remove() }, h("h2", {}, node, choice, close), text);
  main.append(dialog);
  dialog.showModal();
  await load();
}

/** @type {(view: import("./parts.js").View, name: string) => void} */
export function cluster(view, name) {
  const { main, signal, attempt, repeat } = view;
  const [facts, symptoms, causes] = [h("span"), h("div", { id: "findings" }), h("div", { id: "causes" })];
  const [nodes, history] = [h("div", { id: "nodes" }, quiet("Asking the nodes…")), h("div")];
  const diagnose = async () => {
    doctor.disabled = true;
    const { findings } = await call(`clusters/${name}/doctor`, signal).finally(() => (doctor.disabled = false));
    const verdict = findings.length > 0 ? findings.map(finding) : h("p", {}, "Found nothing wrong.");
    fill(causes, h("h3", {}, "Diagnosis ", quiet(`at ${new Date().toLocaleTimeString("sv")}`)), verdict);
  };
  const doctor = h("button", { click: () => attempt(diagnose) }, "Diagnose");
  fill(
    main,
    h("h1", {}, name, " ", facts),
    [h("h2", {}, "Findings", doctor), symptoms, causes],
    [h("h2", {}, "Nodes"), nodes],
    [h("h2", {}, "Operations"), history],
  );
  repeat(REFRESH_MS, async () => {
    const status = await call(`clusters/${name}`, signal);
    fill(facts, badge(status.phase), quiet(` Kubernetes ${status.kubernetesVersion}`));
    fill(symptoms, status.findings.length > 0 ? status.findings.map(finding) : h("p", {}, quiet("None.")));
    fill(nodes, byCloud(status.nodes, (node) => attempt(() => showLog(view, name, node))));
  });
  repeat(REFRESH_MS, async () => {
    fill(history, operationTable((await call(`operations?cluster=${name}&limit=10`, signal)).operations));
  });
}
