// The two subgraphs. `reviews` is nullable, so that a product can be served without it.

import { parse } from "graphql";

/** @typedef {{ id: string, name: string }} Product */

/**
 * @typedef {object} Subgraph
 * @property {string} name
 * @property {number} port
 * @property {import("graphql").DocumentNode} typeDefs
 * @property {Record<string, Record<string, (parent: Product) => unknown>>} resolvers
 */

const FEDERATION = 'extend schema @link(url: "https://specs.apollo.dev/federation/v2.3", import: ["@key"])';

/** @type {Product[]} */
const PRODUCTS = [
  { id: "1", name: "Kettle" },
  { id: "2", name: "Lamp" },
];

/** @type {Record<string, string[]>} */
const REVIEWS = { 1: ["Boils fast."], 2: ["Bright.", "Short cable."] };

/** @type {Subgraph[]} */
export const subgraphs = [
  {
    name: "products",
    port: Number(process.env.PRODUCTS_PORT ?? 4001),
    typeDefs: parse(`${FEDERATION}
      type Query { products: [Product!] }
      type Product @key(fields: "id") { id: ID!, name: String! }
    `),
    resolvers: { Query: { products: () => PRODUCTS } },
  },
  {
    name: "reviews",
    port: Number(process.env.REVIEWS_PORT ?? 4002),
    typeDefs: parse(`${FEDERATION}
      type Product @key(fields: "id") { id: ID!, reviews: [String!] }
    `),
    resolvers: { Product: { reviews: (product) => REVIEWS[product.id] ?? [] } },
  },
];
