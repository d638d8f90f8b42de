# The gateway calls http://127.0.0.1:3129/products and /reviews, and each has a breaker of its own.
defaults:
  graphql: true
  timeout: ${SUBGRAPH_TIMEOUT:-1s}
  trip: {consecutive: 3}
  open_for: ${OPEN_FOR:-5s}
  half_open: {successes: 1}
upstreams:
  products:
    url: http://127.0.0.1:${PRODUCTS_PORT:-4001}/
  reviews:
    url: http://127.0.0.1:${REVIEWS_PORT:-4002}/
