//! The subgraphs of a federated graph: from `graph.yaml`, from an execution config, and from `--subgraph`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::path::Path;

use serde::Deserialize;
use url::Url;

use super::address::parse_http_url;
use super::document::{self, Cursor, Dialect, Document, MAX_FILE_MIB, deserialize, unreadable};
use super::{Config, Upstream};
use crate::BadInput;
use crate::budget::{Budget, inherited_size};

const MAX_EXECUTION_CONFIG_MIB: u64 = 256;
/// How Cosmo addresses gRPC services, which the router calls itself.
const GRPC_SCHEMES: [&str; 6] = ["dns", "unix", "unix-abstract", "ipv4", "ipv6", "vsock"];

#[derive(Debug, Default)]
pub struct Graph {
    /// Every subgraph, feature subgraphs too, with its URL if it has one.
    pub urls: BTreeMap<String, Option<Url>>,
    pub flags: BTreeSet<String>,
    swaps: Vec<Swap>,
}

/// Under `flag`, the subgraph `feature` stands in for `base`.
#[derive(Debug)]
struct Swap {
    flag: String,
    base: String,
    feature: String,
}

/// Both kinds of graph file. Whatever else they hold is passed over as it is read.
#[derive(Deserialize)]
#[serde(expecting = "a graph")]
struct File {
    subgraphs: Option<Vec<Subgraph>>,
    feature_flags: Option<Vec<Flag>>,
    #[serde(rename = "featureFlagConfigs")]
    flag_configs: Option<FlagConfigs>,
    /// An execution config of an empty graph has no `subgraphs`.
    #[serde(rename = "engineConfig")]
    engine: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "a subgraph with a name")]
struct Subgraph {
    id: Option<String>,
    name: String,
    subgraph_name: Option<String>,
    #[serde(alias = "routingUrl")]
    routing_url: Option<RoutingUrl>,
}

#[derive(Deserialize)]
#[serde(expecting = "a feature flag with a name")]
struct Flag {
    name: String,
    feature_graphs: Option<Vec<Subgraph>>,
}

#[derive(Deserialize)]
struct FlagConfigs {
    #[serde(rename = "configByFeatureFlagName")]
    by_name: Option<BTreeMap<String, FlagConfig>>,
}

#[derive(Deserialize)]
struct FlagConfig {
    subgraphs: Option<Vec<Subgraph>>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RoutingUrl(Option<Url>);

impl TryFrom<String> for RoutingUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_routing_url(text.trim()).map(Self)
    }
}

/// `None` for a subgraph that the router does not call over HTTP.
pub fn parse_routing_url(text: &str) -> Result<Option<Url>, String> {
    let is_grpc = text.split_once(':').is_some_and(|(scheme, _)| GRPC_SCHEMES.contains(&scheme));
    // An execution config gives each plugin, which the router runs itself, a made-up URL.
    let is_plugin = text.strip_prefix("http://localhost:3000/plugin/").is_some_and(|id| id.parse::<u32>().is_ok());
    if text.is_empty() || is_grpc || is_plugin { Ok(None) } else { parse_http_url(text).map(Some) }
}

/// Lets `convert` write a subgraph's URL with its variables, which may hold secrets.
pub fn keep_template(name: &str, url: &Cursor<'_>, config: &Document<'_>) {
    url.template().into_iter().for_each(|template| config.note_template(&format!("upstreams.{name}.url"), template));
}

fn keep_templates(root: &Cursor<'_>, config: &Document<'_>) {
    fn list<'a>(map: &Cursor<'a>, key: &'static str) -> Vec<Cursor<'a>> {
        map.fields().get(key).iter().flat_map(Cursor::items).collect()
    }
    let features = list(root, "feature_flags").into_iter().flat_map(|flag| list(&flag, "feature_graphs"));
    for mut subgraph in list(root, "subgraphs").into_iter().chain(features).map(|at| at.fields()) {
        if let Some((name, url)) = subgraph.read("name", Cursor::text).zip(subgraph.get("routing_url")) {
            keep_template(name.trim(), &url, config);
        }
    }
}

