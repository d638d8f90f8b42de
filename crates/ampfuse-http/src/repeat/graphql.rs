//! Which operation a GraphQL request runs. One that only reads may be sent again.

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, OperationDefinition};
use serde::Deserialize;

const MAX_DEPTH: usize = 100;
const MAX_TOKENS: usize = 50_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    /// A persisted query has none.
    #[serde(default)]
    query: String,
    operation_name: Option<String>,
}

/// Whether a request's body is known to hold only queries.
pub fn is_query_body(body: &[u8]) -> bool {
    let operations = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(body),
        _ => serde_json::from_slice(body).map(|operation| vec![operation]),
    };
    let mut tokens_left = MAX_TOKENS;
    operations.is_ok_and(|all: Vec<Operation>| !all.is_empty() && all.iter().all(|it| it.is_query(&mut tokens_left)))
}

/// Whether a URL's `query`, if it has one, is a query.
pub fn is_query_url(parameters: Option<&str>) -> bool {
    let operation = Operation::in_url(parameters);
    operation.query.is_empty() || operation.is_query(&mut { MAX_TOKENS })
}

/// The name of the operation in a request's body or, if that is empty, in its URL's query. A batch has none.
pub fn operation_name(body: &[u8], parameters: Option<&str>) -> Option<String> {
    let operation = match body.trim_ascii_start() {
        [] => Operation::in_url(parameters),
        [b'{', ..] => serde_json::from_slice(body).ok()?,
        _ => return None,
    };
    match operation.name() {
        Some(name) => Some(name.to_owned()),
        None => Some(operation.definition(&mut { MAX_TOKENS })?.name()?.text().to_string()),
    }
}

impl Operation {
    fn in_url(parameters: Option<&str>) -> Self {
        let parameters = form_urlencoded::parse(parameters.unwrap_or_default().as_bytes());
        let find = |wanted| parameters.into_iter().find(|(name, _)| name == wanted).map(|(_, value)| value.into());
        Self { query: find("query").unwrap_or_default(), operation_name: find("operationName") }
    }

    fn name(&self) -> Option<&str> {
        self.operation_name.as_deref().filter(|name| !name.is_empty())
    }

    fn is_query(&self, tokens_left: &mut usize) -> bool {
        let definition = self.definition(tokens_left);
        definition.is_some_and(|it| it.operation_type().is_none_or(|kind| kind.query_token().is_some()))
    }

    /// The definition that a server would run, if the document parses within the limits and names exactly one.
    fn definition(&self, tokens_left: &mut usize) -> Option<OperationDefinition> {
        let tree = Parser::new(&self.query).recursion_limit(MAX_DEPTH).token_limit(*tokens_left).parse();
        *tokens_left = tokens_left.saturating_sub(tree.token_limit().high);
        let operations = tree.document().definitions().filter_map(|definition| match definition {
            Definition::OperationDefinition(operation) => Some(operation),
            _ => None,
        });
        let mut chosen = operations
            .filter(|it| self.name().is_none_or(|wanted| it.name().is_some_and(|name| name.text() == wanted)));
        chosen.next().filter(|_| chosen.next().is_none() && tree.errors().len() == 0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_query(query: &str, name: Option<&str>) -> bool {
        is_query_body(json!({"query": query, "operationName": name}).to_string().as_bytes())
    }

    #[test]
    fn the_operation_that_will_run_decides() {
        let both = "query Read { a } mutation Write { a }";
        assert!(is_query(both, Some("Read")));
        assert!(!is_query(both, Some("Write")));
        assert!(!is_query(both, Some("Other")));
        assert!(!is_query(both, None));
    }

    #[test]
    fn words_in_comments_strings_and_fields_do_not_decide() {
        assert!(is_query("# mutation\n{ mutation(a: \"mutation {\") ...F } fragment F on Query { b }", None));
        assert!(!is_query("# query\nmutation { query }", None));
        assert!(!is_query("subscription { a }", None));
    }

    #[test]
    fn a_query_too_deep_or_too_long_is_not_known_to_be_one() {
        assert!(!is_query(&format!("{}b{}", "{a".repeat(100_000), "}".repeat(100_000)), None));
        assert!(!is_query(&format!("{{a(b:{}1{})}}", "[".repeat(20_000), "]".repeat(20_000)), None));
        assert!(!is_query(&format!("{{{}}}", "a ".repeat(MAX_TOKENS)), None));
    }

    #[test]
    fn a_batch_is_a_query_only_if_all_of_it_is() {
        assert!(is_query_body(br#"[{"query": "{ a }"}, {"query": "{ b }"}]"#));
        assert!(!is_query_body(br#"[{"query": "{ a }"}, {"query": "mutation { b }"}]"#));
    }

    #[test]
    fn an_operations_name_is_the_one_asked_for_or_else_the_only_one() {
        let in_body = |body: serde_json::Value| operation_name(body.to_string().as_bytes(), None);
        assert_eq!(in_body(json!({"operationName": "Persisted"})).unwrap(), "Persisted");
        assert_eq!(in_body(json!({"query": "mutation Write { a }", "operationName": null})).unwrap(), "Write");
        assert_eq!(operation_name(b"", Some("query=query+Read%7Ba%7D")).unwrap(), "Read");
        assert_eq!([json!({"query": "{ a }"}), json!({}), json!(["{ a }", "A"])].map(in_body), [None, None, None]);
    }

    #[test]
    fn a_mutation_in_a_url_is_no_query() {
        assert!(is_query_url(Some("query=%7B+a+%7D")) && is_query_url(None));
        assert!(!is_query_url(Some("query=mutation%7B+a+%7D")));
    }
}
