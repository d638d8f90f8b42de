//! The dashboard's files. They hold no data, so they need no token.

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::HeaderName;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

use super::Admin;

/// Nothing inline, nothing from elsewhere, no framing, and no way for a string to become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/assets/", $name), $kind, include_str!(concat!("assets/", $name)))),+),+]
    };
}

pub fn routes() -> Router<Admin> {
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "page.css", "breakers.css";
        "text/javascript; charset=utf-8":
            "api.js", "card.js", "charts.js", "dialogs.js", "dom.js", "events.js", "filter.js", "format.js",
            "health.js", "list.js", "main.js", "members.js", "notices.js", "overview.js";
    };
    let router = Router::new().route("/", get(page));
    assets.into_iter().fold(router, |router, (path, kind, content)| router.route(path, get((headers(kind), content))))
}

/// The page is told whether to ask for a token, so that it need not find out by being refused.
async fn page(State(admin): State<Admin>) -> impl IntoResponse {
    let token = if admin.sidecar.config.load().admin_token.is_some() { "required" } else { "none" };
    (headers("text/html; charset=utf-8"), include_str!("assets/index.html").replace("{token}", token))
}

fn headers(kind: &'static str) -> [(HeaderName, &'static str); 4] {
    [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ]
}
