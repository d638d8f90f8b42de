//! Any input is read or refused, and whatever is read can be written back with the same meaning.
//!
//! The seed is fixed. To search further, set `PROPTEST_CASES` and `PROPTEST_RNG_SEED`.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::document::{Dialect, escape, expand};
use super::load::read;
use super::*;

const NATIVE: &str = include_str!("../../ampfuse-cli/tests/files/fixtures/every-key.yaml");
const SIDEBREAKER: &str = include_str!("../../ampfuse-cli/tests/files/fixtures/sidebreaker.json");
const ROUTER: &str = include_str!("../../ampfuse-cli/tests/files/fixtures/router.yaml");
const GRAPH: &str = include_str!("../../ampfuse-cli/tests/files/fixtures/graph.yaml");
const EXECUTION: &str = include_str!("../../ampfuse-cli/tests/files/fixtures/execution.json");
const ODD_WORDS: &str = "0 1 -1 0.5 1e999 4294967296 nan off true null ~ '' [] {} [[1]] {a:} 1ns 2562047h 1.5s \
    ${SET} ${UNSET} ${UNSET:-7} ${UNSET:-} $${ $SET ${ &a *a <<: !tag !!str | > ? --- \" , : # \u{feff} \u{85} \u{e9} \t \r \n";

fn environment(name: &str) -> Option<String> {
    (name == "SET").then(|| "3".into())
}

fn read_with(text: &str, source: &Source) -> Result<Loaded, BadInput> {
    read(Some(Path::new("file")), text, source, &Overrides::default(), &environment)
}

fn to_json(config: &Config) -> String {
    let mut json = Vec::new();
    write_json(config, &mut json).unwrap();
    String::from_utf8(json).unwrap()
}

/// `sample` with a few of its words replaced, added to or removed.
fn mutated(sample: &'static str) -> impl Strategy<Value = String> {
    let words: Vec<_> = sample.split_inclusive([' ', '\n', ',', '[', ']', '{', '}']).collect();
    let word =
        prop_oneof![4 => select(ODD_WORDS.split(' ').collect::<Vec<_>>()), 1 => select(words.clone()), 1 => Just("")];
    prop::collection::vec((any::<Index>(), word, any::<bool>()), 1..4).prop_map(move |edits| {
        let mut words: Vec<_> = words.iter().map(ToString::to_string).collect();
        for (index, new, keep) in edits {
            let old = index.get_mut(&mut words);
            let end = if keep { 0 } else { old.len() - 1 };
            old.replace_range(..old.floor_char_boundary(end), new);
        }
        words.concat()
    })
}

fn survives(text: &str, source: &Source) {
    match read_with(text, source) {
        Err(BadInput(message)) => assert!(message.contains("file") || message.contains("graph"), "{message}"),
        Ok(Loaded { config, .. }) => {
            let yaml = to_yaml(&config, &Comments::default());
            let again = read_with(&yaml, &Source::default()).unwrap_or_else(|error| panic!("{error}\n{yaml}")).config;
            assert_eq!(Config { known_flags: config.known_flags.clone(), ..again }, config);
            let json = to_json(&config);
            assert_eq!(to_json(&read_with(&json, &Source::default()).unwrap().config), json);
        }
    }
}

