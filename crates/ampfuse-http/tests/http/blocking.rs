//! The blocking client, outside a runtime and inside one.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use ampfuse_http::blocking::Client;
use ampfuse_testkit::{Origin, PATIENCE, Reply, eventually, together};
use serde_json::json;

use crate::{MOMENT, as_json, calls, dead_url, failure, single_shot};

#[test]
fn it_retries_opens_and_falls_back_on_the_callers_thread() {
    let origin = Origin::start(Reply::status(500));
    origin.queue([Reply::status(500), Reply::ok()]);
    let builder = single_shot().max_failures(2).retry_intervals([MOMENT]);
    let client = builder.fallback(|_| format!("{:?}", thread::current().id())).build_blocking().unwrap();

    assert_eq!(
        as_json(&client.get(origin.url())),
        json!({"http-status": 200, "response-type": "success", "data": "ok"})
    );
    assert_eq!(failure(&client.get(origin.url())).0, 500);
    assert_eq!(client.get(origin.url()).json::<String>().unwrap(), format!("{:?}", thread::current().id()));
}

#[test]
fn threads_share_it_and_its_connections_close_with_the_last_clone() {
    let origin = Origin::start(Reply::ok());
    let client = single_shot().build_blocking().unwrap();
    together(8, |_| assert_eq!(client.clone().get(origin.url()).text(), "ok"));
    assert_eq!(calls(client.breaker()), [8, 0, 0, 0]);
    drop(client);
    eventually("its connections close", || origin.open_connections() == 0);
}

#[test]
fn it_can_be_made_called_and_dropped_inside_either_kind_of_runtime() {
    let origin = Origin::start(Reply::ok());
    for mut runtime in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        let call = async { single_shot().build_blocking().unwrap().get(origin.url()) };
        assert_eq!(runtime.build().unwrap().block_on(call).text(), "ok");
    }
}

#[test]
fn a_listener_that_calls_it_gets_an_error_and_no_deadlock() {
    let (slot, (sender, answers)) = (Arc::new(OnceLock::<Client>::new()), mpsc::channel());
    let own = Arc::downgrade(&slot);
    let listening = single_shot().max_failures(1).on_event(move |_, _| {
        _ = sender.send(own.upgrade().unwrap().get().unwrap().get(dead_url()));
    });
    let client = slot.get_or_init(|| listening.build_blocking().unwrap());
    assert_eq!(failure(&client.get(dead_url())).0, 502);
    assert!(failure(&answers.recv_timeout(PATIENCE).unwrap()).1.contains("listener"));
}
