//! One raw connection, from either end.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};
use socket2::SockRef;

use crate::message::Fields;
use crate::port::loopback;
use crate::{Message, PATIENCE, Request};

const MAX_HEADERS: usize = 256;

trait Transport: Read + Write + Send {
    fn socket(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl<C> Transport for StreamOwned<C, TcpStream>
where
    Self: Read + Write + Send,
{
    fn socket(&self) -> &TcpStream {
        &self.sock
    }
}

/// A TCP or TLS connection that sends exactly what it is told to, and reads bytes or HTTP/1 messages.
pub struct Conn {
    io: BufReader<Box<dyn Transport>>,
}

impl Conn {
    /// Connects to a loopback port.
    #[track_caller]
    pub fn open(port: u16) -> Self {
        Self::try_open(loopback(port)).unwrap_or_else(|error| panic!("connecting to port {port}: {error}"))
    }

    /// Connects. Reads and writes fail after [`PATIENCE`].
    pub fn try_open(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Self::plain(socket)
    }

    pub(crate) fn plain(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { io: BufReader::new(Box::new(socket)) })
    }

    /// Goes on as a TLS client of `localhost`.
    pub fn tls_client(self, config: Arc<ClientConfig>) -> io::Result<Self> {
        let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).map_err(io::Error::other)?;
        Ok(Self { io: BufReader::new(Box::new(StreamOwned::new(tls, self.socket().try_clone()?))) })
    }

    /// Goes on as a TLS server.
    pub fn tls_server(self, config: Arc<ServerConfig>) -> io::Result<Self> {
        let tls = ServerConnection::new(config).map_err(io::Error::other)?;
        Ok(Self { io: BufReader::new(Box::new(StreamOwned::new(tls, self.socket().try_clone()?))) })
    }

    /// The socket underneath.
    pub fn socket(&self) -> &TcpStream {
        self.io.get_ref().socket()
    }

    /// Writes these bytes.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.io.get_mut().write_all(bytes.as_ref())?;
        self.io.get_mut().flush()
    }

    /// Writes a request without waiting for its answer.
    pub fn send_request(&mut self, request: &Request) -> io::Result<()> {
        self.send(request.encode(&self.socket().peer_addr()?.to_string()))
    }

    /// Sends a request and reads its final response.
    pub fn try_call(&mut self, request: &Request) -> io::Result<Message> {
        self.send_request(request)?;
        if request.method == "HEAD" { self.head() } else { self.response() }
    }

    /// Like [`try_call`](Self::try_call), for a call that must get an answer.
    #[track_caller]
    pub fn call(&mut self, request: &Request) -> Message {
        self.try_call(request).unwrap_or_else(|error| panic!("no answer to {}: {error}", request.method))
    }

    /// Calls with a GET.
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.call(&Request::get(target))
    }

    /// Sends a CONNECT and reads the answer. After a 200 this connection is the tunnel.
    pub fn connect(&mut self, authority: &str) -> io::Result<Message> {
        self.send_request(&Request::new("CONNECT", authority).header("Host", authority))?;
        let head = self.head()?;
        if head.status == 200 { Ok(head) } else { self.body(head) }
    }

    /// Reads a whole request.
    pub fn request(&mut self) -> io::Result<Message> {
        let head = self.head()?;
        self.body(head)
    }

    /// Reads a whole response, skipping interim ones other than 101.
    pub fn response(&mut self) -> io::Result<Message> {
        loop {
            let head = self.head()?;
            if head.status >= 200 || head.status == 101 {
                return self.body(head);
            }
        }
    }

    /// Reads the head of a request or a response.
    pub fn head(&mut self) -> io::Result<Message> {
        let bytes = self.until("\r\n\r\n")?;
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        if bytes.starts_with(b"HTTP/") {
            let mut head = httparse::Response::new(&mut slots);
            head.parse(&bytes).map_err(io::Error::other)?;
            return Ok(Message { status: head.code.unwrap_or(0), headers: owned(head.headers), ..Message::default() });
        }
        let mut head = httparse::Request::new(&mut slots);
        head.parse(&bytes).map_err(io::Error::other)?;
        let (method, target) = (head.method.unwrap_or("").into(), head.path.unwrap_or("").into());
        Ok(Message { method, target, headers: owned(head.headers), ..Message::default() })
    }

    /// Reads the body that `message`'s head announces. A body that breaks off is an error.
    pub fn body(&mut self, mut message: Message) -> io::Result<Message> {
        if matches!(message.status, 100..200 | 204 | 304) {
            return Ok(message);
        }
        if message.header("transfer-encoding").is_some() {
            while let Some(chunk) = self.chunk()? {
                message.body.extend(chunk);
            }
            while let Some((name, value)) = self.line()?.split_once(':') {
                message.trailers.push((name.into(), value.trim().into()));
            }
        } else if let Some(length) = message.header("content-length") {
            message.body = self.bytes(length.parse().map_err(io::Error::other)?)?;
        } else if message.status != 0 {
            message.body = self.rest()?;
        }
        Ok(message)
    }

    /// Reads one chunk of a chunked body, or `None` for the last one.
    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let size = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        if size == 0 {
            return Ok(None);
        }
        let chunk = self.bytes(size)?;
        self.line()?;
        Ok(Some(chunk))
    }

    /// Reads a line, and returns it without its CRLF.
    pub fn line(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.until("\r\n")?).trim_end().into())
    }

    /// Reads up to and including `end`.
    pub fn until(&mut self, end: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            if self.io.read_until(end.as_bytes()[end.len() - 1], &mut bytes)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(bytes)
    }

    /// Reads exactly `count` bytes.
    pub fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.io.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads whatever has arrived, waiting for at least a byte. Empty once the peer has closed.
    pub fn some(&mut self) -> io::Result<Vec<u8>> {
        let bytes = self.io.fill_buf()?.to_vec();
        self.io.consume(bytes.len());
        Ok(bytes)
    }

    /// Reads until the peer closes.
    pub fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.io.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Sends back whatever arrives, until the peer closes.
    pub fn echo(&mut self) -> io::Result<()> {
        loop {
            match self.some()? {
                bytes if bytes.is_empty() => return Ok(()),
                bytes => self.send(bytes)?,
            }
        }
    }

    /// Waits, and tells whether the peer closed or reset the connection without sending another byte.
    pub fn ends(&mut self) -> bool {
        match self.some() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
        }
    }

    /// Closes the sending half.
    pub fn half_close(&self) -> io::Result<()> {
        self.socket().shutdown(Shutdown::Write)
    }

    /// Closes with a TCP reset.
    pub fn reset(self) -> io::Result<()> {
        SockRef::from(self.socket()).set_linger(Some(Duration::ZERO))
    }
}

fn owned(headers: &[httparse::Header<'_>]) -> Fields {
    headers.iter().map(|field| (field.name.into(), String::from_utf8_lossy(field.value).into())).collect()
}
