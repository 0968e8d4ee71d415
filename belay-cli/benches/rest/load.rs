//! A client that costs far less than any server: it sends the same bytes again and again, and reads each answer whole.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::TcpStream;

use crate::{RESULT, Result};

pub(crate) const CONNECTIONS: u32 = 32;
const BODY: &str =
    r#"{"tool":{"namespace":"bench","name":"read","version":"1.0.0"},"arguments":{"value":"benchmark"}}"#;

pub(crate) struct Connection {
    stream: BufReader<TcpStream>,
    request: String,
    line: String,
    body: Vec<u8>,
}

impl Connection {
    pub(crate) async fn open(address: SocketAddr, token: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json");
        let request = format!("POST /v1/execute HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{BODY}", BODY.len());
        Ok(Self { stream: BufReader::new(stream), request, line: String::new(), body: Vec::new() })
    }

    /// Says whether the read ran. Any answer but its result and a 429 with `Retry-After` is an error.
    pub(crate) async fn read(&mut self) -> Result<bool> {
        self.stream.write_all(self.request.as_bytes()).await?;
        let status: u16 = self.next_line().await?.get(9..12).ok_or("the server has hung up")?.parse()?;
        let (mut length, mut says_when) = (0, false);
        while let Some((name, value)) = self.next_line().await?.split_once(':') {
            says_when |= name == "retry-after";
            if name == "content-length" {
                length = value.trim().parse()?;
            }
        }
        self.body.resize(length, 0);
        self.stream.read_exact(&mut self.body).await?;
        match (status, str::from_utf8(&self.body)?) {
            (200, body) if body.contains(RESULT) => Ok(true),
            (429, body) if says_when && body.contains("rate_limited") => Ok(false),
            (status, body) => Err(format!("the server answered {status}: {body}").into()),
        }
    }

    async fn next_line(&mut self) -> Result<&str> {
        self.line.clear();
        self.stream.read_line(&mut self.line).await?;
        Ok(&self.line)
    }
}