impl Graph {
    /// Has `config` watch the file, and records any warnings there.
    pub fn read(path: &Path, config: &Document<'_>) -> Result<Self, BadInput> {
        config.watch(path);
        let file = parse(path, config)?;
        if file.subgraphs.is_none() && file.engine.is_none() {
            return Err(unreadable(path, "it has no subgraphs, so it is neither a graph.yaml nor an execution config"));
        }
        let (mut graph, mut names_by_id) = (Self::default(), BTreeMap::new());
        let mut add = |graph: &mut Self, flag: Option<&String>, subgraph: Subgraph| {
            let Subgraph { id, name, subgraph_name, routing_url } = subgraph;
            let (name, url) = (name.trim().to_owned(), routing_url.and_then(|url| url.0));
            if name.is_empty() {
                return Err(unreadable(path, "a subgraph has an empty name"));
            } else if *graph.urls.entry(name.clone()).or_insert_with(|| url.clone()) != url {
                return Err(unreadable(path, format_args!("two subgraphs with different URLs are named {name:?}")));
            }
            let Some(flag) = flag.cloned() else {
                names_by_id.extend(id.map(|id| (id, name)));
                return Ok(());
            };
            let base = subgraph_name.or_else(|| names_by_id.get(&id?).cloned());
            graph.swaps.extend(base.filter(|base| *base != name).map(|base| Swap { flag, base, feature: name }));
            Ok(())
        };
        file.subgraphs.into_iter().flatten().try_for_each(|subgraph| add(&mut graph, None, subgraph))?;
        let written = file.feature_flags.into_iter().flatten().map(|flag| (flag.name, flag.feature_graphs));
        let composed = file.flag_configs.and_then(|configs| configs.by_name).into_iter().flatten();
        for (flag, subgraphs) in written.chain(composed.map(|(flag, config)| (flag, config.subgraphs))) {
            subgraphs.into_iter().flatten().try_for_each(|subgraph| add(&mut graph, Some(&flag), subgraph))?;
            graph.flags.insert(flag);
        }
        for Swap { flag, base, .. } in graph.swaps.iter().filter(|swap| !graph.urls.contains_key(&swap.base)) {
            config.warn("", format_args!("flag {flag:?} replaces {base:?}, which {} does not have", path.display()));
        }
        Ok(graph)
    }

    /// For a file that is not Cosmo's: subgraphs that it does not list become upstreams under its `defaults`.
    pub fn add_upstreams(
        &self,
        given: &BTreeMap<String, Url>,
        config: &mut Config,
        budget: &mut Budget,
        document: &Document<'_>,
    ) {
        let known = self.urls.iter().filter_map(|(name, url)| Some((name, url.as_ref()?)));
        let urls: BTreeMap<_, _> = known.chain(given).collect();
        let added = urls.keys().filter(|&&name| !config.upstreams.contains_key(name)).count();
        if !budget.reserve(added, inherited_size(&config.defaults), "--graph", document) {
            return;
        }
        for (name, url) in urls {
            let upstream = config.upstreams.entry(name.clone());
            let upstream = upstream.or_insert_with(|| Upstream::new(name, config.defaults.clone()));
            if !upstream.has_url() || given.contains_key(name) {
                (upstream.url, upstream.endpoints) = (Some(url.clone()), Vec::new());
            }
        }
    }

    /// Routes each flag to its feature subgraphs, where both ends are upstreams.
    pub fn add_flags(self, config: &mut Config) {
        for Swap { flag, base, feature } in self.swaps {
            let is_served = config.upstreams.get(&feature).is_some_and(Upstream::has_url);
            if let Some(base) = config.upstreams.get_mut(&base).filter(|_| is_served) {
                base.flags.entry(flag).or_insert(feature);
            }
        }
        config.known_flags = self.flags;
    }
}

/// JSON is streamed, since an execution config can be large.
fn parse(path: &Path, config: &Document<'_>) -> Result<File, BadInput> {
    let failed = |cause: io::Error| unreadable(path, cause);
    let mut reader = BufReader::new(document::open(path, MAX_EXECUTION_CONFIG_MIB).map_err(failed)?);
    let mut text = Vec::new();
    reader.by_ref().take(4096).read_to_end(&mut text).map_err(failed)?;
    if text.trim_ascii_start().starts_with(b"{") {
        return serde_json::from_reader(BufReader::new(text.chain(reader))).map_err(|cause| unreadable(path, cause));
    }
    reader.by_ref().take((MAX_FILE_MIB << 20) - text.len() as u64).read_to_end(&mut text).map_err(failed)?;
    if !reader.fill_buf().map_err(failed)?.is_empty() {
        return Err(unreadable(path, format_args!("it is larger than {MAX_FILE_MIB} MiB, and is not JSON")));
    }
    let text = String::from_utf8(text).map_err(|cause| unreadable(path, cause))?;
    let mut document = Document::parse(path, &text, config.environment)?;
    document.dialect = Dialect::Cosmo;
    let root = document.root();
    let file = deserialize(PhantomData, &root, &root.entries()).inspect(|_| keep_templates(&root, config));
    document.finish()?;
    file.ok_or_else(|| unreadable(path, "it is not a graph"))
}

/// The URLs of `--subgraph NAME=URL`.
pub fn given_urls(pairs: &[String]) -> Result<BTreeMap<String, Url>, BadInput> {
    let parse = |pair: &String| {
        let pair = pair.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains('/'));
        let (name, url) = pair.ok_or_else(|| BadInput("--subgraph: expected NAME=URL".into()))?;
        Ok((name.to_owned(), parse_http_url(url).map_err(|cause| BadInput(format!("--subgraph {name}: {cause}")))?))
    };
    pairs.iter().map(parse).collect()
}
