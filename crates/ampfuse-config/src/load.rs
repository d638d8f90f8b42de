//! The steps from a file, flags and variables to a validated [`Config`], whatever the kind of file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::budget::Budget;
use crate::document::{Diagnostics, Dialect, Document, Environment, process_environment, read_text, unreadable};
use crate::graph::{self, Graph};
use crate::proxy_variables::{Convention, ProxyVariables};
use crate::{BadInput, Config, Kind, Overrides, Source, Unlisted, advise, cosmo, native, sidebreaker, verify};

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
    startup_errors: Vec<String>,
}

/// Reads and validates, without touching the network. Every error is a [`BadInput`].
pub fn load(source: &Source, overrides: &Overrides) -> anyhow::Result<Loaded> {
    let loaded = inspect(source, overrides)?;
    if loaded.startup_errors.is_empty() { Ok(loaded) } else { Err(BadInput(loaded.startup_errors.join("\n")).into()) }
}

/// As [`load`], but an empty file is an error: it is what a reader sees while the file is being written.
pub fn reload(source: &Source, overrides: &Overrides) -> anyhow::Result<Loaded> {
    let loaded = load(source, overrides)?;
    match &loaded.file {
        Some(file) if loaded.is_empty => Err(unreadable(file, "it is empty; write {} to mean the defaults").into()),
        _ => Ok(loaded),
    }
}

/// As [`load`], but what only keeps the sidecar from running is among the warnings.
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

pub(crate) fn read(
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
    // After an error the configuration is incomplete, and these checks would report the same mistake again.
    if !document.has_errors() {
        verify::verify(&config, &document);
        advise::advise(&config, &document);
    }
    let Diagnostics { mut warnings, notices, startup_errors, mut files, templates } = document.finish()?;
    config.templates = templates;
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    warnings.extend(startup_errors.iter().cloned());
    Ok(Loaded { config, warnings, notices, files, file: file.map(Path::to_owned), kind, is_empty, startup_errors })
}

/// Reads the top level, lets the flags and variables change it, and then reads the upstreams, which inherit from it.
fn translate(kind: Kind, document: &Document<'_>, source: &Source, overrides: &Overrides) -> Result<Config, BadInput> {
    let root = document.root();
    let mut config = match kind {
        Kind::Native => native::read_top_level(&root),
        Kind::Sidebreaker => sidebreaker::read_top_level(&root),
        Kind::Cosmo => cosmo::top_level(),
    };
    overrides.apply(&mut config, document)?;
    let is_set = |path| kind == Kind::Native && root.find(path).is_some();
    if kind != Kind::Sidebreaker && !is_set(&["unlisted"]) {
        config.unlisted = Unlisted::default_for(config.listen);
    }
    if (overrides.has_command || kind != Kind::Native) && !is_set(&["defaults", "proxy"]) {
        let convention = if overrides.has_command { Convention::Curl } else { Convention::Go };
        config.defaults.proxy_variables = ProxyVariables::read(convention, config.listen, document).map(Arc::new);
    }

    let mut budget = Budget::default();
    match kind {
        Kind::Native => native::read_upstreams(&root, &mut config, &mut budget),
        Kind::Sidebreaker => sidebreaker::read_hosts(&root, &mut config, &mut budget, overrides.has_command),
        Kind::Cosmo => {}
    }
    let router = (kind == Kind::Cosmo).then(|| cosmo::Router::read(root));
    let given = graph::given_urls(&source.subgraphs)?;
    let graph = match &source.graph {
        Some(file) => Graph::read(file, document)?,
        None => router.as_ref().and_then(cosmo::Router::graph).unwrap_or_default(),
    };
    match router {
        Some(router) => router.translate(&graph, &given, &mut config, &mut budget),
        None => graph.add_upstreams(&given, &mut config, &mut budget, document),
    }
    graph.add_flags(&mut config);

    if config.intercepts() && config.intercept_ca.is_none() && !overrides.has_command {
        let message = "intercept needs intercept_ca: {cert, key}, which `ampfuse ca DIR` makes; \
            only `ampfuse run -- COMMAND` can do without";
        document.cannot_serve("", message);
    }
    Ok(config)
}
