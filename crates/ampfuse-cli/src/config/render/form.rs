//! Each part of the model under its keys in the native file. What is absent is a null.

use http::header::CONTENT_TYPE;
use serde_json::{Map, Value, json};

use crate::config::address::url_text;
use crate::config::{Config, Decide, Fallback, FallbackAnswer, Fleet, Metrics, PemFile, Redis, Retrying, RouterNames};
use crate::config::{Secret, Settings, Statuses, Tls, TlsTunnel, Trouble, Unlisted, Upstream, duration};

type Keys = Map<String, Value>;

fn keys(object: Value) -> Keys {
    if let Value::Object(keys) = object { keys } else { Keys::new() }
}

fn present(object: Value) -> Keys {
    keys(object).into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn or_off(value: Option<impl Into<Value>>) -> Value {
    value.map_or_else(|| "off".into(), Into::into)
}

fn word<T: PartialEq>(words: &[(&'static str, T)], value: T) -> Option<&'static str> {
    words.iter().find(|(_, meaning)| *meaning == value).map(|(word, _)| *word)
}

pub fn file(config: &Config, defaults: Keys, upstreams: Keys) -> Keys {
    keys(json!({
        "listen": config.listen,
        "admin": or_off(config.admin.map(|admin| admin.to_string())),
        "admin_token": config.admin_token.as_ref().map(|token| &token.0),
        "unlisted": word(&Unlisted::WORDS, config.unlisted),
        "shutdown_delay": duration::format(config.shutdown_delay),
        "drain": duration::format(config.drain),
        "defaults": defaults,
        "upstreams": upstreams,
        "metrics": metrics(&config.metrics),
        "fleet": config.fleet.as_ref().map(fleet),
    }))
}

pub fn upstream(upstream: &Upstream) -> Keys {
    address(upstream).into_iter().chain(settings(&upstream.settings)).collect()
}

pub fn address(upstream: &Upstream) -> Keys {
    keys(json!({
        "url": upstream.url.as_ref().map(url_text),
        "listen": upstream.listen,
        "hosts": upstream.hosts.iter().map(ToString::to_string).collect::<Value>(),
        "breaker": upstream.breaker,
        "flags": upstream.flags,
    }))
}

pub fn settings(settings: &Settings) -> Keys {
    let mut all = keys(json!(settings.policy));
    all.extend(keys(json!({
        "connect_timeout": duration::format(settings.connect_timeout),
        "idle_timeout": or_off(settings.idle_timeout.map(duration::format)),
        "failure_status": statuses(&settings.failure_status),
        "ignore_status": statuses(&settings.ignore_status),
        "failure_grpc": settings.failure_grpc,
        "graphql": settings.graphql.as_ref().map_or(json!(false), |on| json!({"failure_codes": on.failure_codes})),
        "retry": or_off(settings.retry.as_ref().map(retry)),
        "fallback": or_off(settings.fallback.as_ref().map(fallback)),
        "proxy": or_off(settings.proxy.as_ref().map(url_text)),
        "tls_tunnel": word(&TlsTunnel::WORDS, settings.tls_tunnel),
        "http2": settings.http2,
        "tls": tls(&settings.tls),
    })));
    all
}

fn statuses(ranges: &Statuses) -> Value {
    let ends = ranges.iter().map(|range| (range.start(), range.end()));
    ends.map(|(first, last)| if first == last { json!(first) } else { json!(format!("{first}-{last}")) }).collect()
}

fn retry(retry: &Retrying) -> Keys {
    let methods = retry.methods.as_ref().map(|methods| methods.iter().map(http::Method::as_str).collect::<Value>());
    let rest = present(json!({"methods": methods, "statuses": retry.statuses.as_ref().map(statuses)}));
    keys(json!(retry.schedule)).into_iter().chain(rest).collect()
}

fn fallback(fallback: &Fallback) -> Value {
    let mut form = match &fallback.answer {
        FallbackAnswer::Upstream(other) => json!({"upstream": other}),
        FallbackAnswer::Static { status, headers, body } => static_answer(*status, headers.clone(), body),
    };
    form["when"] = fallback.when.iter().map(|case| word(&Trouble::WORDS, *case)).collect();
    form
}

fn static_answer(status: http::StatusCode, mut headers: http::HeaderMap, body: &[u8]) -> Value {
    let text = String::from_utf8_lossy(body);
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    // Only where it would be written back byte for byte, which a very long number would not.
    let json = serde_json::from_str::<Value>(&text)
        .ok()
        .filter(|json| kind.contains("json") && serde_json::to_string(json).is_ok_and(|again| again == text));
    let content = match json {
        Some(json) => Some(("json", json, FallbackAnswer::JSON)),
        None => (!text.is_empty()).then(|| ("body", json!(text), FallbackAnswer::TEXT)),
    };
    if content.as_ref().is_some_and(|(.., implied)| headers.get_all(CONTENT_TYPE).iter().eq([implied])) {
        headers.remove(CONTENT_TYPE);
    }
    let mut form = json!({"status": status.as_u16()});
    for name in headers.keys() {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        form["headers"][name.as_str()] = if let [one] = &values[..] { json!(one) } else { json!(values) };
    }
    if let Some((key, value, _)) = content {
        form[key] = value;
    }
    form
}

fn tls(tls: &Tls) -> Keys {
    let path = |file: &PemFile| file.path.display().to_string();
    let (cert, key) = tls.identity.as_ref().map(|identity| (path(&identity.cert), path(&identity.key))).unzip();
    present(json!({"ca": tls.ca.as_ref().map(path), "cert": cert, "key": key}))
}

pub fn metrics(metrics: &Metrics) -> Keys {
    let RouterNames { prometheus, otlp } = metrics.router_names;
    let (endpoint, interval) =
        (metrics.otlp.endpoint.as_ref().map(url_text), metrics.otlp.interval.map(duration::format));
    keys(json!({
        "listen": metrics.listen,
        "otlp": present(json!({"endpoint": endpoint, "interval": interval})),
        "router_names": if prometheus == otlp { json!(otlp) } else { json!({"prometheus": prometheus, "otlp": otlp}) },
    }))
}

fn fleet(fleet: &Fleet) -> Value {
    let texts = |urls: &[Secret]| urls.iter().map(|url| url.0.as_str()).collect::<Value>();
    let redis = match &fleet.redis {
        Redis::Single(url) => json!(url.0),
        Redis::Sentinel { urls, master } => json!({"sentinel": texts(urls), "master": master}),
        Redis::Cluster(urls) => json!({"cluster": texts(urls)}),
    };
    json!({
        "name": fleet.name,
        "redis": redis,
        "decide": word(&Decide::WORDS, fleet.decide),
        "sync": duration::format(fleet.sync),
        "plain_keys": fleet.plain_keys,
    })
}
