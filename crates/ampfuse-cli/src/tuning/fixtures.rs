//! One call, as each format has it.

pub const JSON: &str = r#"{"time":"2024-05-01T14:00:00.250+02:00","upstream":"pay","status":200,"duration_ms":12.0}"#;
pub const CSV: &str = "Duration ms;TIME;note;Status;upstream\n12,0;1714564800250;\"a;b\";200;pay";
pub const ENVOY: &str =
    r#"[2024-05-01T12:00:00.250Z] "GET /a HTTP/2" 200 - 0 9 12 11 "-" "my "odd"agent" "id" "Pay" "10.0.0.1:80""#;
pub const ISTIO: &str =
    r#"[2024-05-01T12:00:00.250Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 9 12 - "-" "b" "id" "pay" "-" out -"#;
pub const HAPROXY: &str = "May  1 12:00:00 lb haproxy[7]: 10.0.0.9:4000 [01/May/2024:12:00:00.250] web~ pay/one \
                       1/0/2/12/+40 200 +90 - - ---- 1/1/0/0/0 0/0 {a b|c} \"GET /a HTTP/1.1\"";
pub const NGINX: &str = r#"10.0.0.9 - - [01/May/2024:14:00:00 +0200] "GET /a HTTP/1.1" 200 9 "-" "b (1.5)""#;

pub const ALL: [&str; 6] = [JSON, CSV, ENVOY, ISTIO, HAPROXY, NGINX];
