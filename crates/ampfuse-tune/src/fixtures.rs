//! One call, as each format has it.

pub const JSON: &str = r#"{"time":"2024-05-01T14:00:00.250+02:00","upstream":"pay","status":200,"duration_ms":12.0}"#;
pub const CSV: &str = "Duration ms;TIME;note;Status;upstream\n12,0;1714564800250;\"a;b\";200;pay";
pub const ENVOY: &str =
    r#"[2024-05-01T12:00:00.250Z] "GET /a HTTP/2" 200 - 0 9 90 12 "-" "my "odd"agent" "id" "Pay" "10.0.0.1:80""#;
pub const ISTIO: &str =
    r#"[2024-05-01T12:00:00.250Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 9 12 - "-" "b" "id" "pay" "-" out -"#;
pub const HAPROXY: &str = "May  1 12:00:00 lb haproxy[7]: 10.0.0.9:4000 [01/May/2024:12:00:00.250] web~ pay/one \
                       1/0/2/12/+40 200 +90 - - ---- 1/1/0/0/0 0/0 {a b|c} \"GET /a HTTP/1.1\"";
pub const NGINX: &str = r#"10.0.0.9 - - [01/May/2024:14:00:00 +0200] "GET /a HTTP/1.1" 200 9 "-" "b (1.5)""#;

pub const ENVOY_JSON: &str = r#"{"start_time":"2024-05-01T12:00:00.250Z","authority":"pay","response_code":200,"response_flags":"-","duration":90,"upstream_service_time":"12","method":"GET","path":"/a"}"#;
pub const CADDY: &str = r#"{"level":"info","ts":1714564800.262,"logger":"http.log.access.log0","msg":"handled request","request":{"method":"GET","host":"pay","uri":"/a","headers":{}},"duration":0.012,"status":200,"resp_headers":{"Server":["Caddy"],"Date":["x"]}}"#;
pub const TRAEFIK_JSON: &str = r#"{"DownstreamStatus":200,"Duration":13000000,"OriginDuration":12000000,"OriginStatus":200,"RequestMethod":"GET","RequestPath":"/a","ServiceAddr":"10.0.0.1:80","ServiceName":"pay","StartUTC":"2024-05-01T12:00:00.25Z","level":"info","msg":"","time":"2024-05-01T12:00:00Z"}"#;
pub const TRAEFIK: &str =
    r#"10.0.0.9 - - [01/May/2024:12:00:00 +0000] "GET /a HTTP/1.1" 200 9 "-" "-" 7 "pay" "http://10.0.0.1:80" 12ms"#;
pub const ALB: &str = r#"https 2024-05-01T12:00:00.263000Z app/edge/1f 10.0.0.9:4000 10.0.0.1:80 0.001 0.012 0.001 200 200 3 9 "GET https://shop.example:443/a HTTP/1.1" "b (1.5)" AES TLSv1.2 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/pay/7c "Root=1" "-" "-" 0 2024-05-01T12:00:00.249000Z "forward" "-" "-""#;
pub const PARTS: &str = r#"{"time":1714564800,"upstream":"pay","status":200,"duration_ms":12,"outcome":"success","endpoint":"east","part":"a"}"#;

pub const ALL: [&str; 12] =
    [JSON, CSV, ENVOY, ISTIO, HAPROXY, NGINX, ENVOY_JSON, CADDY, TRAEFIK_JSON, TRAEFIK, ALB, PARTS];
