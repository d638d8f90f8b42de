//! Only Linux splices. A boxed socket is copied there too, as every socket is on other systems.

use std::cell::RefCell;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Observer, Side, Stream, relay};

const SPLICED_AND_COPIED: [fn(TcpStream) -> Stream; 2] = [Stream::from, Stream::boxed];

#[derive(Default)]
struct Closes(RefCell<Vec<Side>>);

impl Observer for Closes {
    fn on_bytes(&self, _: Side, _: &[u8]) {}

    fn on_close(&self, side: Side) -> bool {
        self.0.borrow_mut().push(side);
        true
    }
}

async fn connected_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near, listener.accept().await.unwrap().0)
}

async fn read_all(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test]
async fn an_answer_comes_back_whole_after_the_caller_has_closed_its_half() {
    let payload: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    for wrap in SPLICED_AND_COPIED {
        let ((mut caller, accepted), (dialled, mut upstream)) = (connected_pair().await, connected_pair().await);
        let (mut accepted, closes) = (wrap(accepted), Closes::default());
        accepted.rewind(b"early ");
        let ask = async {
            caller.write_all(&payload).await.unwrap();
            caller.shutdown().await.unwrap();
            read_all(&mut caller).await
        };
        let echo = async move {
            let request = read_all(&mut upstream).await;
            upstream.write_all(&request).await.unwrap();
        };
        let (answer, (), ()) = tokio::join!(ask, echo, relay(accepted, wrap(dialled), &closes));
        assert!(answer == [b"early ", &payload[..]].concat(), "the answer differs, and has {} bytes", answer.len());
        assert_eq!(closes.0.into_inner(), [Side::Caller, Side::Upstream]);
    }
}

#[tokio::test]
async fn a_reset_by_the_upstream_ends_the_tunnel() {
    for wrap in SPLICED_AND_COPIED {
        let ((mut caller, accepted), (dialled, upstream)) = (connected_pair().await, connected_pair().await);
        let closes = Closes::default();
        upstream.set_zero_linger().unwrap();
        drop(upstream);
        relay(wrap(accepted), wrap(dialled), &closes).await;
        assert_eq!(read_all(&mut caller).await, b"");
        assert_eq!(closes.0.into_inner(), [Side::Upstream]);
    }
}
