//! An upstream for large bodies, and its callers. Neither holds a body in memory, so hundreds can run at once.

use std::io::{self, ErrorKind};
use std::thread::sleep;
use std::time::Duration;

use ampfuse_testkit::{Conn, Server};
use anyhow::{Result, ensure};

static BLOCK: [u8; 64 << 10] = [b'x'; 64 << 10];
/// An answer is a GraphQL response, so that `graphql: true` inspects it.
const OPENING: &[u8] = br#"{"data":""#;
const CLOSING: &[u8] = br#""}"#;

/// One call to the bulk upstream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bulk {
    /// The bytes that the caller sends.
    pub upload: usize,
    /// How long the upstream waits once it has read them.
    pub hold: Duration,
    /// The bytes of data in its answer.
    pub download: usize,
}

impl Bulk {
    /// Starts the upstream. It drops a connection on which it reads a wrong byte.
    pub fn upstream() -> Server {
        Server::start(|mut conn| {
            loop {
                let head = conn.head()?;
                let number = |name| head.header(name).and_then(|value| value.parse().ok()).unwrap_or(0);
                for length in pieces(number("content-length")) {
                    if conn.bytes(length)? != BLOCK[..length] {
                        return Err(ErrorKind::InvalidData.into());
                    }
                }
                sleep(Duration::from_millis(number("x-hold-ms") as u64));
                conn.send("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n")?;
                let data = pieces(number("x-download")).map(|length| &BLOCK[..length]);
                let mut chunks = [OPENING].into_iter().chain(data).chain([CLOSING, &[]]);
                chunks.try_for_each(|chunk| send_chunk(&mut conn, chunk))?;
            }
        })
    }

    /// Sends the request to `path`, and reads no more than the head of its answer.
    pub fn begin(&self, conn: &mut Conn, path: &str) -> Result<()> {
        let Self { upload, hold, download } = self;
        let fields = format!("Content-Length: {upload}\r\nX-Hold-Ms: {}\r\nX-Download: {download}", hold.as_millis());
        conn.send(format!("PUT {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n\r\n"))?;
        pieces(*upload).try_for_each(|length| conn.send(&BLOCK[..length]))?;
        let head = conn.head()?;
        ensure!(head.status == 200 && head.proxy_error().is_none(), "expected 200, got {head:?}");
        Ok(())
    }

    /// Reads the body of the answer, and checks its length.
    pub fn finish(&self, conn: &mut Conn) -> Result<()> {
        let (mut length, expected) = (0, OPENING.len() + self.download + CLOSING.len());
        while let Some(chunk) = conn.chunk()? {
            length += chunk.len();
        }
        ensure!(length == expected && conn.line()?.is_empty(), "the answer has {length} bytes, and not {expected}");
        Ok(())
    }

    /// Makes the whole call.
    pub fn call(&self, conn: &mut Conn, path: &str) -> Result<()> {
        self.begin(conn, path).and_then(|()| self.finish(conn))
    }
}

/// The lengths of the blocks that make up `total` bytes.
fn pieces(total: usize) -> impl Iterator<Item = usize> {
    (0..total).step_by(BLOCK.len()).map(move |start| BLOCK.len().min(total - start))
}

fn send_chunk(conn: &mut Conn, chunk: &[u8]) -> io::Result<()> {
    conn.send([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
}
