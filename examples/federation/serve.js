// Serves a subgraph or the gateway on loopback, reporting nothing to anyone.

import { ApolloServer } from "@apollo/server";
import {
  ApolloServerPluginInlineTraceDisabled,
  ApolloServerPluginLandingPageDisabled,
  ApolloServerPluginSchemaReportingDisabled,
  ApolloServerPluginUsageReportingDisabled,
} from "@apollo/server/plugin/disabled";
import { startStandaloneServer } from "@apollo/server/standalone";

/**
 * @param {{ schema: import("graphql").GraphQLSchema } | { gateway: import("@apollo/gateway").ApolloGateway }} graph
 * @param {number} port
 * @returns {Promise<string>} its URL
 */
export async function serve(graph, port) {
  const server = new ApolloServer({
    ...graph,
    includeStacktraceInErrorResponses: false,
    stopOnTerminationSignals: false,
    plugins: [
      ApolloServerPluginInlineTraceDisabled(),
      ApolloServerPluginLandingPageDisabled(),
      ApolloServerPluginSchemaReportingDisabled(),
      ApolloServerPluginUsageReportingDisabled(),
    ],
  });
  const { url } = await startStandaloneServer(server, { listen: { host: "127.0.0.1", port } });
  return url;
}
