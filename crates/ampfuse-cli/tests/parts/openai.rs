//! OpenAI's own Python SDK, unchanged, in front of two providers. `scripts/install-sdks` installs it.

use std::path::Path;

use ampfuse_testkit::{Origin, Process, Reply, Sidecar, clean_command};
use serde_json::json;

use crate::launch;

/// Prints what each model answers, whole and then streamed, or the class of the SDK's error.
const PROGRAM: &str = r#"
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="the-callers", max_retries=0)
for model in sys.argv[2:]:
    ask = lambda **more: client.chat.completions.create(model=model, messages=[{"role": "user", "content": "hi"}], **more)
    try:
        print(ask().choices[0].message.content, "".join(it.choices[0].delta.content for it in ask(stream=True)))
    except openai.APIError as error:
        print(type(error).__name__)
"#;

/// It takes only the key `key-NAME`, has the status `trouble` for the model `large`, and answers with its name.
fn provider(name: &'static str, trouble: Option<u16>) -> Origin {
    Origin::with(move |request| {
        let (body, error) = (request.json(), json!({"error": {"message": "no"}}));
        if request.header("authorization") != Some(&format!("Bearer key-{name}"))
            || request.target != "/v1/chat/completions"
        {
            Reply::status(401).json(&error)
        } else if let Some(status) = trouble.filter(|_| body["model"] == "large") {
            Reply::status(status).header("Retry-After", "60").json(&error)
        } else if body["stream"] == true {
            let event =
                |letter| format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": letter}}]}));
            let events: String = name.chars().map(event).collect();
            Reply::ok().header("Content-Type", "text/event-stream").body(events + "data: [DONE]\n\n")
        } else {
            Reply::ok().json(&json!({"choices": [{"index": 0, "message": {"role": "assistant", "content": name}}]}))
        }
    })
}

/// The file of `docs/llm-providers.md`.
fn sidecar(east: &Origin, west: &Origin) -> Sidecar {
    let endpoints = json!([
        {"name": "east", "url": east.url() + "/v1", "headers": {"Authorization": "Bearer ${EAST}"}},
        {"name": "west", "url": west.url() + "/v1", "headers": {"Authorization": "Bearer ${WEST}"}, "priority": 1},
    ]);
    let retry = json!({"retries": 1, "methods": ["POST"], "statuses": [429, "500-599"]});
    let llm =
        json!({"endpoints": endpoints, "split": ["json:model"], "retry": retry, "trip": "auto", "open_for": "1h"});
    launch(&json!({"upstreams": {"llm": llm}})).env("EAST", "key-east").env("WEST", "key-west").start()
}

fn ask(sidecar: &Sidecar, models: &[&str]) -> Vec<String> {
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/sdks/bin/python");
    assert!(python.exists(), "run scripts/install-sdks");
    let finished = Process::run(clean_command(python).args(["-c", PROGRAM, &(sidecar.url() + "/llm")]).args(models));
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    finished.stdout.lines().map(str::to_owned).collect()
}

#[test]
fn a_broken_model_fails_over_streaming_and_not_and_the_others_stay() {
    let (east, west) = (provider("east", Some(503)), provider("west", None));
    let sidecar = sidecar(&east, &west);
    let answers = ask(&sidecar, &[&["large"; 8][..], &["small"]].concat());
    assert_eq!(answers, [&["west west"; 8][..], &["east east"]].concat());
    assert_eq!((east.hits(), &*sidecar.state("llm@east[large]")), (10 + 2, "open"));
}

#[test]
fn when_both_quotas_are_spent_the_sdk_raises_its_rate_limit_error() {
    let (east, west) = (provider("east", Some(429)), provider("west", Some(429)));
    assert_eq!(ask(&sidecar(&east, &west), &["large"; 15]), ["RateLimitError"; 15]);
    assert_eq!([east.hits(), west.hits()], [10, 10]);
}
