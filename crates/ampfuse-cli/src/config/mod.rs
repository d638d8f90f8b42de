//! Native, sidebreaker and Cosmo files, each turned into one validated [`Config`].

mod address;
mod advise;
mod args;
mod cosmo;
mod document;
#[cfg(test)]
mod fuzz;
mod graph;
mod host;
mod kind;
mod model;
mod native;
mod render;
mod schema;
mod sidebreaker;
mod spelling;
mod verify;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use ampfuse::go_duration as duration;

pub use self::address::{mask, parse_address};
pub use self::args::{AdminAddress, Overrides, Source};
use self::document::{Dialect, Document, Environment, Remarks, read_text, unreadable};
use self::graph::Graph;
pub use self::host::{HostPattern, HostTable, canonical_host};
pub use self::kind::Kind;
pub use self::model::*;
pub use self::render::{Comments, effective, flow, to_json, to_json_text, to_yaml};
pub use self::schema::schema;
use self::spelling::{Spelling, Spellings};
use crate::BadInput;

const NO_URLS: &str = "no subgraph has a URL; give --graph FILE, or --subgraph NAME=URL for each";

/// A configuration, and what its user should hear about it.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// Settings that cannot act, or that mean something else here.
    pub warnings: Vec<String>,
    pub notices: Vec<String>,
    /// The files that were read, which a reload watches.
    pub files: Vec<PathBuf>,
    /// The configuration file itself, if there is one.
    pub file: Option<PathBuf>,
    pub kind: Kind,
    is_empty: bool,
}

/// Reads and validates, without touching the network. Every error is a [`BadInput`].
pub fn load(source: &Source, overrides: &Overrides) -> anyhow::Result<Loaded> {
    let loaded = inspect(source, overrides)?;
    match &loaded.file {
        Some(file) if loaded.lacks_subgraphs() => Err(BadInput(format!("{}: {NO_URLS}", file.display())).into()),
        _ => Ok(loaded),
    }
}

/// As [`load`], but an empty file is an error: it is what a reader sees while the file is being written.
pub fn reload(source: &Source, overrides: &Overrides) -> anyhow::Result<Loaded> {
    let loaded = load(source, overrides)?;
    match &loaded.file {
        Some(file) if loaded.is_empty => Err(unreadable(file, "it is empty; write {} to mean the defaults").into()),
        _ => Ok(loaded),
    }
}

/// As [`load`], but a file that leaves nothing to serve is only worth a warning.
pub fn inspect(source: &Source, overrides: &Overrides) -> anyhow::Result<Loaded> {
    let source = source.with_variables();
    let file = source.file();
    let text = file.as_deref().map(|file| read_text(file).map_err(|cause| unreadable(file, cause))).transpose()?;
    let (text, overrides) = (text.unwrap_or_default(), overrides.with_variables()?);
    Ok(read(file.as_deref(), &text, &source, &overrides, &process_environment)?)
}

/// As [`load`], for a file that is built in.
pub fn from_text(text: &str, overrides: &Overrides) -> anyhow::Result<Loaded> {
    Ok(read(None, text, &Source::default(), &overrides.with_variables()?, &process_environment)?)
}

fn process_environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

impl Loaded {
    fn lacks_subgraphs(&self) -> bool {
        self.kind == Kind::Cosmo && self.config.upstreams.is_empty()
    }
}

impl Unlisted {
    /// Nobody should open a public proxy by accident.
    fn default_for(listen: SocketAddr) -> Self {
        if address::is_loopback(listen) { Self::Guard } else { Self::Deny }
    }
}

/// What a file says, before the flags have their say.
#[derive(Default)]
struct Draft {
    config: Config,
    unlisted: Option<Unlisted>,
}

fn read(
    file: Option<&Path>,
    text: &str,
    source: &Source,
    overrides: &Overrides,
    environment: Environment<'_>,
) -> Result<Loaded, BadInput> {
    let path = file.unwrap_or(Path::new(""));
    let mut document = Document::parse(path, text, environment)?;
    let kind = Kind::of(&document.tree).ok_or_else(|| unreadable(path, "it is a graph, so give it with --graph"))?;
    if kind == Kind::Cosmo {
        document.dialect = Dialect::Cosmo;
    }
    let is_empty = document.tree.value.is_null();
    if let Some(file) = file {
        document.watch(file);
        if is_empty {
            document.warn("", "the file is empty, so the defaults apply");
        }
    }
    let mut config = translate(kind, &document, source, overrides)?;
    // A bad value has left a gap, which these would report a second time.
    if !document.has_errors() {
        verify::verify(&config, &document);
        advise::advise(&config, &document);
    }
    let Remarks { warnings, notices, mut files, spellings } = document.finish()?;
    config.spellings = spellings;
    let mut seen = std::collections::HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    let mut loaded = Loaded { config, warnings, notices, files, file: file.map(Path::to_owned), kind, is_empty };
    if loaded.lacks_subgraphs() {
        loaded.warnings.push(format!("{}: {NO_URLS}", path.display()));
    }
    Ok(loaded)
}

fn translate(kind: Kind, document: &Document<'_>, source: &Source, overrides: &Overrides) -> Result<Config, BadInput> {
    let root = document.root();
    let (draft, router) = match kind {
        Kind::Native => (native::read(&root), None),
        Kind::Sidebreaker => (sidebreaker::read(&root), None),
        Kind::Cosmo => (Draft::default(), Some(cosmo::Router::read(root))),
    };
    let mut config = draft.overridden(overrides, document)?;

    let given = graph::given_urls(&source.subgraphs)?;
    let graph = match &source.graph {
        Some(file) => Graph::read(file, document)?,
        None => router.as_ref().and_then(cosmo::Router::graph).unwrap_or_default(),
    };
    match router {
        Some(router) => router.translate(&graph, &given, &mut config),
        None => graph.add_upstreams(&given, &mut config),
    }
    graph.add_flags(&mut config);
    Ok(config)
}

impl Draft {
    fn overridden(self, overrides: &Overrides, document: &Document<'_>) -> Result<Config, BadInput> {
        let Self { mut config, unlisted } = self;
        config.listen = overrides.listen.unwrap_or(config.listen);
        config.unlisted = unlisted.unwrap_or(Unlisted::default_for(config.listen));
        config.metrics.listen = overrides.metrics_listen.or(config.metrics.listen);
        match overrides.admin {
            Some(AdminAddress::At(address)) => config.admin = Some(address),
            Some(AdminAddress::Off) => config.admin = None,
            None => {}
        }
        if let Some(value) = args::variable("AMPFUSE_TOKEN", document.environment) {
            let token = native::parse_token(&value).map_err(|cause| BadInput(format!("AMPFUSE_TOKEN: {cause}")))?;
            config.admin_token = Some(token);
            document.spell("admin_token", Spelling { template: "${AMPFUSE_TOKEN:-}".into(), value });
        }
        Ok(config)
    }
}
