# SHOP becomes the address of the built-in upstreams.
unlisted: deny
drain: 1s
upstreams:
  payments:
    url: http://SHOP/payments
    timeout: 1s
    trip: {consecutive: 20}
    open_for: {min: 4s, max: 8s}
  search:
    url: http://SHOP/search
    timeout: {min: 100ms, max: 400ms, step: 40ms}
  shipping:
    url: http://SHOP/shipping
    timeout: 500ms
    concurrency: 50
