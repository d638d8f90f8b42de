# A sample with each way to reach an upstream. Every key is optional; docs/configuration.md lists them all.
# See what it comes to:  ampfuse check --config examples/ampfuse.yaml

listen: 127.0.0.1:3129             # the proxy
admin: 127.0.0.1:9129              # the dashboard, the API and /metrics; or off
admin_token: ${AMPFUSE_TOKEN:-}    # required when admin is not on loopback
unlisted: guard                    # any other host gets a breaker of its own; or forward, or deny

# For unlisted hosts, and for each upstream that does not set the key itself.
defaults:
  timeout: 10s

upstreams:
  # A gateway: call http://127.0.0.1:3129/payments/charges for https://api.pay.example/v1/charges.
  # The sidecar speaks TLS for you, and so sees every status.
  payments:
    url: ${PAYMENTS_URL:-https://api.pay.example/v1}
    trip: {consecutive: 5}
    open_for: 30s
    retry: {intervals: [500ms, 1s, 2s]}    # a POST is retried only with an Idempotency-Key, or if never sent

  # Replicas, each with a breaker of its own, and one slow route that cannot shut off the others.
  orders:
    endpoints: [http://orders-1.example:8080, http://orders-2.example:8080]
    routes:
      /reports/*: {timeout: 30s}

  # A database: connect to 127.0.0.1:5433.
  postgres:
    url: tcp://db.example:5432
    listen: 127.0.0.1:5433

  # A forward proxy: set http_proxy=http://127.0.0.1:3129 and keep your URLs.
  search:
    hosts: [search.example:80, "*.search.example:80"]
    trip:
      rate: {percent: 25, min_calls: 40}
      slow: {longer_than: 250ms}
    timeout: {min: 100ms, max: 300ms}      # follows the upstream's latency
    fallback: {status: 200, json: {results: []}}

  # A port of its own, for gRPC and for clients that take no base path.
  inventory:
    url: http://inventory.example:50051
    listen: 127.0.0.1:3130
    http2: true
    concurrency: {min: 10, max: 200}       # follows what the upstream can take
    mode: observe                          # counts and reports, but refuses nothing yet

# metrics:
#   listen: 0.0.0.0:9130                   # only /metrics and /healthz, with no token
#   otlp: {endpoint: "http://127.0.0.1:4318", interval: 15s}

# Share the breakers between replicas.
# fleet: {name: shop, redis: "redis://127.0.0.1:6379"}
