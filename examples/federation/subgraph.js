// One subgraph in a process of its own, so that it can be stopped: `node subgraph.js reviews`.

import { buildSubgraphSchema } from "@apollo/subgraph";

import { subgraphs } from "./schemas.js";
import { serve } from "./serve.js";

const subgraph = subgraphs.find(({ name }) => name === process.argv[2]);
if (!subgraph) {
  throw new Error(`name a subgraph: ${subgraphs.map(({ name }) => name).join(" or ")}`);
}
await serve({ schema: buildSubgraphSchema([subgraph]) }, subgraph.port);
process.send?.("ready");
