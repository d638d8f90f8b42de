//! One call to the admin API, with errors that say what to do.

use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt};

use ampfuse_config::{BadInput, printable};
use anyhow::{Context, anyhow, bail};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Where an admin listener is. It displays without any credentials.
#[derive(Debug)]
pub(super) struct Address(Url);

impl FromStr for Address {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let bad = |why| BadInput(format!("--admin (or AMPFUSE_ADMIN) {why}: give an address such as 127.0.0.1:9129"));
        if text == "off" {
            return Err(bad("is off"));
        }
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| bad("is neither HOST:PORT nor an HTTP URL"))?;
        // `AMPFUSE_ADMIN=0.0.0.0:9129` may be set for the sidecar and for these commands alike, and here means
        // loopback.
        let loopback = match url.host() {
            Some(Host::Ipv4(address)) if address.is_unspecified() => "127.0.0.1",
            Some(Host::Ipv6(address)) if address.is_unspecified() => "[::1]",
            _ => return Ok(Self(url)),
        };
        url.set_host(Some(loopback)).map_err(|_| bad("has no host"))?;
        Ok(Self(url))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

/// A client that ignores the proxy variables, which often point at the sidecar itself where these commands run.
pub fn direct_client(scheme: &str) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
    // Plain HTTP must work in an image that has no root certificates.
    if scheme == "http" { builder.tls_certs_only([]) } else { builder }
}

#[derive(Debug)]
pub(super) struct Client {
    address: Address,
    http: reqwest::Client,
    has_token: bool,
}

impl Client {
    pub fn new(address: Address) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(token) = env::var("AMPFUSE_TOKEN").ok().filter(|token| !token.is_empty()) {
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim_ascii()));
            let bad = |_| BadInput("AMPFUSE_TOKEN holds a character that no header can carry".into());
            headers.insert(AUTHORIZATION, value.map_err(bad)?);
        }
        let has_token = !headers.is_empty();
        Ok(Self { http: direct_client(address.0.scheme()).default_headers(headers).build()?, address, has_token })
    }

    /// `path` is under `/api/breakers`.
    pub fn call(&self, method: Method, path: &[&str], body: Option<Value>) -> anyhow::Result<Value> {
        let address = &self.address;
        let (status, answer) = self.exchange(method, path, body)?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        match (status, answer["error"]["message"].as_str()) {
            (StatusCode::OK, _) if answer.is_array() || answer["calls"].is_object() => Ok(answer),
            (StatusCode::UNAUTHORIZED, _) if self.has_token => bail!("{address} refused the token in AMPFUSE_TOKEN"),
            (StatusCode::UNAUTHORIZED, _) => bail!("{address} needs its admin token: set AMPFUSE_TOKEN"),
            (_, Some(message)) => bail!("{address} answered {status}. {}", printable(message)),
            (_, None) => bail!("{address} answered {status}, and does not seem to be the admin API of ampfuse"),
        }
    }

    pub fn interpret<T: DeserializeOwned>(&self, answer: Value) -> anyhow::Result<T> {
        serde_json::from_value(answer)
            .with_context(|| format!("cannot read the answer of {}; --json prints it", self.address))
    }

    fn exchange(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> anyhow::Result<(StatusCode, bytes::Bytes)> {
        let (address, mut url) = (&self.address, self.address.0.clone());
        let encoded =
            path.iter().map(|part| percent_encoding::utf8_percent_encode(part, percent_encoding::NON_ALPHANUMERIC));
        let rest: String = encoded.map(|part| format!("/{part}")).collect();
        url.set_path(&format!("{}/api/breakers{rest}", address.0.path().trim_end_matches('/')));
        let request = body.iter().fold(self.http.request(method, url), |request, body| request.json(body));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        });
        // A DNS look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        result.map_err(|error| {
            let cause = if error.is_timeout() {
                format!("no answer within {TIMEOUT:?}")
            } else {
                anyhow::Error::new(error.without_url()).root_cause().to_string()
            };
            anyhow!("cannot reach the admin API at {address}: {cause}. Is ampfuse running there? --admin names another")
        })
    }
}
