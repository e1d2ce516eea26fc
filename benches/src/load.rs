//! The load: keep-alive connections on loopback, each with one request at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use memchr::memmem::find;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Writes a request, which `id` makes unique. Without a `body`, it is an order of 200 bytes.
pub fn request(out: &mut Vec<u8>, path: &str, id: u64, amount: u16, body: Option<&[u8]>) {
    let length = body.map_or(200, <[u8]>::len);
    write!(out, "POST {path} HTTP/1.1\r\nhost: bench\r\nx-user: 4711\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n").unwrap();
    write!(out, "idempotency-key: 7c9e6679-7425-40de-{id:017x}\r\n\r\n").unwrap();
    match body {
        Some(body) => out.extend_from_slice(body),
        None => write!(
            out,
            r#"{{"order":"ord_{id:016x}","amount":{amount},"currency":"EUR","customer":"cus_9s6XKzkNRiz8i3","capture":true,"description":"Two tickets for the evening show, in row 12, with a programme, sent by us"}}"#
        )
        .unwrap(),
    }
}

pub struct Connection {
    socket: TcpStream,
    port: u16,
    /// The last answer, with its head.
    pub answer: Vec<u8>,
}

impl Connection {
    pub async fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, port, answer: Vec::with_capacity(4096) }
    }

    pub async fn send(&mut self, request: &[u8]) -> io::Result<()> {
        self.socket.write_all(request).await
    }

    /// Gives the answer's status.
    pub async fn exchange(&mut self, request: &[u8]) -> io::Result<u16> {
        // A server that refuses an upload may answer and close before it is all sent.
        let _ = self.send(request).await;
        self.answer.clear();
        let mut total = None;
        while total.is_none_or(|total| self.answer.len() < total) {
            if self.socket.read_buf(&mut self.answer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            total = total.or_else(|| {
                Some(find(&self.answer, b"\r\n\r\n")? + 4 + self.header("content-length: ")?.parse::<usize>().ok()?)
            });
        }
        Ok(str::from_utf8(&self.answer[9..12]).unwrap().parse().unwrap())
    }

    pub fn header(&self, start: &str) -> Option<&str> {
        let rest = &self.answer[find(&self.answer, start.as_bytes())? + start.len()..];
        str::from_utf8(&rest[..memchr::memchr2(b'\r', b';', rest)?]).ok()
    }

    pub fn body(&self) -> &[u8] {
        &self.answer[find(&self.answer, b"\r\n\r\n").unwrap() + 4..]
    }
}

#[derive(Default)]
pub struct Tally {
    /// Status 0 is a connection that broke.
    pub statuses: BTreeMap<u16, u64>,
    pub latencies: Vec<f64>,
    pub elapsed: Duration,
}

/// Writes the next request.
pub type Source = Rc<dyn Fn(&mut Vec<u8>)>;

pub async fn open(port: u16, count: usize) -> Vec<Connection> {
    let mut open = Vec::new();
    for _ in 0..count {
        open.push(Connection::open(port).await);
    }
    open
}

/// Sends what `next` writes, for `duration`.
pub async fn run(connections: &mut Vec<Connection>, duration: Duration, next: &Source) -> Tally {
    let (tally, started) = (Rc::new(RefCell::new(Tally::default())), Instant::now());
    let clients = connections.drain(..).map(|mut connection| {
        let (tally, next) = (Rc::clone(&tally), Rc::clone(next));
        actix_web::rt::spawn(async move {
            let (mut request, mut sent) = (Vec::new(), Instant::now());
            while sent - started < duration {
                request.clear();
                next(&mut request);
                let status = connection.exchange(&request).await.unwrap_or(0);
                if matches!(status, 0 | 503) {
                    // As `Retry-After` asks.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    connection = Connection::open(connection.port).await;
                }
                let (mut tally, now) = (tally.borrow_mut(), Instant::now());
                *tally.statuses.entry(status).or_default() += 1;
                tally.latencies.push((now - std::mem::replace(&mut sent, now)).as_secs_f64());
            }
            connection
        })
    });
    *connections = join_all(clients).await.into_iter().map(Result::unwrap).collect();
    Tally { elapsed: started.elapsed(), ..tally.take() }
}
