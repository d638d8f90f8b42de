//! An HTTP/2 peer written frame by frame, for what no real one does on request.

use std::io;

use ampfuse_testkit::Conn;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK's static table.
const STATUS_200: u8 = 0x88;

pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;
pub const HTTP_1_1_REQUIRED: u32 = 13;

pub struct Peer(Conn);

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

/// A short field as an HPACK literal.
fn field(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

fn length_of(body: &str) -> Vec<u8> {
    field("content-length", &body.len().to_string())
}

impl Peer {
    pub fn accept(mut conn: Conn) -> io::Result<Self> {
        conn.until("SM\r\n\r\n")?;
        let mut peer = Self(conn);
        peer.send(SETTINGS, 0, 0, &[])?;
        Ok(peer)
    }

    /// Reads to the end of the next request, and returns its stream and its body.
    pub fn request(&mut self) -> io::Result<(u32, Vec<u8>)> {
        let mut body = Vec::new();
        loop {
            let Frame { kind, flags, stream, payload } = self.frame()?;
            match kind {
                SETTINGS if flags & ACK == 0 => self.send(SETTINGS, ACK, 0, &[])?,
                PING if flags & ACK == 0 => self.send(PING, ACK, 0, &payload)?,
                DATA => body.extend(payload),
                _ => {}
            }
            if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
                return Ok((stream, body));
            }
        }
    }

    /// Answers the next request with 200 and its own body.
    pub fn echo_one(&mut self) -> io::Result<u32> {
        let (stream, body) = self.request()?;
        self.answer(stream, &body).map(|()| stream)
    }

    pub fn answer(&mut self, stream: u32, body: &[u8]) -> io::Result<()> {
        self.send(HEADERS, END_HEADERS, stream, &[STATUS_200])?;
        self.send(DATA, END_STREAM, stream, body)
    }

    /// Answers with a frame for each byte of `body`.
    pub fn dribble(&mut self, stream: u32, body: &[u8]) -> io::Result<()> {
        self.send(HEADERS, END_HEADERS, stream, &[STATUS_200])?;
        self.0.send(body.iter().flat_map(|&byte| encode(DATA, 0, stream, &[byte])).collect::<Vec<_>>())?;
        self.send(DATA, END_STREAM, stream, &[])
    }

    /// Reads up to the next settings, and does not acknowledge them.
    pub fn await_settings(&mut self) -> io::Result<()> {
        while !matches!(self.frame()?, Frame { kind: SETTINGS, flags: 0, .. }) {}
        Ok(())
    }

    pub fn reset_all(mut self, code: u32) -> io::Result<()> {
        loop {
            let (stream, _) = self.request()?;
            self.reset(stream, code)?;
        }
    }

    /// Sends the head of an answer to the first request without waiting for its body, and makes no room for that.
    pub fn answer_early(&mut self) -> io::Result<()> {
        while self.frame()?.kind != HEADERS {}
        self.send(HEADERS, END_HEADERS, 1, &[STATUS_200])
    }

    /// Answers the next request with JSON and its length, and leaves the stream open.
    pub fn answer_unended(&mut self, json: &str) -> io::Result<()> {
        let (stream, _) = self.request()?;
        let head = [vec![STATUS_200], field("content-type", "application/json"), length_of(json)].concat();
        self.send(HEADERS, END_HEADERS, stream, &head)?;
        self.send(DATA, 0, stream, json.as_bytes())
    }

    /// As a caller: posts a body and its length, and leaves the stream open.
    pub fn post_unended(mut conn: Conn, path: &str, body: &str) -> io::Result<Self> {
        conn.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
        let mut peer = Self(conn);
        peer.send(SETTINGS, 0, 0, &[])?;
        let head = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", path)];
        let head = [head.map(|(name, value)| field(name, value)).concat(), length_of(body)].concat();
        peer.send(HEADERS, END_HEADERS, 1, &head)?;
        peer.send(DATA, 0, 1, body.as_bytes()).map(|()| peer)
    }

    pub fn echo_all(mut self) -> io::Result<()> {
        loop {
            self.echo_one()?;
        }
    }

    pub fn reset(&mut self, stream: u32, code: u32) -> io::Result<()> {
        self.send(RST_STREAM, 0, stream, &code.to_be_bytes())
    }

    /// Declares that no stream after `last` was processed.
    pub fn go_away(&mut self, last: u32) -> io::Result<()> {
        self.go_away_with(last, 0)
    }

    pub fn go_away_with(&mut self, last: u32, code: u32) -> io::Result<()> {
        self.send(GOAWAY, 0, 0, &[last.to_be_bytes(), code.to_be_bytes()].concat())
    }

    /// Answers nothing more, not even a ping, and keeps the socket open.
    pub fn fall_silent(mut self) -> io::Result<()> {
        self.0.rest().map(drop)
    }

    fn frame(&mut self) -> io::Result<Frame> {
        let head = self.0.bytes(9)?;
        let payload = self.0.bytes(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize)?;
        Ok(Frame { kind: head[3], flags: head[4], stream: u32::from_be_bytes(head[5..].try_into().unwrap()), payload })
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> io::Result<()> {
        self.0.send(encode(kind, flags, stream, payload))
    }
}

fn encode(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
