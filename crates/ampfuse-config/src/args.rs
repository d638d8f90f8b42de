//! The flags that say where the configuration is, those that beat it, and the variables named after them.
//!
//! The variables are read here and not by clap, which takes an empty one for a value and prints them in `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::document::{Document, process_environment, variable};
use crate::template::Template;
use crate::{BadInput, Config, Secret, parse_address};

const DEFAULT_FILES: [&str; 2] = ["ampfuse.yaml", "config.json"];

/// Where the configuration comes from.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Source {
    /// A native, sidebreaker or Cosmo file [default: ampfuse.yaml, else config.json] [env: AMPFUSE_CONFIG]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A graph.yaml or an execution config, whose subgraphs become upstreams [env: AMPFUSE_GRAPH]
    #[arg(long, value_name = "FILE")]
    pub graph: Option<PathBuf>,
    /// A subgraph's URL, which beats any file's. Repeat it for each [env: AMPFUSE_SUBGRAPH, comma-separated]
    #[arg(long = "subgraph", value_name = "NAME=URL")]
    pub subgraphs: Vec<String>,
}

/// Flags that beat the file.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// The proxy's address [default: 127.0.0.1:3129] [env: AMPFUSE_LISTEN]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// The address of the admin API and dashboard [default: 127.0.0.1:9129] [env: AMPFUSE_ADMIN]
    #[arg(long, value_name = "ADDR|off", value_parser = AdminAddress::parse)]
    pub admin: Option<AdminAddress>,
    /// An address that serves only /metrics and /healthz, with no token [env: AMPFUSE_METRICS_LISTEN]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub metrics_listen: Option<SocketAddr>,
    /// End callers' TLS, to see each HTTPS request and its status. Sets intercept in defaults
    #[arg(long)]
    pub intercept: bool,
    /// Whether this is `run -- CMD`, which follows the proxy variables and can make its own certificate authority.
    #[arg(skip)]
    pub has_command: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdminAddress {
    Off,
    At(SocketAddr),
}

impl AdminAddress {
    fn parse(text: &str) -> Result<Self, String> {
        let is_off = ["off", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
        if is_off { Ok(Self::Off) } else { parse_address(text).map(Self::At) }
    }
}

impl Source {
    /// Fills in what no flag gave from the `AMPFUSE_*` variables.
    pub(super) fn with_variables(&self) -> Self {
        let path = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let listed = process_environment("AMPFUSE_SUBGRAPH").unwrap_or_default();
        let listed = listed.split([',', ' ', '\n']).map(str::trim).filter(|pair| !pair.is_empty()).map(str::to_owned);
        Self {
            config: self.config.clone().or_else(|| path("AMPFUSE_CONFIG")),
            graph: self.graph.clone().or_else(|| path("AMPFUSE_GRAPH")),
            // Of two URLs for one name the later wins.
            subgraphs: listed.chain(self.subgraphs.iter().cloned()).collect(),
        }
    }

    /// The file that is named, or else a default one in the working folder, or else beside the binary.
    pub(super) fn file(&self) -> Option<PathBuf> {
        let beside_binary = std::env::current_exe().ok().and_then(|binary| Some(binary.parent()?.to_owned()));
        let folders = [PathBuf::new()].into_iter().chain(beside_binary);
        let mut candidates = folders.flat_map(|folder| DEFAULT_FILES.map(|name| folder.join(name)));
        // A dangling symlink is an error to report, and no reason to go on without a file.
        self.config.clone().or_else(|| candidates.find(|path| path.symlink_metadata().is_ok()))
    }
}

impl Overrides {
    /// Fills in what no flag gave from the `AMPFUSE_*` variables.
    pub(super) fn with_variables(&self) -> anyhow::Result<Self> {
        Ok(Self {
            listen: or_variable(self.listen, "AMPFUSE_LISTEN", parse_address)?,
            admin: or_variable(self.admin, "AMPFUSE_ADMIN", AdminAddress::parse)?,
            metrics_listen: or_variable(self.metrics_listen, "AMPFUSE_METRICS_LISTEN", parse_address)?,
            ..*self
        })
    }

    pub(crate) fn apply(&self, config: &mut Config, document: &Document<'_>) -> Result<(), BadInput> {
        config.listen = self.listen.unwrap_or(config.listen);
        config.metrics.listen = self.metrics_listen.or(config.metrics.listen);
        config.defaults.intercept |= self.intercept;
        match self.admin {
            Some(AdminAddress::At(address)) => config.admin = Some(address),
            Some(AdminAddress::Off) => config.admin = None,
            None => {}
        }
        if let Some(value) = variable("AMPFUSE_TOKEN", document.environment) {
            let token = Secret::token(&value).map_err(|cause| BadInput(format!("AMPFUSE_TOKEN: {cause}")))?;
            config.admin_token = Some(token);
            document.note_template(
                "admin_token",
                Template { text: Some("${AMPFUSE_TOKEN:-}".into()), value, masked: None },
            );
        }
        Ok(())
    }
}

fn or_variable<T>(flag: Option<T>, name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, BadInput> {
    match (flag, variable(name, &process_environment)) {
        (None, Some(text)) => parse(&text).map(Some).map_err(|cause| BadInput(format!("{name}: {cause}"))),
        (flag, _) => Ok(flag),
    }
}
