// All clusters, as the controller has last seen them.

import { call } from "./api.js";
import { fill, h, table } from "./dom.js";
import { badge, certificateDate, clusterLink, operationTable, quiet, time } from "./parts.js";

const REFRESH_MS = 3000;
const HEADINGS = ["Cluster", "Health", "Nodes ready", "Where", "Kubernetes", "Certificates end", "Findings", "Seen"];

/** @type {(cluster: any) => import("./dom.js").Child[]} */
function row({ name, seen }) {
  if (!seen) return [clusterLink(name), quiet("looking…"), ...HEADINGS.slice(2).fill("")];
  const more = seen.findings > 1 && quiet(` and ${seen.findings - 1} more`);
  return [
    clusterLink(name),
    badge(seen.phase),
    `${seen.readyNodes} of ${seen.nodes}`,
    [...seen.clouds, seen.ownHosts > 0 && "own hosts"].filter(Boolean).join(", "),
    seen.kubernetesVersion,
    certificateDate(seen.certificatesEnd),
    seen.firstFinding ? [h("code", {}, seen.firstFinding.code), more] : quiet("–"),
    quiet(time(seen.at)),
  ];
}

/** @type {(view: import("./parts.js").View) => void} */
export function overview({ main, signal, repeat }) {
  const [count, list, latest] = [quiet(), h("div", { id: "clusters" }), h("div")];
  fill(main, h("h1", {}, "Clusters ", count), list, h("h2", {}, "Latest operations"), latest);
  repeat(REFRESH_MS, async () => {
    const answers = [call("health", signal), call("operations?limit=10", signal)];
    const [{ clusters }, { operations }] = await Promise.all(answers);
    const works = ({ seen }) => seen?.phase === "ready";
    const none = h("p", {}, "No clusters. ", h("code", {}, "windlass init"), " prints a file to start from.");
    const troubledFirst = clusters.toSorted((one, other) => works(one) - works(other));
    fill(count, clusters.length > 0 && `${clusters.filter(works).length} of ${clusters.length} ready`);
    fill(list, clusters.length > 0 ? table(HEADINGS, troubledFirst.map(row)) : none);
    fill(latest, operationTable(operations));
  });
}
