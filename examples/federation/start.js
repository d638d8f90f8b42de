// Starts both subgraphs, the sidecar and the gateway, and stops them all together.

import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { startGateway } from "./gateway.js";

const { AMPFUSE, GATEWAY_PORT = 4000 } = process.env;
const { AMPFUSE_LISTEN = "127.0.0.1:3129", AMPFUSE_ADMIN = "127.0.0.1:9129" } = process.env;

/** @param {string} path */
const beside = (path) => fileURLToPath(new URL(path, import.meta.url));

/** @type {import("node:child_process").ChildProcess[]} */
const children = [];

// A frozen process would ignore any gentler signal.
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  process.on(signal, () => process.exit());
}

/**
 * @param {string} name
 * @returns {Promise<number | undefined>} its process id, once it is listening
 */
async function startSubgraph(name) {
  const child = fork(beside("subgraph.js"), [name]);
  children.push(child);
  const [word] = await Promise.race([once(child, "message"), once(child, "exit")]);
  if (word !== "ready") {
    throw new Error(`the ${name} subgraph did not start`);
  }
  return child.pid;
}

async function startSidecar() {
  // npm has changed the folder, and says where it was run.
  const binary = AMPFUSE?.includes("/") ? resolve(process.env.INIT_CWD ?? "", AMPFUSE) : AMPFUSE;
  const [program, ...launch] = binary ? [binary] : ["cargo", "run", "--package", "ampfuse-cli", "--"];
  const child = spawn(program, [...launch, "run", "--config", beside("ampfuse.yaml")], { stdio: "inherit" });
  children.push(child);
  child.on("exit", (code) => process.exit(code ?? 1));
  while (!(await fetch(`http://${AMPFUSE_ADMIN}/healthz`).catch(() => undefined))?.ok) {
    await sleep(100);
  }
}

const [reviews] = await Promise.all([startSubgraph("reviews"), startSubgraph("products"), startSidecar()]);
const gateway = await startGateway(`http://${AMPFUSE_LISTEN}`, Number(GATEWAY_PORT));

console.log(`
Query the gateway:   curl ${gateway} --json '{"query": "{ products { name reviews } }"}'
Freeze reviews:      kill -STOP ${reviews}
Thaw it:             kill -CONT ${reviews}
Watch the breakers:  http://${AMPFUSE_ADMIN}/
Ctrl-C stops everything.
`);