fn host() -> impl Strategy<Value = String> {
    "[ab](\\.[ab]){0,2}"
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_read_or_refused(text in "(\\PC|[-:,\\[\\]{}&*!|>'\"#?\n\t ]|upstreams|hosts|traffic_shaping){0,40}") {
        survives(&text, &Source::default());
    }

    #[test]
    fn a_damaged_native_file_is_read_or_refused(text in mutated(NATIVE)) {
        survives(&text, &Source::default());
    }

    #[test]
    fn a_damaged_sidebreaker_file_is_read_or_refused(text in mutated(SIDEBREAKER)) {
        survives(&text, &Source::default());
    }

    #[test]
    fn a_damaged_router_file_is_read_or_refused(text in mutated(ROUTER)) {
        let subgraphs = ["books", "authors", "loans"].map(|name| format!("{name}=http://library.example")).into();
        survives(&text, &Source { subgraphs, ..Source::default() });
    }

    #[test]
    fn a_damaged_graph_is_read_or_refused(text in prop_oneof![mutated(GRAPH), mutated(EXECUTION)]) {
        let file = tempfile::Builder::new().prefix("graph").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        survives(ROUTER, &Source { graph: Some(file.path().into()), ..Source::default() });
    }

    #[test]
    fn names_and_comments_stay_text(name in "(?s)(.|[${}:#<\n ]|null){1,12}", comment in "(?s)(.|[\r\n\u{85}]|a: b){0,12}") {
        let mut config = Config::default();
        config.upstreams.insert(name.clone(), Upstream::new(&name, Settings::default()));
        config.upstreams.insert(name.repeat(2000 / name.len()), Upstream::new(&name, Settings::default()));
        let keys = ["", "timeout"].map(|key| ((name.clone(), key.to_owned()), comment.clone())).into();
        let yaml = to_yaml(&config, &Comments { header: comment, keys });
        prop_assert_eq!(&read_with(&yaml, &Source::default()).unwrap().config, &config);
        let again = read_with(&to_json(&config), &Source::default()).unwrap().config;
        prop_assert!(again.upstreams.keys().eq(config.upstreams.keys()));
    }

    #[test]
    fn escaped_text_expands_to_itself(text in "([${}:a-]|\\PC){0,16}") {
        prop_assert_eq!(expand(&escape(&text), Dialect::Native, &environment).unwrap().text, text);
    }

    #[test]
    fn a_template_means_what_it_came_from(text in "([${}:a-]|\\$\\{SET\\}|\\$\\{a:-|\\$SET){0,8}", is_cosmo: bool) {
        let dialect = if is_cosmo { Dialect::Cosmo } else { Dialect::Native };
        if let Ok(expanded) = expand(&text, dialect, &environment) && let Some(template) = expanded.template {
            prop_assert_eq!(expand(&template, Dialect::Native, &environment).unwrap().text, expanded.text);
        }
    }

    #[test]
    fn no_password_survives_masking(user in "[a-z%]{0,3}", password in "[a-z@:%]{0,4}", rest in "\\PC{0,8}") {
        let masked = crate::address::mask(&format!("http://{user}:SECRET{password}@host/{rest}"));
        prop_assert!(!masked.contains("SECRET"), "{masked}");
    }

    #[test]
    fn a_host_entry_reads_back_as_it_is_printed(text in "(\\*\\.)?([aB1.:\\[\\]*-]|::1|\\PC){0,10}") {
        if let Ok(pattern) = text.parse::<HostPattern>() {
            prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
    }

    #[test]
    fn the_most_specific_host_entry_wins(
        entries in prop::collection::btree_set((any::<bool>(), host(), prop::option::of(1..3_u16)), 0..12),
        asked in host(),
        port in 1..3_u16,
    ) {
        let table: HostTable<_> = entries.iter().map(|entry @ (is_exact, name, port)| {
            let (star, port) = (if *is_exact { "" } else { "*." }, port.map(|port| format!(":{port}")));
            (format!("{star}{}.{}", name.to_uppercase(), port.unwrap_or_default()).parse().unwrap(), entry)
        }).collect();
        let best = entries.iter()
            .filter(|(is_exact, name, _)| if *is_exact { *name == asked } else { asked.ends_with(&format!(".{name}")) })
            .filter(|(.., only)| only.is_none_or(|only| only == port))
            .max_by_key(|(is_exact, name, port)| (*is_exact, name.len(), port.is_some()));
        prop_assert_eq!(table.find(&canonical_host(&format!("{}.", asked.to_uppercase())), port).copied(), best);
    }
}
