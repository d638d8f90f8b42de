# SHOP becomes the address of the built-in upstreams. What is not set here is the default policy.
unlisted: deny
drain: 1s
upstreams:
  payments:
    url: http://SHOP/payments
    timeout: 1s
  shipping:
    url: http://SHOP/shipping
    timeout: 500ms
  assistant:
    endpoints:
      - {name: east, url: "http://SHOP/east"}
      - {name: west, url: "http://SHOP/west", priority: 1}
    split: ["query:model"]
    retry: {retries: 1}
    timeout: 2s
  search:
    url: http://SHOP/search
    timeout: {min: 100ms, max: 400ms, step: 40ms}
