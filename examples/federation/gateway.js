// An ordinary Apollo gateway. Its only tie to ampfuse is the URL of each subgraph.

import { composeServices } from "@apollo/composition";
import { ApolloGateway } from "@apollo/gateway";

import { subgraphs } from "./schemas.js";
import { serve } from "./serve.js";

/**
 * @param {string} sidecar the URL of the sidecar's main listener
 * @param {number} port
 * @returns {Promise<string>} the gateway's URL
 */
export function startGateway(sidecar, port) {
  const services = subgraphs.map(({ name, typeDefs }) => ({ name, typeDefs, url: `${sidecar}/${name}` }));
  const composed = composeServices(services);
  if (composed.errors) {
    throw new AggregateError(composed.errors, "the subgraphs do not compose");
  }
  // The gateway sends Apollo anonymous figures unless this is set.
  process.env.APOLLO_TELEMETRY_DISABLED = "true";
  return serve({ gateway: new ApolloGateway({ supergraphSdl: composed.supergraphSdl }) }, port);
}
